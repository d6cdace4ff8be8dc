"""Reading one number under a given decimal separator."""

import re
import unicodedata
from decimal import Decimal

from iso4217 import Currency

_CURRENCY_CODES = frozenset(currency.code for currency in Currency)
_CURRENCY_ALIASES = {"RMB": "CNY", "元": "CNY", "人民币": "CNY", "€": "EUR", "£": "GBP", "₹": "INR", "US$": "USD"}
_SIGNS = str.maketrans("−–’", "--'")
_PARTS = re.compile(r"([^\d.,]*)([\d.,](?:[\d.,' ]*[\d.,])?)([^\d]*)", re.ASCII)
_PLAIN_NUMBER = re.compile(r"-?\d{1,30}(\.\d\d?)?", re.ASCII)


def _compile_digits_pattern(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{group}' ])(?:\d{{2,3}}(?P=group))*\d{{3}}"  # Also India's 1,23,456.
    return re.compile(rf"(?P<whole>\d*|{grouped})(?:[{decimal}](?P<fraction>\d+))?", re.ASCII)


_DIGITS = {".": _compile_digits_pattern(".", ","), ",": _compile_digits_pattern(",", ".")}


def parse_currency(text: str) -> str | None:
    """Return the ISO 4217 code that `text` stands for, or `text` if it is a symbol of several, like $; else None."""
    text = text.strip().upper()
    if text in _CURRENCY_CODES or text in _CURRENCY_ALIASES:
        return _CURRENCY_ALIASES.get(text, text)
    return text if re.fullmatch(r"[A-Z]{0,2}\W", text) and unicodedata.category(text[-1]) == "Sc" else None


def parse_number(text: str, decimal_separator: str) -> Decimal | None:
    """Return the number in `text`, or None if it is not one under `decimal_separator`."""
    if match := _PLAIN_NUMBER.fullmatch(text):
        return Decimal(text) if decimal_separator == "." or not match[1] else None
    if not (parts := split_number(text)) or not (match := _DIGITS[decimal_separator].fullmatch(parts[1])):
        return None
    whole = re.sub(r"\D", "", match["whole"]) or "0"
    return Decimal(f"{parts[0]}{whole}.{match['fraction'] or ''}")


def split_number(text: str) -> tuple[str, str, str] | None:
    """Return the sign, the digits with their separators, and the currency in `text`; None if it has anything else."""
    if len(text) > 60 or not (match := _PARTS.fullmatch(unicodedata.normalize("NFKC", text).translate(_SIGNS))):
        return None
    prefix, digits, suffix = match.groups()
    signs = tuple(re.sub(r"[^-+()]", "", affix) for affix in (prefix, suffix))
    if signs not in {("", ""), ("+", ""), ("-", ""), ("", "-"), ("(", ")")}:
        return None
    symbols = [symbol for affix in (prefix, suffix) if (symbol := re.sub(r"[-+() ]", "", affix))]
    currencies = [parse_currency(symbol) for symbol in symbols]
    if None in currencies:
        return None
    return "" if signs in {("", ""), ("+", "")} else "-", digits, max(filter(None, currencies), key=len, default="")
