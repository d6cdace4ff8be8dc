"""Content digests. The keyed ones outlive erasure, and cannot be brute-forced without `SAYSO_DIGEST_KEY`."""

import hashlib
import hmac
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec
from django.conf import settings

from approvals.models import Proposal
from approvals.policy.values import normalize_name
from sayso import exactjson


def _parse_canonical_number(text: str) -> Decimal | int:
    integer_part, _, fraction = f"{Decimal(text):f}".partition(".")
    return Decimal(f"{integer_part}.{fraction.rstrip('0')}") if fraction.strip("0") else int(integer_part)


_CANONICAL_DECODER = msgspec.json.Decoder(float_hook=_parse_canonical_number)
_SORTED_ENCODER = msgspec.json.Encoder(order="sorted", decimal_format="number")


def compute_revision_digest(action: str, arguments_json: str, attachments: Iterable[dict[str, Any]]) -> str:
    """Return the SHA-256 of `action`, `arguments_json` and the hash of each of `attachments`, one per line."""
    lines = [action, arguments_json, *(attachment["sha256"] for attachment in attachments)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def compute_keyed_digest(*parts: object) -> str:
    """Return a truncated HMAC of `parts` as JSON, independent of the order of object keys."""
    return hmac.digest(settings.SAYSO_DIGEST_KEY.encode(), _SORTED_ENCODER.encode(parts), "sha256")[:16].hex()


def compute_content_key(proposal: Proposal, arguments: dict[str, Any]) -> str:
    """Return a keyed digest of the call or question, equal whether a number is written 5, 5.0 or 5.00."""
    canonical_arguments = _CANONICAL_DECODER.decode(exactjson.encode(arguments))
    return compute_keyed_digest(proposal.action, canonical_arguments, proposal.question)


def compute_counterparty_key(parts: Iterable[str]) -> str:
    return compute_keyed_digest("counterparty", [normalize_name(part) for part in parts])


def compute_reference_key(action_name: str, reference: str) -> str:
    """Return a keyed digest of `reference` within one action, or "" if it has no letter or digit."""
    return (normalized := normalize_name(reference)) and compute_keyed_digest("reference", action_name, normalized)


def compute_payment_key(action_name: str, counterparty_key: str, currency: str, amount: Decimal) -> str:
    """Return a keyed digest that is equal for one action's payments of one signed `amount` to one counterparty."""
    return compute_keyed_digest("payment", action_name, counterparty_key, currency, f"{amount.normalize():f}")
