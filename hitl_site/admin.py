"""The admin site: its URLs, and the request and error handling that all of its views share."""

from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.admin import AdminSite
from django.http import Http404, HttpRequest, HttpResponseBase, QueryDict
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, URLResolver, path

from common.admin import AuditedModelAdmin
from common.exceptions import ChangeSubmitted, NotFoundError, ServiceError
from common.text import strip_nul
from hitl_site.preferences import preferences_view

ACCOUNT_URL_NAMES = ("login", "logout", "password_change")


class SaysoAdminSite(AdminSite):
    site_header = site_title = "Sayso"
    site_url = None

    def get_urls(self) -> list[URLPattern | URLResolver]:
        # Other ModelAdmins are not served: auth's changes grants without an audit event, django-q's runs any function.
        model_admins = [admin for admin in self._registry.values() if isinstance(admin, AuditedModelAdmin)]
        return [
            *(url for model_admin in model_admins for url in model_admin.urls),
            path("preferences/", self.admin_view(preferences_view), name="preferences"),
            *(url for url in super().get_urls() if getattr(url, "name", "") in ACCOUNT_URL_NAMES),
        ]

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[dict[str, object]]:
        return []

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        """Wrap `view` to strip NUL from its input, render a ServiceError as a page and add the site's context."""

        @wraps(view)
        def render_view(request: HttpRequest, **kwargs: object) -> HttpResponseBase:
            if "\0" in request.path:
                raise Http404
            request.GET, request.POST = _strip_nul_from_params(request.GET), _strip_nul_from_params(request.POST)
            try:
                response = view(request, **kwargs)
            except ChangeSubmitted as submitted:
                messages.info(request, submitted.detail)
                return redirect("admin:card", submitted.proposal_id)
            except NotFoundError:
                raise Http404 from None
            except ServiceError as error:
                response = TemplateResponse(request, "admin/service_error.html", {"error": error}, status=error.status)
            if isinstance(response, TemplateResponse):
                response.context_data = {**self.each_context(request), **(response.context_data or {})}
            return response

        return super().admin_view(render_view, cacheable)


def _strip_nul_from_params(params: QueryDict) -> Any:
    stripped = QueryDict(mutable=True)
    for key, values in params.lists():
        stripped.setlist(strip_nul(key), [strip_nul(value) for value in values])
    return stripped
