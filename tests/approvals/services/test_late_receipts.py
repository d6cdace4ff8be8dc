"""Receipts that arrive after the proposal has left the state `executing`."""

import pytest

from approvals.services import receipts
from approvals.services.erasure import erase_proposals
from approvals.services.receipts import clear_alarm
from audit.log import OPERATOR_ACTOR
from tests.support.export_files import export_rows


@pytest.fixture
def resolved_failure(api, advance_time):
    """Return a proposal whose receipt timed out, and which a user then resolved as failed."""
    proposal = api.propose(100, claimant="first", resume=True)
    advance_time(hours=1)
    return api.post_operation("mei", "resolve", proposal, outcome="failed", comment="Not on the statement.")


def test_late_success_closes_an_unclaimed_reopened_proposal(api, resolved_failure):
    api.decide(api.post_operation("mei", "reopen", resolved_failure))
    assert api.file_receipt(resolved_failure)["state"] == "succeeded"
    api.claim(resolved_failure, "second", expect=409)
    assert not api.load_row(resolved_failure).alarm


def test_late_success_after_a_second_claim_raises_an_alarm(api, resolved_failure):
    api.decide(api.post_operation("mei", "reopen", resolved_failure))
    api.claim(resolved_failure, "first", expect=409)
    api.claim(resolved_failure, "second")
    assert api.file_receipt(resolved_failure, claimant="first")["state"] == "executing"
    assert api.load_row(resolved_failure).alarm and api.get_event_names(resolved_failure)[-1] == "alarm"


def test_late_success_after_a_resolved_failure_raises_an_alarm_and_blocks_reopening(api, resolved_failure):
    assert "contradicted" in api.file_receipt(resolved_failure)["message"]
    assert "cannot be run again" in api.post_operation("mei", "reopen", resolved_failure, 409)["detail"]


def test_receipt_is_accepted_only_from_a_claimant(api):
    api.file_receipt(api.propose(100), expect=409)
    assert (
        api.file_receipt(api.propose(100, claimant="first"), claimant="second", expect=409)["code"] == "already_claimed"
    )


def test_reported_success_counts_as_paid_after_the_alarm_is_cleared(api, resolved_failure):
    api.file_receipt(resolved_failure)
    receipts.clear_alarm(
        by=api.get_user("mei"), via="admin", proposal_id=resolved_failure["id"], comment="The bank paid."
    )
    assert "a receipt says that it succeeded" in api.file_receipt(resolved_failure)["message"]
    assert api.get_event_names(resolved_failure).count("alarm") == 1
    assert "duplicate" in api.propose(arguments=resolved_failure["arguments"])["flags"]


def test_late_success_during_a_reservation_closes_the_proposal_on_give_back(api, resolved_failure):
    api.decide(api.post_operation("mei", "reopen", resolved_failure), type="take_over")
    api.file_receipt(resolved_failure)
    assert api.decide(resolved_failure, type="give_back")["state"] == "succeeded"


def test_late_success_supersedes_the_failure_resumption(api, resolved_failure):
    api.post_operation("mei", "reopen", resolved_failure)
    api.file_receipt(resolved_failure)
    pulled = api.send_request("expense-bot", "POST", "resumptions/pull")["results"]
    assert [resumption["proposal"]["state"] for resumption in pulled] == ["succeeded"]


def test_late_receipt_supplies_a_missing_result(api, advance_time):
    proposal = api.propose(100, claimant="first")
    advance_time(hours=1)
    api.post_operation("mei", "resolve", proposal, outcome="succeeded", comment="On the statement.")
    assert api.file_receipt(proposal, result={"transfer": "T-9"})["result"] == {"transfer": "T-9"}


def test_timed_out_take_over_is_resolved_only_by_a_user(api, advance_time):
    proposal = api.decide(api.propose(), type="take_over")
    advance_time(days=6)
    assert (
        api.post_operation("expense-bot", "resolve", proposal, 409, outcome="failed")["proposal"]["reserved_by"]
        == "mei"
    )
    assert api.decide(proposal, type="take_over", result="by hand")["state"] == "taken_over"


