"""Finding the header row, and the position of each column in it."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from common.tables.columns import format_cell
from common.tables.files import Grid
from common.tables.numbers import parse_currency
from common.tables.types import Cell, Column, TableError, TableOptions

MAX_HEADER_ROW = 50


@dataclass(frozen=True)
class HeaderRow:
    number: int
    headers: list[str]
    matches: dict[str, list[int]]  # The indexes of the headers that match each column. Never an empty list.
    missing: list[str]  # The names of required or mapped columns without a match.

    @property
    def score(self) -> tuple[bool, int, int]:
        # Without any match, the widest row is the best one to quote in the error.
        return not self.missing and bool(self.matches), len(self.matches), 0 if self.matches else self.width

    @property
    def width(self) -> int:
        return sum(map(bool, self.headers))


def normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header).casefold().replace("#", "no"))


def split_header(header: str) -> tuple[str, str]:
    """Return the name and the currency in a header like "Amount (EUR)"; without a currency, `header` and ""."""
    match = re.fullmatch(r"(.+?)[ _/(\[]+([^ _/()\[\]]+)[)\]]?", unicodedata.normalize("NFKC", header[:200]))
    currency = match and parse_currency(match[2])
    return (match[1], currency) if match and currency else (header, "")


def find_header(
    grids: Sequence[Grid], columns: Sequence[Column], options: TableOptions
) -> tuple[HeaderRow, Iterator[list[Cell]]]:
    """Return the row among `grids` that best matches `columns`, and the rows below it."""
    names = [column.name for column in columns]
    if unknown := [name for name in options.columns if name not in names]:
        cause = _("There is no column named “%(name)s”. The names are: %(names)s.")
        raise TableError(cause % {"name": unknown[0], "names": ", ".join(names)}, option="columns")
    candidates, errors = [], []
    for grid in grids:
        top_rows: list[list[Cell]] = []
        error = None
        try:
            top_rows.extend(islice(grid.rows, MAX_HEADER_ROW))
        except TableError as raised:  # Under the wrong delimiter, valid quoting looks invalid.
            errors.append(error := raised)
        rows = [_match_row(number, cells, columns, options) for number, cells in enumerate(top_rows, 1)]
        if header := max((row for row in rows if row.width), key=lambda row: row.score, default=None):
            candidates.append((header, chain(top_rows[header.number :], grid.rows), grid.sheet, error))
    if not candidates:
        raise errors[0] if errors else TableError(_("The file is empty."))
    header, body, _sheet, error = max(candidates, key=lambda candidate: (candidate[0].score, candidate[0].width))
    if error:
        raise error
    _check_header(header, columns, options)
    if len(sheets := [sheet for row, _body, sheet, _error in candidates if sheet and row.score[0]]) > 1:
        cause = _("Several sheets have these columns: %(sheets)s.") % {"sheets": ", ".join(sheets)}
        raise TableError(cause, option="sheet")
    return header, body


def _match_row(number: int, cells: list[Cell], columns: Sequence[Column], options: TableOptions) -> HeaderRow:
    """Match `cells` to `columns`: first the headers in `options`, then the columns' names, then their synonyms."""
    headers = [format_cell(cell) for cell in cells]
    keys = [normalize_header(header) for header in headers]
    keys_without_currency = [normalize_header(split_header(header)[0]) for header in headers]
    matches: dict[str, list[int]] = {}
    for name, mapped in options.columns.items():
        indexes = [index for index, header in enumerate(headers) if header == mapped]
        if indexes := indexes or [index for index, key in enumerate(keys) if key and key == normalize_header(mapped)]:
            matches[name] = indexes
    for use_synonyms in (False, True):
        for column in columns:
            if column.name in matches or column.name in options.columns:
                continue
            expected = {normalize_header(name) for name in (column.synonyms if use_synonyms else [column.name])}
            taken = set(chain(*matches.values()))
            indexes = [
                index
                for index, key in enumerate(keys)
                if key and index not in taken
                if key in expected or (column.type == "number" and keys_without_currency[index] in expected)
            ]
            if indexes:
                matches[column.name] = indexes
    expected_names = [column.name for column in columns if column.required or column.name in options.columns]
    return HeaderRow(number, headers, matches, [name for name in expected_names if name not in matches])


def _check_header(header: HeaderRow, columns: Sequence[Column], options: TableOptions) -> None:
    if header.missing or not header.matches:
        names = header.missing or [column.name for column in columns]
        cause = _("No header was found for %(names)s. The headers are: %(headers)s.") % {
            "names": ", ".join(
                f"{name}={options.columns[name]}" if name in options.columns else name for name in names
            ),
            "headers": Truncator(", ".join(filter(None, header.headers))).chars(400),
        }
        raise TableError(cause, row_number=header.number, option="columns")
    for name, indexes in header.matches.items():
        if len(indexes) > 1:
            first, second = (header.headers[index] for index in indexes[:2])
            if first == second:
                cause = _("Two columns have the header “%(header)s”. Rename one.") % {"header": first}
                raise TableError(cause, row_number=header.number)
            cause = _("Both “%(first)s” and “%(second)s” can be the column %(name)s.")
            values = {"first": first, "second": second, "name": name}
            raise TableError(cause % values, row_number=header.number, option="columns")
