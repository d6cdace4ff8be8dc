"""Turning the bytes of a CSV or XLSX file into rows of cells."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from django.utils.translation import gettext as _
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from common.tables.types import Cell, TableError, TableOptions

MAX_FILE_BYTES = 256 * 2**20  # Also the limit on the uncompressed size of a workbook.
MAX_SHEET_CELLS = 10_000_000
DELIMITERS = ",;\t|"

_ZIP_SIGNATURE, _OLE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_NON_EMPTY_CELL = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]+)(\d{1,10})["'][^<>]*(?<!/)>""")


@dataclass(frozen=True)
class Grid:
    """A sheet of a workbook, or a text file split by one delimiter. `rows` starts at row 1."""

    rows: Iterator[list[Cell]]
    sheet: str = ""


def read_grids(file: BinaryIO, options: TableOptions) -> list[Grid]:
    """Return each grid in `file` that may hold the table."""
    content = file.read(MAX_FILE_BYTES + 1)
    _check_size(len(content))
    if content.startswith(_OLE_SIGNATURE):
        raise TableError(_("The file is an XLS workbook or has a password. Save it as XLSX or CSV, with no password."))
    if content.startswith(_ZIP_SIGNATURE):
        return _read_sheets(content, options.sheet)
    text = _decode_text(content, options.encoding or "utf-8-sig")
    return [Grid(_iter_csv_rows(text, delimiter)) for delimiter in DELIMITERS]


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise TableError(_("The file holds more than %(size)s MB. Split it.") % {"size": MAX_FILE_BYTES // 2**20})


def _decode_text(content: bytes, encoding: str) -> str:
    cause = _(
        "The file is not %(encoding)s text. Save it as CSV UTF-8, or give its encoding, such as gb18030, cp1252 or "
        "utf-16."
    ) % {"encoding": encoding.removesuffix("-sig")}
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        row_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise TableError(cause, row_number=row_number, option="encoding") from None
    except (LookupError, ValueError):
        raise TableError(_("“%(encoding)s” is not an encoding.") % {"encoding": encoding}, option="encoding") from None
    if "\0" in text:
        cause = _("The file has a NUL character, so it is damaged or in another encoding, such as utf-16-le.")
        raise TableError(cause, row_number=text.count("\n", 0, text.index("\0")) + 1, option="encoding")
    return text.removeprefix("\N{BYTE ORDER MARK}")


def _iter_csv_rows(text: str, delimiter: str) -> Iterator[list[Cell]]:
    # Without `strict`, an unclosed quotation mark would silently swallow the rows after it.
    lines = (line.rstrip("\r\n ") + "\n" for line in io.StringIO(text, newline=""))
    row_count = 0
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            row_count += 1
            yield [cell.strip() for cell in cells]
    except csv.Error as error:
        cause = _("A quotation mark is misplaced or not closed (%(error)s).") % {"error": error}
        raise TableError(cause, row_number=row_count + 1) from None


def _read_sheets(content: bytes, sheet_name: str) -> list[Grid]:
    try:
        _check_workbook_size(content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if sheet_name and sheet_name not in names:
            cause = _("There is no sheet “%(sheet)s”. The sheets are: %(sheets)s.")
            raise TableError(cause % {"sheet": sheet_name, "sheets": ", ".join(names)}, option="sheet")
        return [_read_sheet(workbook, name) for name in ([sheet_name] if sheet_name else names)]
    except (CalamineError, zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError):
        raise TableError(_("The file is damaged or is not an XLSX workbook. Save it again as XLSX or CSV.")) from None


def _read_sheet(workbook: CalamineWorkbook, name: str) -> Grid:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return Grid(([_convert_cell(cell) for cell in row] for row in rows), name)


def _convert_cell(cell: Cell | CellError) -> Cell:
    if isinstance(cell, CellError):
        return cell.value
    return cell.strip().replace("\0", "") if isinstance(cell, str) else cell


def _check_workbook_size(content: bytes) -> None:
    """Raise TableError if loading the workbook would exhaust memory.

    calamine allocates the whole rectangle around a sheet's cells, and aborts the process if that fails.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.getinfo("xl/workbook.xml")
        _check_size(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            with archive.open(member) as stream:
                xml = stream.read(member.file_size + 1)  # Raises BadZipFile if `file_size` is understated.
            row_count, column_names = 0, set()
            for match in _NON_EMPTY_CELL.finditer(xml):
                row_count = max(row_count, int(match[2]))
                column_names.add(match[1])
            if row_count * max(map(_get_column_number, column_names), default=0) > MAX_SHEET_CELLS:
                cause = _("A sheet spans more than %(count)s cells. Delete what is outside the table, or save as CSV.")
                raise TableError(cause % {"count": f"{MAX_SHEET_CELLS:,}"})


def _get_column_number(name: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(name.upper()[:8])))
