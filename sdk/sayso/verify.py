"""`sayso verify`: offline verification of an evidence bundle, without the server or Django."""

import argparse
import io
import re
import sqlite3
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import msgspec

from sayso.logformat import (
    BUNDLE_FORMAT,
    CHECKPOINTS_FILE,
    ERASURE_EVENT,
    EVENTS_FILE,
    GENESIS_LINK,
    MANIFEST_FILE,
    SIGNATURE_FILE,
    ChainPosition,
    Manifest,
    ManifestAggregator,
    SealedEvent,
    SignedCheckpoint,
    SignedRotation,
    hash_body,
    is_valid_signature,
)
from sayso.progress import Progress

MAX_LINE_BYTES = 64 * 2**20
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError, ValueError)

T = TypeVar("T")


class VerificationError(Exception):
    """The first integrity error that was found."""


@dataclass
class KeyHistory:
    """The signing key of each range of events."""

    rotations: list[SignedRotation]
    current: str

    def __post_init__(self) -> None:
        for rotation, successor in zip(self.rotations, self.public_keys[1:], strict=True):
            message = rotation.build_signed_message()
            old_key, old_signature = rotation.old, rotation.old_signature
            is_endorsed = not old_signature or is_valid_signature(old_key, old_signature, message)
            is_accepted = rotation.new == successor and is_valid_signature(successor, rotation.new_signature, message)
            if not (is_endorsed and is_accepted):
                raise VerificationError(f"The change of key after event {rotation.after} is not properly signed.")

    @property
    def public_keys(self) -> list[str]:
        return [*(rotation.old for rotation in self.rotations), self.current]

    def get_signer(self, seq: int) -> str:
        return next((rotation.old for rotation in self.rotations if seq <= rotation.after), self.current)

    def require_descent_from(self, trusted_key: str) -> None:
        if trusted_key not in self.public_keys:
            message = f"It is signed by another key, {self.current}, which does not descend from {trusted_key}."
            raise VerificationError(message)
        for rotation in self.rotations[self.public_keys.index(trusted_key) :]:
            if not rotation.old_signature:
                raise VerificationError(
                    f"After event {rotation.after} the key was replaced without the consent of the old one. "
                    f"If that was lost, confirm the new key with the operator: {rotation.new}."
                )


