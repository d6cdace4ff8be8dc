"""Return the proposals that a caller may view or act on, and a user's inbox."""

import uuid

from django.db import models
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from agents.models import Agent, User
from approvals.models import Proposal, State
from approvals.permissions.separation import build_voted_or_barred_filter
from approvals.permissions.users import UserPermissions, build_change_approver_filter
from approvals.policy import versions
from common.db.statements import Param, PreparedQuery
from common.exceptions import ForbiddenError, NotFoundError

_PROPOSAL_QUERY = PreparedQuery(lambda: Proposal.objects.filter(id=Param("id", models.UUIDField)))


def require_active_agent(caller: Agent | User) -> None:
    if isinstance(caller, Agent) and not caller.active:
        raise ForbiddenError(f"The agent “{caller.name}” is deactivated. Ask a policy admin.", code="agent_inactive")


def require_view_permission(caller: Agent | UserPermissions, proposal: Proposal | None) -> Proposal:
    """Return `proposal`. Raise NotFoundError if it is None or not visible to `caller`, so as not to reveal it."""
    if proposal and (proposal.agent_id == caller.name if isinstance(caller, Agent) else caller.can_view(proposal)):
        return proposal
    raise NotFoundError(_("There is no such proposal, or you may not see it."))


def get_visible_proposal(caller: Agent | User | UserPermissions, proposal_id: uuid.UUID | str) -> Proposal:
    viewer = UserPermissions(caller) if isinstance(caller, User) else caller
    return require_view_permission(viewer, _PROPOSAL_QUERY.fetch_first(id=proposal_id))


def get_visible_proposals(caller: Agent | User) -> QuerySet[Proposal]:
    if isinstance(caller, Agent):
        return Proposal.objects.filter(agent=caller)
    return UserPermissions(caller).get_visible_proposals()


def get_deciding_queues(user: User) -> set[str]:
    return UserPermissions(user).deciding_queues


def can_act_on_proposal(user: User, proposal: Proposal) -> bool:
    action = versions.get_current_version().policy.get_action(proposal.action)
    try:
        UserPermissions(user).require_authority_in_any_queue(proposal, action)
    except ForbiddenError:
        return False
    return True


def get_inbox_proposals(viewer: User | UserPermissions) -> QuerySet[Proposal]:
    """Return the proposals that await `viewer`. A write still checks `UserPermissions.require_decision_authority`."""
    permissions = UserPermissions(viewer) if isinstance(viewer, User) else viewer
    user = permissions.user
    actions = versions.get_current_version().policy.actions
    decidable = permissions.build_own_authority_filter() | build_change_approver_filter(permissions)
    for principal, delegated in permissions.get_delegations():
        decidable |= delegated & ~build_voted_or_barred_filter(principal, actions)
    reserved_by_other = Q(state=State.EXECUTING) & ~Q(reserved_by=user)
    return (
        Proposal.objects.filter(decidable, inbox_rank__isnull=False)
        .exclude(build_voted_or_barred_filter(user, actions) | reserved_by_other)
        .order_by("inbox_rank", "id")
    )
