"""The health probe, and Prometheus metrics. These come from the database, so any node reports the installation."""

import hmac
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from agents.heartbeat import get_last_heartbeat_time, jobs_are_stale
from approvals.models import OPEN_STATES, Decision, Proposal, Queue
from approvals.monitoring import get_backlog_metrics
from audit.chain.sealing import get_oldest_unsealed_time

RECENT_DECISION_COUNT = 1000
QUANTILES = (0.5, 0.9, 0.99)
BACKLOG_DESCRIPTIONS = {
    "resumptions_owed": "Resumptions that agents have not acknowledged.",
    "webhooks_failing": "Webhook deliveries whose last attempt failed.",
    "notices_owed": "Mail and chat notifications not yet sent.",
    "notices_failing": "Notifications whose last attempt failed.",
    "deadline_lag_seconds": "How overdue the oldest unhandled deadline is.",
    "webhook_lag_seconds": "How overdue the oldest webhook attempt is.",
    "notice_lag_seconds": "How overdue the oldest notification is.",
}


@require_safe
def health_view(request: HttpRequest) -> HttpResponse:
    """Report success: the `require_database` middleware has just checked the connection."""
    return JsonResponse({"status": "ok"})


@require_safe
def metrics_view(request: HttpRequest) -> HttpResponse:
    token = settings.SAYSO_METRICS_TOKEN
    scheme, _, received_token = request.headers.get("Authorization", "").partition(" ")
    if not (token and scheme.lower() == "bearer" and hmac.compare_digest(received_token.encode(), token.encode())):
        message = "Set SAYSO_METRICS_TOKEN on the server, and send it as `Authorization: Bearer TOKEN`.\n"
        return HttpResponse(message, content_type="text/plain", status=401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(InstallationCollector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class InstallationCollector(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = timezone.now()
        yield from _collect_queue_metrics(now)
        yield _collect_decision_times(now)
        for name, value in get_backlog_metrics().items():
            yield GaugeMetricFamily(f"sayso_{name}", BACKLOG_DESCRIPTIONS.get(name, name), value)
        yield GaugeMetricFamily("sayso_jobs_running", "1 while the jobs' heartbeat is fresh.", not jobs_are_stale())
        if heartbeat_at := get_last_heartbeat_time():
            job_lag = _compute_age_seconds(heartbeat_at, now)
            yield GaugeMetricFamily("sayso_job_lag_seconds", "Age of the jobs' last heartbeat.", job_lag)
        sealing_lag = _compute_age_seconds(get_oldest_unsealed_time(), now)
        yield GaugeMetricFamily("sayso_sealing_lag_seconds", "Oldest unsealed event's age.", sealing_lag)


def _collect_queue_metrics(now: datetime) -> Iterator[GaugeMetricFamily]:
    labels = ["queue", "state"]
    count_metric = GaugeMetricFamily("sayso_open_proposals", "Proposals that are not yet closed.", labels=labels)
    age_metric = GaugeMetricFamily(
        "sayso_oldest_open_proposal_seconds", "Age of the oldest open proposal.", labels=labels
    )
    rows = Proposal.objects.filter(state__in=OPEN_STATES).values_list(*labels).annotate(Count("id"), Min("created_at"))
    totals = {(queue, state): (count, oldest_at) for queue, state, count, oldest_at in rows}
    for queue in Queue.objects.values_list("name", flat=True):
        for state in OPEN_STATES:
            count, oldest_at = totals.get((queue, state), (0, None))
            count_metric.add_metric([queue, state.value], count)
            age_metric.add_metric([queue, state.value], _compute_age_seconds(oldest_at, now))
    yield from (count_metric, age_metric)


def _collect_decision_times(now: datetime) -> GaugeMetricFamily:
    durations = defaultdict(list)
    rows = Decision.objects.exclude(type="request_changes").order_by("-id")
    decisions = rows.values_list("queue_name", "at", "proposal__created_at")
    for queue, at, created_at in decisions[:RECENT_DECISION_COUNT]:
        if now - at < timedelta(days=1):
            durations[queue].append(_compute_age_seconds(created_at, at))
    description = f"From proposal to a person's decision, over the last day's latest {RECENT_DECISION_COUNT} decisions."
    metric = GaugeMetricFamily("sayso_time_to_decide_seconds", description, labels=["queue", "quantile"])
    for queue, seconds in durations.items():
        for quantile in QUANTILES:
            metric.add_metric([queue, str(quantile)], sorted(seconds)[int(quantile * len(seconds))])
    return metric


def _compute_age_seconds(at: datetime | None, now: datetime) -> float:
    return max((now - at).total_seconds(), 0.0) if at else 0.0
