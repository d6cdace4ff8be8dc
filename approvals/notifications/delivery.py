"""The job that fans pending notifications out to their recipients, and sends each recipient one message."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from email.utils import make_msgid
from functools import partial
from urllib.parse import urlsplit
from uuid import UUID

from django.conf import settings
from django.core.mail import EmailMessage
from django.db import models, transaction
from django.db.models import QuerySet
from django.utils import timezone, translation
from django.utils.translation import gettext_noop

from agents.models import User
from agents.outbox import compute_next_attempt_time
from approvals import permissions
from approvals.models import Notification
from approvals.notifications import chat
from approvals.notifications.formatting import NotificationMessage, compose_message
from approvals.notifications.recipients import VOTE_REQUEST_KINDS, RecipientResolver, is_still_relevant
from approvals.services import deadlines
from common.db.statements import Param, PreparedQuery
from common.dispatcher import DeliveryTask, dispatch_deliveries, extend_leases
from common.outbound import BlockedAddressError
from common.text import strip_nul

logger = logging.getLogger("sayso.notices")

# Notifications are debounced, up to a maximum delay, so that a burst produces one digest.
DEBOUNCE_DELAY = timedelta(seconds=2)
MAX_DEBOUNCE_DELAY = timedelta(seconds=20)
RETRY_DELAYS = [timedelta(seconds=seconds) for seconds in (5, 30, 120, 600, 1800, 3600)]
MAX_ATTEMPTS = 170  # About a week.
RETENTION_PERIOD = timedelta(days=30)
MAX_CONCURRENT_EMAILS = 4
FAN_OUT_BATCH_SIZE = 200
MAX_DIGEST_SIZE = 2000

_FAN_OUT_FIELDS = ("kind", "proposal_id", "event", "queue_name", "created_at")
_UNADDRESSED = Notification.objects.filter(recipient=None)
_OLDEST_UNADDRESSED_QUERY = PreparedQuery(lambda: _UNADDRESSED.order_by("created_at").values_list("created_at")[:1])
_NEWEST_UNADDRESSED_QUERY = PreparedQuery(lambda: _UNADDRESSED.order_by("-created_at").values_list("created_at")[:1])
_DUE_NOTIFICATIONS = Notification.objects.filter(send_at__lte=Param("now", models.DateTimeField))
_ANY_DUE_QUERY = PreparedQuery(lambda: _DUE_NOTIFICATIONS.values_list("id")[:1])
_DUE_RECIPIENTS_QUERY: PreparedQuery = PreparedQuery(lambda: _DUE_NOTIFICATIONS.values_list("recipient").distinct())


@dataclass(frozen=True)
class DeliveryResult:
    error: str = ""
    is_confirmed: bool = False  # False with no `error`: the service accepted the message, but may not have posted it.


def has_due_notifications() -> bool:
    return _has_debounce_elapsed() or bool(_ANY_DUE_QUERY.fetch_rows(now=timezone.now()))


def send_due_notifications() -> None:
    dispatch_deliveries(Notification, _lease_delivery_tasks)


def delete_expired_notifications() -> None:
    cutoff = timezone.now() - RETENTION_PERIOD
    Notification.objects.filter(recipient__isnull=False, send_at=None, created_at__lt=cutoff).delete()


def retry_failed_notifications(*, recipient: str) -> int:
    """Make the failed notifications of `recipient` due now, even after MAX_ATTEMPTS, and return their count."""
    return Notification.objects.filter(recipient=recipient, sent_at=None, failures__gt=0).update(send_at=timezone.now())


def _has_debounce_elapsed() -> bool:
    now = timezone.now()
    return any(
        oldest < now - MAX_DEBOUNCE_DELAY
        or any(newest < now - DEBOUNCE_DELAY for (newest,) in _NEWEST_UNADDRESSED_QUERY.fetch_rows())
        for (oldest,) in _OLDEST_UNADDRESSED_QUERY.fetch_rows()
    )


def _lease_delivery_tasks(running_counts: Counter[str]) -> list[DeliveryTask]:
    if _has_debounce_elapsed():
        while _fan_out_notifications() == FAN_OUT_BATCH_SIZE:
            pass
    tasks, resolver = [], RecipientResolver()
    email_count = sum(recipient.startswith("mail:") for recipient in running_counts)
    for (recipient,) in _DUE_RECIPIENTS_QUERY.fetch_rows(now=timezone.now()):
        is_email = recipient.startswith("mail:")
        if running_counts[recipient] or (is_email and email_count >= MAX_CONCURRENT_EMAILS):
            continue
        if task := _build_delivery_task(recipient, resolver):
            tasks.append(task)
            email_count += is_email
    return tasks


def _lock_notifications(queryset: QuerySet[Notification], limit: int) -> list[Notification]:
    deferred = [f"proposal__{name}" for name in ("arguments_json", "checkpoint_json", "result_json", "description")]
    queryset = queryset.select_for_update(skip_locked=True, of=["self"]).select_related("proposal").defer(*deferred)
    return list(queryset.order_by("id")[:limit])


@transaction.atomic
def _fan_out_notifications() -> int:
    """Replace a batch of unaddressed notifications with one row per recipient, and return the batch's size."""
    batch, resolver, now = _lock_notifications(_UNADDRESSED, FAN_OUT_BATCH_SIZE), RecipientResolver(), timezone.now()
    addressed, undeliverable = [], []
    for notification in filter(is_still_relevant, batch):
        if not (recipients := resolver.get_recipients(notification)):
            undeliverable.append(notification)
        fields = {name: getattr(notification, name) for name in _FAN_OUT_FIELDS}
        addressed += [
            Notification(**fields, recipient=key, person=target if isinstance(target, User) else None, send_at=now)
            for key, target in recipients.items()
        ]
    Notification.objects.bulk_create(addressed, batch_size=500)
    _filter_notifications(batch).delete()
    deadlines.review_unconfirmed_holds(_get_held_proposal_ids(undeliverable))
    return len(batch)


