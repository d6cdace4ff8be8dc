"""Reassign the approver steps of pending proposals after a change of managers, owners, users or policy."""

from approvals.models import Proposal, State
from approvals.policy import versions
from approvals.policy.schema import ADDED_STEP_PREFIX, Policy
from approvals.services import approvers, routing
from approvals.services.persistence import POLICY_ACTOR, build_routing_facts, save_proposal, update_proposals


def reassign_pending_proposals() -> None:
    """Reroute each pending proposal whose approver steps now resolve differently. Call this after the commit."""
    policy = versions.get_current_version().policy
    if policy.approver_queues:
        versions.wait_for_proposal_writes()  # A write that is still open may have read the previous organisation.
    directory = approvers.Directory()
    pending = Proposal.objects.filter(state=State.PENDING, policy_steps__isnull=False).select_related("agent")
    outdated_ids = [
        proposal.id
        for proposal in pending.defer("checkpoint_json", "description").iterator()
        if _is_route_outdated(proposal, policy, directory)
    ]
    update_proposals(outdated_ids, _reassign_proposal, lambda proposal: proposal.state == State.PENDING)
    added = Proposal.objects.filter(state=State.PENDING, assignee__isnull=False, steps__contains=ADDED_STEP_PREFIX)
    update_proposals(added.list_ids(), _recheck_added_step, lambda proposal: proposal.state == State.PENDING)


def _is_route_outdated(proposal: Proposal, policy: Policy, directory: approvers.Directory | None = None) -> bool:
    steps = approvers.get_policy_steps(proposal)
    return routing.build_route(proposal, policy, steps, recheck_votes=True, directory=directory).steps != proposal.steps


def _reassign_proposal(proposal: Proposal) -> None:
    policy = versions.get_current_version().policy
    if _is_route_outdated(proposal, policy):
        routing.set_steps(proposal, policy, approvers.get_policy_steps(proposal), recheck_votes=True)
        routing.advance_proposal(proposal, policy)
        save_proposal(proposal, "reassigned", actor=POLICY_ACTOR, facts=build_routing_facts(proposal))


def _recheck_added_step(proposal: Proposal) -> None:
    """Mark `proposal` as stuck if its added approver may no longer decide, or clear that mark."""
    policy, previous_stuck = versions.get_current_version().policy, proposal.stuck
    if proposal.current_added_step:
        routing.advance_proposal(proposal, policy)
    if proposal.stuck != previous_stuck:
        event = "stuck" if proposal.stuck else "unstuck"
        save_proposal(proposal, event, actor=POLICY_ACTOR, facts=build_routing_facts(proposal))
