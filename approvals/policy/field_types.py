"""Parse the values of the configuration file: figures, periods, rates, names and lists."""

import re
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, TypeVar

from django.utils.translation import gettext as _
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
)

from approvals.policy.durations import (
    format_duration,
    parse_duration,
)
from approvals.policy.locations import is_host_name
from approvals.policy.periods import MONTH_COUNTS, CalendarPeriod
from approvals.policy.values import MAX_DECIMAL_PLACES, EvaluationError, parse_amount, parse_currency_code, parse_number

NAMED_SCOPES = ("counterparty", "requester", "agent", "run")
MIN_RATE, MAX_RATE = Decimal("0.000000001"), Decimal(10**9)


class CrossFieldError(ValueError):
    """An inconsistency between two parts of a policy. `path` locates it, as pydantic's `loc` does for other errors."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def parse_currency_amounts(value: object) -> dict[str, Decimal]:
    if not isinstance(value, dict) or not value:
        raise ValueError(_("Give a figure for each currency, like {CNY: 5000}."))
    amounts: dict[str, Decimal] = {}
    for raw_code, raw_amount in value.items():
        code = parse_currency(raw_code)
        try:
            # As text, so that 5.000 is rejected as ambiguous, like "5.000".
            amount = parse_amount(str(raw_amount), code)
        except EvaluationError:
            raise ValueError(_("“%s” is not a clear amount. Write it like 5000 or 5000.50.") % raw_amount) from None
        if amount < 0 or code in amounts:
            raise ValueError(_("Give one figure for %s, of zero or more.") % code)
        amounts[code] = amount
    return amounts


def parse_currency(value: object) -> str:
    try:
        return parse_currency_code(value)
    except EvaluationError:
        raise ValueError(_("“%s” is not a currency code such as CNY.") % value) from None


def parse_period(value: object) -> timedelta | str:
    """Return `value` as the name of a calendar period, or else as a rolling duration."""
    if (name := str(value).strip().lower()) in MONTH_COUNTS:
        return name
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{error} {_('For a calendar period, write month, quarter or year.')}") from None


def format_period(period: timedelta | str) -> str:
    return period if isinstance(period, str) else format_duration(period)


def parse_scope(value: object) -> str:
    if not (isinstance(value, str) and (value in NAMED_SCOPES or re.fullmatch(r"arguments\..{1,190}", value))):
        values = {"key": "per", "value": value, "choices": ", ".join([*NAMED_SCOPES, "arguments.PATH"])}
        raise ValueError(_("“%(key)s” cannot be “%(value)s”. Use one of: %(choices)s.") % values)
    return _reject_nul(value)


def parse_rates(value: object) -> dict[str, Decimal]:
    if not isinstance(value, dict) or not value:
        raise ValueError(_("Give a rate for each currency, like {EUR: 0.85}."))
    rates: dict[str, Decimal] = {}
    for raw_code, raw_rate in value.items():
        code = parse_currency(raw_code)
        try:
            rate = parse_number(raw_rate)
        except EvaluationError:
            rate = Decimal(0)
        if not MIN_RATE <= rate <= MAX_RATE or int(rate.as_tuple().exponent) < -MAX_DECIMAL_PLACES:
            message = _("The rate for %(currency)s cannot be “%(rate)s”. Give a number above zero, like 0.85.")
            raise CrossFieldError(message % {"currency": code, "rate": raw_rate}, str(raw_code))
        if code in rates:
            raise CrossFieldError(_("“%s” is named twice.") % code, str(raw_code))
        rates[code] = rate
    return rates


def parse_expiry_date(value: object) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(_("“valid_until” cannot be “%s”. Write a date like 2027-03-31.") % value) from None


def parse_locations(op: str, value: object) -> list[str]:
    """Return the directories or domains that `op` takes, as a list."""
    items = _coerce_to_list(value)
    if not (isinstance(items, list | tuple) and items and all(isinstance(item, str) and item for item in items)):
        raise ValueError(_("“%s” needs text. Put it in quotes.") % op)
    for item in items if op != "path under" else ():
        if not is_host_name(item.removeprefix("*.")):
            raise ValueError(_("“%s” is not a domain. Write it like example.com, or *.example.com.") % item)
    return list(items)


def _coerce_to_list(value: object) -> object:
    """Wrap a string in a list and convert None to an empty tuple. Return any other `value` unchanged."""
    return () if value is None else [value] if isinstance(value, str) else value


def coerce_integer(value: object) -> object:
    """Convert a `value` such as 2.0 or "2" to an int. Return any other `value` unchanged."""
    match = re.fullmatch(r"([0-9]{1,9})(\.0*)?", str(value))
    return int(match[1]) if match else value


def _reject_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(_("There is a control character here. Remove it."))
    return text


NONE_AS_EMPTY = BeforeValidator(lambda value: "" if value is None else value)

ItemT = TypeVar("ItemT")
Items = Annotated[tuple[ItemT, ...], BeforeValidator(_coerce_to_list)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^\P{C}+$")]
_Text = Annotated[str, NONE_AS_EMPTY, AfterValidator(_reject_nul)]
InlineText = Annotated[_Text, AfterValidator(lambda text: " ".join(text.split()))]
MultilineText = Annotated[_Text, AfterValidator(lambda text: "\n".join(text.strip().splitlines()))]
QueueName = Annotated[Name, StringConstraints(max_length=100)]
Period = Annotated[timedelta | CalendarPeriod, PlainValidator(parse_period), PlainSerializer(format_period)]
AggregateScope = Annotated[str, BeforeValidator(parse_scope)]
CurrencyCode = Annotated[str, BeforeValidator(parse_currency)]
CurrencyAmounts = Annotated[dict[str, Decimal], BeforeValidator(parse_currency_amounts)]
PositiveCount = Annotated[int, Field(strict=True, ge=1), BeforeValidator(coerce_integer)]
Exponent = Annotated[int, Field(strict=True, ge=0, le=MAX_DECIMAL_PLACES), BeforeValidator(coerce_integer)]
