"""The flags `account_changed` and `shared_account`, and how an account becomes known."""

import pytest

from approvals.models import Counterparty, KnownAccount
from audit.models import Event
from tests.support.payables import ACME_IBAN, OTHER_IBAN, THIRD_IBAN, get_warnings


@pytest.fixture(autouse=True)
def first_payment(payables):
    return payables.pay(1200, invoice="INV-001")


def test_first_payment_makes_its_account_known_without_storing_it(payables):
    assert payables.propose(iban="gb29 nwbk 6016 1331 9268 19", supplier="ACME Limited")["state"] == "approved"
    [account] = KnownAccount.objects.values()
    assert (account["suffix"], account["source"]) == ("6819", "first_payment")
    assert ACME_IBAN[:-4].lower() not in str(account).lower()
    assert Event.objects.filter(name="counterparty.account_added").count() == 1


@pytest.mark.parametrize("name", ["iban", "account", "account_number", "bank_account"])
def test_other_account_is_flagged(payables, name):
    proposal = payables.propose(**{"iban": None, name: OTHER_IBAN})
    assert (proposal["state"], get_warnings(proposal)) == ("pending", {"account_changed"})


def test_action_can_name_its_account_or_have_none(payables, api):
    api.update_action("pay_invoice", account="bank.number")
    assert get_warnings(payables.propose(bank={"number": OTHER_IBAN})) == {"account_changed"}
    api.update_action("pay_invoice", account=False)
    assert get_warnings(payables.propose(iban=THIRD_IBAN)) == set()


def test_account_that_is_part_of_the_counterparty_is_not_part_of_its_name(payables, api):
    api.update_action("pay_invoice", counterparty=["supplier", "iban"])
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed"}


def test_approval_makes_the_account_known_and_revoking_it_withdraws_that(payables, api):
    approved = api.decide(payables.propose(iban=OTHER_IBAN), comment="Called the supplier.")
    follower = payables.propose(iban=OTHER_IBAN)
    assert follower["state"] == "approved"
    api.post_operation("mei", "cancel", approved, comment="That was not the supplier.")
    assert get_warnings(api.claim(follower, expect=409)["proposal"]) == {"account_changed"}


def test_one_vote_of_two_does_not_make_the_account_known(payables, api):
    api.decide(payables.propose(60000, iban=OTHER_IBAN), comment="Fine.")
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed"}


def test_claim_does_not_rest_on_the_account_that_its_own_approval_added(payables, api):
    approved = api.decide(payables.propose(iban=OTHER_IBAN), comment="Fine.")
    api.apply_setup({"users": [{"username": "mei", "active": False}]})
    assert api.claim(approved, expect=409)["proposal"]["state"] == "pending"


def test_reviewed_payment_to_the_first_account_runs_when_a_second_is_known(payables):
    payables.pay(iban=OTHER_IBAN)
    assert payables.pay(9000)["state"] == "succeeded"


def test_rejected_account_is_flagged_for_every_counterparty(payables, api):
    api.decide(payables.propose(iban=OTHER_IBAN), type="reject")
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed", "shared_account"}
    assert get_warnings(payables.propose(iban=OTHER_IBAN, supplier="Globex")) == {"shared_account"}


def test_other_counterparty_with_the_account_is_flagged_and_its_rejection_spares_the_holder(payables, api):
    proposal = payables.propose(supplier="Globex Ltd")
    assert (proposal["state"], get_warnings(proposal)) == ("pending", {"shared_account"})
    api.decide(proposal, type="reject")
    assert get_warnings(payables.propose()) == set()


def test_rejection_casts_doubt_only_on_an_account_that_nobody_confirmed(payables, api):
    api.decide(payables.propose(1200, invoice="INV-1"), type="reject")  # A duplicate says nothing of the account.
    assert get_warnings(payables.propose()) == set()
    api.decide(payables.propose(9000), type="reject")
    assert get_warnings(payables.pay()) == {"shared_account"}
    api.decide(payables.propose(9001), type="reject")
    assert get_warnings(payables.propose()) == set()


def test_second_account_is_flagged_before_the_first_payment_has_run(payables, api):
    first = payables.propose(supplier="Globex", iban=OTHER_IBAN)
    assert get_warnings(payables.propose(supplier="Globex", iban=THIRD_IBAN)) == {"account_changed"}
    assert get_warnings(payables.propose(supplier="Initech", iban=OTHER_IBAN)) == {"shared_account"}
    assert api.claim(first)["state"] == "executing"


def test_first_account_of_a_counterparty_that_was_paid_without_one_is_flagged(payables):
    payables.pay(supplier="Globex", iban=None)
    assert get_warnings(payables.propose(supplier="Globex", iban=OTHER_IBAN)) == {"account_changed"}


def test_blocked_counterparty_is_denied_also_at_the_claim(payables, api):
    approved = payables.propose()
    Counterparty.objects.update(is_blocked=True)
    denied = payables.propose(supplier="ACME, Limited")
    assert (denied["state"], "blocked" in denied["message"]) == ("rejected", True)
    assert api.claim(approved, expect=409)["proposal"]["state"] == "rejected"


def test_known_account_follows_a_changed_counterparty_path(payables, api):
    payables.pay(supplier="Globex", vendor="V-1", iban=OTHER_IBAN)
    api.update_action("pay_invoice", counterparty="vendor")
    assert get_warnings(payables.propose(vendor="V-1", iban=OTHER_IBAN)) == set()
    assert get_warnings(payables.propose(vendor="V-1", iban=THIRD_IBAN)) == {"account_changed"}


@pytest.mark.parametrize("city", ["Leeds", None])
def test_block_applies_to_one_of_several_name_arguments(payables, api, city):
    api.apply_setup({"counterparties": [{"name": "Globex", "blocked": True}]})
    api.update_action("pay_invoice", counterparty=["supplier", "city"])
    assert payables.propose(supplier="Globex Ltd", city=city, iban=OTHER_IBAN)["state"] == "rejected"


def test_new_spelling_is_a_new_counterparty_only_without_a_known_account(payables):
    assert payables.propose(supplier="ACME Limited")["flags"] == []
    assert payables.propose(supplier="ACME Limited", iban=None)["flags"] == ["new_counterparty"]


@pytest.mark.parametrize("other_arguments", [{"iban": "N/A"}, {"iban": None, "account": "6100"}])
def test_placeholder_or_ledger_account_does_not_hide_the_bank_account(payables, other_arguments):
    payables.pay(supplier="Globex", bank_account=OTHER_IBAN, **other_arguments)
    changed = payables.propose(supplier="Globex", bank_account=THIRD_IBAN, **other_arguments)
    assert get_warnings(changed) == {"account_changed"}


def test_approval_without_the_flag_does_not_restore_a_withdrawn_account(payables, api):
    pending = payables.propose(9000)
    KnownAccount.objects.update(source="withdrawn")
    api.decide(pending)
    assert get_warnings(payables.propose()) == {"account_changed"}


def test_rejection_after_a_failed_attempt_withdraws_the_account(payables, api):
    proposal = api.decide(payables.propose(iban=OTHER_IBAN), comment="Fine.")
    api.claim(proposal)
    api.file_receipt(proposal, "failed")
    api.decide(api.post_operation("mei", "reopen", proposal), type="reject")
    assert "account_changed" in payables.propose(iban=OTHER_IBAN)["flags"]
