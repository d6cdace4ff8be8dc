"""Open a user's change request, and record the agent's response. The proposal stays `pending` throughout.

A request is a `Decision` that is not a vote. Its events have no `decision`, so rates and evaluation sets exclude them.
"""

import uuid
from typing import Any

from django.utils import timezone

from agents.models import Agent
from approvals import permissions
from approvals.models import Decision, Proposal, State
from approvals.services import notifications, routing
from approvals.services.locking import LockedProposal, lock_proposal_for_caller
from approvals.services.persistence import build_decision_body, save_proposal
from audit.log import Actor
from common.exceptions import ConflictError, InvalidInputError


def open_change_request(locked: LockedProposal, request: Decision, actor: Actor, facts: dict[str, Any]) -> None:
    """Save the authorized `request` as the proposal's open change request."""
    proposal = locked.proposal
    proposal.cached_decisions.append(request)
    proposal.awaits_agent = True
    _restart_timeout(locked)
    facts = {**facts, "request": len(proposal.change_requests)}
    body = build_decision_body(proposal, request.comment)
    save_proposal(proposal, "changes_requested", actor=actor, decision_row=request, facts=facts, body=body)


def reply_to_change_request(*, agent: Agent, proposal_id: uuid.UUID | str, request: int, comment: str) -> Proposal:
    """Record `comment` as the reply to change request number `request`. Repeating a reply changes nothing."""
    if not (comment := comment.strip()):
        raise InvalidInputError("comment: the reply must not be blank.", field="comment")
    with lock_proposal_for_caller(agent, proposal_id) as locked:
        proposal, requests = locked.proposal, locked.proposal.change_requests
        permissions.require_active_agent(agent)
        if request <= len(requests) and requests[request - 1].reply == comment:
            return proposal
        require_latest_request(proposal, request)
        # A reply may follow the revision that it explains.
        can_reply = proposal.awaits_agent or (requests[-1].responded_at and not requests[-1].reply)
        if not (can_reply and proposal.state == State.PENDING):
            detail = f"request: change request {request} is closed. The proposal's state is {proposal.state}."
            raise ConflictError(detail, code="stale_request", field="request", proposal=proposal)
        facts = _record_response(locked, comment)
        save_proposal(proposal, "replied", actor=agent.as_actor(), facts=facts, body={"comment": comment})
    return proposal


def require_latest_request(proposal: Proposal, request: int) -> None:
    """Raise ConflictError unless `request` is the number of the latest change request of `proposal`."""
    if request != (request_count := len(proposal.change_requests)):
        detail = f"request: expected the number of the latest change request, {request_count}, but got {request}."
        raise ConflictError(detail, code="stale_request", field="request", proposal=proposal)


def record_revision(locked: LockedProposal, comment: str) -> dict[str, Any]:
    """Link the agent's new revision to the change request that it responds to, if any. Return the event's facts."""
    proposal = locked.proposal
    request = next(reversed(proposal.change_requests), None)
    # A revision may follow the reply that announces it.
    if not (request and (proposal.awaits_agent or (request.reply and request.revision == proposal.revision - 1))):
        return {}
    request.response_revision = proposal.revision
    return _record_response(locked, request.reply or comment)


def _record_response(locked: LockedProposal, reply: str) -> dict[str, Any]:
    """Close the latest change request with `reply`, notify its author, and return the event's facts."""
    proposal = locked.proposal
    request = proposal.change_requests[-1]
    request.reply, request.responded_at = reply, timezone.now()
    request.save(update_fields=["reply", "responded_at", "response_revision"])
    if proposal.awaits_agent and proposal.state == State.PENDING:
        _restart_timeout(locked)
    proposal.awaits_agent = False
    notifications.enqueue_notification(kind="responded", proposal=proposal)
    return {"request": len(proposal.change_requests)}


def close_superseded_request(proposal: Proposal, decision: Decision) -> None:
    """Close the open request if `decision` replaces the arguments that it concerns, or is its own author's vote."""
    if proposal.awaits_agent and (decision.type == "edit" or decision.user_ids & proposal.change_requests[-1].user_ids):
        proposal.awaits_agent = False


def _restart_timeout(locked: LockedProposal) -> None:
    """Give whoever acts next the action's full timeout. The agent can cause this only once for each request."""
    routing.set_deadline(locked.proposal, locked.action.timeout, locked.version.policy.calendar, remind=True)
