"""The delivery status of notifications, with retries and test messages."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db.models import Count, Max, Min
from django.http import HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from agents.admin.base import ButtonForm, ConfigurationModelAdmin, submit_button_form
from agents.http import AdminRequest
from approvals.models import Notification, Queue
from approvals.notifications import chat, delivery
from approvals.notifications.formatting import HEADLINES, NotificationMessage
from common.admin import require_safe_or_post

ChannelUrls = dict[str, str]  # By recipient key.


class RetryNotificationsForm(ButtonForm[ChannelUrls]):
    buttons = ("retry",)
    retry = forms.CharField()

    def save(self, request: AdminRequest, channel_urls: ChannelUrls) -> None:
        delivery.retry_failed_notifications(recipient=self.cleaned_data["retry"])
        messages.success(request, _("They are being sent again."))


class SendTestNotificationForm(ButtonForm[ChannelUrls]):
    buttons = ("test",)
    test = forms.CharField(required=False)

    def save(self, request: AdminRequest, channel_urls: ChannelUrls) -> None:
        body = _("This is a test. Notices from Sayso reach you here.") + f"\n{settings.SAYSO_URL}/admin/\n"
        recipient, message = self.cleaned_data["test"], NotificationMessage(_("Test notice"), body)
        if recipient in channel_urls:
            result = delivery.attempt_delivery(partial(chat.send_chat_message, channel_urls[recipient], body))
        elif recipient == "mail" and settings.SAYSO_EMAIL_URL and request.user.email:
            result = delivery.attempt_delivery(partial(delivery.send_email, request.user.email, message))
        else:
            result = delivery.DeliveryResult(_("There is nowhere to send it."))
        if result.error:
            messages.error(request, _("The test was not sent: %s") % _(result.error))
        elif not result.is_confirmed:
            text = _("The service accepted the test, but did not confirm posting it. It cannot start an undo window.")
            messages.warning(request, text)
        else:
            messages.success(request, _("The test was sent."))


@admin.register(Notification)
class NotificationAdmin(ConfigurationModelAdmin[Notification]):
    def get_urls(self) -> list[URLPattern]:
        return [self.build_path("deliveries/notices/", require_safe_or_post(self.status_view), "notices")]

    def status_view(self, request: AdminRequest) -> HttpResponse:
        """Render the failures, aggregated by recipient, and the latest notifications sent. Neither is a changelist."""
        channels = [(queue.name, url) for queue in Queue.objects.order_by("name") for url in queue.channels]
        urls = {chat.compute_recipient_key(url): url for _queue, url in channels}
        if response := submit_button_form(request, urls, [RetryNotificationsForm, SendTestNotificationForm]):
            return response

        def describe_recipient(row: Mapping[str, Any]) -> str:
            url = urls.get(row["recipient"])
            return row["person__username"] or (chat.describe_channel(url) if url else _("A channel that was removed"))

        failures = (
            Notification.objects.filter(sent_at=None, failures__gt=0)
            .values("recipient", "person__username")
            .annotate(count=Count("id"), next_at=Min("send_at"), last_error=Max("error"))
            .order_by("recipient")[:100]
        )
        sent = Notification.objects.exclude(sent_at=None).order_by("-id")
        sent_rows = sent.values("kind", "recipient", "person__username", "queue_name", "sent_at")[:50]
        context = {
            "title": _("Notices"),
            "mail_host": settings.EMAIL_HOST if settings.SAYSO_EMAIL_URL else "",
            "sender": settings.DEFAULT_FROM_EMAIL,
            "channels": [(name, chat.describe_channel(url), chat.compute_recipient_key(url)) for name, url in channels],
            "failures": [{**row, "to": describe_recipient(row), "error": _(row["last_error"])} for row in failures],
            "sent": [{**row, "to": describe_recipient(row), "headline": HEADLINES[row["kind"]]} for row in sent_rows],
        }
        return TemplateResponse(request, "admin/approvals/notification/status.html", context)
