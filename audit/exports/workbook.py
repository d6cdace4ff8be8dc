"""Writing table exports as Excel workbooks: a summary sheet, then the rows in typed cells."""

import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import xlsxwriter
from django.utils import timezone
from django.utils.translation import gettext as _
from xlsxwriter.worksheet import Worksheet

from audit.exports.selection import ExportSelection
from audit.exports.tables import ColumnType, ExportRow, ExportTable, ExportTotals
from audit.exports.text_formats import CHUNK_BYTES

ROWS_PER_SHEET = 1_048_575  # Excel's limit, less the header.
MAX_CELL_LENGTH = 32_767
MAX_EXACT_DIGITS = 15
WIDTH_BY_TYPE = {"word": 14, "text": 22, "integer": 10, "amount": 18, "time": 20, "boolean": 9}
WIDTH_BY_COLUMN = {"proposal": 38, "summary": 50, "comment": 40, "receipt": 40, "counterparty": 32}


def stream_workbook(table: ExportTable, selection: ExportSelection, totals: ExportTotals) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory(prefix="sayso-export-") as directory:
        path = Path(directory, "export.xlsx")
        with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": directory, "use_zip64": True}) as workbook:
            writer = WorkbookWriter(workbook, table)
            for row in totals.iter_and_count_rows(table, selection, split_compensations=True):
                writer.add_row(row)
            writer.write_summary(selection, totals)
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


class WorkbookWriter:
    def __init__(self, workbook: xlsxwriter.Workbook, table: ExportTable) -> None:
        self.workbook, self.table = workbook, table
        self.heading_format = workbook.add_format({"bold": True, "bottom": 1, "bg_color": "#F1F2EE"})
        self.text_format = workbook.add_format({"num_format": "@"})
        self.time_format = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self.amount_format = workbook.add_format({"num_format": "#,##0.00######"})
        self.summary_sheet = workbook.add_worksheet(_("Summary"))
        self.column_types = list(table.columns.values())
        self._start_sheet()

    def _start_sheet(self) -> None:
        self.row_count = 0
        sheet_number = len(self.workbook.worksheets())  # From 1, since the summary is the first sheet.
        suffix = f" {sheet_number}" if sheet_number > 1 else ""
        self.sheet = self.workbook.add_worksheet(self.table.name + suffix)
        self.sheet.freeze_panes(1, 0)
        self.sheet.autofilter(0, 0, ROWS_PER_SHEET, len(self.column_types) - 1)
        for column, (name, column_type) in enumerate(self.table.columns.items()):
            width = WIDTH_BY_COLUMN.get(name) or max(WIDTH_BY_TYPE[column_type], len(name) + 4)
            self.sheet.set_column(column, column, width)
            self.sheet.write_string(0, column, name, self.heading_format)

    def add_row(self, row: ExportRow) -> None:
        if self.row_count == ROWS_PER_SHEET:
            self._start_sheet()
        self.row_count += 1
        self._write_row(self.sheet, self.row_count, self.column_types, row)

    def _write_row(self, sheet: Worksheet, row_index: int, types: list[ColumnType], row: ExportRow) -> None:
        for column, (column_type, value) in enumerate(zip(types, row, strict=True)):
            if value is None or value == "":
                continue
            if column_type == "integer":
                sheet.write_number(row_index, column, value)
            elif column_type == "time":
                sheet.write_datetime(row_index, column, value.replace(tzinfo=None), self.time_format)
            elif column_type == "boolean":
                sheet.write_boolean(row_index, column, value)
            elif column_type == "amount" and len(value.replace(".", "").strip("-0")) <= MAX_EXACT_DIGITS:
                sheet.write_number(row_index, column, Decimal(value), self.amount_format)
            else:  # Text, or an amount that Excel would round.
                self._write_text(sheet, row_index, column, value)

    def _write_text(self, sheet: Worksheet, row_index: int, column: int, text: str) -> None:
        if len(text) > MAX_CELL_LENGTH // 2 and len(encoded := text.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH:
            note = _("… [Too long for a cell. The CSV export has it all.]")
            text = encoded[: 2 * (MAX_CELL_LENGTH - 200)].decode("utf-16-le", "ignore") + note
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would treat this as rich-text markup.
            sheet.write_rich_string(row_index, column, text[0], text[1], text[2:], self.text_format)
        else:
            sheet.write_string(row_index, column, text, self.text_format)

    def write_summary(self, selection: ExportSelection, totals: ExportTotals) -> None:
        sheet, filters = self.summary_sheet, selection.requested_filters
        sheet.set_column(0, 3, 24)
        metadata = [
            (_("Export"), self.table.name),
            (_("Made by"), selection.exported_by),
            (_("Made at"), selection.to_local_time(timezone.now()).isoformat(" ", "seconds")),
            (_("Time zone"), str(selection.zone)),
            (_("From"), filters.get("from", _("the start of the log"))),
            (_("To"), filters.get("to", _("the cut-off"))),
            (_("Action"), filters.get("action", _("all"))),
            (_("Agent"), filters.get("agent", _("all"))),
            (_("Cut-off event"), str(selection.cut_off.seq)),
            (_("Its link in the chain"), selection.cut_off.link),
        ]
        for row_index, pair in enumerate(metadata):
            self._write_row(sheet, row_index, ["text", "text"], list(pair))
        self._write_row(sheet, len(metadata), ["text", "integer"], [_("Rows"), totals.row_count])
        header = [_("Currency"), self.table.grouped_by, _("Rows"), _("Total")]
        sheet.write_row(row_index := len(metadata) + 2, 0, header, self.heading_format)
        currency_totals = [((currency, _("all")), sums) for currency, sums in totals.sum_by_currency().items()]
        for (currency, group), (count, total) in [*currency_totals, *sorted(totals.groups.items())]:
            cells = [currency or _("no amount"), group, count, currency and f"{total:f}"]
            self._write_row(sheet, row_index := row_index + 1, ["text", "text", "integer", "amount"], cells)
        if self.table.name == "decisions":
            note = _("A proposal counts once for each decision on it. The proposals export counts it once.")
            self._write_row(sheet, row_index + 2, ["text"], [note])
