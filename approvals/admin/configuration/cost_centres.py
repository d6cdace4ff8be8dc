"""The cost centre admin: code, name, owner and budget."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.paginator import Page
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from agents.admin.base import ButtonForm
from agents.http import AdminRequest
from approvals.admin.configuration.entries import EntryForm, EntryModelAdmin
from approvals.admin.configuration.fields import CurrencyAmountsField, format_amounts_input
from approvals.admin.configuration.imports import import_view
from approvals.admin.user_picker import UsernameField, set_active_user_choices
from approvals.configuration.edits import EntryData
from approvals.configuration.organisation import remove_cost_centre
from approvals.models import CostCentre
from approvals.policy.descriptions import describe_budget, describe_duration
from approvals.policy.durations import parse_duration
from approvals.policy.schema import Budget

PERIOD_CHOICES = {"month": _("Calendar month"), "quarter": _("Calendar quarter"), "year": _("Calendar year")}


class CostCentreForm(EntryForm):
    section, key_field = "cost_centres", "code"

    code = forms.CharField(label=_("Code"), help_text=_("As agents send it. It cannot be changed later."))
    name = forms.CharField(label=_("Name"), required=False)
    owner = UsernameField(
        label=_("Owner"), required=False, help_text=_("Decides where a rule asks the cost centre's owner.")
    )
    budget = CurrencyAmountsField(label=_("Budget"), required=False, help_text=_("Optional, like GBP 10,000."))
    within = forms.ChoiceField(label=_("Budget period"), required=False)

    def configure_fields(self, fields: dict[str, Any]) -> None:
        set_active_user_choices(fields["owner"], self.initial.get("owner", ""))
        amounts, settings = _split_budget(self.original_entry)
        periods = dict.fromkeys([*PERIOD_CHOICES, "7d", "30d", settings.get("within", "month")])
        fields["within"].choices = [
            (period, PERIOD_CHOICES.get(period) or describe_duration(parse_duration(period))) for period in periods
        ]
        if len(amounts) == 1:
            [fields["budget"].default_currency] = amounts

    def build_initial(self, entry: EntryData) -> dict[str, Any]:
        amounts, settings = _split_budget(entry)
        return {**entry, "budget": format_amounts_input(amounts), "within": settings.get("within", "month")}

    def build_entry(self) -> EntryData:
        entry, settings = super().build_entry(), _split_budget(self.original_entry)[1]
        amounts, within = entry.pop("budget", {}), entry.pop("within", "month")
        if amounts or "count" in settings:  # Keep the keys that only the set-up file can set.
            entry["budget"] = {**settings, "within": within, **amounts}
        return entry


def _split_budget(entry: EntryData) -> tuple[EntryData, EntryData]:
    """Return the amounts by currency in the budget of `entry`, and its other keys."""
    budget = entry.get("budget", {})
    settings = {key: value for key, value in budget.items() if key in Budget.model_fields}
    return {key: value for key, value in budget.items() if key not in settings}, settings


class RemoveCostCentreForm(ButtonForm[CostCentre]):
    buttons = ("remove",)

    def save(self, request: AdminRequest, cost_centre: CostCentre) -> HttpResponse:
        remove_cost_centre(actor=request.user.as_actor("admin"), code=cost_centre.code)
        messages.success(request, _("Removed “%s”.") % cost_centre.code)
        return redirect("admin:costcentres")


@admin.register(CostCentre)
class CostCentreAdmin(EntryModelAdmin[CostCentre]):
    entry_form_class = CostCentreForm
    button_forms = (RemoveCostCentreForm,)
    list_route = "cost-centres/"
    add_title = _("Add a cost centre")
    list_per_page = 100
    list_select_related = ("owner",)
    ordering = ("code",)
    search_fields = ("code", "name", "owner__username", "owner__first_name")

    def get_urls(self) -> list[URLPattern]:
        import_path = self.build_path("cost-centres/import/", import_view, "import_costcentres", section="cost_centres")
        return [import_path, *super().get_urls()]

    def get_changelist_context(self, page: Page[CostCentre]) -> dict[str, object]:
        rows = [(item, describe_budget(Budget.model_validate(item.budget)) if item.budget else "") for item in page]
        return {"title": _("Cost centres"), "rows": rows}

    def get_change_context(self, request: AdminRequest, cost_centre: CostCentre) -> dict[str, object]:
        return {"title": cost_centre.code, "cost_centre": cost_centre}

    def build_saved_response(self, request: AdminRequest, name: str, *, is_new: bool) -> HttpResponse:
        return redirect("admin:costcentres")
