"""The review of pending declarations. A declaration is an agent's own, untrusted description of an action."""

from django import forms
from django.contrib import admin, messages
from django.core.paginator import Page
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import URLPattern
from django.utils.translation import gettext as _

from agents.admin.base import ButtonForm, ConfigurationModelAdmin
from agents.http import AdminRequest
from approvals.configuration.declarations import compute_declaration_digest, review_displayed_declaration
from approvals.configuration.diff import diff_values
from approvals.configuration.observed_actions import get_observed_actions, iter_schema_paths
from approvals.models import Declaration
from approvals.policy import versions
from approvals.services.declarations import get_pending_declarations
from sayso import exactjson


class ReviewDeclarationForm(ButtonForm[None]):
    buttons = ("accept", "dismiss")
    declaration = forms.IntegerField()
    digest = forms.CharField()

    def save(self, request: AdminRequest, instance: None) -> None:
        actor, accept, data = request.user.as_actor("admin"), "accept" in self.data, self.cleaned_data
        review_displayed_declaration(
            actor=actor,
            declaration_id=data["declaration"],
            digest=data["digest"],
            accept=accept,
        )
        messages.success(request, _("Accepted.") if accept else _("Dismissed."))


@admin.register(Declaration)
class DeclarationAdmin(ConfigurationModelAdmin[Declaration]):
    changelist_forms = (ReviewDeclarationForm,)
    list_per_page = 25

    def get_urls(self) -> list[URLPattern]:
        return [self.build_path("policy/declarations/", self.changelist_view, "declarations")]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Declaration]:
        return get_pending_declarations()

    def get_changelist_context(self, page: Page[Declaration]) -> dict[str, object]:
        policy = versions.get_current_version().policy
        return {
            "title": _("Declarations"),
            "rows": [_build_row(pending) | {"risk": policy.get_action(pending.action).risk} for pending in page],
            "unclassified": sorted(name for name in get_observed_actions() if not policy.get_action(name).risk),
        }


def _build_row(declaration: Declaration) -> dict[str, object]:
    content = declaration.waiting or declaration.in_force
    return {
        "declaration": declaration,
        "digest": compute_declaration_digest(declaration),
        "description": content.get("description"),
        "arguments": list(iter_schema_paths(content.get("schema") or {})),
        "schema": exactjson.dumps_indented(content["schema"]) if content.get("schema") else "",
        "suggestion": _suggest_risk_class(content.get("hints") or {}),
        "differences": diff_values(declaration.in_force, content) if declaration.waiting else [],
    }


def _suggest_risk_class(hints: dict[str, object]) -> str:
    """Return a suggestion based on the MCP tool annotations in `hints`, or ""."""
    if hints.get("destructiveHint") is True:
        return _("It says that this can destroy something. That suggests “irreversible”.")
    if hints.get("readOnlyHint") is True:
        return _("It says that this only reads. If you know that to be true, “harmless” may fit.")
    if hints.get("destructiveHint") is False:
        return _("It says that this only adds. If you know that to be true, “traceable” may fit.")
    return ""
