import io
import zipfile
from datetime import date, datetime
from decimal import Decimal

import pytest
import xlsxwriter
from django.core.files.uploadedfile import SimpleUploadedFile

from common.tables import files
from common.tables.forms import TableUploadForm
from common.tables.reader import Column, TableError, TableOptions, read_table

COLUMNS = [
    Column("date", "date", required=True, synonyms=["日期", "paid on", "posted"]),
    Column("vendor", synonyms=["供应商"]),
    Column("invoice", synonyms=["发票号"]),
    Column("amount", "number", required=True, synonyms=["金额"]),
]
HEADERS = ["date", "vendor", "invoice", "amount"]
EXPECTED = [
    {"date": date(2026, 1, 5), "vendor": "Acme", "invoice": "007", "amount": Decimal("1234.5")},
    {"date": date(2026, 1, 13), "vendor": "Total", "invoice": None, "amount": Decimal(-20)},
]


def read(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return read_table(io.BytesIO(content), columns=COLUMNS, options=TableOptions(**options))


def read_column(name, cells, **options):
    rows = [{"date": "2026-01-05", "amount": "1", "invoice": "A", name: cell} for cell in cells]
    text = "date;amount;invoice\n" + "".join(f"{row['date']};{row['amount']};{row['invoice']}\n" for row in rows)
    return [row[name] for row in read(text, **options).rows]


def build_workbook(first_cell=(0, 0), **sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(first_cell[0] + index, first_cell[1], row)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "date,vendor,invoice,amount\n2026-01-05,Acme,007,1234.50\n2026-01-13,Total,,-20",
        '\ufeffDate, Vendor, Invoice, Amount\r\n1/5/2026, Acme, 007, "£1,234.50"\r\n1/13/2026, Total, , (£20.00)\r\n',
        "sep=;\nPaid on;vendor;invoice;Amount (EUR)\n05.01.2026;Acme;007;1.234,50;\n13.01.2026;Total;;20,00-;\n;;;\n",
        "date\tvendor\tinvoice\tamount\r5 Jan 2026\tAcme\t007\t1\u202f234,5 €\rJanuary 13, 2026\tTotal\t\t−20\r",
        "付款明细\n\n日期,供应商,发票号,金额（元）\n2026年1月5日,Acme,007,１２３４.５\n\n2026/1/13,Total,,-20\n合计,,,1214.5\n",
        'amount|date|vendor|invoice\n1\'234.50|20260105|Acme|="007"\namount|date|vendor|invoice\n-20|13-Jan-26|Total',
        '"date";"vendor";"invoice";"amount"\n2026-01-05T23:30:00-05:00;"Acme";007;1234,5\n2026-01-13 9:00;Total;;-20',
    ],
)
def test_spellings_of_one_table_give_the_same_values(text):
    assert [row.values for row in read(text).rows] == EXPECTED


def test_rows_are_numbered_as_a_spreadsheet_shows_them():
    table = read('Payments\n\ndate,vendor,amount\n2026-01-05,"Two\nlines",1\n\n2026-01-06,B,2\n,Grand total:,3\n')
    assert [row.number for row in table.rows] == [4, 6]
    assert table.total_row_numbers == [7]


def test_workbook_cells_keep_their_types_and_row_numbers():
    rows = [["Payments"], HEADERS, [datetime.fromisoformat("2026-01-05T09:00"), "Acme", 5107487124, 0.1 + 0.2]]
    [row] = read(build_workbook((2, 1), Notes=[["Fictional"]], Ledger=[*rows, ["Total", "", "", 0.3]])).rows
    assert row.number == 5
    assert row.values == {**EXPECTED[0], "invoice": "5107487124", "amount": Decimal("0.3")}


def test_several_matching_sheets_need_the_option():
    content = build_workbook(Jan=[HEADERS, ["2026-01-05", "A", "1", 1]], Feb=[HEADERS, ["2026-02-05", "A", "2", 2]])
    with pytest.raises(TableError, match=r"Jan, Feb.*--sheet"):
        read(content)
    assert [row["amount"] for row in read(content, sheet="Feb").rows] == [2]


