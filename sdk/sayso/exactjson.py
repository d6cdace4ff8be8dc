"""Lossless JSON: fractions are `Decimal`, and long integers and key order are preserved."""

from decimal import Decimal
from typing import Any

import msgspec

Raw = msgspec.Raw
"""Wraps text that is already JSON, so that it is encoded verbatim."""

_decoder = msgspec.json.Decoder(float_hook=Decimal)
_encoder = msgspec.json.Encoder(decimal_format="number")


def loads(text: str | bytes) -> Any:
    return _decoder.decode(text)


def encode(value: object) -> bytes:
    return _encoder.encode(value)


def dumps(value: object) -> str:
    return _encoder.encode(value).decode()


def dumps_indented(value: object) -> str:
    return msgspec.json.format(dumps(value))
