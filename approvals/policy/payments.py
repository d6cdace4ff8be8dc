"""Read the payments in a call's arguments: one, or one for each line of a payment run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from django.utils.translation import gettext as _

from approvals.policy import values
from approvals.policy.field_types import CrossFieldError
from approvals.policy.schema import Action
from approvals.policy.values import EvaluationError, get_value_at, normalize_name
from sayso import exactjson

MAX_LINES = 2000  # Each line costs queries, under locks.
DEFAULT_ACCOUNT_NAMES = ("iban", "bank_account", "account_number", "account")  # The last may be a ledger account.
_PLACEHOLDER_PATTERN = re.compile(
    r"0*|xxx+|na|n[ou]ne|nil|null|unknown|tb[acd]|no(ref|reference|invoice)|notapplicable|暂?[无無]"
)


@dataclass(frozen=True, slots=True)
class Payment:
    indexes: tuple[int, ...] = ()  # Its index in each list that a `*` of the amount's path stands for.
    amount: Decimal | None = None
    currency: str = ""
    amount_error: EvaluationError | None = None
    counterparty: tuple[str, ...] = ()  # The value at each of the action's paths; "" where there is none.
    name: tuple[str, ...] = ()  # The parts of `counterparty` other than the account. Empty unless all parts are set.
    account: str = ""
    account_path: str = ""
    reference: str = ""  # Empty for a placeholder such as "N/A".


def read_payments(action: Action, arguments: dict[str, Any]) -> tuple[Payment, ...]:
    """Return at least one payment. Lines that share their counterparty, account and reference paths are one payment."""
    payments = read_lines(action, arguments)
    if len(payments) == 1:
        return (payments[0],)
    is_per_line = any(payment.account_path != payments[0].account_path for payment in payments)
    is_per_line |= not action.counterparty or any(
        "*" in path for path in (*action.counterparty, action.reference or "")
    )
    if is_per_line:
        return tuple(payments)
    amount, currency, error = add_amounts(payments)
    return (replace(payments[0], amount=amount, currency=currency, amount_error=error),)


def read_lines(action: Action, arguments: dict[str, Any]) -> list[Payment]:
    """Return a payment for each amount of the call, and at least one."""
    line_indexes = _list_indexes(arguments, action.amount or "")
    payments = [_read_payment(action, arguments, indexes) for indexes in line_indexes[:MAX_LINES]]
    if len(line_indexes) > MAX_LINES:
        payments[0] = replace(payments[0], amount_error=EvaluationError("too_many_parts", MAX_LINES))
    return payments


def add_amounts(payments: Sequence[Payment]) -> tuple[Decimal | None, str, EvaluationError | None]:
    """Return the sum of `payments` and its currency, or the error that makes the sum unreadable."""
    first = payments[0]
    if len(payments) == 1:
        return first.amount, first.currency, first.amount_error
    if len({payment.currency for payment in payments} - {""}) > 1:
        return None, "", EvaluationError("mixed_currencies")
    if error := next((payment.amount_error for payment in payments if payment.amount_error), None):
        return None, first.currency, error
    amounts = [payment.amount or Decimal(0) for payment in payments]
    if (gross := sum(map(abs, amounts))) >= values.MAX_AMOUNT:
        return None, first.currency, EvaluationError("out_of_range", gross)
    return sum(amounts, Decimal(0)), first.currency, None


def compute_gross_amount(payments: Sequence[Payment]) -> Decimal:
    """Return the larger of what `payments` pay and credit, so that no credit hides a payment from a limit."""
    amounts = [payment.amount for payment in payments if payment.amount is not None]
    paid = sum((amount for amount in amounts if amount > 0), Decimal(0))
    return max(paid, -sum((amount for amount in amounts if amount < 0), Decimal(0)))


def validate_line_paths(action: Action) -> Action:
    """Return `action`. Raise CrossFieldError for a `*` that stands for other items than the lines of its amount."""
    for key in ("currency", "counterparty", "reference", "account"):
        paths = action.counterparty if key == "counterparty" else [getattr(action, key) or ""]
        if any(not (action.amount or "").startswith(path[: path.rfind("*") + 1]) for path in paths):
            raise CrossFieldError(_("A path with * must go through the same list as the amount's path."), key)
    return action


def resolve_path(path: str, indexes: Sequence[int]) -> str:
    """Return `path` with each `*` replaced by the next of `indexes`."""
    for index in indexes:
        path = path.replace("*", str(index), 1)
    return path


def _list_indexes(arguments: dict[str, Any], path: str) -> list[tuple[int, ...]]:
    """Return the indexes of each value at `path`. A missing or empty list gives one, at which there is no value."""
    if "*" not in path:
        return [()]
    items = get_value_at(arguments, path.partition("*")[0].removesuffix("."))
    if not (isinstance(items, list) and items):
        return [()]
    return [
        (index, *inner_indexes)
        for index in range(min(len(items), MAX_LINES + 1))
        for inner_indexes in _list_indexes(arguments, resolve_path(path, [index]))
    ]


def _read_payment(action: Action, arguments: dict[str, Any], indexes: tuple[int, ...]) -> Payment:
    def read_text(path: str | None) -> str:
        return _to_text(get_value_at(arguments, resolve_path(path, indexes))) if path else ""

    def read_identifier(path: str | None) -> str:
        text = read_text(path)
        return "" if not text or _PLACEHOLDER_PATTERN.fullmatch(normalize_name(text)) else text

    account_path = next(filter(read_identifier, _list_account_paths(action)), "")
    parts = tuple(map(read_text, action.counterparty))
    name = tuple(part for path, part in zip(action.counterparty, parts, strict=True) if path != account_path) or parts
    return Payment(
        indexes,
        *_read_amount(action, arguments, indexes),
        counterparty=parts,
        name=name if all(parts) else (),
        account=read_text(account_path),
        account_path=resolve_path(account_path, indexes),
        reference=read_identifier(action.reference),
    )


def _list_account_paths(action: Action) -> list[str]:
    """Return the stated path, or else each default name beside the amount, beside the counterparty and at the top."""
    if action.account is not None or not action.amount:
        return [action.account] if action.account else []
    prefixes = dict.fromkeys([*(path[: path.rfind(".") + 1] for path in (action.amount, *action.counterparty)), ""])
    return [prefix + name for name in DEFAULT_ACCOUNT_NAMES for prefix in prefixes]


def _read_amount(
    action: Action, arguments: dict[str, Any], indexes: tuple[int, ...]
) -> tuple[Decimal | None, str, EvaluationError | None]:
    if not action.amount:
        return None, "", None
    currency = action.fixed_currency or ""
    try:
        raw_currency = get_value_at(arguments, resolve_path(action.currency or "", indexes))
        currency = currency or values.parse_currency_code(raw_currency)
        _require_no_skipped_items(arguments, action.amount, indexes)
        exponent = values.get_exponent(currency, action.exponents) if action.amount_in == "minor" else None
        raw_amount = get_value_at(arguments, resolve_path(action.amount, indexes))
        return values.parse_amount(raw_amount, currency, minor_exponent=exponent), currency, None
    except EvaluationError as error:
        return None, currency, error


def _require_no_skipped_items(arguments: dict[str, Any], path: str, indexes: tuple[int, ...]) -> None:
    """Raise EvaluationError if a fixed index in `path` selects one of several items, whose amounts would go unseen."""
    segments = path.split(".")
    for position, segment in enumerate(segments):
        if segment.isdecimal():
            items = get_value_at(arguments, resolve_path(".".join(segments[:position]), indexes))
            if isinstance(items, list) and len(items) > 1:
                raise EvaluationError("one_of_several", path)


def _to_text(value: object) -> str:
    if not values.is_set(value):
        return ""
    if isinstance(value, dict):  # Such as a sort code and an account number, in either order.
        value = dict(sorted(value.items()))
    return value if isinstance(value, str) else exactjson.dumps(value)
