"""Base classes for the policy admins' pages: the ModelAdmin, its changelist, and the form behind a button."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar, cast

from django import forms
from django.contrib import messages
from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Page
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _

from agents.http import AdminRequest
from agents.models import User
from common.admin import AuditedModelAdmin, ModelT
from common.exceptions import ServiceError

InstanceT = TypeVar("InstanceT")
MAX_PAGE_NUMBER = 10**6


class RestrictedChangeList(ChangeList):
    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        """Keep only `list_filter` parameters: a lookup on any field would disclose password hashes and payloads."""
        names = {getattr(list_filter, "parameter_name", None) for list_filter in self.list_filter}
        return {name: values for name, values in super().get_filters_params(params).items() if name in names}

    def get_results(self, request: HttpRequest) -> None:
        """Load the nearest existing page. Count no further than its end, as a table can have millions of rows."""
        page_number = min(max(self.page_num, 1), MAX_PAGE_NUMBER)
        queryset = self.queryset[: page_number * self.list_per_page + 1]
        self.paginator = self.model_admin.get_paginator(request, queryset, self.list_per_page)
        self.result_list, self.result_count = self.paginator.get_page(page_number), self.paginator.count


class ConfigurationModelAdmin(AuditedModelAdmin[ModelT]):
    list_per_page = 1000
    changelist_forms: tuple[type["ButtonForm[Any]"], ...] = ()

    def has_module_permission(self, request: HttpRequest) -> bool:
        return isinstance(request.user, User) and request.user.is_policy_admin

    def get_changelist(self, request: HttpRequest, **kwargs: object) -> type[ChangeList]:
        return RestrictedChangeList

    def get_changelist_context(self, page: Page[ModelT]) -> dict[str, object]:
        return {}

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if response := submit_button_form(cast(AdminRequest, request), None, self.changelist_forms):
            return response
        response = super().changelist_view(request, extra_context)
        if isinstance(response, TemplateResponse) and (context := response.context_data):
            page = context["cl"].result_list
            context.update(page=page, **self.get_changelist_context(page))
        return response


class ButtonForm(forms.Form, Generic[InstanceT]):
    """One POST action on an instance. `buttons` has the names of its submit buttons, or values of a `do` button."""

    buttons: tuple[str, ...]

    def save(self, request: AdminRequest, instance: InstanceT, /) -> HttpResponse | None:
        """Call the audited service. Return a response, or None to redirect to the same page."""
        raise NotImplementedError

    def submit(self, request: AdminRequest, instance: InstanceT) -> HttpResponse:
        """Validate and save the form, reporting invalid data or a ServiceError as a message."""
        try:
            if not self.is_valid():
                messages.error(request, _("Choose from the lists."))
            elif response := self.save(request, instance):
                return response
        except ServiceError as error:
            messages.error(request, error.detail)
        return HttpResponseRedirect(request.get_full_path())


def submit_button_form(
    request: AdminRequest, instance: InstanceT, form_classes: Iterable[type[ButtonForm[Any]]]
) -> HttpResponse | None:
    """Submit the first of `form_classes` whose button is in the POST data; return None if there is none."""
    for form_class in form_classes:
        if any(button in request.POST or button == request.POST.get("do") for button in form_class.buttons):
            return form_class(request.POST).submit(request, instance)
    return None
