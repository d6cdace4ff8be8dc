"""Record the outcome of a claim: a receipt, the resolution of a missing one, or one that contradicts the record."""

import uuid
from typing import Any

from django.utils.translation import gettext as _
from django_fsm import can_proceed
from msgspec.structs import replace

from agents.models import Agent, User
from approvals.models import LIVE_FILTER, OPEN_STATES, ExecutionAttempt, Proposal, State
from approvals.services import locking, presence, resolution, rollback, routing
from approvals.services.claims import build_already_claimed_error
from approvals.services.locking import LockedProposal, lock_proposal_for_caller
from approvals.services.persistence import save_proposal
from audit.models import Event
from common.exceptions import ConflictError, InvalidInputError
from sayso import exactjson


def record_receipt(
    *, agent: Agent, proposal_id: uuid.UUID | str, claimant: str, outcome: str, result: object = None
) -> Proposal:
    """Record `outcome`, however late and even from a deactivated agent, since it reports whether money moved."""
    with lock_proposal_for_caller(agent, proposal_id, enforce_deadline=False) as locked:
        proposal = locked.proposal
        claimants = [attempt.claimant for attempt in proposal.attempts]
        if claimant not in claimants:
            raise build_already_claimed_error(proposal) if claimants else locking.build_wrong_state_error(proposal)
        attempt = proposal.attempts[claimants.index(claimant)]
        if attempt.reported == outcome:
            return proposal
        was_reopened = _is_reopened(proposal)
        event = _apply_receipt(proposal, attempt, outcome)
        proposal.reported_done |= outcome == State.SUCCEEDED
        reported_attempt = replace(attempt, reported=outcome)
        proposal.attempts = tuple(reported_attempt if old is attempt else old for old in proposal.attempts)
        adds_missing_result = event == "receipt_noted" and outcome == proposal.state and proposal.result_json is None
        if event == proposal.state or adds_missing_result:
            _set_result(proposal, result)
        facts = {"outcome": outcome, "attempt": claimants.index(claimant) + 1}
        actor, body = agent.as_actor(), {"result": result, "comment": ""}
        save_proposal(proposal, event, actor=actor, facts=facts, body=body, skip_resumption=not was_reopened)
        if event == State.SUCCEEDED:
            rollback.complete_rollback(proposal, actor)
    return proposal


def _apply_receipt(proposal: Proposal, attempt: ExecutionAttempt, outcome: str) -> str:
    """Make the transition that `outcome` requires, if any, and return the event's name."""
    is_latest = attempt is proposal.attempts[-1] and not proposal.is_reserved
    transition = {"succeeded": proposal.succeed, "failed": proposal.fail, "unknown": proposal.mark_unknown}[outcome]
    if is_latest and can_proceed(transition):
        transition()
        return outcome
    is_recorded_success = is_latest and (proposal.state == State.SUCCEEDED or _is_compensated(proposal))
    if outcome == State.UNKNOWN or is_recorded_success == (outcome == State.SUCCEEDED):
        return "receipt_noted"
    if outcome == State.SUCCEEDED and _is_reopened(proposal):
        routing.void_votes(proposal, proposal.votes)
        proposal.succeed_late()
        proposal.alarm = attempt.revision != proposal.revision  # The executed revision is not the current one.
        return outcome
    proposal.alarm = True
    return "alarm"


def _is_reopened(proposal: Proposal) -> bool:
    return proposal.state in OPEN_STATES and can_proceed(proposal.succeed_late)


def _is_compensated(proposal: Proposal) -> bool:
    """Return whether a compensation, rather than a confirmed late failure, rolled `proposal` back."""
    return proposal.state == State.ROLLED_BACK and proposal.compensations.filter(LIVE_FILTER).exists()


