"""Appending committed events to the hash chain, and signing a checkpoint for each batch."""

import secrets
from datetime import datetime

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit.analytics.daily_counts import DailyCountAggregator
from audit.chain import signing
from audit.event_rows import iter_sealed_events
from audit.event_types import PROPOSAL_CREATED
from audit.models import Checkpoint, Event, Voiding
from audit.payloads import parse_facts
from common.db.bulk import update_rows
from common.db.locks import acquire_advisory_locks
from common.db.statements import PreparedQuery
from sayso.logformat import GENESIS_LINK, ChainPosition, SignedCheckpoint, format_timestamp, hash_body

BATCH_SIZE = 1000

# Unsealed rows are selected by a null `seq`, not by a high-water mark: a lower id may commit after a higher one.
_UNSEALED_EVENTS = Event.objects.filter(seq__isnull=True).order_by("seq", "id")
_FIRST_UNSEALED_QUERY = PreparedQuery(lambda: _UNSEALED_EVENTS.values_list("id")[:1])
_LAST_UNSEALED_QUERY = PreparedQuery(lambda: _UNSEALED_EVENTS.reverse().values_list("id")[:1])
_SEALED_EVENTS = Event.objects.filter(seq__isnull=False)
_LAST_EVENT_QUERY: PreparedQuery = PreparedQuery(lambda: _SEALED_EVENTS.order_by("-seq").values_list("seq", "link")[:1])
_LAST_CHECKPOINT_QUERY = PreparedQuery(lambda: Checkpoint.objects.order_by("-last").values_list("last", "link")[:1])


def has_unsealed_events() -> bool:
    return bool(_FIRST_UNSEALED_QUERY.fetch_rows())


def get_oldest_unsealed_time() -> datetime | None:
    return _UNSEALED_EVENTS.values_list("at", flat=True).first()


def get_chain_head() -> ChainPosition:
    """Return the end of the chain. After a truncation that is the last checkpoint, so the gap stays detectable."""
    positions = [*_LAST_CHECKPOINT_QUERY.fetch_rows(), *_LAST_EVENT_QUERY.fetch_rows(), (0, GENESIS_LINK)]
    return ChainPosition(*max(positions, key=lambda position: position[0]))


def seal_events() -> int:
    """Seal every event committed before the call, and return their count. Safe to call from several processes."""
    sealed_count, has_backlog = 0, True
    while has_backlog:
        with transaction.atomic():
            acquire_advisory_locks("chain")
            if not (rows := _FIRST_UNSEALED_QUERY.fetch_rows()):
                break
            # A range of ids, not a LIMIT: expecting few unsealed rows, PostgreSQL would sort the whole backlog.
            first_id = rows[0][0]
            has_backlog = _LAST_UNSEALED_QUERY.fetch_rows()[0][0] >= first_id + BATCH_SIZE
            id_range = {"id__gte": first_id, "id__lt": first_id + BATCH_SIZE} if has_backlog else {}
            sealed_count += _seal_batch(_UNSEALED_EVENTS.filter(**id_range))
    return sealed_count


def seal_and_get_head() -> ChainPosition:
    """Seal the log, and return a chain position that does not split the events of any transaction."""
    seal_events()  # Any backlog first, in short transactions.
    with transaction.atomic():
        seal_events()
        return get_chain_head()


def _seal_batch(events: QuerySet[Event]) -> int:
    start = get_chain_head()
    seq, link = start.seq, start.link
    seals, voidings, daily_counts = [], [], DailyCountAggregator()
    for event in iter_sealed_events(events):
        event.seq = seq = seq + 1
        event.body_hash = hash_body(salt := secrets.token_hex(16), event.body or "")
        link = event.compute_link(link)
        facts = parse_facts(event.facts)
        proposal_key = facts.key if event.name == PROPOSAL_CREATED else None
        seals.append((seq, proposal_key, event.body_hash, link, salt, event.id))
        voidings += [Voiding(event=voided_id, seq=seq) for voided_id in facts.voids or ()]
        daily_counts.add_event(event, facts)
    key = signing.get_signing_key()
    checkpoint = SignedCheckpoint(start.seq + 1, seq, start.link, link, format_timestamp(timezone.now()), key.public)
    checkpoint.signature = key.sign(checkpoint.build_signed_message())
    Checkpoint.objects.create(**msgspec.structs.asdict(checkpoint))
    Voiding.objects.bulk_create(voidings)
    daily_counts.save()
    update_rows(Event, ("seq", "key", "body_hash", "link", "salt"), seals)
    return len(seals)
