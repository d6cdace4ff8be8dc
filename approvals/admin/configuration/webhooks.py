"""An agent's webhook: its signing secret and its pending deliveries."""

from django import forms
from django.contrib import admin, messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.translation import gettext as _

from agents import outbox
from agents.admin.base import ButtonForm, ConfigurationModelAdmin, submit_button_form
from agents.http import AdminRequest
from agents.models import Agent, WebhookSecret
from agents.models.outbox import FAILING_DELIVERY_FILTER, PENDING_DELIVERY_FILTER
from agents.webhook_secrets import rotate_secret
from approvals.configuration.agents import reveal_webhook_secret
from common.admin import require_safe_or_post


class RetryDeliveriesForm(ButtonForm[Agent]):
    buttons = ("retry",)

    def save(self, request: AdminRequest, agent: Agent) -> None:
        outbox.retry_failing_deliveries(agent_name=agent.name, actor=request.user.as_actor("admin"))
        messages.success(request, _("Everything that failed is being sent again."))


class RotateSecretForm(ButtonForm[Agent]):
    buttons = ("rotate",)
    at_once = forms.BooleanField(required=False)

    def save(self, request: AdminRequest, agent: Agent) -> None:
        """Rotate the secret without rendering it: after the redirect, a reload does not rotate it again."""
        actor = request.user.as_actor("admin")
        rotate_secret(agent_name=agent.name, actor=actor, retire_immediately=self.cleaned_data["at_once"])
        messages.success(request, _("The secret is replaced. Show the new one, and give it to the agent."))


class RevealSecretForm(ButtonForm[Agent]):
    buttons = ("show",)

    def save(self, request: AdminRequest, agent: Agent) -> HttpResponse:
        secret = reveal_webhook_secret(actor=request.user.as_actor("admin"), agent=agent)
        return _render_webhook_page(request, agent, secret)


@admin.register(WebhookSecret)
class WebhookSecretAdmin(ConfigurationModelAdmin[WebhookSecret]):
    def get_urls(self) -> list[URLPattern]:
        return [self.build_path("deliveries/webhooks/<path:name>/", require_safe_or_post(self.detail_view), "webhook")]

    def detail_view(self, request: AdminRequest, name: str) -> HttpResponse:
        agent = get_object_or_404(Agent, name=name)
        response = submit_button_form(request, agent, [RetryDeliveriesForm, RotateSecretForm, RevealSecretForm])
        return response or _render_webhook_page(request, agent)


def _render_webhook_page(request: AdminRequest, agent: Agent, secret: str = "") -> HttpResponse:
    context = {
        "title": _("Webhook of %s") % agent.name,
        "agent": agent,
        "secret": secret,
        "retiring_secret": agent.webhook_secrets.filter(retires_at__gt=timezone.now()).order_by("-retires_at").first(),
        "pending_count": agent.resumptions.filter(PENDING_DELIVERY_FILTER).count(),
        "failing_count": agent.resumptions.filter(FAILING_DELIVERY_FILTER).count(),
    }
    return TemplateResponse(request, "admin/agents/webhooksecret/detail.html", context)