def resolve_outcome(
    *,
    by: Agent | User,
    via: str = "api",
    proposal_id: uuid.UUID | str,
    outcome: str,
    result: object = None,
    comment: str = "",
) -> Proposal:
    """Record the `outcome` of an `unknown` proposal, or confirm a late receipt that contradicts the record."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        facts = _authorize_caller(locked)
        if isinstance(by, Agent) and (proposal.is_disputed or proposal.has_disputed_success):
            detail = f"A receipt contradicts the state `{proposal.state}`, so only a user can resolve the outcome."
            raise ConflictError(detail, proposal=proposal)
        if proposal.is_disputed:
            _confirm_late_success(proposal, outcome)
            result = _get_reported_result(proposal) if result is None else result
        elif proposal.has_disputed_success:
            _confirm_late_failure(proposal, outcome)
            result = proposal.result if result is None else result
        else:
            _resolve_unknown(proposal, by, outcome)
        if isinstance(by, User):
            _require_comment(comment)
        facts |= presence.require_resolution_presence(locked, via)
        if not proposal.erased_at:
            proposal.comment = comment or proposal.comment
        _set_result(proposal, result)
        save_proposal(
            proposal,
            str(proposal.state),
            actor=by.as_actor(via),
            decision="resolve" if isinstance(by, User) else "",
            facts={**facts, "outcome": outcome, "resolved": True},
            body={"result": result, "comment": comment},
            skip_resumption=isinstance(by, Agent),
        )
        if proposal.state == State.SUCCEEDED:
            rollback.complete_rollback(proposal, by.as_actor(via))
    return proposal


def _authorize_caller(locked: LockedProposal) -> dict[str, Any]:
    """Return the event's facts for the proposal's agent or an authorized user; raise ForbiddenError for anyone else."""
    if isinstance(locked.caller, Agent):
        return {}
    authority = resolution.authorize_resolution(locked.permissions, locked.proposal, locked.version.policy)
    return {**locking.build_authority_facts(authority), "final": False}  # A resolution never ends a review.


def _require_comment(comment: str) -> None:
    if not comment.strip():
        raise InvalidInputError(_("Say what you found."), field="comment")


def _resolve_unknown(proposal: Proposal, by: Agent | User, outcome: str) -> None:
    locking.require_transition(proposal, proposal.resolve)
    if isinstance(by, Agent) and proposal.is_reserved:
        detail = "A user took over this proposal, so only a user can resolve its outcome."
        raise ConflictError(detail, proposal=proposal)
    if outcome not in (State.SUCCEEDED, State.FAILED):
        raise InvalidInputError(_("Say whether it succeeded or failed."), field="outcome")
    proposal.resolve(outcome)


def _confirm_late_failure(proposal: Proposal, outcome: str) -> None:
    """Reverse a recorded success. The log has already counted it as carried out, so it becomes `rolled_back`."""
    if outcome != State.FAILED:
        detail = _("It is already on record as done. If that is right, clear the alarm.")
        raise InvalidInputError(detail, field="outcome")
    if proposal.compensations.filter(LIVE_FILTER).exists():
        raise ConflictError(_("A rollback of it is open. Reject or resolve that first."), proposal=proposal)
    proposal.roll_back()
    proposal.alarm = False


def _confirm_late_success(proposal: Proposal, outcome: str) -> None:
    if outcome != State.SUCCEEDED:
        detail = _("It is already on record as not done. If that is right, clear the alarm.")
        raise InvalidInputError(detail, field="outcome")
    rollback.require_no_other_compensation(proposal)
    if proposal.state != State.FAILED:  # These votes were cast after it was reopened, not for the attempt that ran.
        routing.void_votes(proposal, proposal.votes)
    proposal.succeed_late()
    run_revisions = [attempt.revision for attempt in proposal.attempts if attempt.reported == State.SUCCEEDED]
    proposal.alarm = run_revisions not in ([], [proposal.revision])  # It ran twice, or with another revision.


def _get_reported_result(proposal: Proposal) -> object:
    """Return the result of the latest success that raised an alarm. Only the log has it, and a rollback needs it."""
    alarms = Event.objects.filter(subject=str(proposal.id), name="proposal.alarm").order_by("-id")
    successes = (alarm for alarm in alarms if alarm.parsed_facts["outcome"] == State.SUCCEEDED)
    return next((alarm.parsed_body.get("result") for alarm in successes), None)


def clear_alarm(*, by: User, via: str, proposal_id: uuid.UUID | str, comment: str) -> Proposal:
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        facts = _authorize_caller(locked)
        if not proposal.alarm:
            raise locking.build_wrong_state_error(proposal)
        _require_comment(comment)
        facts |= presence.require_resolution_presence(locked, via)
        proposal.alarm = False
        body = {"comment": comment}
        save_proposal(proposal, "alarm_cleared", actor=by.as_actor(via), decision="clear_alarm", facts=facts, body=body)
    return proposal


def _set_result(proposal: Proposal, result: object) -> None:
    proposal.result_json = None if result is None or proposal.erased_at else exactjson.dumps(result)
