"""Form fields for policy values. Each `parse_*_input` is the inverse of its `format_*_input`."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.utils.translation import gettext as _

from approvals.admin.fields import parse_json_input, parse_number_input
from approvals.currencies import MINOR_UNITS
from approvals.policy.descriptions import PERIOD_LABELS, describe_duration
from approvals.policy.durations import Timeout, format_duration, parse_duration, parse_timeout
from approvals.policy.field_types import format_period, parse_period
from approvals.policy.values import FULL_WIDTH_TO_ASCII
from sayso import exactjson

SUFFIX_MULTIPLIERS = {"k": 1000, "K": 1000, "万": 10**4, "亿": 10**8}
_CURRENCY_CODE_PATTERN = r"[A-Za-z][A-Za-z0-9]{2,9}"
_AMOUNT_PATTERN = re.compile(
    rf"(?:([A-Za-z]{{3}}(?=\d)|{_CURRENCY_CODE_PATTERN})[\s:]*)?"
    rf"([\d.][\d.,。 ]*?)\s*([万亿]|[kK]\b)?\s*(?:({_CURRENCY_CODE_PATTERN})|(元))?"
)
_LIST_ITEM_PATTERN = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^,，、]+?)\s*(?:[,，、]|$)')
_UNQUOTED_STRING_PATTERN = re.compile(r'[^\s,，、"]([^,，、"]*[^\s,，、"])?')
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?|-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")


def parse_amounts_input(text: str, default_currency: str = "") -> dict[str, Decimal]:
    """Parse `text`, such as "CNY 5,000; 700 usd". A number without a currency code is in `default_currency`."""
    amounts: dict[str, Decimal] = {}
    parts = re.split(r";|,\s*(?=[A-Za-z])|(?<=[A-Za-z]),", text.translate(FULL_WIDTH_TO_ASCII))
    for part in filter(None, map(str.strip, parts)):
        match = _AMOUNT_PATTERN.fullmatch(part)
        if not match or (match[1] and match[4]):
            raise ValidationError(_("“%s” is not a clear amount. Write it like CNY 5,000 or USD 700.50.") % part)
        code = (match[1] or match[4] or ("CNY" if match[5] else default_currency)).upper()
        if not code:
            raise ValidationError(_("Say which currency, like CNY %s.") % part)
        if code in amounts:
            raise ValidationError(_("Give one figure for %s, of zero or more.") % code)
        amount = parse_number_input(match[2], is_money=MINOR_UNITS.get(code, 3) < 3)
        amounts[code] = _normalize_decimal(amount * SUFFIX_MULTIPLIERS[match[3]]) if match[3] else amount
    return amounts


def format_amounts_input(amounts: dict[str, Any] | None) -> str:
    return "; ".join(f"{code} {Decimal(amount):,f}" for code, amount in (amounts or {}).items())


def parse_confidence_input(text: str) -> Decimal:
    number = parse_number_input(text.rstrip("%％"))
    fraction = _normalize_decimal(number / 100) if text.endswith(("%", "％")) else number
    if not 0 <= fraction <= 1:
        raise ValidationError(_("Confidence runs from 0 to 1: write 60 per cent as 0.6."))
    return fraction


def parse_value_input(text: str, *, as_string: bool = False) -> object:
    """Parse `text` as a number, a boolean or a string. It is a string if it is quoted or `as_string` is set."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        return parse_json_input(text)
    if len(text) > 1 and text[0] + text[-1] == "“”":
        return text[1:-1]
    if as_string:
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return exactjson.loads(text.replace(",", "")) if _NUMBER_PATTERN.fullmatch(text) else text


def parse_list_input(text: str, *, as_string: bool = False) -> list[object]:
    if re.search(r"(^|\s)\d{1,3},\d{3}\b", re.sub(r'"[^"]*"', "", text)):
        raise ValidationError(
            _("Commas separate the items here. Write 1000 for a thousand, and a space after each comma.")
        )
    return [parse_value_input(item, as_string=as_string) for item in _LIST_ITEM_PATTERN.findall(text) if item.strip()]


def format_value_input(value: object, *, as_string: bool = False) -> str:
    if isinstance(value, list):
        return ", ".join(format_value_input(item, as_string=as_string) for item in value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, str) and value.isprintable() and _UNQUOTED_STRING_PATTERN.fullmatch(value):
        return value if parse_value_input(value, as_string=as_string) == value else exactjson.dumps(value)
    return exactjson.dumps(value)


def format_duration_input(duration: str | None) -> str:
    return describe_duration(parse_timeout(duration)) if duration else ""


def format_period_input(period: str) -> str:
    return str(PERIOD_LABELS.get(period) or format_duration_input(period))


class PeriodField(forms.CharField):
    """A rolling duration, or a calendar period by its name or its label. The page supplies the datalist `periods`."""

    widget = forms.TextInput({"list": "periods", "autocomplete": "off"})

    def to_python(self, value: object) -> str:
        text = super().to_python(value) or ""
        names_by_label = {str(label): name for name, label in PERIOD_LABELS.items()}
        try:
            return format_period(parse_period(names_by_label.get(text.lower(), text))) if text else ""
        except ValueError as error:
            raise ValidationError(str(error)) from None


class DurationField(forms.CharField):
    parse_text: Callable[[str], Timeout] = staticmethod(parse_duration)

    def to_python(self, value: object) -> str:
        text = super().to_python(value)
        try:
            return format_duration(self.parse_text(text)) if text else ""
        except ValueError as error:
            raise ValidationError(str(error)) from None


class TimeoutField(DurationField):
    """A DurationField that also accepts working days."""

    parse_text = staticmethod(parse_timeout)


class DayField(forms.DateField):
    widget = forms.DateInput({"type": "date"}, format="%Y-%m-%d")
    default_validators = [MinValueValidator(date(1900, 1, 1)), MaxValueValidator(date(2999, 12, 31))]


class CurrencyAmountsField(forms.CharField):
    default_currency = ""

    def to_python(self, value: object) -> Any:
        return parse_amounts_input(super().to_python(value) or "", self.default_currency)


class NameListField(forms.CharField):
    def to_python(self, value: object) -> Any:
        return parse_list_input(super().to_python(value) or "", as_string=True)


class LinesField(forms.CharField):
    """Edit a list of strings, one per line."""

    widget = forms.Textarea({"rows": 3})

    def prepare_value(self, value: object) -> object:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: object) -> Any:
        return [line.strip() for line in (super().to_python(value) or "").splitlines() if line.strip()]


def _normalize_decimal(number: Decimal) -> Decimal:
    return Decimal(f"{number.normalize():f}")
