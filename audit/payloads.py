"""Decoders for the JSON in an event's `facts` and `body`. A struct skips the members that it does not declare."""

from decimal import Decimal
from typing import Any

import msgspec
from django.conf import settings

from sayso import exactjson


class EventFacts(msgspec.Struct, gc=False):
    """The members are untyped, so that an unexpected value never stops sealing or an export."""

    revision: Any = None
    policy_version: Any = None
    final: Any = False
    step: Any = ""
    queue: Any = ""
    waits_in: Any = ""
    on_behalf_of: Any = ""
    delegated_by: Any = ""
    added_by: Any = ""
    voids: Any = ()
    outcome: Any = ""
    rules: Any = ()
    flags: Any = ()
    new_flags: Any = ()
    waited: Any = None
    changed: Any = ()
    edited: Any = False
    proposed_amount: Any = None
    exchange_rate: Any = None
    sensitive: Any = ()
    key: Any = None
    run: Any = ""
    requested_by: Any = ""
    compensates: Any = ""


parse_facts = msgspec.json.Decoder(EventFacts, float_hook=Decimal).decode


class RevisionSummary(msgspec.Struct, gc=False):
    summary: Any = ""
    digest: Any = ""


class BodySummary(RevisionSummary):
    """The members of a body that the table exports show."""

    comment: Any = ""
    counterparty: Any = ""
    question: Any = ""
    shown: RevisionSummary | None = None
    arguments: msgspec.Raw = msgspec.Raw(b"")
    result: msgspec.Raw = msgspec.Raw(b"null")


parse_body_summary = msgspec.json.Decoder(BodySummary).decode


def parse_embedded_json(text: str) -> Any:
    """Return the value that `text` encodes, or else `text`: the API never validated it, and exports must not fail."""
    try:
        value = exactjson.loads(text)
    except (msgspec.DecodeError, RecursionError, ArithmeticError):
        return text
    level = [value]
    for _depth in range(settings.SAYSO_MAX_NESTING):
        groups = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list))
        if not (level := [member for members in groups for member in members]):
            return value
    return text
