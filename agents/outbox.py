"""The outbox: each resumption is pending until its agent acknowledges it, after a pull or by a webhook response."""

import uuid
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.db import models, transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone
from django.utils.translation import gettext as _

from agents.models import Agent, Resumption
from agents.models.outbox import FAILING_DELIVERY_FILTER
from audit.log import Actor, record_event
from common.db.signals import notify_channel, signal_change
from common.db.statements import Param, PreparedQuery, insert_row, require_transaction, update_row
from common.exceptions import ConflictError, NotFoundError

JOBS_CHANNEL = "sayso_jobs"
PULL_LEASE = timedelta(seconds=60)
RETENTION_PERIOD = timedelta(days=30)
# The delays before an acknowledged but unsettled resumption is offered again.
REDELIVERY_DELAYS = [timedelta(minutes=minutes) for minutes in (1, 5, 30, 120, 360)]

_PENDING_BY_SUBJECT_QUERY = PreparedQuery(
    lambda: Resumption.objects.select_for_update().filter(subject=Param("subject"), offer_at__isnull=False)
)
_HAS_OFFER = Exists(Resumption.objects.filter(agent=OuterRef("pk"), offer_at__lte=Param("now", models.DateTimeField)))
_AGENTS_WITH_OFFERS_QUERY = PreparedQuery(lambda: Agent.objects.filter(_HAS_OFFER).values_list("name"))


def enqueue_resumption(*, agent_name: str, subject: str, type: str, payload_json: str, until_settled: bool) -> None:
    """Enqueue `payload_json` for the agent, superseding any pending resumption with the same `subject`."""
    require_transaction()
    for previous in _PENDING_BY_SUBJECT_QUERY.fetch_objects(subject=subject):
        update_resumption(previous, offer_at=None, send_at=None, superseded=True)
    resumption = Resumption(
        agent_id=agent_name, subject=subject, type=type, payload_json=payload_json, until_settled=until_settled
    )
    resumption.offer_at = resumption.send_at = resumption.created_at
    insert_row(resumption)
    _signal_new_resumption(agent_name)


def settle_resumptions(*, subject: str) -> None:
    """Stop redelivery for `subject`. An unacknowledged resumption stays pending: the agent may crash mid-action."""
    require_transaction()
    for resumption in _PENDING_BY_SUBJECT_QUERY.fetch_objects(subject=subject):
        if resumption.acknowledgements:
            update_resumption(resumption, until_settled=False, offer_at=None, send_at=None)
        else:
            update_resumption(resumption, until_settled=False)


@transaction.atomic
def pull_resumptions(*, agent: Agent, limit: int, lease: timedelta = PULL_LEASE) -> list[Resumption]:
    """Lease the oldest `limit` available resumptions. Each is offered again unless acknowledged within `lease`."""
    now = timezone.now()
    available_rows = Resumption.objects.select_for_update(skip_locked=True).filter(agent=agent, offer_at__lte=now)
    resumptions = list(available_rows.order_by("offer_at")[:limit])
    if resumptions:
        Resumption.objects.filter(pk__in=[resumption.pk for resumption in resumptions]).update(offer_at=now + lease)
    return resumptions


@transaction.atomic
def acknowledge_resumption(*, agent: Agent, resumption_id: str) -> None:
    """Acknowledge one of the resumptions of `agent`. Idempotent."""
    mark_acknowledged(_lock_resumption(resumption_id, agent=agent))


def mark_acknowledged(resumption: Resumption) -> None:
    """Complete `resumption`, or schedule its redelivery if it is unsettled. The caller must hold its row lock."""
    if resumption.is_pending:
        count = resumption.acknowledgements
        next_time = compute_next_attempt_time(REDELIVERY_DELAYS, count) if resumption.until_settled else None
        update_resumption(resumption, offer_at=next_time, send_at=next_time, acknowledgements=count + 1, failures=0)


@transaction.atomic
def resend_resumption(*, resumption_id: str, actor: Actor) -> Resumption:
    resumption = _lock_resumption(resumption_id)
    if newer := get_superseding_resumption(resumption):
        detail = _("Resumption %(id)s is superseded by resumption %(newer_id)s. Send that again instead.")
        raise ConflictError(detail % {"id": resumption.id, "newer_id": newer.id})
    now = timezone.now()
    update_resumption(resumption, offer_at=now, send_at=now)
    facts = {"resumption": str(resumption.id), "type": resumption.type}
    record_event("resumption.resent", actor=actor, subject=resumption.agent_id, agent=resumption.agent_id, facts=facts)
    _signal_new_resumption(resumption.agent_id)
    return resumption


@transaction.atomic
def retry_failing_deliveries(*, agent_name: str, actor: Actor) -> None:
    """Make the agent's failing webhook deliveries due now, so that a repaired endpoint need not wait for backoff."""
    failing_rows = Resumption.objects.filter(FAILING_DELIVERY_FILTER, agent_id=agent_name)
    if count := failing_rows.update(send_at=timezone.now()):
        record_event("resumption.resent", actor=actor, subject=agent_name, agent=agent_name, facts={"count": count})
        _signal_new_resumption(agent_name)


def get_superseding_resumption(resumption: Resumption) -> Resumption | None:
    newer = Resumption.objects.filter(subject=resumption.subject, created_at__gt=resumption.created_at)
    return newer.order_by("created_at").last()


def filter_agents_with_resumptions(names: Iterable[str]) -> set[str]:
    return {name for (name,) in _AGENTS_WITH_OFFERS_QUERY.fetch_rows(now=timezone.now())}.intersection(names)


def erase_resumptions(*, subject: str) -> None:
    # Without the lock, a webhook attempt could be recorded after the cascade has collected the attempts.
    if ids := list(Resumption.objects.filter(subject=subject).select_for_update().values_list("pk", flat=True)):
        Resumption.objects.filter(pk__in=ids).delete()


def delete_expired_resumptions() -> None:
    expired_rows = Resumption.objects.filter(offer_at=None, created_at__lt=timezone.now() - RETENTION_PERIOD)
    while ids := list(expired_rows.values_list("pk", flat=True)[:500]):
        expired_rows.filter(pk__in=ids).only("pk").delete()


def compute_next_attempt_time(delays: Sequence[timedelta], attempt_count: int) -> datetime:
    """Return the time of the next attempt after `attempt_count` earlier ones. The last of `delays` repeats."""
    return timezone.now() + delays[min(attempt_count, len(delays) - 1)]


def _lock_resumption(resumption_id: str, **filters: Agent) -> Resumption:
    try:
        return Resumption.objects.select_for_update().get(pk=uuid.UUID(str(resumption_id)), **filters)
    except (ValueError, Resumption.DoesNotExist):
        raise NotFoundError(_("Resumption %(id)s does not exist.") % {"id": resumption_id}) from None


def update_resumption(resumption: Resumption, **values: object) -> None:
    """Set `values` on `resumption` and save those fields. The caller must hold its row lock."""
    resumption.__dict__.update(values)
    update_row(resumption, [field for field in Resumption._meta.concrete_fields if field.name in values])


def _signal_new_resumption(agent_name: str) -> None:
    signal_change(f"agent:{agent_name}")
    has_webhook = f"EXISTS (SELECT FROM {Agent._meta.db_table} WHERE name = %s AND webhook <> '')"
    notify_channel(JOBS_CHANNEL, condition=has_webhook, params=[agent_name])
