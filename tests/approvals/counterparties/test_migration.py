"""The migration that gives existing proposals their lines, counterparties and accounts."""

import pytest

from approvals.models import Counterparty, KnownAccount, PaymentLine
from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR
from tests.approvals.test_repeat_migrations import rerun_migrations
from tests.support.payables import OTHER_IBAN, THIRD_IBAN, get_warnings

pytestmark = pytest.mark.django_db(transaction=True)


def dump_ledger():
    lines = [{**line, "id": None} for line in PaymentLine.objects.order_by("counted_at").values()]
    accounts = set(KnownAccount.objects.values_list("counterparty", "key", "source"))
    return lines, accounts, set(Counterparty.objects.values_list("id", "name"))


def test_backfill_equals_what_the_services_store(payables, api):
    payables.pay(1200, invoice="INV-001")
    payables.pay(supplier="ACME Limited", iban=OTHER_IBAN)
    api.decide(payables.propose(iban=THIRD_IBAN), type="reject")
    expected = dump_ledger()
    rerun_migrations()
    assert dump_ledger() == expected
    assert get_warnings(payables.propose(1200, invoice="001")) == {"possible_duplicate"}
    assert get_warnings(payables.propose(supplier="Globex", iban=THIRD_IBAN)) == {"shared_account"}


def test_payment_that_was_erased_before_the_upgrade_is_still_matched(payables):
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[payables.pay(1200, invoice="INV-001")["id"]], reason="Asked.")
    rerun_migrations()
    assert get_warnings(payables.propose(1440, invoice="inv 001", iban=OTHER_IBAN)) == {"duplicate", "account_changed"}
