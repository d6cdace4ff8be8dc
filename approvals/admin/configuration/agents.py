"""The agent admin: owner, webhook, API keys, deactivation and the review after a restore."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.paginator import Page
from django.db.models import Count
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from agents.admin.base import ButtonForm
from agents.http import AdminRequest
from agents.models import Agent, Resumption
from agents.models.outbox import FAILING_DELIVERY_FILTER
from approvals.admin.configuration.api_keys import IssueKeyForm, RevokeKeyForm
from approvals.admin.configuration.entries import EntryForm, EntryModelAdmin
from approvals.admin.user_picker import UsernameField, set_active_user_choices
from approvals.configuration.agents import (
    get_cancellable_proposals,
    get_restored_backup_time,
    set_agent_active,
    withdraw_proposals,
)
from approvals.configuration.api_keys import get_active_keys
from approvals.configuration.edits import EntryData
from approvals.configuration.restore import end_all_restore_reviews, end_restore_review
from approvals.models import Proposal


class AgentForm(EntryForm):
    section = "agents"

    name = forms.CharField(label=_("Name"), help_text=_("It cannot be changed later."))
    owner = UsernameField(
        label=_("Owner"),
        required=False,
        help_text=_("Is told when its approvals go unused, and cannot decide on its money."),
    )
    webhook = forms.CharField(
        label=_("Webhook"),
        required=False,
        widget=forms.TextInput({"inputmode": "url", "placeholder": "https://"}),
        help_text=_("Each outcome is posted here. Leave it empty if the agent waits or polls."),
    )

    def configure_fields(self, fields: dict[str, Any]) -> None:
        set_active_user_choices(fields["owner"], self.original_entry.get("owner", ""))

    def build_entry(self) -> EntryData:
        return super().build_entry() | ({"active": False} if "active" in self.original_entry else {})


class SetAgentActiveForm(ButtonForm[Agent]):
    buttons = ("stop", "start")

    def save(self, request: AdminRequest, agent: Agent) -> None:
        active = "start" in self.data and "stop" not in self.data
        set_agent_active(actor=request.user.as_actor("admin"), name=agent.name, active=active)
        message = _("%s may work again.") if active else _("%s is stopped: it can neither propose nor claim.")
        messages.success(request, message % agent.name)


class WithdrawProposalsForm(ButtonForm[Agent]):
    buttons = ("withdraw",)

    def save(self, request: AdminRequest, agent: Agent) -> None:
        count = withdraw_proposals(actor=request.user.as_actor("admin"), agent=agent)
        messages.success(request, ngettext("%d proposal was withdrawn.", "%d proposals were withdrawn.", count) % count)


class EndRestoreReviewForm(ButtonForm[Agent | None]):
    buttons = ("end_restore_review",)

    def save(self, request: AdminRequest, agent: Agent | None) -> None:
        if agent:
            end_restore_review(actor=request.user.as_actor("admin"), agent_name=agent.name)
            messages.success(request, _("The review has ended for %s.") % agent.name)
        else:
            end_all_restore_reviews(actor=request.user.as_actor("admin"))
            messages.success(request, _("The review has ended for all agents."))


@admin.register(Agent)
class AgentAdmin(EntryModelAdmin[Agent]):
    entry_form_class = AgentForm
    button_forms = (IssueKeyForm, RevokeKeyForm, SetAgentActiveForm, WithdrawProposalsForm, EndRestoreReviewForm)
    changelist_forms = (EndRestoreReviewForm,)
    list_route = "agents/"
    add_title = _("Add an agent")
    list_select_related = ("owner",)
    ordering = ("name",)

    def get_changelist_context(self, page: Page[Agent]) -> dict[str, object]:
        open_proposals = Proposal.objects.filter_cancellable().order_by()
        open_counts = dict(open_proposals.values_list("agent").annotate(count=Count("*")))
        failing_deliveries = Resumption.objects.filter(FAILING_DELIVERY_FILTER)
        return {
            "title": _("Agents"),
            "rows": [(agent, open_counts.get(agent.name, 0)) for agent in page],
            "failing_agent_names": set(failing_deliveries.values_list("agent", flat=True).distinct()),
            "backup_made_at": get_restored_backup_time(),
        }

    def get_change_context(self, request: AdminRequest, agent: Agent) -> dict[str, object]:
        return {
            "title": agent.name,
            "agent": agent,
            "keys": get_active_keys(agent),
            "key_form": IssueKeyForm(initial={"lasts": ""}),
            "open_count": get_cancellable_proposals(agent).count(),
        }
