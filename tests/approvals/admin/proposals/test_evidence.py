"""The detail page's evidence for each payment flag."""

import re

from approvals.services.erasure import erase_proposals
from audit.chain.sealing import seal_events
from audit.log import OPERATOR_ACTOR
from tests.support.payables import ACME_IBAN, OTHER_IBAN


def list_marks(page):
    return re.findall("<mark>(.*?)</mark>", page.html)


def test_duplicate_is_shown_beside_the_earlier_payment_with_differences_marked(payables, admin_pages):
    original = payables.pay(1200, invoice="INV-001", memo="Chairs")
    page = admin_pages.open_detail(payables.propose(1200, invoice="INV-001A", memo="<b>Desks</b>"))
    assert list_marks(page) == ["A", "&lt;b&gt;Desks&lt;/b&gt;", "Chairs"]
    assert f"/admin/proposals/{original['id']}/" in page.links


def test_erased_original_is_compared_by_what_remains(payables, admin_pages):
    original = payables.pay(1200, invoice="INV-001")
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[original["id"]], reason="Requested.")
    assert (
        "Amount GBP 1,200.00 GBP 1,200.00 Reference 001 —"
        in admin_pages.open_detail(payables.propose(1200, invoice="001")).text
    )


def test_original_in_another_queue_is_not_disclosed(payables, api, admin_pages):
    api.update_action("pay_by_card", queue="controllers")
    payables.pay(1200, invoice="INV-001", action="pay_by_card")
    page = admin_pages.open_detail(payables.propose(1200, invoice="001"))
    assert "which you may not see" in page.text
    assert "INV-001" not in page.html


def test_reviewer_records_that_it_is_not_a_duplicate(payables, admin_pages):
    payables.pay(1200, invoice="INV-001")
    page = admin_pages.open_detail(payables.propose(1200, invoice="INV-001A"))
    page = page.press_button("Do not raise this pair again", comment="A second delivery.")
    assert "mei recorded that it is not a duplicate. This pair" in page.text
    assert "Do not raise this pair again" not in page.buttons


def test_changed_account_is_shown_beside_the_known_one(payables, admin_pages):
    payables.pay()
    payables.pay()
    page = admin_pages.open_detail(payables.propose(iban=OTHER_IBAN))
    assert f"Proposed now {OTHER_IBAN} Its IBAN checksum is right" in page.text
    assert f"Known {ACME_IBAN} Paid 2 times" in page.text
    assert any(link.startswith("/admin/counterparties/") and link != "/admin/counterparties/" for link in page.links)


def test_sensitive_accounts_stay_masked(payables, api, admin_pages):
    api.update_action("pay_invoice", sensitive=["iban", "invoice"])
    payables.pay(1200, invoice="INV-55501")
    page = admin_pages.open_detail(payables.propose(1200, invoice="55501", iban=OTHER_IBAN))
    assert "Account changed" in page.text
    assert not re.search("NWBK|BARC|55501", re.sub("<[^>]*>", "", page.html))


def test_wrong_iban_checksum_is_pointed_out(payables, admin_pages):
    page = admin_pages.open_detail(payables.propose(9000, iban=ACME_IBAN[:-2] + "91"))
    assert "The IBAN checksum is wrong for …6891." in page.text


def test_shared_account_names_its_holder(payables, admin_pages):
    payables.pay()
    assert "“Acme Ltd” uses the same account." in admin_pages.open_detail(payables.propose(supplier="Globex")).text


def test_split_lists_its_parts(payables, admin_pages):
    first = payables.pay(4900)
    page = admin_pages.open_detail(payables.propose(4800))
    assert "it comes to GBP 9,700.00. The limit is GBP 5,000.00." in page.text
    assert f"/admin/proposals/{first['id']}/" in page.links


def test_payment_run_names_each_flagged_line(payables, admin_pages):
    page = admin_pages.open_detail(payables.propose_run(*[payables.build_line(10, invoice="INV-1")] * 23))
    assert "Line 2 · Possible duplicate. Line 1 of this payment run" in page.text
    assert "More lines are flagged. 22: Possible duplicate · 23: Possible duplicate" in page.text


def test_insights_and_export_count_each_flag(payables, api, admin_pages):
    payables.pay(1200, invoice="INV-001")
    api.decide(payables.propose(1200, invoice="INV-1"), type="reject")
    payables.pay(1200, invoice="INV-001A")
    api.edit(payables.propose(9000), iban=OTHER_IBAN)
    seal_events()
    text = admin_pages.open_page("ada", "insights/").text
    assert "Similar invoice 2 1 1 (50%)" in text
    assert "Account changed 1 0 0" in text
    export = b"".join(api.create_key_client("ada").get("/api/v1/exports/proposals.csv").streaming_content).decode()
    assert (export.count("possible_duplicate"), export.count("account_changed")) == (2, 1)
