"""Enqueue mail and chat notifications. A write stores only a `Notification`; a job renders and sends it."""

from django.conf import settings

from approvals.models import Notification, Proposal, Queue
from audit.models import Event
from common.db.statements import Param, PreparedQuery, insert_row, require_transaction

# The kinds that are posted to a queue's chat channels. The others go to individual users only.
CHANNEL_KINDS = frozenset({"new", "reminder", "escalation", "held", "notify", "unknown", "lapsed", "stuck", "alarm"})

_CHANNELS_QUERY = PreparedQuery(lambda: Queue.objects.filter(name=Param("queue")).values_list("channels"))


def enqueue_notification(*, kind: str, proposal: Proposal) -> bool:
    """Store a notification of `kind` if mail or a chat channel can deliver it, and return whether one was stored."""
    require_transaction()
    if not (settings.SAYSO_EMAIL_URL or (kind in CHANNEL_KINDS and get_queue_channels(proposal.queue_id))):
        return False
    insert_row(Notification(kind=kind, proposal_id=proposal.id, queue_name=proposal.queue_id))
    return True


def notify_auditors(*, event: Event) -> None:
    require_transaction()
    if settings.SAYSO_EMAIL_URL:
        insert_row(Notification(kind="change", event=event.pk))


def get_queue_channels(queue_name: str) -> list[str]:
    return [url for (channels,) in _CHANNELS_QUERY.fetch_rows(queue=queue_name) for url in channels]
