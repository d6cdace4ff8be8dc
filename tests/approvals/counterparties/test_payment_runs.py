"""Actions whose paths have `*`: the amount is the sum, and each line is checked."""

import pytest

from approvals.configuration.errors import InvalidConfigurationError
from tests.support.payables import OTHER_IBAN, THIRD_IBAN, get_warnings


def list_line_flags(api, proposal):
    return [(flag.line, flag.name) for flag in api.load_row(proposal).flags if flag.is_warning]


def test_amount_is_the_sum_of_the_lines(payables, api):
    row = api.load_row(payables.propose_run(payables.build_line(10), payables.build_line(900000)))
    assert (row.amount, len(row.steps), row.summary) == (900010, 2, "Pay run: GBP 900,010.00, Acme Ltd")


def test_credit_does_not_hide_a_payment(payables, api):
    credit = payables.build_line(-899990, supplier="Globex", iban=OTHER_IBAN)
    row = api.load_row(payables.propose_run(payables.build_line(900000), credit))
    assert (row.amount, len(row.steps)) == (10, 2)


def test_index_into_a_longer_list_is_indeterminate(payables, api):
    api.update_action("pay_run", amount="lines.0.amount", counterparty=[], reference=None)
    assert payables.propose_run(payables.build_line(10))["state"] == "approved"
    proposal = payables.propose_run(payables.build_line(10), payables.build_line(900000))
    assert (proposal["state"], "only one of several lines" in proposal["message"]) == ("pending", True)


@pytest.mark.parametrize("lines", [[], [{"amount": 5}, {"amount": "five"}], [{"amount": 5}, 7]])
def test_unreadable_run_is_reviewed(payables, api, lines):
    row = api.load_row(payables.propose_run(*lines))
    assert (row.state, row.amount) == ("pending", None)


def test_lines_in_two_currencies_have_no_sum(payables, api):
    api.update_action("pay_run", currency="lines.*.currency")
    proposal = payables.propose_run(payables.build_line(currency="GBP"), payables.build_line(currency="EUR"))
    assert "different currencies" in proposal["message"]


def test_each_line_is_checked_against_earlier_payments(payables, api):
    payables.pay(1200, invoice="INV-001")
    proposal = payables.propose_run(
        payables.build_line(),
        payables.build_line(1200, invoice="INV-1"),
        payables.build_line(iban=OTHER_IBAN),
        payables.build_line(supplier="Globex"),
    )
    expected = [(1, "possible_duplicate"), (2, "account_changed"), (3, "shared_account")]
    assert list_line_flags(api, proposal) == expected


def test_lines_are_checked_against_each_other(payables, api):
    proposal = payables.propose_run(
        payables.build_line(1200, invoice="INV-001"),
        payables.build_line(1200, invoice="INV-001"),
        payables.build_line(iban=OTHER_IBAN),
        payables.build_line(supplier="Globex"),
    )
    assert list_line_flags(api, proposal) == [(1, "duplicate"), (2, "account_changed"), (3, "shared_account")]


def test_later_payment_is_checked_against_each_line(payables):
    other_line = payables.build_line(300, supplier="Globex", invoice="G-9", iban=OTHER_IBAN)
    payables.complete(payables.propose_run(payables.build_line(), other_line))
    assert get_warnings(payables.propose(**other_line)) == {"duplicate"}
    assert get_warnings(payables.propose(supplier="Globex", iban=THIRD_IBAN)) == {"account_changed"}


def test_items_of_one_invoice_are_one_payment(payables, api):
    api.update_action("pay_run", counterparty="supplier", reference="invoice")
    arguments = {"supplier": "Acme", "invoice": "INV-001", "currency": "GBP", "lines": [{"amount": 600}] * 2}
    assert api.propose(action="pay_run", arguments=arguments)["state"] == "approved"
    assert get_warnings(payables.propose(1200, invoice="001")) == {"possible_duplicate"}


def test_payee_of_any_line_may_not_decide(payables, api):
    proposal = payables.propose_run(payables.build_line(9000), payables.build_line(supplier="mei", iban=OTHER_IBAN))
    assert api.decide(proposal, expect=403)["code"] == "barred"


@pytest.mark.parametrize(("amounts", "state"), [((5000, 3000), "approved"), ((1000, 7000), "pending")])
def test_editor_who_raises_a_line_becomes_a_maker(payables, api, amounts, state):
    lines = [payables.build_line(6000), payables.build_line(3000, supplier="Globex", iban=OTHER_IBAN)]
    edited_lines = [{**line, "amount": amount} for line, amount in zip(lines, amounts, strict=True)]
    assert api.edit(payables.propose_run(*lines), lines=edited_lines)["state"] == state


def test_wildcard_outside_the_lines_is_refused(payables, api):
    with pytest.raises(InvalidConfigurationError, match="same list"):
        api.update_action("pay_run", counterparty="payees.*.name")


def test_run_with_more_lines_than_are_checked_is_refused(payables):
    proposal = payables.propose_run(*[{"amount": 1}] * 2001)
    assert (proposal["state"], "more than 2000 lines" in proposal["message"]) == ("rejected", True)


def test_invoice_under_two_names_in_one_run_is_a_duplicate(payables, api):
    line = payables.build_line(1200, iban=None)
    assert list_line_flags(api, payables.propose_run(line, {**line, "supplier": "Acme Trading"})) == [(1, "duplicate")]


def test_line_without_a_reference_is_matched_in_its_run_and_the_next(payables, api):
    line = payables.build_line(300, invoice=None)
    assert list_line_flags(api, payables.propose_run(line, line)) == [(1, "possible_duplicate")]
    assert list_line_flags(api, payables.propose_run(payables.build_line(), line)) == [(1, "possible_duplicate")]


def test_lines_of_a_run_are_one_part_of_a_split(payables):
    runs = [
        payables.propose_run(payables.build_line(2400 - index), payables.build_line(2450 - index)) for index in (0, 1)
    ]
    assert list(map(get_warnings, runs)) == [set(), {"split"}]


def test_lines_that_become_items_count_once(payables, api):
    proposal = payables.propose_run(payables.build_line(1000), payables.build_line(2000))
    api.update_action("pay_run", counterparty="supplier", reference="invoice", account=False)
    assert [line.amount for line in api.load_row(proposal).lines.all()] == [3000]
