"""The admin for delegations, which the pages call absence cover."""

import sys
from datetime import date, datetime, time, timedelta

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from agents.http import AdminRequest
from agents.models import User
from approvals import permissions
from approvals.admin.user_picker import build_suggestions_response, set_user_choices
from approvals.configuration.delegations import arrange_delegation, request_delegation_end
from approvals.models import Delegation, Queue
from approvals.policy import versions
from approvals.services.delegation import get_uncovered_queues
from common.admin import AuditedModelAdmin, ServiceForm
from common.dates import DayField
from common.exceptions import ServiceError


class UserLookupField(forms.Field):
    """Accepts any user's name, so that `create_delegation` can explain why one outside the choices is rejected."""

    def clean(self, value: str) -> User:
        if user := permissions.find_user_by_name_or_email(forms.CharField().clean(value)):
            return user
        raise forms.ValidationError(_("Nobody here is called “%(name)s”."), params={"name": value})


def validate_year(day: date) -> None:
    if not 2000 < day.year < 3000:
        raise forms.ValidationError(_("Check the year."))


def _get_coverable_queues(user: User) -> tuple[set[str], set[str]]:
    """Return the queues, and the queues of assigned steps, for which `user` can arrange a delegation."""
    if user.is_policy_admin:
        return set(Queue.objects.values_list("name", flat=True)), versions.get_current_version().policy.approver_queues
    user_permissions = permissions.UserPermissions(user)
    return user_permissions.own_deciding_queues, user_permissions.own_step_queues


class DelegationForm(ServiceForm):
    """Not a ModelForm, whose validation of the model's constraints would pre-empt the service's error messages."""

    absent = UserLookupField(label=gettext_lazy("Who is away"))
    deputy = UserLookupField(label=gettext_lazy("Who covers"))
    starts_at = DayField(gettext_lazy("First day"), required=True, validators=[validate_year])
    ends_at = DayField(gettext_lazy("Last day"), required=True, validators=[validate_year])

    def __init__(self, data: QueryDict | None, user: User) -> None:
        super().__init__(data, initial={"absent": user.username, "starts_at": timezone.localdate()})
        self.user = user
        if user.is_policy_admin:
            absent_users = permissions.select_deciders_and_approvers()
        else:
            absent_users, self.fields["absent"].disabled = User.objects.filter(pk=user.pk), True
        queues, step_queues = _get_coverable_queues(user)
        deputies = permissions.select_delegates(queues, step_queues).exclude(pk=user.pk)
        for name, users, url_name in (("absent", absent_users, "users"), ("deputy", deputies, "deputies")):
            set_user_choices(
                self.fields[name], users, empty_label=_("Choose a person"), search_url_name=f"admin:search_{url_name}"
            )
        self.fields["deputy"].help_text = (
            _("They cover only the queues that allow them as a delegate.")
            if queues or step_queues
            else _("You decide in no queue, so there is nothing to cover.")
        )
        zone = timezone.get_current_timezone_name()
        self.fields["ends_at"].help_text = _("Both days count in full, in the zone %(zone)s.") % {"zone": zone}

    def add_service_error(self, error: ServiceError) -> None:
        self.add_error(error.field or None, error.detail)

    def save(self) -> Delegation:
        data, zone = self.cleaned_data, timezone.get_current_timezone()
        return arrange_delegation(
            actor=self.user.as_actor("admin"),
            by=self.user,
            presence_proof=self.user.presence_proof,
            absent=data["absent"],
            deputy=data["deputy"],
            starts_at=datetime.combine(data["starts_at"], time.min, zone),
            ends_at=datetime.combine(data["ends_at"] + timedelta(days=1), time.min, zone),
        )


@admin.register(Delegation)
class DelegationAdmin(AuditedModelAdmin[Delegation]):
    list_per_page = sys.maxsize  # Only current and future delegations are listed, all on one page.
    list_select_related = ["absent", "deputy"]
    ordering = ["starts_at"]
    show_full_result_count = False

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("covers/", self.list_and_add_view, "covers"),
            self.build_path("covers/deputies/", self.search_view, "search_deputies"),
            self.build_path("covers/<int:delegation_id>/end/", require_POST(self.end_view), "end_delegation"),
        ]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Delegation]:  # type: ignore[override]
        user_filter = Q() if request.user.is_policy_admin else Q(absent=request.user) | Q(deputy=request.user)
        return super().get_queryset(request).filter(user_filter, ends_at__gt=timezone.now())

    def list_and_add_view(self, request: AdminRequest) -> HttpResponse:
        form = DelegationForm(request.POST or None, request.user)
        if form.is_valid():
            with form.catch_service_error():
                delegation = form.save()
                messages.success(request, _("%(deputy)s will cover for %(absent)s.") % form.cleaned_data)
                for queue in get_uncovered_queues(delegation.absent, delegation.deputy):
                    messages.warning(request, permissions.describe_delegate_refusal(delegation.deputy, queue))
                return redirect("admin:covers")
        response = self.changelist_view(request, {"form": form, "now": timezone.now()})
        if isinstance(response, TemplateResponse) and (context := response.context_data):  # Not a redirect.
            context["rows"] = [(row, get_uncovered_queues(row.absent, row.deputy)) for row in context["cl"].result_list]
            response.status_code = 422 if form.errors else 200
        return response

    def search_view(self, request: AdminRequest) -> HttpResponse:
        deputies = permissions.select_delegates(*_get_coverable_queues(request.user))
        return build_suggestions_response(request, deputies.exclude(pk=request.user.pk))

    def end_view(self, request: AdminRequest, delegation_id: int) -> HttpResponse:
        delegation = get_object_or_404(Delegation, pk=delegation_id)
        request_delegation_end(actor=request.user.as_actor("admin"), by=request.user, delegation=delegation)
        messages.success(request, _("The cover has ended."))
        return redirect("admin:covers")
