"""The controls of a proposal's detail page that involve a colleague: hand-overs and added approvers."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.http import AdminRequest
from agents.models import User
from approvals import permissions
from approvals.admin.user_picker import build_suggestions_response, set_user_choices
from approvals.models import Proposal, Step
from approvals.policy.schema import Action
from approvals.services import added_approvers, hand_overs, routing
from approvals.services.locking import LockedProposal
from common.exceptions import ForbiddenError, ServiceError


@dataclass(frozen=True)
class ColleagueRole:
    """The service functions that determine who may choose a colleague for a role, and whom."""

    field_name: str
    search_url_name: str
    authorize: Callable[[LockedProposal], object]
    select_candidates: Callable[[User, Proposal], QuerySet[User]]
    get_refusal_reason: Callable[[User, Proposal, Action], str]


RECIPIENT_ROLE = ColleagueRole(
    field_name="to",
    search_url_name="admin:search_recipients",
    authorize=hand_overs.authorize_hand_over,
    select_candidates=hand_overs.select_candidates,
    get_refusal_reason=hand_overs.get_refusal_reason,
)
APPROVER_ROLE = ColleagueRole(
    field_name="approver",
    search_url_name="admin:search_approvers",
    authorize=added_approvers.authorize_addition,
    select_candidates=added_approvers.select_candidates,
    get_refusal_reason=added_approvers.get_refusal_reason,
)


class ColleaguePicker:
    def __init__(self, role: ColleagueRole, locked: LockedProposal) -> None:
        self.role, self.locked, self.selected_name = role, locked, ""

    @cached_property
    def is_available(self) -> bool:
        try:
            self.role.authorize(self.locked)
        except ServiceError:
            return False
        return not self.locked.proposal.is_configuration_change

    def select_candidates(self) -> QuerySet[User]:
        return self.role.select_candidates(self.locked.permissions.user, self.locked.proposal)

    def is_offered(self, user: User) -> bool:
        return not self.role.get_refusal_reason(user, self.locked.proposal, self.locked.action)

    @cached_property
    def html(self) -> str:
        """The list or the search input, or an empty string if there is nobody to choose."""
        field, name = forms.CharField(), self.role.field_name
        set_user_choices(
            field,
            self.select_candidates(),
            empty_label=_("Choose a person"),
            search_url_name=self.role.search_url_name,
            search_url_args=[self.locked.proposal.id],
            is_offered=self.is_offered,
        )
        if isinstance(field.widget, forms.Select) and len(list(field.widget.choices)) == 1:
            return ""
        return field.widget.render(name, self.selected_name, {"id": name, "required": True})


class ColleagueControls:
    def __init__(self, proposal: Proposal, user_permissions: permissions.UserPermissions) -> None:
        self.proposal, self.user = proposal, user_permissions.user
        locked = LockedProposal(proposal, user_permissions)
        self.recipient_picker = ColleaguePicker(RECIPIENT_ROLE, locked)
        self.approver_picker = ColleaguePicker(APPROVER_ROLE, locked)

    def restore_selection(self, submitted_values: dict[str, str]) -> None:
        for picker in (self.recipient_picker, self.approver_picker):
            picker.selected_name = submitted_values.get(picker.role.field_name, "")

    @cached_property
    def own_hand_overs(self) -> list[tuple[str, bool]]:
        """The user's withdrawable hand-overs, as (recipient's username, has voted on behalf of the user)."""
        if not can_proceed(self.proposal.approve):
            return []
        return [
            (hand_over.grant.user.username, bool(hand_overs.find_delegated_vote(self.proposal, hand_over)))
            for hand_over in permissions.select_hand_overs(self.proposal).filter(giver=self.user)
        ]

    def get_removable_steps(self) -> list[Step]:
        open_steps = routing.get_open_steps(self.proposal) if can_proceed(self.proposal.revise) else []
        return [step for step in open_steps if step.is_added_by(self.user.username)]


def search_view(request: AdminRequest, proposal_id: uuid.UUID, role: ColleagueRole) -> HttpResponse:
    """Suggest colleagues for `role`, to a user who may choose one for the proposal."""
    user_permissions = permissions.UserPermissions(request.user)
    proposal = permissions.get_visible_proposal(user_permissions, proposal_id)
    picker = ColleaguePicker(role, LockedProposal(proposal, user_permissions))
    if not picker.is_available:
        raise ForbiddenError(_("You cannot choose a colleague for this proposal now."))
    return build_suggestions_response(request, picker.select_candidates(), picker.is_offered)
