"""Describe the reasons for an outcome. Reasons are stored as data, so that each reader gets them in their language."""

from decimal import Decimal
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from approvals.formatting import escape_invisible, format_money

EVALUATION_ERROR_MESSAGES = {
    "missing": gettext_noop("it is missing"),
    "not_a_number": gettext_noop("“%(value)s” is not a number"),
    "ambiguous": gettext_noop("“%(value)s” is ambiguous: the separator could mark thousands or decimals"),
    "not_whole": gettext_noop("“%(value)s” is not a whole number of minor units"),
    "out_of_range": gettext_noop("“%(value)s” is too large, or has too many decimal places"),
    "mixed_currencies": gettext_noop("its lines are in different currencies"),
    "one_of_several": gettext_noop("“%(value)s” reads only one of several lines; a path with * adds up all of them"),
    "no_currency": gettext_noop("the currency is missing"),
    "not_a_currency": gettext_noop("“%(value)s” is not a currency code"),
    "other_currency": gettext_noop("it has no figure for %(value)s"),
    "other_type": gettext_noop("“%(value)s” is not the kind of value that it tests"),
    "near_miss": gettext_noop("“%(value)s” matches only if letter case, spacing or punctuation is ignored"),
    "partial_match": gettext_noop("only part of the value matches, or it points somewhere else than it seems to"),
    "unsafe_split": gettext_noop("the value cannot be split safely into separate commands or recipients"),
    "substitution": gettext_noop("the command contains a substitution, so what will run cannot be read"),
    "too_many_parts": gettext_noop("the value has more than %(value)s parts"),
    "not_a_host": gettext_noop("“%(value)s” has no clear host name"),
    "not_an_address": gettext_noop("“%(value)s” is not an e-mail address"),
    "unresolved_path": gettext_noop("where “%(value)s” leads depends on the tool's working directory"),
    "disputed_exponent": gettext_noop(
        "payment providers disagree on the minor unit of %(value)s, and the action states no exponent for it"
    ),
    "earlier_unreadable": gettext_noop("the amount of an earlier proposal cannot be read"),
    "no_counterparty": gettext_noop("the counterparty is missing"),
    "uncertain_requester": gettext_noop("“%(value)s” may or may not be the person that the rule names"),
    "no_requester": gettext_noop("the agent named no requester"),
    "no_argument": gettext_noop("the argument “%(value)s” is missing"),
    "no_run": gettext_noop("the agent named no run"),
    "error": gettext_noop("evaluating it failed (%(value)s)"),
}
RULE_OUTCOME_MESSAGES = {
    "allow": gettext_noop("The rule “%(rule)s” lets it pass."),
    "notify": gettext_noop("The rule “%(rule)s” lets it pass, and people are told."),
    "hold": gettext_noop("The rule “%(rule)s” holds it, so that someone can stop it."),
    "review": gettext_noop("The rule “%(rule)s” asks for a review."),
    "deny": gettext_noop("The rule “%(rule)s” refuses it."),
}
REASON_MESSAGES = {
    "harmless": gettext_noop("The action is classed as harmless."),
    "traceable": gettext_noop("The action is classed as traceable: it passes, and people are told."),
    "irreversible": gettext_noop("The action is classed as irreversible, and no rule lets this pass."),
    "unclassified": gettext_noop("Nobody has classified this action yet, so a person decides."),
    "within_budget": gettext_noop("It is within the action's budget."),
    "no_budget": gettext_noop("The action is costly and has no budget."),
    "over_budget": gettext_noop("It is not within the action's budget."),
    "over_cost_centre_budget": gettext_noop("It is not within the budget of the cost centre %(cost_centre)s."),
    "no_cost_centre": gettext_noop("The cost centre is missing, so no budget includes it."),
    "unknown_cost_centre": gettext_noop("There is no cost centre “%(value)s”, so no budget includes it."),
    "unattributed_argument": gettext_noop("The argument “%(path)s” is missing, so a total for it cannot include this."),
    "unreadable_amount": gettext_noop("The amount cannot be read: %(doubt)s."),
    "unattributed": gettext_noop("The counterparty is missing, so it cannot be checked against earlier payments."),
    "duplicate": gettext_noop("It looks like a duplicate of an earlier proposal."),
    "possible_duplicate": gettext_noop("An earlier payment has the same counterparty and amount, and may be this one."),
    "account_changed": gettext_noop("The account is not a known one of this counterparty."),
    "shared_account": gettext_noop("Another counterparty uses the account, or a person rejected a payment to it."),
    "split": gettext_noop("With this counterparty's recent payments it crosses a limit, so it is routed as their sum."),
    "too_many_lines": gettext_noop("It has more than %(limit)s lines. Send it as several smaller runs."),
    "blocked_counterparty": gettext_noop("The counterparty is blocked."),
    "repeat": gettext_noop("It repeats something that a person rejected or edited away."),
    "restored": gettext_noop("The database was restored from a backup, and it may have run after that was made."),
    "same_rejection": gettext_noop("A person already rejected exactly this in the same run."),
    "asked": gettext_noop("The agent asked for a review."),
    "question": gettext_noop("The agent has a question."),
    "compensation": gettext_noop("It undoes an earlier action, which a person always confirms."),
    "needed_person": gettext_noop("It has needed a person before, so it still does."),
    "returned": gettext_noop("It was checked again before running, and needs another decision."),
    "hold_unconfirmed": gettext_noop("Nobody is known to have been told of its hold, so a person decides."),
    "original_failed": gettext_noop("A late receipt says that the action which it undoes failed."),
    "run_rollback": gettext_noop("Its run is being rolled back."),
    "approver_no_requester": gettext_noop("The requester is missing, or has no account here."),
    "approver_no_manager": gettext_noop("%(user)s has no manager."),
    "approver_no_cost_centre": gettext_noop("The cost centre is missing."),
    "approver_unknown_cost_centre": gettext_noop("There is no cost centre “%(value)s”."),
    "approver_no_owner": gettext_noop("The cost centre “%(value)s” has no owner."),
    "approver_inactive": gettext_noop("%(user)s is deactivated, so their step goes up the line."),
    "approver_barred": gettext_noop("%(user)s has a part in this proposal, so their step goes up the line."),
    "approver_counted": gettext_noop("%(user)s counts at another step, so their second step goes up the line."),
    "approver_fallback_manager": gettext_noop("The queue %(queue)s decides in place of the requester's manager."),
    "approver_fallback_cost_centre_owner": gettext_noop(
        "The queue %(queue)s decides in place of the cost centre's owner."
    ),
    "approver_overdue": gettext_noop("%(user)s did not decide in time, so their step went to %(queue)s."),
    "approver_limit": gettext_noop("A manager or an owner has the limit of the queue %(queue)s, so a step was added."),
    "change_for_admins": gettext_noop("It changes the set-up, so a policy admin other than its author decides."),
    "change_for_deciders": gettext_noop(
        "It changes the set-up, and no other policy admin may approve it, so an existing decider does."
    ),
    "change_same_origin": gettext_noop(
        "One person set up the accounts of its author and of all who may approve it, without a second person."
    ),
    "escalated_limit": gettext_noop("It is over the limit of %(left)s, so it went to %(queue)s."),
    "escalated_people": gettext_noop("Too few people in %(left)s may decide it, so it went to %(queue)s."),
    "escalated_time": gettext_noop("Nobody in %(left)s decided in time, so it went to %(queue)s."),
}


