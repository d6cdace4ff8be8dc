"""The sealed log's format, shared by the server and the verifier, and specified in docs/log-format.md."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Context, Decimal
from hashlib import sha256
from typing import Annotated, Any

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

BUNDLE_FORMAT = "sayso-evidence/1"
GENESIS_LINK = "0" * 64
ERASURE_EVENT = "proposal.erased"
EVENTS_FILE = "events.jsonl"
CHECKPOINTS_FILE = "checkpoints.jsonl"
MANIFEST_FILE = "manifest.json"
SIGNATURE_FILE = "manifest.sig"
TOTAL_NAME_BY_EVENT = {
    "proposal.created": "proposed",
    "proposal.succeeded": "carried_out",
    "proposal.taken_over": "carried_out",
    "proposal.rolled_back": "rolled_back",
}
EXACT_CONTEXT = Context(prec=80)  # The default 28 digits would round a long sum.

Seq = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


def format_timestamp(utc: datetime) -> str:
    return utc.isoformat(timespec="microseconds")[:26] + "Z"


def join_fields(parts: Iterable[str]) -> bytes:
    """Join `parts` with the byte FF, which never occurs in UTF-8, so that no text can forge a field boundary."""
    return b"\xff".join(map(str.encode, parts))


def hash_body(salt: str, body: str) -> str:
    return sha256(join_fields((salt, body))).hexdigest()


def is_valid_signature(public_key: str, signature: str, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(bytes.fromhex(signature), message)
    except (InvalidSignature, ValueError):
        return False
    return True


class SealedEvent(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A sealed event. Everything up to `facts` is its header."""

    seq: Seq
    id: int
    at: str
    name: str
    actor_kind: str
    actor: str
    actor_role: str
    via: str
    subject: str
    agent: str
    action: str
    state: str
    decision: str
    amount: str
    currency: str
    facts: str
    body_hash: str
    link: str
    salt: str | None = None
    body: str | None = None
    erased: bool = False

    def compute_link(self, previous: str) -> str:
        header_fields = msgspec.structs.astuple(self)[2:17]  # From `at` to `body_hash`.
        return sha256(join_fields((previous, str(self.seq), str(self.id), *header_fields))).hexdigest()


class SignedCheckpoint(msgspec.Struct, forbid_unknown_fields=True):
    """A signature over the events `first` to `last` only, so that a new one never validates rewritten events."""

    first: Seq
    last: Seq
    previous: str
    link: str
    signed_at: str
    key: str
    signature: str = ""

    def build_signed_message(self) -> bytes:
        fields = (str(self.first), str(self.last), self.previous, self.link, self.signed_at)
        return join_fields(("sayso-checkpoint", *fields))


class SignedRotation(msgspec.Struct, forbid_unknown_fields=True):
    """The key `new` signs the events after `after`. `old_signature` is empty if the old key was lost."""

    after: Seq
    link: str
    old: str
    new: str
    old_signature: str = ""
    new_signature: str = ""

    def build_signed_message(self) -> bytes:
        return join_fields(("sayso-rotation", str(self.after), self.link, self.old, self.new))


class ChainPosition(msgspec.Struct, frozen=True):
    seq: Seq
    link: str


class BundleFilters(msgspec.Struct, frozen=True):
    """Selects the events whose bodies a bundle includes. An empty filter matches every event."""

    cut_off: Seq
    starts_at: str = ""
    ends_before: str = ""
    agent: str = ""
    action: str = ""

    def matches(self, event: SealedEvent) -> bool:
        return (
            event.seq <= self.cut_off
            and event.at >= self.starts_at
            and (not self.ends_before or event.at < self.ends_before)
            and self.agent in ("", event.agent)
            and self.action in ("", event.action)
        )


class BundleCounts(msgspec.Struct):
    events: int = 0
    withheld: int = 0
    erased: int = 0
    proposals: int = 0
    decisions: int = 0


class ManifestAggregator:
    """Computes a manifest's counts and totals, for the export and again for the verifier."""

    def __init__(self) -> None:
        self.counts = BundleCounts()
        self.totals: dict[str, dict[str, Decimal]] = {}

    def add(self, event: SealedEvent) -> None:
        counts = self.counts
        counts.events += 1
        if event.body is None and not event.erased:
            counts.withheld += 1
            return
        counts.erased += event.erased
        counts.proposals += event.name == "proposal.created"
        counts.decisions += event.decision != ""
        # A compensation is not added to the totals. `facts` is compact JSON, so a quote inside a value is escaped.
        if event.amount and (name := TOTAL_NAME_BY_EVENT.get(event.name)) and '"compensates":"' not in event.facts:
            totals = self.totals.setdefault(name, {})
            totals[event.currency] = EXACT_CONTEXT.add(totals.get(event.currency, 0), Decimal(event.amount))


class Manifest(msgspec.Struct):
    format: str
    created_at: str
    exported_by: str
    time_zone: str
    asked: dict[str, Any]
    filters: BundleFilters
    start: ChainPosition  # The position before the first event.
    end: ChainPosition
    head: ChainPosition  # The end of the whole log at the time of export.
    counts: BundleCounts
    totals: dict[str, dict[str, Decimal]]
    files: dict[str, str]
    rotations: list[SignedRotation]
    key: str
