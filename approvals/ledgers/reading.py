"""Read a ledger: a table with one call of an action in each row."""

import hashlib
import io
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from itertools import pairwise
from typing import Any, BinaryIO
from zoneinfo import ZoneInfo

from babel.numbers import get_currency_name, get_currency_symbol
from django.conf import settings
from django.utils.translation import gettext as _

from approvals.currencies import MINOR_UNITS
from approvals.ledgers.columns import LedgerColumn, list_columns, resolve_column_names
from approvals.policy import values, versions
from approvals.policy.payments import Payment, read_payments
from approvals.policy.reasons import EVALUATION_ERROR_MESSAGES
from approvals.policy.schema import Action
from approvals.policy.values import EvaluationError
from common.exceptions import NotFoundError
from common.tables.files import MAX_FILE_BYTES
from common.tables.numbers import parse_currency
from common.tables.reader import Row, Table, TableError, TableOptions, read_table

_BOOLEANS = {"true": True, "yes": True, "是": True, "false": False, "no": False, "否": False}


@dataclass(frozen=True)
class LedgerOptions:
    table: TableOptions = field(default_factory=TableOptions)
    currency: str = ""  # Of the rows that state none.
    amount_in: str = ""  # The unit of the amount column, "major" or "minor". By default, that of the action.


@dataclass(frozen=True, slots=True)
class LedgerRow:
    index: int  # Among the data rows, from 1.
    number: int  # In the file, as a spreadsheet shows it.
    date: date
    arguments: dict[str, Any]
    fields: dict[str, Any]  # Of the proposal, such as `requested_by`.
    payment: Payment


@dataclass(frozen=True)
class Ledger:
    action: Action
    rows: list[LedgerRow]
    sha256: str
    headers: dict[str, str]  # By column name.
    unlisted_headers: list[str]  # Of the columns that neither the policy nor the schema names.
    absent_columns: list[str]  # Those that the policy reads and the file lacks.
    total_row_numbers: list[int]


def get_policy_action(name: str) -> Action:
    actions = versions.get_current_version().policy.actions_by_name
    if name not in actions:
        message = _("The policy has no action “%(name)s”. Its actions are: %(names)s.")
        raise NotFoundError(message % {"name": name, "names": ", ".join(sorted(actions)) or "-"})
    return actions[name]


def get_payment_time(day: date) -> datetime:
    """Return noon of `day` in standard time, so that dates a week apart are 168 hours apart across a clock change."""
    noon = datetime.combine(day, time(12), ZoneInfo(settings.TIME_ZONE))
    return noon.replace(tzinfo=timezone((noon.utcoffset() or timedelta()) - (noon.dst() or timedelta())))


def read_ledger(file: BinaryIO, *, action: Action, options: LedgerOptions, max_rows: int | None = None) -> Ledger:
    """Return the calls of `action` in `file`. Raise TableError if a row is invalid or ambiguous."""
    content, columns = file.read(MAX_FILE_BYTES + 1), list_columns(action)
    table = read_table(
        io.BytesIO(content),
        columns=[item.column for item in columns],
        options=resolve_column_names(options.table, columns),
        keep_unlisted=True,
        max_rows=max_rows,
    )
    if not table.rows:
        raise TableError(_("The file has no rows below its header."))
    _require_reference_column(table, columns)
    for name in (item.column.name for item in columns if item.role == "counterparty"):
        if all(row[name] is None for row in table.rows):
            raise TableError(_("The column “%(header)s” is empty.") % {"header": table.headers[name]}, option="columns")
    # A header that `--column` displaced must not fill the argument of its name.
    argument_names = {item.path.partition(".")[0] for item in columns}
    unlisted = [header for header in table.unlisted_headers if header not in argument_names]
    present = [item for item in columns if item.column.name in table.headers]
    converter = _RowConverter(action, present, unlisted, options)
    rows = [converter.convert_row(index, row) for index, row in enumerate(table.rows, 1)]
    expected = [item for item in columns if item.is_expected and item.role != "currency"]
    absent_names = [item.column.name for item in expected if item.column.name not in table.headers]
    digest = hashlib.sha256(content).hexdigest()
    return Ledger(action, rows, digest, table.headers, unlisted, absent_names, table.total_row_numbers)


