"""Format amounts and untrusted text for display."""

import re
import unicodedata
from decimal import Decimal

from approvals.currencies import MINOR_UNITS
from sayso import exactjson

MAX_VALUE_LENGTH = 120
# Letters and marks that render as nothing, although `str.isprintable` accepts them.
_INVISIBLE_PATTERN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]"
)


def format_money(amount: Decimal, currency: str) -> str:
    """Format `amount` without rounding: digits beyond the minor unit of `currency` are kept."""
    decimal_places = len(f"{amount:f}".partition(".")[2].rstrip("0"))
    return f"{currency} {amount:,.{max(MINOR_UNITS.get(currency, 2), decimal_places)}f}".strip()


def escape_invisible(text: str) -> str:
    """Replace invisible and bidirectional characters with escapes such as ‹U+202E›. Keep line breaks and tabs."""
    if text.isprintable() and (text.isascii() or not _INVISIBLE_PATTERN.search(text)):
        return text
    return "".join(map(_escape_character, text.replace("\r\n", "\n")))


def format_single_line(value: object, max_length: int = MAX_VALUE_LENGTH) -> str:
    text = value if isinstance(value, str) else exactjson.dumps(value)
    line = " ".join(escape_invisible(text[:max_length]).split())
    return f"{line}…" if len(text) > max_length else line


def _escape_character(character: str) -> str:
    is_whitespace = character in "\n\t" or unicodedata.category(character) == "Zs"
    is_visible = character.isprintable() and not _INVISIBLE_PATTERN.match(character)
    return character if is_whitespace or is_visible else f"‹U+{ord(character):04X}›"