@pytest.mark.parametrize(
    ("name", "cells", "options", "expected"),
    [
        ("amount", ["1,234", "5.5"], {}, [1234, Decimal("5.5")]),
        ("amount", ["1,234", "5,5"], {}, [Decimal("1.234"), Decimal("5.5")]),
        ("amount", ["1.234"], {"decimal_separator": ","}, [1234]),
        ("amount", ["0.125", "1,23,456.5"], {}, [Decimal("0.125"), Decimal("123456.5")]),
        ("date", ["01/02/2026", "13/02/2026"], {}, [date(2026, 2, 1), date(2026, 2, 13)]),
        ("date", ["01/02/2026", "02/13/2026"], {}, [date(2026, 1, 2), date(2026, 2, 13)]),
        ("date", ["01/02/26"], {"date_order": "mdy"}, [date(2026, 1, 2)]),
        ("date", ["01/01/2026", "5. März 2026"], {}, [date(2026, 1, 1), date(2026, 3, 5)]),
    ],
)
def test_one_convention_applies_to_the_whole_column(name, cells, options, expected):
    assert read_column(name, cells, **options) == expected


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("amount", ["5", "1,234"], r"Row 3: “1,234” under “amount” can mean 1234 or 1.234. Use --decimal-separator"),
        ("amount", ["1.5", "1,5"], r"Row 3: “1,5” .* not written like “1.5” in row 2"),
        ("date", ["01/02/2026"], r"Row 2: “01/02/2026” .* 2026-02-01 or 2026-01-02. Use --date-order"),
        ("date", ["26/01/05"], r"2005-01-26 or 2026-01-05"),
        ("date", ["13/01/2026", "01/14/2026"], r"Row 3: .* not written like “13/01/2026”"),
        ("amount", ["1", ""], "Row 3: There is no value under “amount”"),
        ("invoice", ["6.22202E+18"], "rounded by a spreadsheet"),
        ("invoice", ["#REF!"], "error of a formula"),
        *[("date", [cell], "is not a date") for cell in ["2026-02-30", "46027", "soon", "0026-01-05"]],
        *[
            ("amount", [cell], "is not a number")
            for cell in ["NaN", "1e5", "5%", "5k", "1.2万", "(5", "--5", "5 CR", "12 34", "1,2,3", ".", "-", "5 KGM"]
        ],
    ],
)
def test_invalid_or_ambiguous_cell_is_an_error(name, cells, message):
    with pytest.raises(TableError, match=message):
        read_column(name, cells)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("Title\nwhen;sum\n", {}, "Row 2: No header was found for date, amount. The headers are: when, sum. Use --col"),
        ("date,金额（万元）\n2026-01-05,1", {}, "No header was found for amount"),
        ("date,amount\n", {"columns": {"vendor": "Payee"}}, "vendor=Payee"),
        ("date,amount\n", {"columns": {"amuont": "amount"}}, "no column named “amuont”"),
        ("paid on,posted,amount\n", {}, "Both “paid on” and “posted”"),
        ("date,amount,amount\n", {}, "Two columns"),
        ("date,amount\n2026-01-05,1,234.50\n", {}, "Row 2: There are more cells than headers"),
        ('date,amount,vendor\n2026-01-05,1,"A\n2026-01-06,2,B\n', {}, "Row 2: A quotation mark"),
        ("date,amount\n2026-01-05,1.50\n", {"decimal_separator": ","}, "does not fit"),
        ("date,amount,vendor\n2026-01-05,1,华为".encode("gb18030"), {}, "Row 2: .*--encoding"),
        ("date,amount\n".encode("utf-16-le"), {}, "NUL.*--encoding"),
        ("date,amount\n", {"encoding": "hex"}, "not an encoding"),
        (build_workbook(Ledger=[HEADERS])[:900], {}, "damaged"),
        (build_workbook((900_000, 16_000), Ledger=[HEADERS]), {}, "spans more than"),
        (build_workbook(Ledger=[HEADERS, ["2026-01-05", "A", 6222020200112233445, 1]]), {}, "Row 2: .*rounded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_an_error(content, options, message):
    with pytest.raises(TableError, match=message):
        read(content, **options)


def test_uncompressed_size_of_a_workbook_is_bounded(monkeypatch):
    buffer = io.BytesIO(build_workbook(Ledger=[HEADERS]))
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 2**21)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(TableError, match="more than 1 MB"):
        read(buffer.getvalue())


def test_mapped_chinese_header_takes_precedence_over_a_synonym():
    content = "日期,金额,价税合计\n2026-01-05,100,113\n".encode("gb18030")
    table = read(content, encoding="gb18030", columns={"amount": "价税合计"})
    assert (table.rows[0]["amount"], table.unlisted_headers) == (113, ["金额"])


def test_currency_in_a_cell_or_header_is_reported():
    rows = read("date,Amount (GBP)\n2026-01-05,1\n2026-01-05,€2\n2026-01-05,$3\n2026-01-05,4 usd\n").rows
    assert [row.currencies["amount"] for row in rows] == ["GBP", "EUR", "$", "USD"]


def test_unlisted_columns_are_kept_on_request_and_rows_are_limited():
    content = b"date,amount,Cost code\n2026-01-05,1,0042\n2026-01-06,1,\n"
    rows = read_table(io.BytesIO(content), columns=COLUMNS, keep_unlisted=True, max_rows=2).rows
    assert [row.unlisted for row in rows] == [{"Cost code": "0042"}, {}]
    with pytest.raises(TableError, match="more than 1 rows"):
        read_table(io.BytesIO(content), columns=COLUMNS, max_rows=1)


def test_upload_form_shows_an_error_beside_the_field_that_resolves_it():
    upload = SimpleUploadedFile("ledger.csv", b"date,Gross\n01/02/2026,1\n")
    form = TableUploadForm({"columns": "amount = Gross\n\n"}, {"file": upload})
    assert form.is_valid()
    with pytest.raises(TableError) as raised:
        read_table(form.cleaned_data["file"], columns=COLUMNS, options=form.get_table_options())
    form.add_table_error(raised.value)
    assert form.errors == {"date_order": ["Row 2: “01/02/2026” under “date” can mean 2026-02-01 or 2026-01-02."]}
