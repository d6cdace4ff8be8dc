"""The user admin: profile, groups, invitation and API keys."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth.models import Group
from django.core.paginator import Page
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from agents.admin.base import ButtonForm
from agents.http import AdminRequest
from agents.models import AUDITORS, POLICY_ADMINS, User
from approvals import permissions
from approvals.admin.configuration.api_keys import RevokeKeyForm
from approvals.admin.configuration.entries import EntryForm, EntryModelAdmin, build_groups_field
from approvals.admin.configuration.fields import LinesField, NameListField
from approvals.admin.configuration.imports import import_view
from approvals.admin.user_picker import UsernameField, build_suggestions_response, set_active_user_choices
from approvals.configuration.api_keys import get_active_keys
from approvals.configuration.dump import dump_user
from approvals.configuration.invitations import can_invite, create_invitation_link, get_creation_approval

MAX_LISTED_ROLES = 100
ROLE_DESCRIPTIONS = {POLICY_ADMINS: _("Changes the set-up."), AUDITORS: _("Reads the log and exports it.")}


class UserForm(EntryForm):
    section, key_field, groups_field = "users", "username", "groups"

    username = forms.CharField(label=_("Username"), help_text=_("It cannot be changed later."))
    name = forms.CharField(label=_("Full name"), required=False)
    email = forms.CharField(
        label=_("E-mail address"),
        required=False,
        widget=forms.TextInput({"inputmode": "email"}),
        help_text=_("Notices go here, and agents may name a requester by it."),
    )
    aliases = LinesField(
        label=_("Aliases"),
        required=False,
        help_text=_(
            "Other names that agents use for them, one per line: an employee number, a name in another script, "
            "their own company. They cannot decide what names them as requester or counterparty."
        ),
    )
    manager = UsernameField(
        label=_("Manager"), required=False, help_text=_("Decides their requests where a rule asks the manager.")
    )
    groups = build_groups_field(_("Groups"))
    new_groups = NameListField(label=_("New group"), required=False)
    active = forms.BooleanField(
        label=_("Active"),
        required=False,
        help_text=_("Deactivating signs them out and revokes their keys. Their decisions stay on record."),
    )

    def configure_fields(self, fields: dict[str, Any]) -> None:
        set_active_user_choices(fields["manager"], self.initial.get("manager", ""))


class InviteUserForm(ButtonForm[User]):
    buttons = ("invite",)

    def save(self, request: AdminRequest, user: User) -> HttpResponse:
        link = create_invitation_link(actor=request.user.as_actor("admin"), user=user)
        context = {"title": _("A link for %s") % user.username, "account": user, "link": link}
        context["code_holder"] = get_creation_approval(user).get("approved_by")
        return TemplateResponse(request, "admin/agents/user/invitation_link.html", context)


@admin.register(User)
class UserAdmin(EntryModelAdmin[User]):
    entry_form_class = UserForm
    button_forms = (InviteUserForm, RevokeKeyForm)
    list_route, instance_route = "people/", "<int:pk>/"
    add_title = _("Add a person")
    list_per_page = 100
    ordering = ("-is_active", "username")
    search_fields = ("username", "first_name", "last_name", "email", "groups__name")

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("people/import/", import_view, "import_users", section="users"),
            self.build_path("people/search/", self.search_view, "search_users"),
            *super().get_urls(),
        ]

    def search_view(self, request: AdminRequest) -> HttpResponse:
        return build_suggestions_response(request, User.objects.filter(is_active=True))

    def get_queryset(self, request: HttpRequest) -> QuerySet[User]:
        return super().get_queryset(request).select_related("manager").prefetch_related("groups")

    def get_changelist_context(self, page: Page[User]) -> dict[str, object]:
        groups = Group.objects.order_by("name").annotate(member_count=Count("user", filter=Q(user__is_active=True)))
        queues: dict[str, dict[str, list[str]]] = {}  # By group, then by permission codename.
        for group_name, codename, queue_name in permissions.get_group_grants():
            queues.setdefault(group_name, {}).setdefault(codename, []).append(queue_name)
        group_rows = [(group, ROLE_DESCRIPTIONS.get(group.name, ""), queues.get(group.name)) for group in groups]
        return {"title": _("People"), "group_rows": group_rows}

    def build_unbound_form(self, request: AdminRequest, user: User | None) -> EntryForm:
        if user:
            return UserForm(original=dump_user(user))
        return UserForm(original={}, initial_entry={"groups": request.GET.getlist("group")})

    def get_change_context(self, request: AdminRequest, user: User) -> dict[str, object]:
        return {
            "title": user.get_full_name() or user.username,
            "account": user,  # In a template, `user` is the signed-in user.
            "keys": get_active_keys(user),
            "deciding_queues": sorted(permissions.get_deciding_queues(user)),
            "reports": user.reports.filter(is_active=True).order_by("username")[:MAX_LISTED_ROLES],
            "cost_centres": user.cost_centres.order_by("code")[:MAX_LISTED_ROLES],
            "can_invite": can_invite(request.user, user),
        }

    def build_saved_response(self, request: AdminRequest, name: str, *, is_new: bool) -> HttpResponse:
        if is_new and can_invite(request.user, user := User.objects.get(username=User.normalize_username(name))):
            return InviteUserForm(request.POST).submit(request, user)
        return redirect("admin:users")
