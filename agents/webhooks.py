"""Sends resumptions to agents that have a webhook, signed as Standard Webhooks."""

import logging
import ssl
import time
from collections import Counter
from datetime import timedelta
from functools import cache, partial

import urllib3
from django.db import models, transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone
from standardwebhooks import Webhook

from agents import outbox
from agents.models import Agent, Resumption, WebhookAttempt
from agents.webhook_secrets import get_active_secrets
from common.db.statements import Param, PreparedQuery, insert_row
from common.dispatcher import DELIVERY_LEASE, DeliveryTask, dispatch_deliveries
from common.outbound import BlockedAddressError, guard_outbound_requests
from common.text import strip_nul
from sayso import exactjson

logger = logging.getLogger("sayso.webhooks")

RETRY_DELAYS = [timedelta(seconds=seconds) for seconds in (5, 30, 120, 600, 1800, 3600, 7200, 21600, 43200, 86400)]
MAX_CONCURRENT_PER_AGENT = 8
MAX_ERROR_DETAIL_LENGTH = 500
_ERROR_DESCRIPTIONS = {
    "blocked": "its address is private and not in SAYSO_WEBHOOK_ALLOW",
    "tls": "certificate verification or the TLS handshake failed",
    "timeout": "the request timed out",
    "unreachable": "the connection failed",
}

_DUE_RESUMPTIONS = Resumption.objects.filter(send_at__lte=Param("now", models.DateTimeField))
_HAS_DUE_WEBHOOK = Q(active=True) & ~Q(webhook="") & Exists(_DUE_RESUMPTIONS.filter(agent=OuterRef("pk")))
_DUE_AGENTS_QUERY = PreparedQuery(lambda: Agent.objects.filter(_HAS_DUE_WEBHOOK).values_list("name", "webhook"))
_DUE_RESUMPTIONS_QUERY = PreparedQuery(
    lambda: (
        _DUE_RESUMPTIONS.select_for_update(skip_locked=True)
        .filter(agent_id=Param("agent"))
        .order_by("send_at")[:MAX_CONCURRENT_PER_AGENT]
    )
)
_LOCK_RESUMPTION_QUERY = PreparedQuery(
    lambda: Resumption.objects.select_for_update().filter(pk=Param("id", models.UUIDField))
)


def has_due_webhooks() -> bool:
    return bool(_DUE_AGENTS_QUERY.fetch_rows(now=timezone.now()))


def send_due_webhooks(*, linger: float = 0) -> None:
    dispatch_deliveries(Resumption, _lease_delivery_tasks, linger=linger)


def _lease_delivery_tasks(running_counts: Counter[str]) -> list[DeliveryTask]:
    tasks = []
    for agent_name, url in _DUE_AGENTS_QUERY.fetch_rows(now=timezone.now()):
        if capacity := MAX_CONCURRENT_PER_AGENT - running_counts[agent_name]:
            secrets = get_active_secrets(agent_name)
            with transaction.atomic():
                for resumption in _DUE_RESUMPTIONS_QUERY.fetch_objects(agent=agent_name, now=timezone.now())[:capacity]:
                    outbox.update_resumption(resumption, send_at=timezone.now() + DELIVERY_LEASE)
                    send = partial(post_webhook, resumption, url, secrets)
                    tasks.append(DeliveryTask(agent_name, [resumption.pk], send, _record_attempt))
    return tasks


def post_webhook(resumption: Resumption, url: str, secrets: list[str]) -> WebhookAttempt:
    """POST `resumption` to `url` once, with a new signature for each of `secrets`. Return the unsaved attempt."""
    attempt = WebhookAttempt(resumption_id=resumption.pk, at=timezone.now())
    envelope = exactjson.dumps({"type": resumption.type, "timestamp": resumption.created_at})
    body = f'{envelope[:-1]},"data":{resumption.payload_json}}}'  # The stored payload is sent verbatim.
    signatures = [Webhook(secret).sign(resumption.message_id, attempt.at, body) for secret in secrets]
    headers = {
        "content-type": "application/json",
        "user-agent": "Sayso",
        "webhook-id": resumption.message_id,
        "webhook-timestamp": str(int(attempt.at.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
    content, started_at = body.encode(), time.monotonic()
    try:
        attempt.host = urllib3.util.parse_url(url).netloc or ""
        # `retries=False` also disables redirects. Unlike requests, urllib3 ignores proxy environment variables.
        with guard_outbound_requests(), urllib3.PoolManager(ssl_context=_get_ssl_context(), retries=False) as pool:
            response = pool.request("POST", url, body=content, headers=headers, redirect=False, preload_content=False)
            with response:
                attempt.status = response.status
                if not attempt.succeeded:
                    excerpt = response.read(MAX_ERROR_DETAIL_LENGTH, decode_content=False)
                    attempt.detail = excerpt.decode(errors="replace")
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        attempt.fault, attempt.detail = _classify_error(error), str(error.__cause__ or error)[:MAX_ERROR_DETAIL_LENGTH]
    attempt.detail = strip_nul(attempt.detail)  # PostgreSQL cannot store it.
    attempt.milliseconds = round((time.monotonic() - started_at) * 1000)
    return attempt


def _classify_error(error: Exception) -> str:
    if isinstance(error, BlockedAddressError):
        return "blocked"
    if isinstance(error, urllib3.exceptions.SSLError):
        return "tls"
    return "timeout" if isinstance(error, TimeoutError) or isinstance(error.__cause__, TimeoutError) else "unreachable"


def _record_attempt(attempt: WebhookAttempt) -> None:
    resumption = _LOCK_RESUMPTION_QUERY.fetch_first(id=attempt.resumption_id)
    if resumption is None:  # It was erased during the request.
        return
    insert_row(attempt)
    if attempt.succeeded:
        outbox.mark_acknowledged(resumption)
    elif resumption.is_pending:
        # Never log the response body, which may quote the arguments.
        reason = _ERROR_DESCRIPTIONS.get(attempt.fault, f"status {attempt.status}")
        logger.warning("The webhook of %s at %s failed: %s.", resumption.agent_id, attempt.host, reason)
        retry_at = outbox.compute_next_attempt_time(RETRY_DELAYS, resumption.failures)
        outbox.update_resumption(resumption, send_at=retry_at, failures=resumption.failures + 1)


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()  # Loading the system's certificates takes longer than a delivery.