def _build_delivery_task(recipient: str, resolver: RecipientResolver) -> DeliveryTask | None:
    """Lease the due notifications of `recipient`, delete the obsolete ones, and return a task that sends the rest."""
    with transaction.atomic():
        queryset = Notification.objects.filter(recipient=recipient, send_at__lte=timezone.now())
        due = _lock_notifications(queryset, MAX_DIGEST_SIZE)
        extend_leases(Notification, [row.pk for row in due])
    targets = {row: resolver.get_recipients(row).get(recipient) for row in due if is_still_relevant(row)}
    target = next(filter(None, targets.values()), None)
    batch = [row for row in targets if targets[row]]
    if isinstance(target, User):
        request_ids = [row.proposal_id for row in batch if row.proposal_id and row.kind in VOTE_REQUEST_KINDS]
        inbox_ids = set(permissions.get_inbox_proposals(target).filter(pk__in=request_ids).values_list("pk", flat=True))
        batch = [row for row in batch if row.kind not in VOTE_REQUEST_KINDS or row.proposal_id in inbox_ids]
    if obsolete := set(due) - set(batch):
        with transaction.atomic():
            _filter_notifications(obsolete).delete()
            _requeue_hold_notifications(row for row in targets if row in obsolete)
    if not (target and batch):
        return None
    try:
        send = partial(attempt_delivery, _build_sender(target, batch, resolver))
    except Exception as error:  # A formatting error must not block the other recipients.
        logger.exception("Could not format a notification to %s.", recipient)
        with transaction.atomic():
            _record_delivery_result(batch, DeliveryResult(type(error).__name__))
        return None
    return DeliveryTask(recipient, [row.pk for row in batch], send, partial(_record_delivery_result, batch))


def _build_sender(target: User | str, batch: list[Notification], resolver: RecipientResolver) -> Callable[[], bool]:
    """Compose one message from `batch`, and return a function that sends it to `target`: a user or a channel URL."""
    if isinstance(target, User):
        proposal_ids = {notification.proposal_id for notification in batch if notification.proposal_id}
        visible = permissions.get_visible_proposals(target).filter(pk__in=proposal_ids)
        hidden_ids = proposal_ids - set(visible.values_list("pk", flat=True))
        language, time_zone = target.language or settings.LANGUAGE_CODE, target.time_zone or None
        with translation.override(language), timezone.override(time_zone):
            return partial(send_email, target.email, compose_message(batch, for_chat=False, hidden_ids=hidden_ids))
    # The queue's deciders read the channel, so use their most common language.
    languages = Counter(user.language for user in resolver.get_deciders(batch[0].queue_name) if user.language)
    with translation.override(max(sorted(languages), key=languages.__getitem__, default=settings.LANGUAGE_CODE)):
        return partial(chat.send_chat_message, target, compose_message(batch, for_chat=True).body)


def send_email(address: str, message: NotificationMessage) -> bool:
    """Return whether the mail server accepted `message` for delivery; raise if it rejected it."""
    headers = {
        "Auto-Submitted": "auto-generated",
        "X-Auto-Response-Suppress": "All",
        "Message-ID": make_msgid(domain=urlsplit(settings.SAYSO_URL).hostname),
    }
    return bool(EmailMessage(f"[Sayso] {message.subject}", message.body, to=[address], headers=headers).send())


def attempt_delivery(send: Callable[[], bool]) -> DeliveryResult:
    """Call `send`, and return its confirmation or its error."""
    try:
        return DeliveryResult(is_confirmed=send())
    except BlockedAddressError:
        return DeliveryResult(gettext_noop("Private address, not in SAYSO_WEBHOOK_ALLOW"))
    except TimeoutError:
        return DeliveryResult(gettext_noop("No answer in time"))
    except Exception as error:
        return DeliveryResult(strip_nul(str(error) or type(error).__name__)[:500])


def _record_delivery_result(batch: list[Notification], result: DeliveryResult) -> None:
    queryset = _filter_notifications(batch)
    if not result.error:
        queryset.update(sent_at=timezone.now(), send_at=None, error="")
        if result.is_confirmed:
            deadlines.start_undo_window(_get_held_proposal_ids(batch))
        return
    logger.warning("A notification to %s was not sent: %s", batch[0].recipient, result.error)
    retry_at = compute_next_attempt_time(RETRY_DELAYS, min(notification.failures for notification in batch))
    queryset.update(send_at=retry_at, failures=models.F("failures") + 1, error=result.error)
    queryset.filter(failures__gte=MAX_ATTEMPTS).update(send_at=None)


def _get_held_proposal_ids(notifications: Iterable[Notification]) -> list[UUID]:
    return sorted({row.proposal_id for row in notifications if row.kind == "held" and row.proposal_id})


def _requeue_hold_notifications(deleted: Iterable[Notification]) -> None:
    """Notify the current recipients of each hold that lost its last notification: its undo window awaits a delivery."""
    for row in deleted:
        if row.kind == "held" and not Notification.objects.filter(proposal=row.proposal_id, kind="held").exists():
            Notification.objects.create(kind="held", proposal_id=row.proposal_id, queue_name=row.queue_name)


def _filter_notifications(notifications: Iterable[Notification]) -> QuerySet[Notification]:
    return Notification.objects.filter(pk__in=[notification.pk for notification in notifications])
