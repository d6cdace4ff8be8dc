"""The evidence bundle: a segment of the chain, its checkpoints and a signed manifest."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

import msgspec
from django.db import transaction
from django.db.models import F, Max, Q
from django.utils import timezone

from audit.chain import signing
from audit.chain.sealing import get_chain_head
from audit.chain.verification import get_checkpoint_before, iter_checkpoints, list_key_rotations
from audit.event_rows import EVENTS_IN_WINDOW, disable_index, iter_sealed_events, split_into_windows
from audit.exports.selection import ExportSelection
from audit.exports.tables import ExportTotals
from audit.exports.text_formats import encode_json_lines
from audit.models import Checkpoint, Event
from common.db.locks import acquire_advisory_locks
from sayso import logformat
from sayso.logformat import BundleFilters, ChainPosition, Manifest, ManifestAggregator, SealedEvent, format_timestamp


class ChunkBuffer(io.RawIOBase):
    """A write-only stream that buffers the zip writer's output until `drain` is called."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, chunk: Any) -> int:
        self.chunks.append(bytes(chunk))
        return len(chunk)

    def drain(self) -> bytes:
        chunks, self.chunks = self.chunks, []
        return b"".join(chunks)


class ChainSegment:
    """The selected period, extended to checkpoint boundaries so that a signature covers every event."""

    def __init__(self, selection: ExportSelection) -> None:
        self.selection = selection
        after, last = selection.get_seq_range()
        self.start, self.end = get_checkpoint_before(after + 1), self._get_covering_checkpoint(last)
        self.filters = BundleFilters(
            selection.cut_off.seq,
            format_timestamp(selection.starts_at) if selection.starts_at else "",
            format_timestamp(selection.ends_before) if selection.ends_before else "",
            selection.requested_filters.get("agent", ""),
            selection.requested_filters.get("action", ""),
        )
        self.aggregator = ManifestAggregator()

    def _get_covering_checkpoint(self, seq: int) -> ChainPosition:
        if not seq:
            return ChainPosition(0, logformat.GENESIS_LINK)
        row = Checkpoint.objects.filter(last__gte=seq).order_by("last").values_list("last", "link").first()
        return ChainPosition(*row) if row else get_chain_head()

    def iter_events(self) -> Iterator[SealedEvent]:
        last_seq = self.start.seq
        while last_seq < self.end.seq:
            for window in split_into_windows(last_seq, self.end.seq):
                last_seq, erased_subjects = window["last"], set()
                for event in iter_sealed_events(EVENTS_IN_WINDOW, **window):
                    if not self.filters.matches(event):
                        event.salt = event.body = None
                    elif event.body is None:
                        event.erased = True
                        erased_subjects.add(event.subject)
                    self.aggregator.add(event)
                    yield event
                self._extend_to_erasures(erased_subjects)
                self.selection.progress(last_seq - self.start.seq, self.end.seq - self.start.seq)

    def _extend_to_erasures(self, subjects: set[str]) -> None:
        """Extend `end` to the erasure events of `subjects`, which may follow the period or even the cut-off."""
        erasures = Event.objects.filter(disable_index(Q(name=logformat.ERASURE_EVENT)), subject__in=subjects)
        if (last := erasures.aggregate(last=Max(F("seq") + 0))["last"]) and last > self.end.seq:
            self.end = self._get_covering_checkpoint(last)


def stream_bundle(selection: ExportSelection, totals: ExportTotals) -> Iterator[bytes]:
    segment, buffer, hashes = ChainSegment(selection), ChunkBuffer(), {}
    archive = zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1)

    def write_member(name: str, records: Iterable[object]) -> Iterator[bytes]:
        digest = sha256()
        with archive.open(name, "w", force_zip64=True) as file:
            for chunk in encode_json_lines(records):
                digest.update(chunk)
                file.write(chunk)
                yield buffer.drain()
        hashes[name] = digest.hexdigest()

    with archive:
        yield from write_member(logformat.EVENTS_FILE, segment.iter_events())
        yield from write_member(logformat.CHECKPOINTS_FILE, iter_checkpoints(segment.start.seq, segment.end.seq))
        with transaction.atomic():
            acquire_advisory_locks("chain")  # So that no rotation commits between the two reads.
            key, rotations = signing.get_signing_key(), list_key_rotations()
        manifest = Manifest(
            format=logformat.BUNDLE_FORMAT,
            created_at=format_timestamp(timezone.now()),
            exported_by=selection.exported_by,
            time_zone=str(selection.zone),
            asked=selection.requested_filters,
            filters=segment.filters,
            start=segment.start,
            end=segment.end,
            head=max(selection.cut_off, segment.end, key=lambda position: position.seq),
            counts=segment.aggregator.counts,
            totals=segment.aggregator.totals,
            files=hashes,
            rotations=rotations,
            key=key.public,
        )
        manifest_json = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
        archive.writestr(logformat.MANIFEST_FILE, manifest_json)
        archive.writestr(logformat.SIGNATURE_FILE, key.sign(manifest_json) + "\n")
    totals.row_count = segment.aggregator.counts.events
    yield buffer.drain()
