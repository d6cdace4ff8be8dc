"""Verifying the log in the database, with the verifier that checks an evidence bundle."""

from collections.abc import Iterator
from itertools import starmap

from django.db import transaction
from django.db.models import Q

from audit.chain import signing
from audit.chain.sealing import get_chain_head
from audit.event_rows import EVENTS_IN_WINDOW, disable_index, iter_sealed_events, split_into_windows
from audit.log import Actor, record_event
from audit.models import Checkpoint, Event, Rotation
from sayso.logformat import ERASURE_EVENT, GENESIS_LINK, ChainPosition, SealedEvent, SignedCheckpoint, SignedRotation
from sayso.verify import ChainVerifier, KeyHistory, VerificationError


def get_checkpoint_before(seq: int) -> ChainPosition:
    row = Checkpoint.objects.filter(last__lt=seq).order_by("-last").values_list("last", "link").first()
    return ChainPosition(*row or (0, GENESIS_LINK))


def iter_checkpoints(after: int, last: int) -> Iterator[SignedCheckpoint]:
    rows = Checkpoint.objects.order_by("last").values_list(*SignedCheckpoint.__struct_fields__)
    for window in split_into_windows(after, last):
        yield from starmap(SignedCheckpoint, rows.filter(last__gt=window["after"], last__lte=window["last"]))


def list_key_rotations() -> list[SignedRotation]:
    return list(starmap(SignedRotation, Rotation.objects.order_by("id").values_list(*SignedRotation.__struct_fields__)))


def verify_log(max_events: int | None = None) -> ChainVerifier:
    """Verify the sealed log, or its last `max_events`, against this server's key.

    Raise VerificationError for the first event or checkpoint that is missing, altered or wrongly signed.
    """
    head = get_chain_head()
    start = get_checkpoint_before(head.seq - max_events + 1 if max_events else 1)
    keys = KeyHistory(list_key_rotations(), signing.get_public_key())
    if not signing.find_local_key(keys.current):
        raise VerificationError(f"The log is signed by another key, {keys.current}, which this server does not hold.")
    verifier = ChainVerifier(start, keys)
    later_erasures = Event.objects.filter(disable_index(Q(name=ERASURE_EVENT, seq__gt=head.seq)))
    events, checkpoints = _iter_stored_events(start.seq, head.seq), iter_checkpoints(start.seq, head.seq)
    verifier.verify_chain(events, checkpoints, head, lambda subject: later_erasures.filter(subject=subject).exists())
    return verifier


def verify_and_record(*, actor: Actor, max_events: int) -> None:
    """Run `verify_log`, outside a transaction, and record its result as a `log.checked` event."""
    facts: dict[str, int | str]
    try:
        verifier = verify_log(max_events)
        counts = verifier.aggregator.counts
        facts = {"events": counts.events, "erased": counts.erased, "last": verifier.position.seq}
    except VerificationError as error:
        facts = {"fault": str(error)}
    with transaction.atomic():
        record_event("log.checked", actor=actor, subject="checks", facts=facts)


def _iter_stored_events(after: int, last: int) -> Iterator[SealedEvent]:
    for window in split_into_windows(after, last):
        for event in iter_sealed_events(EVENTS_IN_WINDOW, **window):
            event.erased = event.body is None
            yield event
