"""The format-independent definition of a table export, and its totals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from django.utils.translation import gettext as _

from audit.exports.selection import ExportSelection
from sayso.logformat import EXACT_CONTEXT

# "word" is text that Sayso generates; "text" is untrusted input. An "amount" is an exact decimal string.
ColumnType = Literal["word", "text", "integer", "amount", "time", "boolean"]
ExportRow = list[Any]

# A column name has the same type in every table. An unlisted column is "text", so that it is escaped by default.
COLUMNS_BY_TYPE: dict[ColumnType, list[str]] = {
    "word": [
        *("proposal", "compensates", "digest", "currency", "proposed_currency", "base_currency"),
        *("type", "by_kind", "via", "state", "policy", "right", "through"),
    ],
    "integer": ["row", "seq", "event", "revision", "policy_version"],
    "amount": ["amount", "proposed_amount", "exchange_rate", "base_amount"],
    "time": ["at", "created_at", "state_at", "from", "to"],
    "boolean": ["final", "void", "erased"],
}
_TYPE_BY_COLUMN = {name: column_type for column_type, names in COLUMNS_BY_TYPE.items() for name in names}


@dataclass(frozen=True)
class ExportTable:
    name: str
    header: str  # The column names, separated by whitespace as for `namedtuple`.
    iter_rows: Callable[[ExportSelection], Iterator[ExportRow]]
    grouped_by: str

    @cached_property
    def columns(self) -> dict[str, ColumnType]:
        return {name: _TYPE_BY_COLUMN.get(name, "text") for name in self.header.split()}

    def get_column_indexes(self, column_type: ColumnType) -> list[int]:
        return [index for index, other_type in enumerate(self.columns.values()) if other_type == column_type]


@dataclass
class ExportTotals:
    """The number of rows written, and the (row count, amount) of each (currency, group)."""

    row_count: int = 0
    groups: dict[tuple[str, str], tuple[int, Decimal]] = field(default_factory=dict)

    def iter_and_count_rows(
        self, table: ExportTable, selection: ExportSelection, *, split_compensations: bool = False
    ) -> Iterator[ExportRow]:
        """Yield the rows of `table`. With `split_compensations`, refunds are not summed with payments."""
        indexes = {name: index for index, name in enumerate(table.columns)}
        group_index, amount_index = indexes[table.grouped_by], indexes.get("amount")
        compensates_index = indexes.get("compensates") if split_compensations else None
        groups, zero = self.groups, (0, Decimal(0))
        for row in table.iter_rows(selection):
            self.row_count += 1
            amount = None if amount_index is None else row[amount_index]
            group = row[group_index]
            if compensates_index is not None and row[compensates_index]:
                group = _("%s (undoes another)") % group
            key = row[indexes["currency"]] if amount else "", group
            count, total = groups.get(key, zero)
            groups[key] = count + 1, EXACT_CONTEXT.add(total, Decimal(amount)) if amount else total
            yield row

    def sum_by_currency(self) -> dict[str, tuple[int, Decimal]]:
        sums: dict[str, tuple[int, Decimal]] = {}
        for (currency, _group), (count, total) in sorted(self.groups.items()):
            if currency:
                previous_count, previous_total = sums.get(currency, (0, Decimal(0)))
                sums[currency] = previous_count + count, EXACT_CONTEXT.add(previous_total, total)
        return sums
