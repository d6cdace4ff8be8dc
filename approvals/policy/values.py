"""Read and parse values in an agent's arguments. An unreadable value raises EvaluationError."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from approvals.currencies import DISPUTED_EXPONENTS, MINOR_UNITS

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "MISSING"})()
MAX_AMOUNT = Decimal(10) ** 14  # Its fixed-point magnitude still fits in 64 bits.
MAX_DECIMAL_PLACES = 18

_PLAIN_NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_GROUPED_NUMBER_PATTERN = re.compile(
    r"[+-]?[1-9][0-9]{0,2}((,[0-9]{3})+\.[0-9]+|(,[0-9]{3}){2,}|( [0-9]{3})+(\.[0-9]+)?)"
)
_AMBIGUOUS_SEPARATOR_PATTERN = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NON_ALPHANUMERIC_PATTERN = re.compile(r"[\W_]")
_ASCII_NON_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_CURRENCY_CODE_PATTERN = re.compile(r"[A-Z][A-Z0-9]{2,9}")
# Full-width forms only: NFKC would also turn "10²" into 102.
FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
FULL_WIDTH_TO_ASCII |= str.maketrans("\u2212\xa0\u202f", "-  ")  # The minus sign and no-break spaces.

ValuePath = tuple[str, ...]


class EvaluationError(Exception):
    """A value makes a condition indeterminate. `code` is a key of `reasons.EVALUATION_ERROR_MESSAGES`."""

    def __init__(self, code: str, value: object = "") -> None:
        self.code = code
        self.value = str(value)[:80]


def get_value_at(arguments: object, path: str) -> Any:
    """Return the value at a dotted `path` such as `lines.0.amount`, or MISSING."""
    for part in path.split("."):
        if isinstance(arguments, dict) and part in arguments:
            arguments = arguments[part]
        elif isinstance(arguments, list) and part.isdecimal() and int(part) < len(arguments):
            arguments = arguments[int(part)]
        else:
            return MISSING
    return arguments


def iter_values_at(value: object, path: str) -> Iterator[object]:
    """Yield each value at `path`, in which `*` stands for every item. Yield MISSING where there is none."""
    segments = path.split(".")
    if "*" not in segments:
        yield get_value_at(value, path)
        return
    index = segments.index("*")
    container = get_value_at(value, ".".join(segments[:index])) if index else value
    items = list(container.values()) if isinstance(container, dict) else container
    remainder = ".".join(segments[index + 1 :])
    for item in items if isinstance(items, list) and items else [MISSING]:
        yield from iter_values_at(item, remainder) if remainder else [item]


def is_path_within(path: ValuePath, prefix: ValuePath) -> bool:
    """Return whether `path` starts with `prefix`, in which `*` stands for any segment."""
    return len(path) >= len(prefix) and all(part in ("*", own) for own, part in zip(path, prefix, strict=False))


def is_set(value: object) -> bool:
    return value is not MISSING and value is not None and not (isinstance(value, str) and not value.strip())


def parse_number(value: object, *, allow_three_decimals: bool = True) -> Decimal:
    if not is_set(value):
        raise EvaluationError("missing")
    if isinstance(value, bool) or not isinstance(value, int | Decimal | str):
        raise EvaluationError("not_a_number", value)
    if not isinstance(value, str):
        return Decimal(value)
    text = value.translate(FULL_WIDTH_TO_ASCII).strip()
    if _AMBIGUOUS_SEPARATOR_PATTERN.fullmatch(text) and ("," in text or not allow_three_decimals):
        raise EvaluationError("ambiguous", value)
    if _PLAIN_NUMBER_PATTERN.fullmatch(text) or _GROUPED_NUMBER_PATTERN.fullmatch(text):
        return Decimal(text.replace(",", "").replace(" ", ""))
    raise EvaluationError("not_a_number", value)


def parse_currency_code(value: object) -> str:
    if not is_set(value):
        raise EvaluationError("no_currency")
    code = value.translate(FULL_WIDTH_TO_ASCII).strip().upper() if isinstance(value, str) else ""
    if not _CURRENCY_CODE_PATTERN.fullmatch(code):
        raise EvaluationError("not_a_currency", value)
    return code


def get_exponent(currency: str, stated_exponents: Mapping[str, int]) -> int:
    """Return the power of ten between `currency` and its minor unit. Raise EvaluationError if it is unknown."""
    if currency in stated_exponents:
        return stated_exponents[currency]
    if currency in DISPUTED_EXPONENTS:
        raise EvaluationError("disputed_exponent", currency)
    if currency not in MINOR_UNITS:
        raise EvaluationError("not_a_currency", currency)
    return MINOR_UNITS[currency]


def parse_amount(value: object, currency: str, *, minor_exponent: int | None = None) -> Decimal:
    """Return `value` in major units. With `minor_exponent`, it is a whole number of minor units."""
    decimal_places = MINOR_UNITS.get(currency)
    amount = parse_number(value, allow_three_decimals=decimal_places is None or decimal_places >= 3)
    sign, digits, exponent = amount.as_tuple()
    if not -MAX_DECIMAL_PLACES <= int(exponent) <= MAX_DECIMAL_PLACES:
        raise EvaluationError("out_of_range", value)
    if minor_exponent is not None:
        if amount != amount.to_integral_value():
            raise EvaluationError("not_whole", value)
        amount = Decimal((sign, digits, int(exponent) - minor_exponent))
    if amount.copy_abs() >= MAX_AMOUNT:
        raise EvaluationError("out_of_range", value)
    return amount


def fold_text(text: str) -> str:
    """Return `text` case-folded and NFKC-normalized, without format characters and with whitespace collapsed."""
    if not text.isascii():
        text = "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
    return " ".join(text.casefold().split())


def normalize_name(text: str) -> str:
    """Return `fold_text(text)` without spaces and punctuation."""
    if text.isascii():  # The same result, several times as fast.
        return text.lower().encode().translate(None, _ASCII_NON_ALPHANUMERIC).decode()
    return _NON_ALPHANUMERIC_PATTERN.sub(
        lambda match: match[0] if unicodedata.category(match[0])[0] == "M" else "", fold_text(text)
    )


def iter_differences(before: object, after: object, path: ValuePath = ()) -> Iterator[tuple[ValuePath, Any, Any]]:
    """Yield (path, before, after) for each difference between two JSON values. An absent side is MISSING."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from iter_differences(before.get(key, MISSING), after.get(key, MISSING), (*path, key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from iter_differences(old, new, (*path, str(index)))
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield path, before, after
