import hashlib
from decimal import Decimal

import pytest
from django.core.management import CommandError
from django.utils import timezone

from approvals.counterparties.accounts import withdraw_accounts
from approvals.ledgers import importing
from approvals.models import AccountSource, Counterparty, KnownAccount, PaymentLine
from audit.log import OPERATOR_ACTOR
from audit.models import Event

FIRST, SECOND = "2026-01-05,Acme Ltd,00123,1200.50,GB11AAAA1111", "2026-01-06,Bolt plc,B-7,-80,"


def test_flags_see_imported_payments_and_accounts(ledgers):
    assert "Payments imported: 2 (GBP 1,120.50)." in ledgers.import_rows(FIRST, SECOND)
    assert ledgers.propose("Acme Ltd", "900", 10, iban="GB11 AAAA 1111")["flags"] == []
    assert ledgers.propose("Acme Ltd", "901", 20, iban="GB22BBBB2222")["flags"] == ["account_changed"]
    assert "duplicate" in ledgers.propose("ACME Limited", "00123", "1200.50")["flags"]


def test_repeated_overlapping_or_resaved_file_adds_only_new_rows(ledgers):
    ledgers.import_rows(FIRST, FIRST)
    assert "Payments imported: 0. Already stored: 2." in ledgers.import_rows(FIRST, FIRST)
    resaved = "1.200,5;123;ACME LTD;5 Jan 2026"
    assert "Payments imported: 0." in ledgers.import_rows(resaved, resaved, header="金额;发票号;供应商;日期")
    assert "Payments imported: 2 " in ledgers.import_rows(SECOND, FIRST, FIRST, FIRST)
    assert PaymentLine.objects.count() == 4


def test_payment_made_through_sayso_is_not_imported_again(ledgers, api):
    api.file_receipt(api.claim(ledgers.propose("Acme Ltd", "A-1", 100)))
    row = f"{timezone.localdate()},Acme Ltd,A-1,100.00,"
    assert "Payments imported: 1 (GBP 100.00). Already stored: 1." in ledgers.import_rows(row, row)
    assert "Payments imported: 0." in ledgers.import_rows(row, row)


def test_undecided_proposal_does_not_stand_for_a_payment(ledgers):
    ledgers.propose("Acme Ltd", "A-1", 9000)
    assert "Payments imported: 1 " in ledgers.import_rows(f"{timezone.localdate()},Acme Ltd,A-1,9000,")


def test_import_records_one_event(ledgers):
    event_count = Event.objects.count()
    ledgers.import_rows(FIRST, SECOND)
    ledgers.import_rows(FIRST, SECOND)
    [event] = Event.objects.order_by("id")[event_count:]
    facts = event.parsed_facts
    assert (event.name, facts["rows"], facts["totals"]) == ("payments.imported", 2, {"GBP": Decimal("1120.50")})
    assert facts["sha256"] == hashlib.sha256(ledgers.path.read_bytes()).hexdigest()


def test_withdrawn_account_stays_withdrawn(ledgers):
    ledgers.import_rows(FIRST)
    withdraw_accounts(KnownAccount.objects.all(), OPERATOR_ACTOR)
    ledgers.import_rows("2026-02-05,Acme Ltd,124,10,GB11AAAA1111")
    assert KnownAccount.objects.get().source == AccountSource.WITHDRAWN


def test_account_and_sensitive_values_are_not_stored(ledgers, api):
    api.update_action("pay_invoice", sensitive=["invoice"])
    ledgers.import_rows(
        "2026-01-05,Acme,SECRET-77,1,GB11AAAA1111,SECRET", header="date,vendor,invoice,amount,iban,note"
    )
    stored = str([*PaymentLine.objects.values(), *KnownAccount.objects.values(), *Event.objects.values()])
    assert "SECRET" not in stored and "GB11AAAA" not in stored


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2026-01-06,Bolt,B,ten,", "ledger.csv: Row 3: “ten”"),
        ("2999-01-06,Bolt,B,1,", "Row 3: 2999-01-06 is in the future"),
        ("2026-01-06,Bolt,B,€1,", "Row 3: The amount is in “EUR”, not in GBP"),
        ("2026-01-06,Bolt,B,100000000000000,", "Row 3: .* too large"),
    ],
)
def test_invalid_row_stores_nothing(ledgers, row, message):
    with pytest.raises(CommandError, match=message):
        ledgers.import_rows(FIRST, row)
    assert not (PaymentLine.objects.exists() or Counterparty.objects.exists())


def test_failure_after_the_inserts_stores_nothing(ledgers, monkeypatch):
    monkeypatch.setattr(importing, "record_event", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ledgers.import_rows(FIRST)
    assert not (PaymentLine.objects.exists() or Counterparty.objects.exists() or KnownAccount.objects.exists())


def test_dry_run_stores_nothing(ledgers):
    assert "Payments imported: 1 " in ledgers.import_rows(FIRST, options=["--dry-run"])
    assert not (PaymentLine.objects.exists() or Event.objects.filter(name="payments.imported").exists())


@pytest.mark.parametrize(
    ("action", "message"), [("pay", "no action “pay”.*pay_invoice"), ("reclaim_expense", "amount")]
)
def test_action_must_be_a_money_action_of_the_policy(ledgers, action, message):
    with pytest.raises(CommandError, match=message):
        ledgers.import_rows(FIRST, options=["--action", action])
