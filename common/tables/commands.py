"""The options and the file handling of a command that reads tables."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from django.core.management import CommandError, CommandParser

from common.tables.types import DATE_ORDERS, DECIMAL_SEPARATORS, TableError, TableOptions, parse_column_mapping


def add_table_arguments(parser: CommandParser) -> None:
    """Add the options that `get_table_options` reads."""
    parser.add_argument(
        "--column", action="append", default=[], metavar="NAME=HEADER", help="the header of a column; may repeat"
    )
    parser.add_argument("--encoding", default="", help="of a CSV file, such as gb18030 or cp1252 (default: UTF-8)")
    parser.add_argument("--date-order", choices=DATE_ORDERS, help="how to read a date like 01/02/2027")
    parser.add_argument(
        "--decimal-separator", choices=DECIMAL_SEPARATORS, metavar=".|,", help="how to read a number like 1,234"
    )
    parser.add_argument("--sheet", default="", help="the sheet of a workbook, if several have the columns")


def get_table_options(options: Mapping[str, Any]) -> TableOptions:
    """Return the TableOptions among a command's parsed `options`."""
    return TableOptions(
        columns=parse_column_mapping(options["column"]),
        encoding=options["encoding"],
        date_order=options["date_order"] or "",
        decimal_separator=options["decimal_separator"] or "",
        sheet=options["sheet"],
    )


@contextmanager
def open_table_file(path: str) -> Iterator[BinaryIO]:
    """Open `path`, or standard input for "-". Report a TableError in the block as a CommandError that names `path`."""
    try:
        file = sys.stdin.buffer if path == "-" else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        with file:
            yield file
    except TableError as error:
        raise CommandError(f"{path}: {error.detail}") from None
