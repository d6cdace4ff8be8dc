"""The text that a reviewer reads before deciding: warnings, consequences and the effects of an edit."""

from dataclasses import dataclass

from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django_fsm import can_proceed

from approvals import user_matching
from approvals.formatting import escape_invisible, format_money
from approvals.models import NOT_LIVE_STATES, Proposal, State, Step
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Action, Policy
from approvals.policy.summaries import get_action_title
from approvals.services import routing
from approvals.services.edits import EditPreview
from approvals.templatetags.display import format_timestamp
from audit.flags import FLAG_LABELS


@dataclass(frozen=True)
class ProposalWarning:
    severity: str
    title: str
    text: str
    related_proposal: Proposal | None = None


def build_warnings(
    proposal: Proposal, policy: Policy, related: dict[str, Proposal], compensation: Proposal | None
) -> list[ProposalWarning]:
    """Return the warnings. `related` has the visible proposals by id; `compensation` is the latest, visible or not."""
    warnings = []
    if proposal.erased_at:
        text = _("Its content was erased on %(time)s. The record of who decided stays.")
        warnings.append(ProposalWarning("", _("Erased."), text % {"time": format_timestamp(proposal.erased_at)}))
    if proposal.alarm:
        text = _("A receipt from the agent contradicts this record. Money may have moved twice, or not as approved.")
        warnings.append(ProposalWarning("bad", _("Alarm."), text))
    if proposal.state == State.UNKNOWN:
        text = _("It was started, and nobody has said how it ended. It will not be tried again by itself.")
        warnings.append(ProposalWarning("bad", _("Outcome unknown."), text))
    if proposal.compensates_id:
        text = _("This undoes an earlier action.")
        warnings.append(ProposalWarning("info", _("Rollback."), text, related.get(str(proposal.compensates_id))))
    if compensation:
        status = _describe_rollback_status(proposal, compensation)
        warnings.append(ProposalWarning(*status, related.get(str(compensation.id))))
    if can_proceed(proposal.approve):
        warnings += _build_review_warnings(proposal, policy, related)
    return warnings


def _describe_rollback_status(original: Proposal, compensation: Proposal) -> tuple[str, str, str]:
    state = State.UNKNOWN if compensation.is_disputed else compensation.state
    if original.state == State.ROLLED_BACK:
        return "info", _("Rollback."), _("This has been undone.")
    if state == State.FAILED:
        return "bad", _("Not undone."), _("A rollback failed, so this still stands.")
    if state in NOT_LIVE_STATES:
        return "warn", _("Not undone."), _("A rollback did not go ahead, so this still stands.")
    if state == State.PENDING:
        return "info", _("Rollback."), _("A rollback waits for someone in %s to confirm it.") % compensation.queue_id
    return "info", _("Rollback."), _("A rollback was asked for, and has not finished.")


def _build_review_warnings(proposal: Proposal, policy: Policy, related: dict[str, Proposal]) -> list[ProposalWarning]:
    flag_texts = {
        "repeat": ("bad", _("Refused before."), _("A person already rejected this, or edited it away.")),
        "restored": (
            "bad",
            _("It may have run already."),
            _(
                "Sayso was restored from a backup, and has forgotten what happened after it. Look in the other system. "
                "If this ran, whoever has the last word must take it over and enter the result, "
                "so that the books show it."
            ),
        ),
    }
    review_flags = {(flag.name, flag.earlier): flag for flag in proposal.flags if flag.name in flag_texts}.values()
    warnings = [ProposalWarning(*flag_texts[flag.name], related.get(flag.earlier or "")) for flag in review_flags]
    if proposal.stuck and proposal.state == State.PENDING and (step := proposal.current_added_step):
        text = _("%(approver)s can no longer decide it. %(person)s, who added them, can remove them.")
        text %= {"approver": step.assignee, "person": step.added_by}
        warnings.append(ProposalWarning("warn", _("Stuck."), text))
    elif proposal.stuck:
        texts = {
            "limit": _("It is over the limit of %(queue)s, which escalates nowhere. A policy admin must step in."),
            "people": _("Too few people in %(queue)s may decide it. A policy admin must add someone."),
        }
        warnings.append(ProposalWarning("warn", _("Stuck."), texts[proposal.stuck] % {"queue": proposal.queue_id}))
    has_amount = policy.get_action(proposal.action).amount
    if has_amount and not (proposal.requester_id or user_matching.find_possible_users(proposal.requested_by)):
        text = _("Sayso does not know whom the agent is acting for, so it cannot keep that person from deciding.")
        if proposal.requested_by:
            text = _("“%(name)s” has no account here, so Sayso cannot be sure that they are not the one deciding.")
            text %= {"name": escape_invisible(proposal.requested_by)}
        warnings.append(ProposalWarning("", _("No recognised requester."), text))
    return warnings


