"""The resumptions sent to agents. Payloads are not shown: operating the outbox grants no access to proposals."""

from uuid import UUID

from django.contrib import admin, messages
from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe
from django_stubs_ext import StrOrPromise

from agents import outbox
from agents.admin.base import ButtonForm, ConfigurationModelAdmin
from agents.http import AdminRequest
from agents.models import Agent, Resumption, WebhookAttempt
from agents.models.outbox import FAILING_DELIVERY_FILTER, PENDING_DELIVERY_FILTER
from common.admin import require_safe_or_post


class AgentFilter(admin.SimpleListFilter):
    title, parameter_name = _("Agent"), "agent"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return list(Agent.objects.order_by("name").values_list("name", "name"))

    def queryset(self, request: HttpRequest, queryset: QuerySet[Resumption]) -> QuerySet[Resumption]:
        return queryset.filter(agent=name) if (name := self.value()) else queryset


class DeliveryStateFilter(admin.SimpleListFilter):
    title, parameter_name = _("State"), "show"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, StrOrPromise]]:
        return [("owed", _("Still owed")), ("failing", _("Failing"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Resumption]) -> QuerySet[Resumption]:
        condition = {"owed": PENDING_DELIVERY_FILTER, "failing": FAILING_DELIVERY_FILTER}.get(self.value() or "")
        return queryset.filter(condition) if condition else queryset


class ResendForm(ButtonForm[Resumption]):
    def save(self, request: AdminRequest, resumption: Resumption) -> None:
        outbox.resend_resumption(resumption_id=str(resumption.pk), actor=request.user.as_actor("admin"))
        messages.success(request, _("It is on its way to %s again.") % resumption.agent_id)


@admin.register(Resumption)
class ResumptionAdmin(ConfigurationModelAdmin[Resumption]):
    list_filter = (AgentFilter, DeliveryStateFilter)
    list_per_page = 50
    ordering = ("-created_at",)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("deliveries/", require_safe(self.changelist_view), "deliveries"),
            self.build_path("deliveries/<uuid:resumption_id>/", require_safe_or_post(self.detail_view), "delivery"),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Resumption]:
        latest_attempt = Prefetch("attempts", WebhookAttempt.objects.order_by("-id")[:1], to_attr="latest_attempts")
        return super().get_queryset(request).defer("payload_json").prefetch_related(latest_attempt)

    def detail_view(self, request: AdminRequest, resumption_id: UUID) -> HttpResponse:
        resumption = get_object_or_404(Resumption.objects.defer("payload_json"), pk=resumption_id)
        if request.method == "POST":
            return ResendForm(request.POST).submit(request, resumption)
        context = {
            "title": _("Delivery to %s") % resumption.agent_id,
            "resumption": resumption,
            "attempts": resumption.attempts.order_by("-id")[:100],
            "superseded_by": outbox.get_superseding_resumption(resumption),
        }
        return TemplateResponse(request, "admin/agents/resumption/detail.html", context)
