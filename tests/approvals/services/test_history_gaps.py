"""Totals and duplicate checks miss no proposal. All names and figures are fictional."""

import pytest

from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"reference": None}, {"reference": "invoice"}),
        ({}, {"reference": None}),
        ({}, {"reference": "order"}),
        ({"amount": None, "rules": []}, {"amount": "amount"}),
    ],
)
def test_erased_payment_is_matched_as_a_duplicate_after_a_policy_change(api, before, after):
    api.update_action(**before)
    paid = api.pay(claim={"order": "PO-1"})
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[paid["id"]], reason="Requested.")
    api.update_action(**after)
    assert "duplicate" in api.propose(arguments=paid["arguments"])["flags"]
    assert "duplicate" not in api.propose(1200, claim={"order": "PO-2"})["flags"]


def test_claim_detects_a_later_payment_that_a_policy_change_made_a_duplicate(api):
    first = api.propose(100, claim={"order": "PO-1"})
    api.pay(100, claim={"order": "PO-1"})
    api.update_action(reference="order")
    assert "duplicate" in api.claim(first, expect=409)["proposal"]["flags"]


def test_claim_ignores_a_later_payment_that_was_approved_as_a_duplicate(api):
    first = api.propose(100)
    assert "duplicate" in api.pay(arguments=first["arguments"])["flags"]
    api.claim(first)


def test_free_edit_of_the_counterparty_is_counted_against_later_proposals(api):
    api.update_action(free_edit=["employee"])
    pending = api.propose(6000)
    api.propose(5000, claim={"employee": "Li Si"})
    assert "split claims" in api.edit(pending, employee="Li Si")["rules"]


def test_payment_without_its_counterparty_is_reviewed_whatever_its_risk_class(api):
    api.update_action("refund", risk="traceable", amount="amount", fixed_currency="CNY", counterparty="to")
    unattributed = api.propose(action="refund", arguments={"amount": 2})
    assert unattributed["state"] == "pending" and "counterparty is missing" in unattributed["message"]
    assert api.propose(action="refund", arguments={"amount": 3, "to": "Acme"})["state"] == "approved"
