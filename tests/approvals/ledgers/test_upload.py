from pathlib import Path

from django.core.files.uploadedfile import SimpleUploadedFile

from approvals.admin.policy import ledger_simulation
from approvals.models import PaymentLine
from tests.approvals.ledgers.conftest import HEADER
from tests.approvals.ledgers.test_simulation import ROWS
from tests.support.browser import find_accessibility_violations
from tests.support.export_files import parse_csv

PAGE_PATH = "policy/ledger/pay_invoice/"


def upload(admin_pages, *rows, **fields):
    file = SimpleUploadedFile("ledger.csv", "\n".join([HEADER, *rows]).encode())
    return admin_pages.open_page("pat", PAGE_PATH).press_button("Try the ledger", file=file, **fields)


def test_page_shows_the_workload_and_each_flag_with_its_earlier_row(ledgers, admin_pages):
    page = upload(admin_pages, *ROWS, "2026-01-24,<b>Cog</b>,C,1,")
    assert "Goes to a person 3 50.0%" in page.text and "controllers 1 2" in page.text
    assert "3 Acme Ltd GBP 1,200.00 2026-01-20 · INV-001 · …1111 Row 2: Acme Ltd GBP 1,200.00 2026-01-05" in page.text
    assert "<b>Cog" not in page.html
    assert not PaymentLine.objects.exists()


def test_ambiguous_file_opens_the_field_that_settles_it(ledgers, admin_pages):
    page = upload(admin_pages, "01/02/2026,Acme,A,1,")
    assert "can mean 2026-02-01 or 2026-01-02" in page.text and "<details open>" in page.html
    assert "2026-02-01" in upload(admin_pages, "01/02/2026,Acme,A,1,", date_order="dmy").text


def test_row_limit_is_stated_and_enforced(ledgers, admin_pages, monkeypatch):
    monkeypatch.setattr(ledger_simulation, "MAX_ROWS", 4)
    page = upload(admin_pages, *ROWS)
    assert "Up to 4 rows" in page.text and "The file has more than 4 rows." in page.text


def test_unknown_action_is_not_found(admin_pages):
    assert admin_pages.open_page("pat", PAGE_PATH).status == 404


def test_download_equals_the_output_of_the_command(open_browser_page, ledgers, api):
    expected = ledgers.simulate_rows(*ROWS)
    page = open_browser_page(api.get_user("pat"), "/admin/policy/actions/pay_invoice/")
    page.get_by_role("link", name="Try a ledger").click()
    page.get_by_label("CSV or XLSX file").set_input_files(ledgers.path)
    page.get_by_role("button", name="Try the ledger").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download every row as CSV").click()
    assert parse_csv(Path(download.value.path()).read_bytes()) == expected
    page.set_viewport_size({"width": 360, "height": 800})
    assert find_accessibility_violations(page) == []
