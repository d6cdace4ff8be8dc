"""Grant an approved proposal to exactly one claimant, and renew that claim while its tool runs."""

import uuid

from agents.models import Agent
from approvals import permissions
from approvals.models import Proposal
from approvals.policy.schema import Action
from approvals.services import routing
from approvals.services.locking import lock_proposal_for_caller, require_transition
from approvals.services.persistence import save_proposal
from approvals.services.revalidation import revalidate_locked_proposal
from common.exceptions import ConflictError


def claim_proposal(*, agent: Agent, proposal_id: uuid.UUID | str, claimant: str) -> Proposal:
    """Return the proposal if `claimant` wins it, and must now run `proposal.arguments` once; else raise."""
    with lock_proposal_for_caller(agent, proposal_id) as locked:
        proposal = locked.proposal
        proposal.agent = agent
        permissions.require_active_agent(agent)
        if holds_claim(proposal, claimant):
            return proposal
        if proposal.is_claimed:
            raise build_already_claimed_error(proposal)
        require_transition(proposal, proposal.claim)
        if any(attempt.claimant == claimant for attempt in proposal.attempts):
            detail = f"claimant: “{claimant}” was used for an earlier attempt. Use a new value."
            raise ConflictError(detail, code="already_claimed", field="claimant", proposal=proposal)
        proposal.mark_if_under_restore_review(locked.action.risk)  # The action may no longer be harmless.
        if revalidate_locked_proposal(locked):
            start_attempt(proposal, locked.action, claimant, policy_version=locked.version.number)
    return proposal


def start_attempt(proposal: Proposal, action: Action, claimant: str, *, policy_version: int | None = None) -> None:
    proposal.claim(claimant)
    routing.set_deadline(proposal, action.receipt_within)
    facts = {"attempt": len(proposal.attempts), "policy_version": policy_version or proposal.policy_version}
    body = {"claimant": claimant, "digest": proposal.digest}
    save_proposal(proposal, "claimed", actor=proposal.agent.as_actor(), facts=facts, body=body)


def renew_claim(*, agent: Agent, proposal_id: uuid.UUID | str, claimant: str) -> Proposal:
    with lock_proposal_for_caller(agent, proposal_id) as locked:
        proposal = locked.proposal
        require_transition(proposal, proposal.renew)
        if not holds_claim(proposal, claimant):
            raise build_already_claimed_error(proposal)
        proposal.renew()
        routing.set_deadline(proposal, locked.action.receipt_within)
        save_proposal(proposal, "renewed", actor=agent.as_actor())
    return proposal


def holds_claim(proposal: Proposal, claimant: str) -> bool:
    return proposal.is_claimed and proposal.attempts[-1].claimant == claimant


def build_already_claimed_error(proposal: Proposal) -> ConflictError:
    detail = f"Proposal {proposal.id} was claimed by another claimant. Do not run it."
    return ConflictError(detail, code="already_claimed", proposal=proposal)
