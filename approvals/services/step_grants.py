"""Keep a proposal's guardian grants in line with the assignees of its steps."""

from collections.abc import Iterable

from guardian.shortcuts import assign_perm

from approvals.models import Proposal, ProposalGrant, Step
from approvals.permissions import STEP_PERMISSION
from approvals.user_matching import find_user_by_username


def update_step_grants(proposal: Proposal, previous_steps: Iterable[Step], previous_assignee: object) -> bool:
    """Revoke the grant of each user whom no step names any more. Grant a new assignee, and return whether there is one.

    A grant outlives its step, so that the user can still view the proposal.
    """
    if removed_usernames := _get_usernames(previous_steps) - _get_usernames(proposal.steps):
        grants = ProposalGrant.objects.filter(content_object=proposal, permission__codename=STEP_PERMISSION)
        grants.filter(user__username__in=removed_usernames).delete()
    if not proposal.assignee or proposal.assignee == previous_assignee:
        return False
    assign_perm(f"approvals.{STEP_PERMISSION}", find_user_by_username(proposal.assignee), proposal)
    return True


def _get_usernames(steps: Iterable[Step]) -> set[str]:
    return {username for step in steps if (username := step.assignee or step.overdue_assignee)}
