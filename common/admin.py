"""The base classes of every ModelAdmin that the admin site serves, and of forms that call a service."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpRequest, HttpResponseBase
from django.urls import URLPattern, path
from django.views.decorators.http import require_http_methods

from common.exceptions import ServiceError

ModelT = TypeVar("ModelT", bound=Model)
View = Callable[..., HttpResponseBase]
require_safe_or_post = require_http_methods(["GET", "HEAD", "POST"])


class ServiceForm(forms.Form):
    """A form that is redisplayed with the error of the service that it calls."""

    status = 200  # The HTTP status of that error, if there is one.

    @contextmanager
    def catch_service_error(self) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            self.add_service_error(error)
            self.status = error.status

    def add_service_error(self, error: ServiceError) -> None:
        self.add_error(None, error.detail)


class AuditedModelAdmin(admin.ModelAdmin[ModelT]):
    """A ModelAdmin whose writes go through the audited services, and whose access follows a role.

    The site mounts `get_urls()` at `/admin/`. Django's delete, history and bulk-action views are not served, since
    they would change rows without an audit event.
    """

    actions = None

    def has_module_permission(self, request: HttpRequest) -> bool:
        """Return whether the signed-in user may open this admin's pages. Being a superuser grants nothing."""
        return False

    def has_view_permission(self, request: HttpRequest, obj: ModelT | None = None) -> bool:
        return self.has_module_permission(request)

    def has_add_permission(self, request: HttpRequest, obj: ModelT | None = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    def get_urls(self) -> list[URLPattern]:
        raise NotImplementedError

    def build_path(self, route: str, view: View, name: str, **view_kwargs: object) -> URLPattern:
        """Return the URL pattern of `view`, restricted by `has_module_permission`."""

        @wraps(view)
        def check_permission(request: HttpRequest, **kwargs: object) -> HttpResponseBase:
            if not self.has_module_permission(request):
                raise PermissionDenied
            return view(request, **kwargs)

        return path(route, self.admin_site.admin_view(check_permission), view_kwargs, name)

    def log_addition(self, request: HttpRequest, obj: ModelT, message: object) -> Any:
        """Write no LogEntry: the service records an audit event."""

    log_change = log_addition