def describe_consequences(proposal: Proposal, policy: Policy) -> list[tuple[str, str]]:
    """Return (case, consequence) pairs for a proposal that has not started to execute."""
    action = policy.get_action(proposal.action)
    due = {"time": format_timestamp(proposal.due_at) if proposal.due_at else ""}
    if proposal.state == State.APPROVED:
        return [(_("If the agent waits"), _("The approval lapses on %(time)s, and nothing runs.") % due)]
    if not can_proceed(proposal.approve):
        return []
    step = routing.get_current_step(proposal)
    if proposal.state == State.HELD:
        unconfirmed = _("Its undo window starts once a notice is delivered. If none is, a person must decide.")
        on_timeout = _("It goes ahead on %(time)s.") % due if proposal.due_at else unconfirmed
    elif step and (next_queue := routing.get_next_queue(policy, step)):
        on_timeout = _("It goes to %(queue)s on %(time)s.") % {**due, "queue": next_queue}
    else:
        on_timeout = _("It expires on %(time)s, and nothing runs.") % due
    if proposal.is_question:
        return [(_("If nobody answers"), on_timeout)]
    if_wrong = [action.if_wrong]
    if action.undone_by:
        undo_title = get_action_title(policy.get_action(action.undone_by))
        if_wrong.append(_("Sayso can ask the agent to run “%(action)s”.") % {"action": undo_title})
    elif not action.if_wrong:
        if_wrong.append(_("Sayso knows of no way to undo it."))
    return [
        (_("If it is wrong"), " ".join(filter(None, if_wrong))),
        (_("If you reject"), action.if_rejected or _("Nothing runs, and the agent is told your reason.")),
        (_("If nobody decides"), on_timeout),
    ]


def format_save_label(action: Action, preview: EditPreview) -> str:
    if not preview.counts_as_vote:
        return _("Save and send for approval")
    facts = PolicyFacts.from_arguments(action, preview.arguments)
    if facts.amount is None:
        return _("Save and approve")
    return _("Save and approve %(amount)s") % {"amount": format_money(facts.amount, facts.currency)}


def _format_route(steps: tuple[Step, ...]) -> str:
    return " → ".join(
        (step.assignee or step.queue) if step.quorum == 1 else f"{step.queue} × {step.quorum}" for step in steps
    )


def describe_edit_effects(proposal: Proposal, preview: EditPreview) -> list[str]:
    if preview.approves:
        effects = [_("Saving approves it, and the agent will run the edited version.")]
    elif preview.counts_as_vote:
        effects = [_("Saving counts as your approval. Others must still approve it.")]
    elif preview.makes_editor_maker:
        effects = [_("You changed more than a checker may, so someone else must approve it, and you no longer can.")]
    else:
        effects = [_("Saving does not count as your approval. It will wait for a decision.")]
    routes = {"before": _format_route(proposal.steps), "after": _format_route(preview.steps)}
    if routes["before"] != routes["after"]:
        effects.append(_("Its route changes from “%(before)s” to “%(after)s”.") % routes)
    elif not preview.approves:
        effects.append(_("Its route stays “%(after)s”.") % routes)
    if count := len(proposal.votes):
        text = ngettext("%(number)d earlier approval becomes void.", "%(number)d earlier approvals become void.", count)
        effects.append(text % {"number": count})
    if warning_labels := dict.fromkeys(str(FLAG_LABELS[flag.name]) for flag in preview.flags if flag.is_warning):
        effects.append(_("It is flagged: %s.") % ", ".join(warning_labels))
    return effects