def test_disputed_compensation_is_not_created_again(api, advance_time):
    paid = api.pay()
    compensation = api.claim(api.decide(api.post_operation("mei", "rollback", paid), "omar"))
    advance_time(hours=1)
    api.post_operation("omar", "resolve", compensation, outcome="failed", comment="Not on the statement.")
    api.file_receipt(compensation)
    assert api.post_operation("expense-bot", "rollback", paid)["id"] == compensation["id"]


@pytest.mark.parametrize("final_state", ["failed", "rejected", "cancelled", "expired"])
def test_late_success_confirmed_by_a_decider_can_be_rolled_back(api, resolved_failure, advance_time, final_state):
    if final_state != "failed":
        api.post_operation("mei", "reopen", resolved_failure)
        {
            "rejected": lambda: api.decide(resolved_failure, type="reject"),
            "cancelled": lambda: api.post_operation("expense-bot", "cancel", resolved_failure),
            "expired": lambda: [advance_time(days=6), advance_time(days=6)],
        }[final_state]()
    resolution = {"outcome": "succeeded", "comment": "It is on the statement."}
    api.post_operation("mei", "resolve", resolved_failure, 409, **resolution)  # No receipt has reported success yet.
    assert api.file_receipt(resolved_failure, result={"transfer": "T-9"})["state"] == final_state
    assert "only a user" in api.post_operation("expense-bot", "resolve", resolved_failure, 409, **resolution)["detail"]
    api.post_operation("ada", "resolve", resolved_failure, 403, **resolution)
    assert api.post_operation("mei", "resolve", resolved_failure, 422, outcome="succeeded")["field"] == "comment"
    assert (
        api.post_operation("mei", "resolve", resolved_failure, 422, **resolution | {"outcome": "failed"})["field"]
        == "outcome"
    )
    assert api.post_operation("mei", "resolve", resolved_failure, **resolution)["state"] == "succeeded"
    assert not api.load_row(resolved_failure).alarm
    assert [(row["state"], row["receipt"]) for row in export_rows("proposals.jsonl")] == [
        ("succeeded", '{"transfer":"T-9"}')
    ]
    assert api.post_operation("mei", "rollback", resolved_failure)["arguments"]["result"] == {"transfer": "T-9"}


def test_confirmation_keeps_the_alarm_if_another_revision_ran(api, resolved_failure):
    api.post_operation(
        "expense-bot", "cancel", api.edit(api.post_operation("mei", "reopen", resolved_failure), amount=50)
    )
    api.file_receipt(resolved_failure)
    assert (
        api.post_operation("mei", "resolve", resolved_failure, outcome="succeeded", comment="Paid.")["state"]
        == "succeeded"
    )
    assert api.load_row(resolved_failure).alarm


def test_unconfirmed_late_success_blocks_the_run_rollback(api):
    paid, disputed = api.pay(run="r"), api.propose(100, run="r", claimant="first")
    api.file_receipt(disputed, "failed")
    api.file_receipt(disputed)
    plan = api.send_request("mei", "POST", "runs/r/rollback", expect=200)
    assert [step["proposal"] for step in plan["cannot_undo"]] == [disputed["id"], paid["id"]]


def test_false_late_receipt_blocks_the_run_rollback_until_its_alarm_is_cleared(api):
    paid, disputed = api.pay(run="r"), api.propose(100, run="r", claimant="first")
    api.file_receipt(disputed, "failed")
    api.file_receipt(disputed)
    assert api.send_request("mei", "POST", "runs/r/rollback")["will_undo"] == []
    clear_alarm(by=api.get_user("mei"), via="admin", proposal_id=disputed["id"], comment="The bank has no record.")
    assert api.send_request("mei", "POST", "runs/r/rollback")["will_undo"] == [paid["id"]]


def test_late_success_confirmation_stores_no_content_on_an_erased_proposal(api):
    proposal = api.propose(100, claimant="first")
    api.file_receipt(proposal, "failed")
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[proposal["id"]], reason="Asked for.")
    api.file_receipt(proposal, result={"transfer": "T-1"})
    resolved = api.post_operation("mei", "resolve", proposal, outcome="succeeded", comment="It is on Li Si's account.")
    assert (resolved["state"], resolved["comment"], resolved["result"]) == ("succeeded", "", None)
