"""Cancel proposals, revoke approvals, and reopen expired or failed proposals."""

import uuid

from django.utils.translation import gettext as _

from agents.models import Agent, User
from approvals import permissions
from approvals.models import Proposal, State
from approvals.policy.reasons import describe_reason
from approvals.services import rate_limits, rollback, routing
from approvals.services.locking import lock_proposal_for_caller, require_not_erased, require_transition
from approvals.services.persistence import build_routing_facts, lock_proposal, save_proposal
from approvals.services.runs import cancel_step, get_run_proposals, resolve_run_agent
from common.exceptions import ConflictError, ForbiddenError, NotFoundError


def cancel_proposal(*, by: Agent | User, via: str = "api", proposal_id: uuid.UUID | str, comment: str = "") -> Proposal:
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        facts = locked.authorize_caller()
        if proposal.state == State.CANCELLED:
            return proposal
        require_transition(proposal, proposal.cancel)
        cancel_step(proposal, actor=by.as_actor(via), comment=comment, facts=facts)
    return proposal


def cancel_run(
    *, by: Agent | User, via: str = "api", run: str, agent_name: str | None = None, comment: str = ""
) -> list[Proposal]:
    """Cancel and return the cancellable proposals of `run` for which `by` is authorized."""
    steps = get_run_proposals(resolve_run_agent(by, run, agent_name), run)
    cancelled, forbidden_error = [], None
    for proposal_id in steps.filter_cancellable().order_by("id").list_ids():
        try:
            cancelled.append(cancel_proposal(by=by, via=via, proposal_id=proposal_id, comment=comment))
        except (ConflictError, NotFoundError):
            continue  # It was claimed or decided concurrently, or is not visible to `by`.
        except ForbiddenError as error:
            forbidden_error = error
    if forbidden_error and not cancelled:
        raise forbidden_error
    return cancelled


def reopen_proposal(*, by: Agent | User, via: str = "api", proposal_id: uuid.UUID | str, comment: str = "") -> Proposal:
    """Return the proposal to `pending` with the same key and no votes. A review is always required."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        permissions.require_active_agent(by)
        facts = locked.authorize_caller()
        require_transition(proposal, proposal.reopen)
        require_not_erased(proposal)
        if proposal.reported_done:
            raise ConflictError(_("A receipt says that it succeeded, so it cannot be run again."), proposal=proposal)
        rollback.require_no_other_compensation(proposal)
        if isinstance(by, Agent):
            rate_limits.require_waiting_capacity(agent=by)
        routing.void_votes(proposal, proposal.votes)
        evaluation, _history = routing.evaluate_proposal(proposal, locked.version, restart_review=True)
        if evaluation.outcome == "deny":
            raise ConflictError(" ".join(map(describe_reason, evaluation.reasons)), proposal=lock_proposal(proposal.id))
        proposal.reopen()
        proposal.comment = ""
        routing.advance_proposal(proposal, locked.version.policy, reset_deadline=True)
        facts = {**build_routing_facts(proposal), **facts}
        save_proposal(proposal, "reopened", actor=by.as_actor(via), facts=facts, body={"comment": comment})
    return proposal