def _require_reference_column(table: Table, columns: list[LedgerColumn]) -> None:
    """Raise TableError if the references may be under an unrecognized header: no duplicate would be found by them."""
    name = next((item.column.name for item in columns if item.role == "reference"), None)
    if name and name not in table.headers and table.unlisted_headers:
        cause = _("No header was found for %(name)s. If it is none of %(headers)s, add an empty column “%(name)s”.")
        raise TableError(cause % {"name": name, "headers": ", ".join(table.unlisted_headers)}, option="columns")


class _RowConverter:
    def __init__(
        self, action: Action, columns: list[LedgerColumn], unlisted_headers: list[str], options: LedgerOptions
    ) -> None:
        self.action, self.columns, self.unlisted_headers, self.options = action, columns, unlisted_headers, options
        self.names_by_role = {item.role: item.column.name for item in columns}

    def convert_row(self, index: int, row: Row) -> LedgerRow:
        arguments: dict[str, Any] = {name: row.unlisted[name] for name in self.unlisted_headers if name in row.unlisted}
        fields = {}
        for item in self.columns:
            if (value := row[item.column.name]) is None:
                continue
            if item.is_boolean and isinstance(value, str):
                value = _BOOLEANS.get(value.lower(), value)
            if item.path:
                _set_value_at(arguments, item.path, value.isoformat() if item.role == "date" else value)
            elif item.role not in ("date", "currency"):
                fields[item.role] = value
        try:
            if self.action.amount:
                currency = self._read_currency(row)
                _set_value_at(arguments, self.action.amount, self._read_amount(row, currency))
                if self.action.currency:
                    _set_value_at(arguments, self.action.currency, currency)
            [payment] = read_payments(self.action, arguments)
            if payment.amount_error:
                raise payment.amount_error
        except EvaluationError as error:
            reason = _(EVALUATION_ERROR_MESSAGES[error.code]) % {"value": error.value}
            raise TableError(_("The amount cannot be used: %s.") % reason, row_number=row.number) from None
        return LedgerRow(index, row.number, row["date"], arguments, fields, payment)

    def _read_currency(self, row: Row) -> str:
        """Return the currency of `row`. Its currency cell, the sign by its amount and a fixed currency must agree."""
        cell = row.values.get(self.names_by_role.get("currency", ""))
        signs = [cell and (parse_currency(cell) or values.parse_currency_code(cell))]
        signs.append(row.currencies.get(self.names_by_role["amount"]))
        stated = next((sign for sign in signs if sign and sign.isalnum()), "")
        currency = self.action.fixed_currency or stated or self.options.currency
        if not currency:
            raise TableError(_("The currency is not stated."), row_number=row.number, option="currency")
        for sign in filter(None, [*signs, self.action.fixed_currency and self.options.currency]):
            if not _is_sign_of_currency(sign, currency):
                cause = _("The amount is in “%(sign)s”, not in %(currency)s.") % {"sign": sign, "currency": currency}
                raise TableError(cause, row_number=row.number)
        return currency

    def _read_amount(self, row: Row, currency: str) -> Decimal:
        """Return the amount of `row` in the unit in which the agent sends it."""
        name, action_unit = self.names_by_role["amount"], self.action.amount_in
        amount: Decimal = row[name]
        looks_major = amount.as_tuple().exponent != 0 or name in row.currencies
        if action_unit == "minor" and not self.options.amount_in and looks_major:
            cause = _("The action takes minor units, such as cents, but “%(value)s” is written like whole units.")
            raise TableError(cause % {"value": amount}, row_number=row.number, option="amount_in")
        if self.options.amount_in in ("", action_unit):
            return amount
        exponent = values.get_exponent(currency, self.action.exponents)
        return amount.scaleb(exponent if action_unit == "minor" else -exponent)


@cache
def _is_sign_of_currency(sign: str, currency: str) -> bool:
    if sign.isalnum() or currency not in MINOR_UNITS:
        return sign == currency
    symbol = get_currency_symbol(currency, "en")
    is_dollar = sign.endswith("$") and get_currency_name(currency, locale="en").endswith(("Dollar", "Peso"))
    return symbol.endswith(sign) or (is_dollar and currency.startswith(sign[:-1]))


def _set_value_at(arguments: dict[str, Any], path: str, value: object) -> None:
    """Set `value` at `path`, in which `*` and `0` stand for the only item of a list."""
    node: Any = arguments
    keys = [0 if segment in ("*", "0") else segment for segment in path.split(".")]
    for key, next_key in pairwise(keys):
        child = node[0] if isinstance(node, list) else node.get(key)
        if not isinstance(child, list if next_key == 0 else dict):
            child = node[key] = [None] if next_key == 0 else {}
        node = child
    node[keys[-1]] = value
