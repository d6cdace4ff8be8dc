"""The one reader of tables, for every command and upload."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

from django.utils.translation import gettext as _

from common.tables.columns import ColumnCells, convert_column, format_cell
from common.tables.files import read_grids
from common.tables.headers import HeaderRow, find_header, normalize_header, split_header
from common.tables.numbers import parse_currency, split_number
from common.tables.types import Cell, Column, Row, Table, TableError, TableOptions

__all__ = ["Column", "Row", "Table", "TableError", "TableOptions", "read_table"]

_TOTAL_LABEL = re.compile(
    r"(grand|sub)?totals?|sum|summe|gesamt|totaal|totale|(本页|本月|本年)?(合计|总计|小计|累计|合計|總計)"
)


def read_table(
    file: BinaryIO,
    *,
    columns: Sequence[Column],
    options: TableOptions | None = None,
    keep_unlisted: bool = False,
    max_rows: int | None = None,
) -> Table:
    """Return the data rows of the CSV or XLSX `file`, with a typed value for each of `columns`.

    Titles, empty rows, repeated headers and rows of totals are left out. With `keep_unlisted`, each row also has
    the text of the other columns. Raise TableError if the file is invalid, ambiguous or longer than `max_rows`.
    """
    options = options or TableOptions()
    header, body = find_header(read_grids(file, options), columns, options)
    indexes = {name: matches[0] for name, matches in header.matches.items()}
    present = [column for column in columns if column.name in indexes]
    data_rows, total_row_numbers = _select_data_rows(header, body, present, max_rows)
    names = [column.name for column in columns]
    rows = [Row(number, dict.fromkeys(names), {}, {}) for number in data_rows]
    for column in present:
        index = indexes[column.name]
        cells = ColumnCells(header.headers[index], [cells[index] for cells in data_rows.values()], list(data_rows))
        _fill_column(rows, column, cells, convert_column(cells, column.type, options))
    unlisted = {index: text for index, text in enumerate(header.headers) if text and index not in indexes.values()}
    if keep_unlisted:
        for row, row_cells in zip(rows, data_rows.values(), strict=True):
            for index, text in unlisted.items():
                if row_cells[index] != "":
                    row.unlisted.setdefault(text, format_cell(row_cells[index]))
    headers = {column.name: header.headers[indexes[column.name]] for column in present}
    return Table(rows, headers, list(unlisted.values()), total_row_numbers)


def _fill_column(rows: list[Row], column: Column, cells: ColumnCells, values: list[Any]) -> None:
    header_currency = split_header(cells.header)[1]
    for row, cell, value in zip(rows, cells.cells, values, strict=True):
        if value is None and column.required and not column.allow_empty:
            raise cells.build_error(cell, _("There is no value under “%(header)s”."))
        row.values[column.name] = value
        if column.type == "number":
            parts = split_number(cell) if isinstance(cell, str) and cell.strip("0123456789.,-") else None
            if currency := (parts and parts[2]) or header_currency:
                row.currencies[column.name] = currency


def _select_data_rows(
    header: HeaderRow, body: Iterable[list[Cell]], columns: Sequence[Column], max_rows: int | None
) -> tuple[dict[int, list[Cell]], list[int]]:
    """Return the data rows by row number, each as wide as `header`, and the numbers of the rows of totals."""
    width = len(header.headers)
    date_indexes = [header.matches[column.name][0] for column in columns if column.type == "date"]
    number_indexes = [header.matches[column.name][0] for column in columns if column.type == "number"]
    data_rows: dict[int, list[Cell]] = {}
    total_row_numbers = []
    for number, cells in enumerate(body, header.number + 1):
        if any(cell != "" for cell in cells[width:]):
            cause = _("There are more cells than headers. Put a value that contains the separator in quotation marks.")
            raise TableError(cause, row_number=number)
        cells = cells[:width] + [""] * (width - len(cells))
        if cells.count("") == width or cells == header.headers:
            continue
        if _is_total_row(cells, date_indexes, number_indexes):
            total_row_numbers.append(number)
        elif len(data_rows) == max_rows:
            raise TableError(_("The file has more than %(count)s rows.") % {"count": f"{max_rows:,}"})
        else:
            data_rows[number] = cells
    return data_rows, total_row_numbers


def _is_total_row(cells: list[Cell], date_indexes: list[int], number_indexes: list[int]) -> bool:
    """Return whether `cells` hold a label like "Total", figures and no date. A supplier may be named Total."""
    if any(cells[index] != "" and not _is_total_label(cells[index]) for index in date_indexes):
        return False
    if all(cells[index] == "" for index in number_indexes):
        return False
    texts = [cell for cell in cells if isinstance(cell, str) and cell and not split_number(cell)]
    labels = [text for text in texts if not parse_currency(text)]
    return len(labels) == 1 and _is_total_label(labels[0])


def _is_total_label(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(_TOTAL_LABEL.fullmatch(normalize_header(cell)))