@dataclass
class ChainVerifier:
    """Verifies the chain from `position` on, and aggregates its events."""

    position: ChainPosition
    keys: KeyHistory
    expected: list[tuple[ChainPosition, str]] = field(default_factory=list)
    """Links known from other sources, each with a description of its source."""
    aggregator: ManifestAggregator = field(default_factory=ManifestAggregator)
    checkpoint_count: int = 0
    max_sealing_delay: timedelta = timedelta(0)

    def verify_chain(
        self,
        events: Iterable[SealedEvent],
        checkpoints: Iterable[SignedCheckpoint],
        end: ChainPosition,
        erasure_follows: Callable[[str], bool] = lambda subject: False,
    ) -> None:
        self.expected += [(ChainPosition(item.after, item.link), "the change of key") for item in self.keys.rotations]
        self._check_expected_link(self.position)
        # An erasure event may come millions of events later, so the subjects that still need one are kept on disk.
        with closing(sqlite3.connect("")) as erasures:
            erasures.execute("CREATE TABLE erased (subject PRIMARY KEY, seq)")
            remaining = iter(events)
            for checkpoint in checkpoints:
                self._verify_segment(checkpoint, remaining, erasures)
            if unsigned := next(remaining, None):
                raise VerificationError(f"No signed checkpoint covers event {unsigned.seq}.")
            if self.position != end:
                raise VerificationError(f"The chain ends at event {self.position.seq}; expected event {end.seq}.")
            for subject, seq in erasures.execute("SELECT subject, seq FROM erased ORDER BY rowid"):
                if not erasure_follows(subject):
                    raise VerificationError(f"The body of event {seq} is gone, but no erasure was recorded for it.")

    def _verify_segment(
        self, checkpoint: SignedCheckpoint, events: Iterator[SealedEvent], erasures: sqlite3.Connection
    ) -> None:
        seq, link = self.position.seq, self.position.link
        segment = f"events {checkpoint.first} to {checkpoint.last}"
        if checkpoint.first != seq + 1 or checkpoint.last <= seq:
            raise VerificationError(f"No signed checkpoint covers event {seq + 1}: the next one is for {segment}.")
        signer = self.keys.get_signer(checkpoint.last)
        message = checkpoint.build_signed_message()
        if checkpoint.key != signer or not is_valid_signature(signer, checkpoint.signature, message):
            raise VerificationError(f"The checkpoint for {segment} is not signed by the log's key.")
        expected_seqs = {position.seq for position, _ in self.expected}
        earliest = checkpoint.signed_at
        while seq < checkpoint.last:
            seq += 1
            if (event := next(events, None)) is None:
                raise VerificationError(f"The tail is cut off: event {seq} was signed, but is not there.")
            if event.seq != seq:
                raise VerificationError(f"Event {seq} is missing or out of place: found event {event.seq} instead.")
            if (link := event.compute_link(link)) != event.link:
                raise VerificationError(f"Event {seq} was altered, moved or inserted: its link does not match.")
            if event.body is not None and (event.erased or hash_body(event.salt or "", event.body) != event.body_hash):
                raise VerificationError(f"The body of event {seq} was altered.")
            if event.name == ERASURE_EVENT:
                erasures.execute("DELETE FROM erased WHERE subject = ?", [event.subject])
            if event.erased:
                erasures.execute("INSERT OR IGNORE INTO erased VALUES (?, ?)", [event.subject, seq])
            if seq in expected_seqs:
                self._check_expected_link(ChainPosition(seq, link))
            earliest = min(earliest, event.at)
            try:
                self.aggregator.add(event)
            except ArithmeticError:
                raise VerificationError(f"The amount of event {seq} is not a number.") from None
        if (checkpoint.previous, checkpoint.link) != (self.position.link, link):
            raise VerificationError(f"The chain was rewritten: {segment} are not the ones that were signed.")
        try:
            delay = datetime.fromisoformat(checkpoint.signed_at) - datetime.fromisoformat(earliest)
        except (ValueError, TypeError):
            raise VerificationError(f"A time among {segment} cannot be read.") from None
        self.position, self.max_sealing_delay = ChainPosition(seq, link), max(self.max_sealing_delay, delay)
        self.checkpoint_count += 1

    def _check_expected_link(self, actual: ChainPosition) -> None:
        for position, source in self.expected:
            if position.seq == actual.seq and position.link != actual.link:
                raise VerificationError(
                    f"The chain was rewritten at or before event {actual.seq}: it differs from {source}."
                )


