import os
from collections import Counter

import pytest

from benchmarks.faults.checks import DatabaseSnapshot, find_violations
from benchmarks.faults.ledger import LedgerLine
from benchmarks.faults.plan import ExpenseClaim
from benchmarks.faults.running import KILL_TARGETS, run_fault_injection


@pytest.mark.skipif(not os.environ.get("SAYSO_TEST_DATABASE_URL"), reason="runs when PostgreSQL is selected")
@pytest.mark.timeout(400)
def test_killed_processes_cause_no_lost_write_and_no_double_payment(tmp_path):
    result = run_fault_injection(output_directory=tmp_path, seed=1, proposals=200, kills=len(KILL_TARGETS))
    assert {name: keys for name, keys in result.violations.items() if keys} == {}
    assert result.is_log_verified, result.verifier_output
    assert set(result.kills) == set(KILL_TARGETS) and result.payment_count > 100


CLAIM = ExpenseClaim("K", "north-bot", "edited", 9000, resume=False)
DECIDING, DECIDED = LedgerLine("deciding", "K", "mei", None), LedgerLine("decided", "K", "mei", "edit")
PAID = LedgerLine("paid", "K", "north-bot-1", CLAIM.payable_arguments)


@pytest.mark.parametrize(
    ("lines", "state", "expected_violations"),
    [
        ([DECIDING, DECIDED, PAID], "succeeded", []),
        ([DECIDING, PAID, PAID], "succeeded", ["paid twice"]),
        ([PAID, DECIDING], "succeeded", ["paid unapproved"]),
        ([DECIDING, PAID._replace(data=CLAIM.arguments)], "succeeded", ["paid differently from the approval"]),
        ([DECIDING, PAID, DECIDED._replace(who="omar")], "succeeded", ["acknowledged write lost"]),
        (
            [DECIDING, PAID, LedgerLine("proposed", "K", "north-bot-1", "another id")],
            "succeeded",
            ["acknowledged write lost"],
        ),
        ([DECIDING], "unknown", ["stuck"]),
        ([DECIDING, PAID], "failed", ["record differs from the ledger"]),
    ],
)
def test_checks_detect_each_kind_of_violation(lines, state, expected_violations):
    edits, events = Counter([("K", "mei", "edit")]), Counter([("K", "proposal.created"), ("K", "proposal.claimed")])
    stored = DatabaseSnapshot({"K": "id"}, {"K": state}, edits, events, edits, [])
    assert [name for name, keys in find_violations({"K": CLAIM}, lines, stored).items() if keys] == expected_violations
