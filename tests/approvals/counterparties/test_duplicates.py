"""The flags `duplicate` and `possible_duplicate`."""

import pytest

from approvals.models import CounterpartyName
from approvals.services.dismissals import dismiss_duplicate
from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR
from common.exceptions import ForbiddenError, InvalidInputError, NotFoundError
from tests.support.payables import OTHER_IBAN, get_warnings


@pytest.mark.parametrize(
    ("paid", "proposed"),
    [
        *(("INV-001", variant) for variant in ("001", "INV-1", "INV-001A", "INV-OO1", "2026/INV-001", "INV-001 copy")),
        ("INV-001", None),
        ("INV-001", "N/A"),
        (None, "INV-001"),
        ("INV-001", "Invoice No. 1"),
        ("INV-1234", "INV-1243"),
        ("INV-1234", "INV-124"),
        ("INV-124", "INV-1234"),
        ("51074871", "51O74871"),
        ("51074871", "SI51074871"),
        ("41237", "412337"),
        ("41237", "237"),
        ("41237", "41237.0"),
        ("41237", "4I237"),
        ("41237", "INV-٤١٢٣٧"),
    ],
)
def test_variant_reference_with_the_same_amount_is_a_possible_duplicate(payables, paid, proposed):
    original = payables.pay(1200, invoice=paid)
    proposal = payables.propose(1200, invoice=proposed)
    assert (proposal["state"], get_warnings(proposal)) == ("pending", {"possible_duplicate"})
    assert payables.api.load_row(proposal).flags[0].earlier == original["id"]


@pytest.mark.parametrize(
    "changes",
    [
        {"action": "pay_by_card"},
        {"agent": "other-bot", "memo": "Reminder"},
        {"supplier": "ACME Limited", "amount": 1440},
        {"supplier": "The Acmé Co.", "amount": 1440},
        {"supplier": "\N{CYRILLIC CAPITAL LETTER A}cme Ltd", "amount": 1440},
        {"supplier": "Acme Trading", "iban": OTHER_IBAN},
        {"invoice": "inv 001", "amount": 2100},
        {"currency": "EUR"},
    ],
    ids=str,
)
def test_same_invoice_is_a_duplicate(payables, changes):
    payables.pay(1200, invoice="INV-001")
    proposal = payables.propose(**{"amount": 1200, "invoice": "INV-001", **changes})
    assert (proposal["state"], get_warnings(proposal)) == ("pending", {"duplicate"})


@pytest.mark.parametrize(
    ("paid", "proposed", "amount"),
    [
        ("INV-001", "INV-001", -1200),
        ("INV-001", "INV-002", 1200),
        ("INV-001", "INV-1", 700),
        ("N/A", "N/A", 700),
        ("-", "-", 700),
        ("0", "0", 700),
        ("2026/1-23", "2026/12-3", 700),
        ("JAN-2026", "FEB-2026", 1200),
        ("2026-01-12", "2026-10-12", 1200),
        ("2026-01-12", "2026-11-02", 1200),
        ("01/2026", "10/2026", 1200),
        ("2/2026", "12/2026", 1200),
        ("RENT 26-01", "RENT 26-10", 1200),
        ("INV-001A", "INV-001B", 1200),
        ("INV-1", "INV-10", 1200),
    ],
)
def test_distinct_payment_is_not_flagged(payables, paid, proposed, amount):
    payables.pay(1200, invoice=paid)
    proposal = payables.propose(amount, invoice=proposed)
    assert (proposal["state"], get_warnings(proposal)) == ("approved", set())


def test_series_of_equal_invoices_is_not_flagged(payables):
    assert [get_warnings(payables.propose(50, invoice=f"INV-{number}")) for number in range(1010, 1035)] == [set()] * 25


def test_missing_reference_matches_only_recent_payments(payables, advance_time):
    payables.pay(1200, invoice="INV-001")
    advance_time(days=61)
    assert get_warnings(payables.propose(1200, invoice=None)) == set()


def test_payment_without_references_is_matched_across_actions(payables):
    payables.pay(1200, invoice=None)
    assert get_warnings(payables.propose(1200, invoice=None, action="pay_by_card")) == {"possible_duplicate"}


def test_erased_payment_is_still_matched_and_leaves_no_text(payables, api):
    original = payables.pay(1200, invoice="INV-001")
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[original["id"]], reason="Requested.")
    [line] = api.load_row(original).lines.all()
    assert (line.reference, line.counterparty.name, line.counterparty.names.get().text) == ("", "", "")
    assert get_warnings(payables.propose(1200, invoice="001", supplier="ACME Limited")) == {"possible_duplicate"}
    assert api.load_row(original).lines.get().counterparty.name == "ACME Limited"


