"""The part of the detail page that shows a configuration change, and the views of its author."""

import uuid
from functools import cached_property

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.http import AdminRequest
from agents.models import User
from approvals import permissions
from approvals.admin.policy.labels import apply_field_labels
from approvals.admin.policy.simulation_results import describe_replay_counts
from approvals.configuration.diff import EntryChange, FieldDifference, diff_sections
from approvals.configuration.dual_control import application
from approvals.configuration.dual_control.operations import OPERATIONS
from approvals.configuration.invitations import compute_confirmation_code
from approvals.models import Proposal, State
from approvals.templatetags.display import format_timestamp
from common.exceptions import ConflictError


class ChangeDetail:
    def __init__(self, proposal: Proposal, user: User) -> None:
        self.proposal, self.user, self.row = proposal, user, proposal.change
        self.is_open, is_author = can_proceed(proposal.cancel), proposal.requester_id == user.pk
        self.can_withdraw, self.can_complete = is_author and self.is_open, is_author and can_proceed(proposal.claim)
        self.operation = OPERATIONS.get(self.row.operation)
        self.returns_secret = bool(self.operation and self.operation.returns_secret)

    @cached_property
    def entry_changes(self) -> list[EntryChange]:
        """The differences: in the reader's language while the entries are stored, and then as they were logged."""
        if self.row.after and not (self.operation and self.operation.get_differences):
            return apply_field_labels(diff_sections(self.row.before, self.row.after))
        changes = []
        for change in self.proposal.arguments["changes"]:
            differences = [
                FieldDifference(item["field"], item["before"], item["after"]) for item in change["differences"]
            ]
            changes.append(EntryChange(change["sign"], change["subject"], differences))
        return apply_field_labels(changes)

    def get_replays(self) -> list[dict[str, object]]:
        return list(map(describe_replay_counts, self.proposal.arguments["replays"]))

    def get_approver_names(self) -> list[str]:
        return list(self.row.approvers.filter(is_active=True).order_by("username").values_list("username", flat=True))

    def is_outdated(self) -> bool:
        return self.is_open and application.is_outdated(self.row)

    @cached_property
    def confirmation_code(self) -> str:
        """The code for the people whom this change invites, if the user approved it; or else ""."""
        is_approver = any(vote.by_id == self.user.pk for vote in self.proposal.votes)
        arguments = self.proposal.arguments
        is_invitation = arguments["operation"] == "invite_user" or arguments["adds_users"]
        is_in_effect = self.proposal.state in (State.APPROVED, State.SUCCEEDED)
        return (
            compute_confirmation_code(str(self.proposal.id)) if is_approver and is_invitation and is_in_effect else ""
        )

    def describe_consequences(self) -> list[tuple[str, str]]:
        if not can_proceed(self.proposal.approve) or not self.proposal.due_at:
            return []
        on_approval = _("Its author can see the secret, once.") if self.returns_secret else _("It applies at once.")
        on_timeout = _("It expires on %(time)s, and nothing changes.") % {
            "time": format_timestamp(self.proposal.due_at)
        }
        return [(_("If it is approved"), on_approval), (_("If nobody decides"), on_timeout)]


def withdraw_view(request: AdminRequest, proposal_id: uuid.UUID) -> HttpResponse:
    try:
        application.withdraw_change(by=request.user, via="admin", proposal_id=proposal_id)
        messages.success(request, _("The change is withdrawn."))
    except ConflictError as error:
        messages.error(request, error.detail)
    return redirect("admin:card", proposal_id)


def complete_view(request: AdminRequest, proposal_id: uuid.UUID) -> HttpResponse:
    """Apply an approved change. Render a secret without a redirect, so that no session or cookie ever holds it."""
    try:
        result = application.complete_change(by=request.user, proposal_id=proposal_id)
    except ConflictError as error:
        messages.error(request, error.detail)
        return redirect("admin:card", proposal_id)
    proposal = permissions.get_visible_proposal(request.user, proposal_id)
    if not OPERATIONS[proposal.change.operation].returns_secret:
        messages.success(request, _("The change is applied."))
        return redirect("admin:card", proposal_id)
    context = {"title": proposal.summary, "proposal": proposal, "secret": result}
    return TemplateResponse(request, "admin/approvals/proposal/change_secret.html", context)
