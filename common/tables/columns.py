"""Converting the cells of one column, all under the same convention."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from common.tables.dates import parse_date
from common.tables.numbers import parse_number
from common.tables.types import DATE_ORDERS, DECIMAL_SEPARATORS, Cell, ColumnType, TableError, TableOptions

SPREADSHEET_DIGITS = 15  # A spreadsheet keeps this many significant digits of a number.
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_FORMULA_ERRORS = frozenset(["#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#N/A"])


@dataclass(frozen=True)
class ColumnCells:
    header: str
    cells: Sequence[Cell]
    row_numbers: Sequence[int]

    def build_error(self, cell: Cell, template: str, option: str = "", **values: object) -> TableError:
        """Return the error for the first row that holds `cell`. `template` may use `value` and `header`."""
        cause = template % {"value": Truncator(format_cell(cell)).chars(60), "header": self.header, **values}
        return TableError(cause, row_number=self.row_numbers[self.cells.index(cell)], option=option)


def format_cell(cell: Cell) -> str:
    """Return `cell` as text: a whole number has no fraction, and a date is in ISO 8601."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float):
        return f"{Decimal(f'{cell:.{SPREADSHEET_DIGITS}g}'):f}"
    if isinstance(cell, datetime):
        return (cell.date() if cell.time() == time() else cell).isoformat()
    return str(cell)


def convert_column(column: ColumnCells, column_type: ColumnType, options: TableOptions) -> list[Any]:
    """Return the value of each cell of `column`, or None for an empty one."""
    if column_type == "text":
        return [_convert_text(column, cell) for cell in column.cells]
    if column_type == "number":
        invalid = _("“%(value)s” under “%(header)s” is not a number.")
        values = _parse_cells(column, _parse_number_cell, DECIMAL_SEPARATORS, options, "decimal_separator", invalid)
    else:
        invalid = _("“%(value)s” under “%(header)s” is not a date. Write it like 2027-01-31.")
        values = _parse_cells(column, _parse_date_cell, DATE_ORDERS, options, "date_order", invalid)
    return [values.get(cell) for cell in column.cells]


def _convert_text(column: ColumnCells, cell: Cell) -> str | None:
    if cell in _FORMULA_ERRORS:
        raise column.build_error(cell, _("“%(value)s” under “%(header)s” is the error of a formula."))
    is_rounded = isinstance(cell, float) and abs(cell) >= 10**SPREADSHEET_DIGITS
    if is_rounded or (isinstance(cell, str) and _ROUNDED_NUMBER.fullmatch(cell)):
        template = _("“%(value)s” under “%(header)s” was rounded by a spreadsheet. Export the column again as text.")
        raise column.build_error(cell, template)
    text = format_cell(cell)
    if text.startswith('="') and text.endswith('"'):  # How exports protect leading zeros from Excel.
        text = text[2:-1]
    return text or None


def _parse_number_cell(cell: Cell, decimal_separator: str) -> Decimal | None:
    if isinstance(cell, str):
        return parse_number(cell, decimal_separator)
    is_number = isinstance(cell, int | float) and not isinstance(cell, bool) and math.isfinite(cell)
    return Decimal(format_cell(cell)) if is_number else None


def _parse_date_cell(cell: Cell, order: str) -> date | None:
    return parse_date(format_cell(cell), order)


def _parse_cells(
    column: ColumnCells,
    parse: Callable[[Cell, str], Any],
    conventions: Sequence[str],
    options: TableOptions,
    option: str,
    invalid_template: str,
) -> dict[Cell, Any]:
    """Return the value of each distinct cell under the one convention, among `conventions`, that fits them all."""
    chosen = getattr(options, option)
    candidates: dict[str, dict[Cell, Any]] = {convention: {} for convention in ([chosen] if chosen else conventions)}
    deciding_cell: Cell = ""
    for cell in dict.fromkeys(cell for cell in column.cells if cell != ""):
        values = {convention: value for convention in candidates if (value := parse(cell, convention)) is not None}
        if not values:
            if all(parse(cell, convention) is None for convention in conventions):
                raise column.build_error(cell, invalid_template)
            if chosen:
                template = _("“%(value)s” under “%(header)s” does not fit the chosen format “%(format)s”.")
                raise column.build_error(cell, template, option, format=chosen)
            template = _(
                "“%(value)s” under “%(header)s” is not written like “%(other)s” in row %(row)s. Use one format."
            )
            row_number = column.row_numbers[column.cells.index(deciding_cell)]
            raise column.build_error(cell, template, other=deciding_cell, row=row_number)
        if len(values) < len(candidates):
            candidates, deciding_cell = {convention: candidates[convention] for convention in values}, cell
        for convention, value in values.items():
            candidates[convention][cell] = value
    first, *others = candidates.values()
    for other in others:
        for cell, value in first.items():
            if other[cell] != value:
                template = _("“%(value)s” under “%(header)s” can mean %(first)s or %(second)s.")
                raise column.build_error(cell, template, option, first=value, second=other[cell])
    return first