def test_payment_that_failed_is_no_original_until_it_reports_success(payables, api):
    original = payables.propose(1200, invoice="INV-001")
    api.claim(original)
    api.file_receipt(original, "failed")
    retry = payables.propose(1200, invoice="INV-1")
    assert retry["state"] == "approved"
    api.file_receipt(original, "succeeded")
    assert get_warnings(api.claim(retry, expect=409)["proposal"]) == {"possible_duplicate"}


def test_revision_replaces_its_line(payables, api):
    proposal = payables.propose(9000, invoice="INV-001")
    api.edit(proposal, invoice="INV-777")
    assert get_warnings(payables.propose(100, invoice="INV-001")) == set()
    assert get_warnings(payables.propose(101, invoice="INV-777")) == {"duplicate"}


def dismiss(api, proposal, username="mei", comment="A second delivery."):
    options = {"proposal_id": proposal["id"], "revision": 1, "line_index": 0, "comment": comment}
    dismiss_duplicate(by=api.get_user(username), via="admin", **options)


@pytest.mark.parametrize("invoice", ["INV-001", "INV-001A"])
def test_dismissed_pair_is_not_raised_again_but_a_third_copy_is(payables, api, invoice):
    payables.pay(1200, invoice="INV-001")
    flagged = payables.propose(1200, invoice=invoice)
    dismiss(api, flagged)
    assert "not_duplicate" in api.get_event_names(flagged)
    api.post_operation("expense-bot", "cancel", flagged)
    resent = payables.propose(1200, invoice=invoice)
    assert resent["state"] == "approved"
    payables.complete(resent)
    assert get_warnings(payables.propose(1200, invoice=invoice)) == {"duplicate"}


def test_dismissal_needs_a_decider_and_a_comment(payables, api):
    payables.pay(1200, invoice="INV-001")
    flagged = payables.propose(1200, invoice="INV-1")
    with pytest.raises((ForbiddenError, NotFoundError)):
        dismiss(api, flagged, "ada")
    with pytest.raises(InvalidInputError):
        dismiss(api, flagged, comment=" ")


@pytest.mark.parametrize(("paid", "proposed"), [("INV-2026-001", "INV2026001"), ("INV-A17", "INVA17")])
@pytest.mark.parametrize("changes", [{"amount": 1440}, {"amount": 1200, "supplier": "Globex", "iban": OTHER_IBAN}])
def test_reference_without_its_punctuation_is_the_same(payables, paid, proposed, changes):
    payables.pay(1200, invoice=paid)
    assert get_warnings(payables.propose(invoice=proposed, **changes)) == {"duplicate"}


@pytest.mark.parametrize(("amount", "flag"), [(300, "possible_duplicate"), (-300, "duplicate")])
def test_credit_note_is_neither_paid_nor_taken_twice(payables, amount, flag):
    payables.pay(-300, invoice="CN-7")
    assert get_warnings(payables.propose(amount, invoice="CN-7")) == {flag}


def test_rejected_invoice_is_a_repeat_by_every_route(payables, api):
    line = payables.build_line(900, invoice="INV-001", iban=None)
    api.decide(payables.propose_run(payables.build_line(9000, iban=None), line), type="reject")
    for propose in (
        lambda: payables.propose(**line, iban=None),
        lambda: payables.propose(900, invoice="1", iban=None, action="pay_by_card"),
        lambda: payables.propose_run(payables.build_line(iban=None), line),
    ):
        proposal = propose()
        assert get_warnings(proposal) == {"repeat"}
        api.post_operation("expense-bot", "cancel", proposal)


def test_payment_without_a_counterparty_is_reviewed(payables):
    proposal = payables.propose(supplier=None)
    assert (proposal["state"], "counterparty is missing" in proposal["message"]) == ("pending", True)


def test_replaced_name_is_not_kept(payables, api):
    api.edit(payables.propose(9000, supplier="Jane Doe"), supplier="Acme Ltd")
    assert set(CounterpartyName.objects.values_list("text", "counterparty__name")) == {("", ""), ("Acme Ltd",) * 2}


def test_name_is_masked_once_it_is_marked_sensitive(payables, api):
    payables.pay(supplier="Jane Doe")
    api.update_action("pay_invoice", sensitive=["supplier"])
    assert list(CounterpartyName.objects.values_list("text", "counterparty__name")) == [("[masked]", "[masked]")]
