"""Import counterparties from a spreadsheet. An import only adds: it never renames, unblocks or undoes a withdrawal."""

import re
from dataclasses import dataclass, field
from typing import BinaryIO

from django.utils.translation import gettext as _
from typing_extensions import TypedDict

from approvals.configuration import counterparties_keys as keys
from approvals.configuration import counterparties_records as records
from approvals.configuration.counterparties_snapshots import CounterpartyScope
from approvals.configuration.dual_control.submission import register_operation
from approvals.counterparties.accounts import CONFIRMED_SOURCES
from approvals.models import AccountSource
from audit.log import Actor, record_event
from common.exceptions import ConflictError, InvalidInputError
from common.tables.reader import Column, Row, TableError, TableOptions, read_table

MAX_ROWS = 10_000  # Proposals wait while an import runs.

_NAME_HEADERS = ("counterparty", "supplier", "supplier name", "vendor", "vendor name", "payee", "payee name")
_ACCOUNT_HEADERS = ("accounts", "iban", "account number", "account no", "bank account", "bank account number")
COLUMNS = (
    Column("name", required=True, synonyms=(*_NAME_HEADERS, "名称", "供应商", "供应商名称", "收款人", "收款方")),
    Column("account", synonyms=(*_ACCOUNT_HEADERS, "账号", "银行账号", "收款账号")),
    Column("aliases", synonyms=("alias", "trading name", "别名")),
    Column("blocked", synonyms=("冻结", "已冻结")),
)
_BOOLEANS = {
    **dict.fromkeys(["yes", "y", "true", "1", "x", "blocked", "是"], True),
    **dict.fromkeys(["no", "n", "false", "0", "", "否"], False),
}


class ImportRow(TypedDict):
    number: int
    name: str
    aliases: list[str]
    accounts: list[str]  # Results of `normalize_account`.
    blocked: bool


@dataclass
class ImportResult:
    created_count: int = 0
    alias_count: int = 0
    account_count: int = 0
    blocked_count: int = 0
    withdrawn_row_numbers: list[int] = field(default_factory=list)  # Rows whose account stays withdrawn.


def read_counterparty_rows(file: BinaryIO, options: TableOptions) -> tuple[list[ImportRow], list[str]]:
    """Return the rows of `file` and its unused headers. Raise TableError. Neither holds an account number."""
    try:
        table = read_table(file, columns=COLUMNS, options=options, max_rows=MAX_ROWS)
    except TableError as error:  # It may quote cells. Its message already has the row number.
        raise TableError(keys.mask_accounts(error.message), option=error.option) from None
    if not table.rows:
        raise TableError(_("The file has no rows below its headers."))
    return list(map(_convert_row, table.rows)), list(map(keys.mask_accounts, table.unlisted_headers))


def _convert_row(row: Row) -> ImportRow:
    if (is_blocked := _BOOLEANS.get((row["blocked"] or "").casefold())) is None:
        cause = _("“%s” does not say whether the counterparty is blocked. Write yes or no.")
        raise TableError(cause % keys.mask_accounts(row["blocked"])[:60], row_number=row.number)
    try:
        return ImportRow(
            number=row.number,
            name=keys.format_name(keys.parse_name(row["name"])),
            aliases=[keys.format_name(keys.parse_name(text)) for text in _split_cell(row["aliases"])],
            accounts=[keys.normalize_account(text) for text in _split_cell(row["account"])],
            blocked=is_blocked,
        )
    except InvalidInputError as error:
        raise TableError(error.detail, row_number=row.number) from None


def _split_cell(cell: str | None) -> list[str]:
    """Return the values in `cell`, without placeholders for an empty one."""
    texts = (text.strip() for text in re.split(r"[;；\n]", cell or ""))
    return [text for text in texts if text.casefold() not in ("", "-", "—", "n/a", "none", "null", "无")]


def _get_scope(*, rows: list[ImportRow]) -> CounterpartyScope:
    name_keys = [keys.parse_name(text).key for row in rows for text in (row["name"], *row["aliases"])]
    return CounterpartyScope(name_keys, [text for row in rows for text in row["accounts"]])


@register_operation(
    "import_counterparties",
    describe=lambda rows: _("Import counterparties from a spreadsheet"),
    get_scope=_get_scope,
    is_exempt=lambda rows: not any(row["aliases"] or row["accounts"] for row in rows),  # It only creates and blocks.
)
def import_counterparties(*, actor: Actor, rows: list[ImportRow]) -> ImportResult:
    """Store all of `rows`, or raise TableError and store none. Rows whose names match are one counterparty."""
    result = ImportResult()
    with records.guard_counterparty_change(actor):
        # Rows with aliases go first, so that a row under one of those names does not create a second record.
        for row in sorted(rows, key=lambda row: not row["aliases"]):
            try:
                _import_row(row, result, actor)
            except ConflictError as error:
                raise TableError(error.detail, row_number=row["number"]) from None
        record_event("counterparty.imported", actor=actor, subject="counterparties", facts={"rows": len(rows)})
    return result


def _import_row(row: ImportRow, result: ImportResult, actor: Actor) -> None:
    name = keys.parse_name(row["name"])
    if not (record := records.find_record(name.key)):
        record = records.create_record(name, actor)
        result.created_count += 1
    records.mark_managed(record)
    if not record.name:  # It was erased.
        records.set_name(record, name, actor)
    result.alias_count += sum(records.add_name(record, keys.parse_name(alias), actor) for alias in row["aliases"])
    stored_accounts = records.get_accounts_by_key(record)
    for account in set(map(keys.parse_account, row["accounts"])):
        stored = stored_accounts.get(account.key)
        if stored and stored.source == AccountSource.WITHDRAWN:
            result.withdrawn_row_numbers.append(row["number"])
        elif not stored or stored.source not in CONFIRMED_SOURCES:
            records.store_account(record, account, AccountSource.IMPORT, actor, replaced=stored)
            result.account_count += 1
    if row["blocked"] and not record.is_blocked:
        records.set_blocked(record, True, actor)
        result.blocked_count += 1
