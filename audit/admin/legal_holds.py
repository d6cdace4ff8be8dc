"""The auditors' admin for legal holds."""

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods

from audit.legal_holds import lift_hold, place_hold
from audit.log import get_request_actor
from audit.models import LegalHold
from common.admin import AuditedModelAdmin
from common.exceptions import ServiceError


class PlaceHoldForm(forms.Form):
    scope = forms.ChoiceField(label=_("What to keep"), choices=LegalHold.Scope.choices)
    target = forms.CharField(
        label=_("Which one"), required=False, help_text=_("The proposal's id, or the name of the action or the agent.")
    )
    reason = forms.CharField(label=_("Reason"), max_length=1000, help_text=_("Such as the name of the matter."))


class LiftHoldForm(forms.Form):
    lift = forms.IntegerField()  # The id of the hold.
    reason = forms.CharField(required=False)


@admin.register(LegalHold)
class LegalHoldAdmin(AuditedModelAdmin[LegalHold]):
    ordering = ["-id"]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return getattr(request.user, "is_auditor", False)

    def get_urls(self) -> list[URLPattern]:
        return [self.build_path("audit/holds/", require_http_methods(["GET", "HEAD", "POST"])(self.list_view), "holds")]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        # Not the stock views: one URL serves the list and both forms, and each service locks in its own transaction.
        actor = get_request_actor(request, "admin")
        if (lift_form := LiftHoldForm(request.POST)).is_valid():
            try:
                lift_hold(actor=actor, hold_id=lift_form.cleaned_data["lift"], reason=lift_form.cleaned_data["reason"])
                self.message_user(request, _("The hold is lifted."), messages.SUCCESS)
            except ServiceError as error:
                self.message_user(request, error.detail, messages.ERROR)
            return redirect("admin:holds")
        form, status = PlaceHoldForm(initial={"target": request.GET.get("proposal", "")}), 200
        if request.method == "POST":
            form, status = PlaceHoldForm(request.POST), 422
            try:
                if form.is_valid():
                    place_hold(actor=actor, **form.cleaned_data)
                    self.message_user(request, _("The hold is in place."), messages.SUCCESS)
                    return redirect("admin:holds")
            except ServiceError as error:
                form.add_error(error.field or None, error.detail)
                status = error.status
        context = {"form": form, "holds": self.get_queryset(request)}
        return TemplateResponse(request, "admin/audit/legalhold/change_list.html", context, status=status)