def describe_reason(reason: dict[str, Any]) -> str:
    errors = reason.get("doubts", ())
    if errors and reason["code"] in ("over_budget", "over_cost_centre_budget"):
        sentences = [_("It cannot be checked against its budget.")]
    elif reason["code"] != "rule":
        cause = _format_evaluation_error(reason) if "why" in reason else ""
        sentences = [_(REASON_MESSAGES[reason["code"]]) % {**reason, "doubt": cause}]
    elif errors:
        sentences = [_("The rule “%(rule)s” is in doubt, so the stricter outcome applies.") % reason]
    else:
        sentences = [_(RULE_OUTCOME_MESSAGES[reason["then"]]) % reason]
    for error in errors:
        parts = {**error, "doubt": _format_evaluation_error(error)}
        sentences.append(_("Its condition on %(field)s cannot be checked: %(doubt)s.") % parts)
    for aggregate in reason.get("sums", ()):
        if aggregate["currency"]:
            total = format_money(Decimal(aggregate["value"]), aggregate["currency"])
            sentences.append(_("With this one, the total is %s.") % total)
        else:
            sentences.append(_("With this one, the count is %s.") % aggregate["value"])
        if aggregate["alone"]:
            sentences.append(_("That is this one alone: no earlier proposal adds to it."))
    return " ".join(sentences)


def _format_evaluation_error(error: dict[str, Any]) -> str:
    return _(EVALUATION_ERROR_MESSAGES[error["why"]]) % {"value": escape_invisible(error["value"])}
