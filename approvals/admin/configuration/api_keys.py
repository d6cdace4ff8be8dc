"""The forms that issue and revoke API keys, and the page on which users manage their own."""

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from agents.admin.base import ButtonForm, ConfigurationModelAdmin, submit_button_form
from agents.api_keys import revoke_key
from agents.http import AdminRequest
from agents.models import Agent, ApiKey, User
from approvals.configuration.api_keys import get_active_keys, issue_or_rotate_key
from approvals.policy.durations import parse_duration

EXPIRY_CHOICES = {"30d": _("in 30 days"), "90d": _("in 90 days"), "365d": _("in a year"), "": _("never")}
OVERLAP_CHOICES = {
    "": _("go on working"),
    "1h": _("stop in an hour"),
    "1d": _("stop in a day"),
    "7d": _("stop in a week"),
}


class IssueKeyForm(ButtonForm[Agent | User]):
    buttons = ("issue",)
    lasts = forms.TypedChoiceField(
        label=_("The new key expires"), choices=EXPIRY_CHOICES, coerce=parse_duration, empty_value=None, required=False
    )
    overlap = forms.TypedChoiceField(
        label=_("The other keys"), choices=OVERLAP_CHOICES, coerce=parse_duration, empty_value=None, required=False
    )

    def save(self, request: AdminRequest, holder: Agent | User) -> HttpResponse:
        """Render the new key without a redirect, so that no session or cookie ever holds it."""
        actor, data = request.user.as_actor("admin"), self.cleaned_data
        key = issue_or_rotate_key(holder=holder, actor=actor, lasts=data["lasts"], overlap=data["overlap"])
        context = {"title": _("A new key for %s") % holder, "key": key, "url": settings.SAYSO_URL}
        return TemplateResponse(request, "admin/agents/apikey/issued.html", context)


class RevokeKeyForm(ButtonForm[Agent | User]):
    buttons = ("revoke",)
    revoke = forms.IntegerField()

    def save(self, request: AdminRequest, holder: Agent | User) -> None:
        if key := get_active_keys(holder).filter(pk=self.cleaned_data["revoke"]).first():
            revoke_key(key=key, actor=request.user.as_actor("admin"))
            messages.success(request, _("The key %s… no longer works.") % key.prefix)


@admin.register(ApiKey)
class ApiKeyAdmin(ConfigurationModelAdmin[ApiKey]):
    def has_module_permission(self, request: HttpRequest) -> bool:
        return True  # The page has only the signed-in user's keys.

    def get_urls(self) -> list[URLPattern]:
        return [self.build_path("my-keys/", self.list_view, "my_keys")]

    def get_queryset(self, request: AdminRequest) -> QuerySet[ApiKey]:  # type: ignore[override]
        return get_active_keys(request.user)

    def list_view(self, request: AdminRequest) -> HttpResponse:
        response = submit_button_form(request, request.user, [IssueKeyForm, RevokeKeyForm])
        context = {"title": _("My API keys"), "key_form": IssueKeyForm(initial={"lasts": "90d"})}
        return response or self.changelist_view(request, context)
