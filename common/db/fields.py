"""Model fields that keep values exact on both databases: SQLite's decimals are floats, and `jsonb` reorders keys."""

from decimal import ROUND_CEILING, Decimal
from typing import Any

import msgspec
from django.db import models

from sayso import exactjson

MAGNITUDE_DECIMAL_PLACES = 4


def compute_magnitude(amount: Decimal) -> int:
    """Return `abs(amount)` as a fixed-point integer for sums and ranges, rounded up so that no total is understated."""
    rounded = amount.copy_abs().quantize(Decimal(1).scaleb(-MAGNITUDE_DECIMAL_PLACES), ROUND_CEILING)
    return int(rounded.scaleb(MAGNITUDE_DECIMAL_PLACES))


def parse_magnitude(magnitude: int | None) -> Decimal | None:
    return None if magnitude is None else Decimal(magnitude).scaleb(-MAGNITUDE_DECIMAL_PLACES)


class TextBackedField(models.Field):
    def get_internal_type(self) -> str:
        return "TextField"


class ExactDecimalField(TextBackedField):
    def from_db_value(self, value: str | None, *_: object) -> Decimal | None:
        return None if value is None else Decimal(value)

    def get_prep_value(self, value: object) -> str | None:
        return None if value is None else f"{value:f}"


class ExactJSONField(TextBackedField):
    """JSON that is stored as text and decoded as `value_type`."""

    def __init__(self, *args: Any, value_type: Any = Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.decoder = msgspec.json.Decoder(value_type, float_hook=Decimal)

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else self.decoder.decode(value)

    def get_prep_value(self, value: object) -> str | None:
        return None if value is None else exactjson.dumps(value)