class Bundle:
    """An open bundle, whose manifest is signed by the key that it names."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.hashes: dict[str, str] = {}
        names, required_names = archive.namelist(), [EVENTS_FILE, CHECKPOINTS_FILE, MANIFEST_FILE, SIGNATURE_FILE]
        for name in [*required_names, *names]:
            if name not in names:
                raise VerificationError(f"It has no {name}.")
            if name not in required_names or names.count(name) > 1:
                raise VerificationError(f"It holds an extra file, {name!r}, that nothing vouches for.")
        text, signature = self._read_member(MANIFEST_FILE), self._read_member(SIGNATURE_FILE)
        self.manifest = manifest = _decode(msgspec.json.Decoder(Manifest), text, MANIFEST_FILE)
        if manifest.format != BUNDLE_FORMAT:
            raise VerificationError(f"Its format is {manifest.format!r}; this verifier reads {BUNDLE_FORMAT}.")
        if not is_valid_signature(manifest.key, signature.decode("latin-1"), text):
            raise VerificationError(f"{MANIFEST_FILE} was altered: its signature does not match.")
        self.keys = KeyHistory(manifest.rotations, manifest.key)

    def verify_contents(self, expected: list[tuple[ChainPosition, str]], progress: Progress) -> ChainVerifier:
        manifest, filters = self.manifest, self.manifest.filters
        starts_late = manifest.start.seq and not filters.starts_at
        if starts_late or (manifest.end.seq < filters.cut_off and not filters.ends_before):
            raise VerificationError("It does not span the whole range that its filters ask for.")
        known_links = [(ChainPosition(0, GENESIS_LINK), "the start of every log"), (manifest.head, "the manifest")]
        verifier = ChainVerifier(manifest.start, self.keys, [*known_links, *expected])
        checkpoints = self._iter_records(CHECKPOINTS_FILE, SignedCheckpoint)
        verifier.verify_chain(self._iter_events(progress), checkpoints, manifest.end)
        for name, digest in self.hashes.items():
            if manifest.files.get(name) != digest:
                raise VerificationError(f"{name} was altered: its hash is not the one in the manifest.")
        if (verifier.aggregator.counts, verifier.aggregator.totals) != (manifest.counts, manifest.totals):
            raise VerificationError("The manifest's counts or totals are not those of its events.")
        return verifier

    def _iter_events(self, progress: Progress) -> Iterator[SealedEvent]:
        manifest = self.manifest
        for event_count, event in enumerate(self._iter_records(EVENTS_FILE, SealedEvent), 1):
            yield event
            if event.body is None and not event.erased and manifest.filters.matches(event):
                raise VerificationError(f"The body of event {event.seq} is withheld, though the filters select it.")
            if not event_count % 4096:
                progress(event_count, manifest.counts.events)

    def _iter_records(self, name: str, record_type: type[T]) -> Iterator[T]:
        decoder, digest, line_number = msgspec.json.Decoder(record_type), sha256(), 0
        with _convert_read_errors(name), io.BufferedReader(self.archive.open(name), 2**16) as file:  # type: ignore[type-var]
            while line := file.readline(MAX_LINE_BYTES):
                line_number += 1
                digest.update(line)
                yield _decode(decoder, line, name, line_number)
        self.hashes[name] = digest.hexdigest()

    def _read_member(self, name: str) -> bytes:
        with _convert_read_errors(name), self.archive.open(name) as file:
            return file.read(MAX_LINE_BYTES)


@contextmanager
def _convert_read_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise VerificationError(f"{subject} is damaged or cut short ({error}).") from None


def _decode(decoder: msgspec.json.Decoder[T], text: bytes, name: str, line: int = 0) -> T:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise VerificationError(f"{name}{f', line {line},' if line else ''} cannot be read: {error}.") from None


@contextmanager
def _open_bundle(path: Path) -> Iterator[Bundle]:
    if not path.is_file():
        raise VerificationError(f"There is no file {path}.")
    with _convert_read_errors(f"{path.name} is not a whole zip file: it"):
        archive = zipfile.ZipFile(path)
    with archive:
        yield Bundle(archive)


def verify_bundle(
    path: str | Path, *, public_key: str = "", since: str | Path | None = None, progress: Progress | None = None
) -> tuple[Manifest, ChainVerifier]:
    """Raise VerificationError unless the bundle is intact, descends from `public_key` and continues `since`."""
    progress = progress or Progress("", enabled=False)
    with _open_bundle(Path(path)) as bundle:
        if public_key:
            bundle.keys.require_descent_from(public_key)
        expected = []
        if since:
            earlier = _verify_earlier_bundle(Path(since), bundle.manifest, progress)
            expected = [(earlier.end, "the earlier bundle"), (earlier.head, "the earlier bundle")]
            if not public_key:
                bundle.keys.require_descent_from(earlier.key)
        return bundle.manifest, bundle.verify_contents(expected, progress)


@contextmanager
def _open_earlier_bundle(path: Path) -> Iterator[Bundle]:
    try:
        with _open_bundle(path) as bundle:
            yield bundle
    except VerificationError as error:
        raise VerificationError(f"In the earlier bundle: {error}") from None


def _verify_earlier_bundle(path: Path, later: Manifest, progress: Progress) -> Manifest:
    """Verify the bundle at `path` and that `later` continues its range, and return its manifest."""
    with _open_earlier_bundle(path) as bundle:
        earlier = bundle.manifest
    if later.head.seq < earlier.head.seq:
        raise VerificationError(
            f"The log had {earlier.head.seq} events when the earlier bundle was made, and has {later.head.seq} in "
            "this one. Its tail was cut off, or the two bundles were given the wrong way round."
        )
    if later.start.seq > earlier.end.seq or earlier.start.seq > later.end.seq:
        first, last = min(earlier.end.seq, later.end.seq) + 1, max(earlier.start.seq, later.start.seq)
        raise VerificationError(f"It does not continue the earlier bundle: events {first} to {last} are in neither.")
    with _open_earlier_bundle(path) as bundle:
        bundle.verify_contents([(later.end, "the later bundle")], progress)
    return earlier


def _parse_public_key(value: str) -> str:
    try:
        text = value if re.fullmatch(r"[0-9a-fA-F\s]{64,}", value) else Path(value).read_text("utf-8-sig")
    except (OSError, ValueError):
        text = ""
    if not re.fullmatch(r"[0-9a-f]{64}", key := "".join(text.split()).lower()):
        raise argparse.ArgumentTypeError("expected the 64 hex digits from `sayso signing_key`, or a file of them")
    return key


def _format_report(manifest: Manifest, verifier: ChainVerifier, is_trusted: bool, since: str | None) -> Iterator[str]:
    counts = manifest.counts
    yield "OK: the bundle is whole and authentic." if is_trusted else "OK, but unauthenticated: the bundle is whole."
    span = f" ({manifest.start.seq + 1:,} to {manifest.end.seq:,})" if counts.events else ""
    yield f"  Events       {counts.events:,}{span}, under {verifier.checkpoint_count:,} signed checkpoints"
    yield f"  Bodies       {counts.withheld:,} withheld by the filters, {counts.erased:,} erased on record"
    yield f"  Selected     {counts.proposals:,} proposals, {counts.decisions:,} decisions"
    for name, amounts in manifest.totals.items():
        for currency, total in amounts.items():
            yield f"  {name.replace('_', ' ').capitalize():<12} {currency} {total:,f}"
    yield f"  Filters      {', '.join(f'{name} {value!r}' for name, value in manifest.asked.items()) or 'none'}"
    yield f"  Sealing      no event waited longer than {verifier.max_sealing_delay.total_seconds():,.1f} s"
    yield f"  Key          {manifest.key}"
    for rotation in manifest.rotations:
        change = "changed" if rotation.old_signature else "lost and replaced"
        yield f"               {change} after event {rotation.after:,}, from {rotation.old}"
    if since:
        yield f"  Continues    {since}"
    if not is_trusted:
        yield "Anyone can sign a bundle with a key of their own. Pass --public-key with the key that you trust."


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="sayso verify", description="Check an evidence bundle offline.")
    parser.add_argument("file", help="the bundle, as made by `sayso export evidence.zip`")
    parser.add_argument("--public-key", type=_parse_public_key, metavar="KEY", help="the log's hex key, or its file")
    parser.add_argument("--since", metavar="EARLIER", help="an earlier bundle that this one must continue")
    options = parser.parse_args(argv)
    public_key = options.public_key or ""
    try:
        with Progress("Verifying") as progress:
            result = verify_bundle(options.file, public_key=public_key, since=options.since, progress=progress)
    except VerificationError as error:
        print(f"FAILED: {error}", file=sys.stderr)
        return 1
    print(*_format_report(*result, bool(public_key), options.since), sep="\n")
    return 0
