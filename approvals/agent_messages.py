"""A proposal's `message`: its outcome and the next step, as text that an agent can pass to a model."""

from django.utils import translation

from approvals.models import NOT_LIVE_STATES, Proposal, State
from approvals.policy.reasons import describe_reason

_MESSAGES_BY_STATE = {
    State.HELD: "It is on hold for a short time, during which a person can stop it. Nothing has run. Wait.",
    State.APPROVED: "It is approved. Claim it, then run it once with exactly the approved arguments.",
    State.EXECUTING: "It has been claimed and is running. Do not run it again.",
    State.SUCCEEDED: "It was done. Do not do it again.",
    State.FAILED: "It failed, and had no effect. It runs again only if it is reopened and approved.",
    State.UNKNOWN: "It may or may not have happened. Do not try again: a look-up or a person must settle it.",
    State.ANSWERED: "A person answered. The answer is the result; it does not authorise any action.",
    State.TAKEN_OVER: "A person did this themselves. Use their result, and do not do it again.",
    State.EXPIRED: "It expired before it was decided or claimed. Nothing ran. Do not treat this as approval.",
    State.CANCELLED: "It was cancelled. Nothing ran. Do not try again unless you are asked to.",
    State.ROLLED_BACK: "It was done, and later undone. Do not do it again unless you are asked to.",
}
_PENDING_MESSAGE = "It is waiting for a person in the queue “{queue}”. Nothing has run; do not work around it."
_ASSIGNED_MESSAGE = "It is waiting for {assignee} to decide. Nothing has run; do not work around it."
_CHANGE_REQUEST_MESSAGE = (
    "A person requested changes before deciding: “{comment}” Nothing has run. Reply, or revise the arguments."
)
_STUCK_MESSAGES = {
    "limit": "It is over the limit of that queue, which has nowhere to escalate. A policy admin must see to it.",
    "people": "Too few people there may decide it, and it has nowhere to escalate. A policy admin must see to it.",
}
_STARTED_STATES = (State.EXECUTING, State.SUCCEEDED, State.FAILED, State.UNKNOWN, State.TAKEN_OVER)
MAX_ARGUMENTS_LENGTH = 1000


def build_agent_message(proposal: Proposal) -> str:
    parts = [_describe_state(proposal)]
    if proposal.edited and proposal.state in (State.APPROVED, *_STARTED_STATES) and not proposal.erased_at:
        text = proposal.arguments_json if len(proposal.arguments_json) <= MAX_ARGUMENTS_LENGTH else proposal.summary
        parts.append(f"A person deliberately edited the arguments to: {text}. Do not propose the original again.")
    if proposal.compensates_id and proposal.state in NOT_LIVE_STATES and not proposal.reported_done:
        parts.append(f"So proposal {proposal.compensates_id} is not undone by this one.")
    if proposal.comment:
        parts.append(f"Comment: {proposal.comment}")
    if proposal.alarm:
        parts.append("A receipt contradicted this record, and people have been alerted.")
    return " ".join(parts)


def _describe_state(proposal: Proposal) -> str:
    if proposal.is_disputed:
        return "It is on record as not done, but a receipt says that it succeeded. Do not do it again."
    if proposal.awaits_agent:
        return _CHANGE_REQUEST_MESSAGE.format(comment=proposal.change_requests[-1].comment)
    if proposal.state == State.PENDING:
        waiting = _PENDING_MESSAGE.format(queue=proposal.queue_id)
        if proposal.assignee:
            waiting = _ASSIGNED_MESSAGE.format(assignee=proposal.assignee)
        return " ".join(filter(None, [waiting, _format_reasons(proposal), _STUCK_MESSAGES.get(proposal.stuck)]))
    if proposal.state == State.REJECTED:
        is_rejected_by_user = proposal.cached_decisions and proposal.outcome != "deny"
        cause = "A person rejected it." if is_rejected_by_user else f"It was refused. {_format_reasons(proposal)}"
        return f"{cause} Nothing ran. Do not try it again, or reach the same end another way."
    if proposal.state == State.EXECUTING and proposal.is_reserved:
        return "A person is doing this themselves. Wait for their result, and do not do it."
    return _MESSAGES_BY_STATE[State(proposal.state)]


def _format_reasons(proposal: Proposal) -> str:
    with translation.override(None):
        return " ".join(describe_reason(reason) for reason in proposal.reasons)
