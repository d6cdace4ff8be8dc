"""What a caller asks of a table, and what it gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from typing import Any, Literal

from django.utils.translation import gettext as _

from common.exceptions import InvalidInputError

Cell = str | float | bool | date | time | timedelta  # An empty cell is "". Only a workbook has other types than str.
ColumnType = Literal["text", "number", "date"]

DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMAL_SEPARATORS = (".", ",")
_OPTION_USAGE = {
    "columns": "--column NAME=HEADER",
    "encoding": "--encoding NAME",
    "date_order": "--date-order dmy|mdy",
    "decimal_separator": "--decimal-separator .|,",
    "sheet": "--sheet NAME",
}


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType = "text"
    required: bool = False  # The file must have the column and, unless `allow_empty`, a value in every row.
    synonyms: Sequence[str] = ()  # Other headers. Case, spaces and punctuation are ignored.
    allow_empty: bool = False


@dataclass(frozen=True)
class TableOptions:
    """The user's answers to what a file leaves ambiguous. An empty value means that none was given."""

    columns: Mapping[str, str] = field(default_factory=dict)  # Column name to header.
    encoding: str = ""
    date_order: str = ""
    decimal_separator: str = ""
    sheet: str = ""


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # As a spreadsheet shows it, counting titles, the header and empty rows.
    values: dict[str, Any]  # For every listed column a str, Decimal or date; None if it is empty or absent.
    unlisted: dict[str, str]  # With `keep_unlisted`: the other non-empty cells, by header.
    currencies: dict[str, str]  # For a number column, the currency code or symbol in its cell or header, if any.

    def __getitem__(self, name: str) -> Any:
        return self.values[name]


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    headers: dict[str, str]  # The header of each listed column that the file has, by column name.
    unlisted_headers: list[str]
    total_row_numbers: list[int]  # Rows of totals, which are not in `rows`.


class TableError(InvalidInputError):
    """A file that cannot be read. `option` is the field of TableOptions that would resolve it, if any.

    `detail` names the option as a command takes it; `message` does not, for display beside a form field.
    """

    def __init__(self, cause: str, *, row_number: int | None = None, option: str = "") -> None:
        self.row_number, self.option = row_number, option
        self.message = _("Row %(row)s: %(cause)s") % {"row": row_number, "cause": cause} if row_number else cause
        hint = " " + _("Use %(option)s.") % {"option": _OPTION_USAGE[option]} if option else ""
        super().__init__(self.message + hint)


def parse_column_mapping(entries: Sequence[str]) -> dict[str, str]:
    """Return the header for each name in `entries`, which have the form NAME=HEADER."""
    mapping: dict[str, str] = {}
    for entry in entries:
        name, _separator, header = (part.strip() for part in entry.replace("＝", "=").partition("="))
        if not name or not header:
            raise TableError(_("“%(entry)s” does not have the form NAME=HEADER.") % {"entry": entry}, option="columns")
        if mapping.setdefault(name, header) != header:
            raise TableError(_("The column “%(name)s” is given two headers.") % {"name": name})
    return mapping
