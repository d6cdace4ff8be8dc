"""Describe a policy in translated sentences, for readers who are not programmers."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from approvals.formatting import format_money
from approvals.models import Step
from approvals.policy.durations import Timeout, split_duration
from approvals.policy.periods import get_local_date
from approvals.policy.schema import Action, Budget, Condition, ExchangeRates, QueuePolicy, ReviewStep, Rule

OPERATOR_LABELS = {
    "<=": gettext_lazy("is at most"),
    ">": gettext_lazy("is more than"),
    "<": gettext_lazy("is less than"),
    ">=": gettext_lazy("is at least"),
    "==": gettext_lazy("is"),
    "!=": gettext_lazy("is not"),
    "in": gettext_lazy("is one of"),
    "not in": gettext_lazy("is none of"),
    "starts with": gettext_lazy("starts with"),
    "ends with": gettext_lazy("ends with"),
    "contains": gettext_lazy("contains"),
    "path under": gettext_lazy("is a path under"),
    "host in": gettext_lazy("is an address on the host"),
    "email domain in": gettext_lazy("is an e-mail address at"),
    "is set": gettext_lazy("is given"),
}
SCOPE_LABELS = {
    "counterparty": gettext_lazy("for the same counterparty"),
    "requester": gettext_lazy("for the same requester"),
    "agent": gettext_lazy("from the same agent"),
    "run": gettext_lazy("in the same run"),
}
APPROVER_LABELS = {
    "manager": gettext_lazy("the requester's manager"),
    "cost_centre_owner": gettext_lazy("the cost centre's owner"),
}
PERIOD_LABELS = {
    "month": gettext_lazy("calendar month"),
    "quarter": gettext_lazy("calendar quarter"),
    "year": gettext_lazy("calendar year"),
}
RISK_LABELS = {
    "irreversible": gettext_lazy("Irreversible"),
    "costly": gettext_lazy("Costly"),
    "traceable": gettext_lazy("Traceable"),
    "harmless": gettext_lazy("Harmless"),
}


def describe_rule(rule: Rule, action: Action) -> str:
    """Describe `rule`, as in: If the amount is more than CNY 50,000.00, ask 2 people in controllers."""
    outcome = _describe_outcome(rule, action)
    if rule.overrides_risk and rule.then != "allow":
        outcome = _("%s, in place of the default") % outcome
    parts = {"conditions": _(" and ").join(map(describe_condition, rule.when)), "outcome": outcome}
    return (_("If %(conditions)s, %(outcome)s.") if rule.when else _("Always %(outcome)s.")) % parts


def describe_default_outcome(action: Action) -> str:
    """Describe the outcome of the risk class of `action`, which applies unless a loosening rule matches."""
    unreviewed_outcomes = {"harmless": _("let it pass"), "traceable": _("let it pass and tell people afterwards")}
    outcome = unreviewed_outcomes.get(action.risk or "") or describe_steps((ReviewStep(queue=action.queue),))
    if action.budget and action.risk == "costly":
        parts = {"budget": describe_budget(action.budget), "outcome": outcome}
        outcome = _("let it pass within a budget of %(budget)s; beyond that, %(outcome)s") % parts
    sentence = (_get_default_template(action) if action.rules else _("Always %s.")) % outcome
    if action.budget and action.risk != "costly":
        parts = {"budget": describe_budget(action.budget), "outcome": describe_steps((ReviewStep(queue=action.queue),))}
        sentence += " " + _("Beyond a budget of %(budget)s, %(outcome)s, whatever would let it pass.") % parts
    return sentence


def _get_default_template(action: Action) -> str:
    if not action.is_reviewed_by_default:
        return _("If no rule applies, %s.")
    if any(rule.is_loosening for rule in action.rules):
        return _("Unless a rule lets it pass or replaces this default, first %s.")
    return _("Whatever other rule applies, first %s.")


def describe_deadlines(action: Action) -> str:
    parts = {"timeout": describe_duration(action.timeout), "validity": describe_duration(action.valid_for)}
    return _("Each queue has %(timeout)s to decide. An approval lasts %(validity)s.") % parts


def describe_queue_limit(queue: QueuePolicy) -> str:
    parts = {"limit": describe_amounts(queue.limit or {}), "queue": queue.escalates_to}
    if queue.limit and queue.escalates_to:
        return _("Has the last word up to %(limit)s. What is larger or overdue goes to %(queue)s.") % parts
    if queue.limit:
        return _("Has the last word up to %(limit)s. Nobody can approve more.") % parts
    if queue.escalates_to:
        return _("No limit. What is overdue goes to %(queue)s.") % parts
    return _("No limit. What is overdue expires.")


def describe_queue_reauthentication(queue: QueuePolicy) -> str:
    if not queue.reauthenticate_above:
        return ""
    template = _("Above %s, or in a currency that has no rate, approving needs a fresh passkey, code or password.")
    return template % describe_amounts(queue.reauthenticate_above)


def describe_condition(condition: Condition) -> str:
    if condition.field == "new_counterparty":
        is_new = condition.value == (condition.op == "==")
        return _("the counterparty is new") if is_new else _("the counterparty is known")
    if condition.field == "working_day":
        is_working_day = condition.value == (condition.op == "==")
        return _("it is proposed on a working day") if is_working_day else _("it is proposed on a non-working day")
    subject = _describe_field(condition)
    if condition.op == "is set":
        return (_("%s is not given") if condition.value is False else _("%s is given")) % subject
    format_operand = format_percentage if condition.field == "confidence" else _describe_operand
    parts = {"subject": subject, "is": OPERATOR_LABELS[condition.op], "value": format_operand(condition.value)}
    return _("%(subject)s %(is)s %(value)s") % parts


def describe_budget(budget: Budget) -> str:
    limits = [describe_amounts(budget.model_extra)] if budget.model_extra else []
    if budget.count:
        limits.append(ngettext("%d call", "%d calls", budget.count) % budget.count)
    template = _("%(limits)s per %(time)s") if isinstance(budget.within, str) else _("%(limits)s in %(time)s")
    description = template % {"limits": _(" and ").join(limits), "time": describe_period(budget.within)}
    if budget.per:
        return _("%(total)s %(per)s") % {"total": description, "per": describe_scope(budget.per)}
    return description


def describe_period(period: timedelta | str) -> str:
    return str(PERIOD_LABELS[period]) if isinstance(period, str) else describe_duration(period)


def describe_scope(per: str | None) -> str:
    """Describe whose proposals a total or a count includes."""
    if per and per.startswith("arguments."):
        return _("for the same “%s”") % per.removeprefix("arguments.")
    return str(SCOPE_LABELS[per]) if per else _("for everyone together")


def describe_rate(currency: str, rate: Decimal, base: str) -> str:
    return f"{currency} 1 = {base} {Decimal(rate):,f}"


def describe_rate_expiry(rates: ExchangeRates) -> str:
    if rates.valid_until < get_local_date():
        template = _("The exchange rates expired on %(date)s. Limits in %(base)s no longer cover %(currencies)s.")
    else:
        template = _("The exchange rates end on %(date)s. Limits in %(base)s then stop covering %(currencies)s.")
    return template % {"date": rates.valid_until, "base": rates.base, "currencies": _(", ").join(rates.rates)}


def describe_amounts(amounts: dict[str, Decimal]) -> str:
    return _(" or ").join(format_money(Decimal(amount), currency) for currency, amount in amounts.items())


def format_percentage(fraction: Decimal) -> str:
    return f"{(fraction * 100).normalize():f}%"


def describe_duration(duration: Timeout) -> str:
    count, unit = split_duration(duration)
    return {
        "wd": ngettext("%d working day", "%d working days", count),
        "d": ngettext("%d day", "%d days", count),
        "h": ngettext("%d hour", "%d hours", count),
        "m": ngettext("%d minute", "%d minutes", count),
        "s": ngettext("%d second", "%d seconds", count),
    }[unit] % count


def _describe_field(condition: Condition) -> str:
    if condition.within:
        if isinstance(condition.within, str):
            subject = _("the total this %s") if condition.field == "total" else _("the number of proposals this %s")
        else:
            subject = _("the total over %s") if condition.field == "total" else _("the number of proposals over %s")
        subject %= describe_period(condition.within)
        subject = _("%(total)s %(per)s") % {"total": subject, "per": describe_scope(condition.per)}
        if condition.across:
            subject = _("%(total)s (with %(others)s)") % {"total": subject, "others": _(", ").join(condition.across)}
        return subject
    return {
        "amount": _("the amount"),
        "confidence": _("the agent's confidence"),
        "attachments": _("the number of attachments"),
        "agent": _("the agent"),
        "requested_by": _("the requester"),
    }.get(condition.field) or _("the argument “%s”") % condition.field.removeprefix("arguments.")


def _describe_operand(value: Any) -> str:
    if isinstance(value, dict):
        return describe_amounts(value)
    if isinstance(value, list):
        return _(", ").join(map(_describe_operand, value))
    if isinstance(value, bool):
        return _("true") if value else _("false")
    return f"“{value}”" if isinstance(value, str) else f"{Decimal(value):f}"


def _describe_outcome(rule: Rule, action: Action) -> str:
    if rule.hold_for:
        return _("hold it for %s, so that a person can stop it") % describe_duration(rule.hold_for)
    return {
        "allow": _("let it pass"),
        "notify": _("let it pass and tell people afterwards"),
        "deny": _("refuse it"),
    }.get(rule.then) or describe_steps(rule.steps or (ReviewStep(queue=action.queue),))


def describe_steps(steps: tuple[ReviewStep, ...] | tuple[Step, ...]) -> str:
    """Describe the `steps` of a rule, or those of a proposal."""
    return _("ask %s") % _(", then ").join(map(describe_step, steps))


def describe_step(step: ReviewStep | Step) -> str:
    if isinstance(step, Step) and step.added_by:
        return step.assignee
    if isinstance(step, Step) and step.assignee:
        return _("%(user)s (as %(approver)s)") % {"user": step.assignee, "approver": APPROVER_LABELS[step.approver]}
    if step.approver and not step.queue:
        return str(APPROVER_LABELS[step.approver])
    template = ngettext("%(quorum)d person in %(queue)s", "%(quorum)d people in %(queue)s", step.quorum)
    return template % {"quorum": step.quorum, "queue": step.queue}
