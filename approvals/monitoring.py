"""Backlog and lag metrics of the jobs."""

from django.db.models import Min, QuerySet
from django.utils import timezone

from agents.models import Resumption
from approvals.models import Notification, Proposal


def get_backlog_metrics() -> dict[str, float]:
    resumptions = Resumption.objects.filter(send_at__isnull=False)
    webhooks = resumptions.filter(agent__active=True).exclude(agent__webhook="")
    addressed = Notification.objects.filter(send_at__isnull=False)
    unaddressed = Notification.objects.filter(recipient=None)
    return {
        "resumptions_owed": resumptions.count(),
        "webhooks_failing": webhooks.filter(failures__gt=0).count(),
        "notices_owed": addressed.count() + unaddressed.count(),
        "notices_failing": addressed.filter(failures__gt=0).count(),
        "deadline_lag_seconds": _get_lag_seconds(Proposal.objects.all(), "wake_at"),
        "webhook_lag_seconds": _get_lag_seconds(webhooks, "send_at"),
        "notice_lag_seconds": max(_get_lag_seconds(addressed, "send_at"), _get_lag_seconds(unaddressed, "created_at")),
    }


def _get_lag_seconds(queryset: QuerySet, due_field: str) -> float:
    now = timezone.now()
    earliest = queryset.filter(**{f"{due_field}__lte": now}).aggregate(at=Min(due_field))["at"]
    return (now - earliest).total_seconds() if earliest else 0.0
