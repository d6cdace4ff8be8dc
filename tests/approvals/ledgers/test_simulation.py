import io
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from approvals.ledgers import simulation
from approvals.ledgers.reading import LedgerOptions, get_policy_action, read_ledger
from approvals.models import Proposal
from tests.approvals.ledgers.conftest import HEADER

ROWS = [
    "2026-01-05,Acme Ltd,INV-001,1200,GB11AAAA1111",
    "2026-01-20,Acme Ltd,INV-001,1200,GB11AAAA1111",
    "2026-01-21,Acme Ltd,INV-050,70,GB22BBBB2222",
    "2026-01-22,Acme Ltd,INV-060,80,GB22BBBB2222",
    "2026-01-23,Bolt plc,B-1,60000,",
]


def list_warnings(results):
    return [result["flags"].replace("new_counterparty", "").strip("; ") for result in results]


def test_simulation_reports_each_row_and_the_workload(ledgers):
    results = ledgers.simulate_rows("", *ROWS)
    assert [(row["row"], row["outcome"], row["flags"], row["earlier_row"], row["queues"]) for row in results] == [
        ("1", "allow", "new_counterparty", "", ""),
        ("2", "review", "duplicate", "1", "managers"),
        ("3", "review", "account_changed", "2", "managers"),
        ("4", "allow", "", "", ""),  # The approval of row 3 made the account known.
        ("5", "review", "new_counterparty", "", "managers; controllers"),
    ]
    assert results[0]["file_row"] == "3"
    for text in ("allow 2 40.0% review 3 60.0%", "controllers 1 20.0% decisions: 2", "duplicate 1 20.0%"):
        assert text in ledgers.output


def test_simulation_only_reads_the_real_database(ledgers):
    file = io.BytesIO("\n".join([HEADER, *ROWS]).encode())
    ledger = read_ledger(file, action=get_policy_action("pay_invoice"), options=LedgerOptions())
    with CaptureQueriesContext(connection) as queries:
        simulation.simulate_ledger(ledger=ledger)
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    assert not Proposal.objects.exists()


def test_real_connection_is_restored_after_an_error(ledgers, monkeypatch):
    proposal = ledgers.propose("Other", "1", 1)
    monkeypatch.setattr(simulation.routing, "evaluate_proposal", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ledgers.simulate_rows(*ROWS)
    assert str(Proposal.objects.get().id) == proposal["id"]


def test_simulation_agrees_with_real_proposals(ledgers, api):
    calls = [
        ("Acme", "A-100", 3000, "GB11"),
        ("ACME Ltd", "A-207", 2900, "GB11"),
        ("Acme", "A100", 3000, "GB11"),
        ("Bolt", "1", 70, "GB22"),
        ("Bolt", "20", 71, "GB33"),
        ("Bolt", "300", 72, "GB33"),
        ("Cog", "4000", 73, "GB22"),
        ("Cog", "50000", 74, "GB22"),
        ("Bolt", "600000", 75, "GB22"),
    ]
    results = ledgers.simulate_rows(*(",".join(["2026-01-05", *map(str, call)]) for call in calls))
    for (*call, iban), result in zip(calls, results, strict=True):
        proposal = ledgers.propose(*call, iban=iban)
        assert (api.load_row(proposal).outcome, "; ".join(proposal["flags"])) == (result["outcome"], result["flags"])
        if proposal["state"] == "pending":
            api.decide(proposal, comment="Checked.")
        api.file_receipt(api.claim(proposal))


def test_split_and_shared_account_name_the_row_to_compare(ledgers):
    cells = ["Acme,A,9000,GB11", "Acme,B,3000,GB11", "Acme,C,20,GB11", "Acme,D,2900,GB11", "Bolt,E,5,GB11"]
    *_, split, shared = ledgers.simulate_rows(*(f"2026-01-05,{row}" for row in cells))
    assert list_warnings([split, shared]) == ["split", "shared_account"]
    assert (split["earlier_row"], shared["earlier_row"]) == ("2", "4")


def test_rows_are_evaluated_by_date_then_in_file_order(ledgers):
    results = ledgers.simulate_rows("2026-02-01,Acme,7,10,", "2026-01-01,Acme,7,10,", "2026-01-01,Acme,7,10,")
    assert list_warnings(results) == ["duplicate", "", "duplicate"]


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize(
    ("second_date", "expected"), [("2026-03-26", "split"), ("2026-04-01", "split"), ("2026-04-02", "")]
)
def test_window_excludes_a_payment_exactly_seven_days_earlier(ledgers, settings, second_date, expected, is_imported):
    settings.TIME_ZONE = "Europe/London"  # The clocks go forward on 29 March.
    rows = ["2026-03-26,Other,X,1,", "2026-03-26,Acme,A-100,3000,", f"{second_date},Acme,B-755,3100,"]
    if is_imported:
        ledgers.import_rows(rows.pop(1))
    assert list_warnings(ledgers.simulate_rows(*rows))[-1] == expected


def test_denied_row_is_not_paid_and_stored_proposals_count_in_totals(ledgers):
    ledgers.add_total_rule(1000)
    ledgers.propose("Other", "X", 500)
    day = timezone.localdate() + timedelta(days=1)
    results = ledgers.simulate_rows(f"{day},Acme,A,600,", f"{day},Bolt,B,500,", f"{day},Cog,C,1,")
    assert [result["outcome"] for result in results] == ["deny", "allow", "deny"]


def test_imported_ledger_is_not_its_own_duplicate(ledgers):
    before = ledgers.simulate_rows(*ROWS)
    ledgers.import_rows(*ROWS)
    assert ledgers.simulate_rows(*ROWS) == before
    [later] = ledgers.simulate_rows("2026-06-01,Acme Ltd,INV-050,70,GB22BBBB2222")
    assert (later["flags"], later["earlier_payment"]) == ("duplicate", "imported")


def test_stored_proposal_is_an_earlier_payment_unless_it_is_the_row(ledgers, api):
    paid = api.file_receipt(api.claim(ledgers.propose("Acme", "A-1", 100)))
    [same] = ledgers.simulate_rows(f"{timezone.localdate()},Acme,A-1,100,")
    [later] = ledgers.simulate_rows(f"{timezone.localdate() + timedelta(days=30)},Acme,A-1,100,")
    assert (same["outcome"], later["flags"], later["earlier_payment"]) == ("allow", "duplicate", paid["id"])


def test_step_over_its_limit_is_counted_in_the_queue_to_which_it_escalates(ledgers, api):
    api.apply_setup({"queues": [{"name": "managers", "limit": {"GBP": 10000}, "escalates_to": "controllers"}]})
    results = ledgers.simulate_rows("2026-01-05,Acme,A,9000,", "2026-01-05,Bolt,B,20000,")
    assert [result["queues"] for result in results] == ["managers", "controllers"]


def test_output_keeps_formulas_as_text(ledgers):
    [result] = ledgers.simulate_rows("2026-01-05,=1+1,@SUM(A1),-5,")
    assert (result["counterparty"], result["reference"], result["amount"]) == ("'=1+1", "'@SUM(A1)", "-5")


def test_output_does_not_overwrite_the_ledger(ledgers):
    with pytest.raises(CommandError, match="would overwrite"):
        ledgers.simulate_rows(*ROWS, options=["--output", str(ledgers.path)])
