"""A refund is never added to the total paid."""

import io
from datetime import timedelta

import openpyxl
import pytest
from django.utils import timezone

from sayso import verify
from tests.support.export_files import run_export, write_bundle


@pytest.fixture
def compensation(api):
    """Return the pending compensation, which has an amount, of a payment of 100. A payment of 30 also exists."""
    api.update_action("reclaim_expense", amount="arguments.amount", currency="arguments.currency")
    api.pay(30, key='"compensates":"x"')  # The key must not exclude it from the totals.
    return api.post_operation("mei", "rollback", api.pay(100))


def complete_compensation(api, compensation, method="receipt"):
    if method == "by hand":
        return api.decide(compensation, "omar", "take_over", result="Refunded.")
    api.claim(api.decide(compensation, "omar"))
    if method == "receipt":
        return api.file_receipt(compensation)
    api.file_receipt(compensation, "unknown")
    if method == "look-up":
        return api.post_operation("omar", "resolve", compensation, outcome="succeeded", comment="Refunded.")
    api.post_operation("omar", "resolve", compensation, outcome="failed", comment="Not refunded.")
    api.decide(api.post_operation("omar", "reopen", compensation), "omar", "take_over")
    api.file_receipt(compensation)
    return api.decide(compensation, "omar", "give_back")


@pytest.mark.parametrize("method", ["receipt", "by hand", "look-up", "given back"])
def test_verify_prints_rolled_back_total_separately(api, compensation, tmp_path, capsys, method):
    assert complete_compensation(api, compensation, method)["amount"] == "100"
    assert verify.main([str(write_bundle(tmp_path))]) == 0
    totals = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if "CNY" in line]
    assert totals == ["Proposed CNY 130", "Carried out CNY 130", "Rolled back CNY 100"]


def test_period_with_only_the_refund_has_no_carried_out_total(api, compensation, tmp_path, time_machine):
    write_bundle(tmp_path)
    time_machine.move_to(timezone.now() + timedelta(days=2))
    complete_compensation(api, compensation)
    manifest, _verifier = verify.verify_bundle(
        write_bundle(tmp_path, **{"from": str(timezone.now().date()), "tz": "UTC"})
    )
    assert manifest.totals == {"rolled_back": {"CNY": 100}}


def test_workbook_summary_lists_compensations_separately(api, compensation):
    complete_compensation(api, compensation)
    workbook = openpyxl.load_workbook(io.BytesIO(run_export("proposals.xlsx")))
    assert [line[1:] for line in workbook["Summary"].values if line[0] == "CNY"] == [
        ("all", 3, 230),
        ("rolled_back", 1, 100),
        ("succeeded", 1, 30),
        ("succeeded (undoes another)", 1, 100),
    ]
    assert {len(line) for line in workbook["proposals"].values} == {29}
