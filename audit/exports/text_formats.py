"""Writing table exports as CSV and JSON Lines."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from audit.exports.selection import ExportSelection
from audit.exports.tables import ExportTable, ExportTotals
from sayso import exactjson

CHUNK_BYTES = 2**17

# Text that a spreadsheet would evaluate as a formula, or corrupt as a number: 19 digits, a leading zero, 12E3.
# A leading apostrophe is doubled, so that dropping the first always restores the text.
_needs_escaping = re.compile(r"['\t\r\n]|\s*(?:[-=+@－＝＋＠]|(?:\d{12,}|0\d+|[\d.]+[eE][-+]?\d+)\s*\Z)").match


def escape_cell(text: str) -> str:
    return "'" + text if _needs_escaping(text) else text


def stream_csv(table: ExportTable, selection: ExportSelection, totals: ExportTotals) -> Iterator[bytes]:
    buffer = io.StringIO()
    write_row = csv.writer(buffer).writerow
    buffer.write("\N{BYTE ORDER MARK}")  # Without it, Excel does not read UTF-8.
    write_row(table.columns)
    text_indexes, time_indexes = table.get_column_indexes("text"), table.get_column_indexes("time")
    boolean_indexes = table.get_column_indexes("boolean")
    for row in totals.iter_and_count_rows(table, selection):
        for index in text_indexes:
            if cell := row[index]:
                row[index] = escape_cell(cell)
        for index in time_indexes:
            row[index] = row[index] and row[index].isoformat("T", "microseconds")
        for index in boolean_indexes:
            row[index] = "true" if row[index] else "false"
        write_row(row)
        if buffer.tell() > CHUNK_BYTES:
            yield buffer.getvalue().encode()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue().encode()


def stream_json_lines(table: ExportTable, selection: ExportSelection, totals: ExportTotals) -> Iterator[bytes]:
    rows = totals.iter_and_count_rows(table, selection)
    return encode_json_lines(dict(zip(table.columns, row, strict=True)) for row in rows)


def encode_json_lines(records: Iterable[object]) -> Iterator[bytes]:
    chunk = bytearray()
    for record in records:
        chunk += exactjson.encode(record)
        chunk += b"\n"
        if len(chunk) > CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
