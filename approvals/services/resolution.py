"""Determine who may resolve an unknown outcome, confirm a contradictory receipt or clear its alarm."""

from django.utils.translation import gettext as _

from approvals import permissions
from approvals.models import Proposal, State
from approvals.policy.schema import DEFAULT_QUEUE, Policy
from approvals.services import routing
from common.exceptions import ForbiddenError


def needs_resolution(proposal: Proposal) -> bool:
    """Return whether `proposal` is in an inbox for a resolution, rather than for a vote."""
    return proposal.state == State.UNKNOWN or (proposal.alarm and not proposal.is_awaiting_user)


def find_resolution_queue(proposal: Proposal, policy: Policy) -> tuple[str, str]:
    """Return the queue that resolves `proposal`, and the value for `Proposal.stuck` ("" if somebody can resolve it).

    The search starts at the last step's queue, and escalates past each queue that is over its limit or has no
    eligible decider.
    """
    queue, action = get_last_queue(proposal, policy), policy.get_action(proposal.action)
    while True:
        if routing.is_over_limit(proposal, policy, queue):
            obstacle = "limit"
        elif all(permissions.get_barred_reason(user, proposal, action) for user in permissions.get_deciders(queue)):
            obstacle = "people"
        else:
            return queue, ""
        if not (next_queue := policy.get_queue(queue).escalates_to):
            return queue, obstacle
        queue = next_queue


def authorize_resolution(
    user_permissions: permissions.UserPermissions, proposal: Proposal, policy: Policy
) -> permissions.DecisionAuthority:
    """Return the authority with which the user of `user_permissions` resolves `proposal`, or raise ForbiddenError.

    The queue that policy named for the last step keeps its authority after an escalation, up to its limit.
    """
    resolution_queue, _obstacle = find_resolution_queue(proposal, policy)
    action = policy.get_action(proposal.action)
    named_queue = proposal.steps[-1].name if proposal.steps else proposal.home_queue
    error = ForbiddenError(_("Only a decider in the queue “%s” can say what happened.") % resolution_queue)
    for queue in dict.fromkeys([resolution_queue, named_queue]):
        try:
            authority = user_permissions.require_decision_authority(proposal, action, queue)
        except ForbiddenError as queue_error:
            error = queue_error if queue_error.code == "barred" else error
            continue
        if not routing.is_over_limit(proposal, policy, queue):
            return authority
        error = ForbiddenError(_("It is over the limit of the queue “%s”.") % queue, code="over_limit")
    raise error


def get_last_queue(proposal: Proposal, policy: Policy) -> str:
    """Return the last step's queue; or the action's, if there are no steps or that queue has been removed."""
    candidates = [*(step.queue for step in proposal.steps[-1:]), proposal.home_queue]
    existing_queues = [queue for queue in candidates if queue in (DEFAULT_QUEUE, *policy.queues_by_name)]
    return existing_queues[0] if existing_queues else policy.get_action(proposal.action).queue
