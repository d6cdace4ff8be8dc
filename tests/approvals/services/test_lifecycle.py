"""The main lifecycle: propose, decide, claim, receipt."""

from decimal import Decimal

import pytest


def test_allowed_proposal_is_claimed_in_the_same_request(api):
    proposal = api.propose(1200, claimant="first")
    assert (proposal["state"], proposal["claimed"], proposal["decisions"]) == ("executing", True, [])
    assert api.file_receipt(proposal, result={"transfer": "T-1"})["result"] == {"transfer": "T-1"}
    assert api.get_event_names(proposal) == ["created", "claimed", "succeeded"]


def test_reviewed_proposal_waits_for_approval_and_is_claimed_once(api):
    proposal = api.propose(8500, claim={"employee": "Li Si"}, claimant="first")
    assert (proposal["state"], proposal["queue"], proposal["claimed"]) == ("pending", "managers", False)
    assert proposal["summary"] == "Pay CNY 8,500.00 to Li Si for travel"
    assert api.claim(proposal, expect=409)["code"] == "wrong_state"

    assert api.decide(proposal)["state"] == "approved"
    assert api.claim(proposal)["claimed"]
    assert api.claim(proposal)["claimed"], "the winner's retry gets the same response"
    assert api.claim(proposal, "second", expect=409)["code"] == "already_claimed"
    assert api.file_receipt(proposal)["state"] == api.file_receipt(proposal)["state"] == "succeeded"
    assert api.claim(proposal, expect=409)["proposal"]["state"] == "succeeded"
    assert api.get_event_names(proposal) == ["created", "approved", "claimed", "succeeded"]


def test_claim_returns_the_edited_arguments(api):
    proposal = api.propose(8500)
    edited = api.edit(proposal, amount=Decimal("8000.50"), comment="No minibar.")
    assert (edited["state"], edited["revision"], edited["decisions"][0]["revision"]) == ("approved", 2, 1)
    claimed = api.claim(proposal)
    assert claimed["arguments"]["amount"] == Decimal("8000.50")
    assert "edited" in claimed["message"] and "No minibar." in claimed["message"]
    assert [revision.arguments["amount"] for revision in api.load_row(proposal).revisions.order_by("number")] == [
        8500,
        Decimal("8000.50"),
    ]


def test_rejection_comment_is_returned_to_the_agent(api):
    proposal = api.propose()
    assert api.decide(proposal, type="reject", comment=" ", expect=422)["field"] == "comment"
    api.decide(proposal, type="reject", comment="No receipt.")
    assert "No receipt." in api.claim(proposal, expect=409)["proposal"]["message"]


def test_repeated_key_returns_the_same_proposal_after_an_edit(api):
    arguments = api.build_expense_arguments(Decimal("8500.0"))
    first = api.propose(key="EXP-2", arguments=arguments)
    api.edit(first, amount=8000)
    repeat = api.propose(key="EXP-2", arguments={**dict(reversed(arguments.items())), "amount": 8500}, expect=200)
    assert (repeat["id"], repeat["arguments"]["amount"]) == (first["id"], 8000)
    assert api.propose(key="EXP-2", arguments=arguments, agent="other-bot")["id"] != first["id"]


@pytest.mark.parametrize("change", [{"action": "other"}, {"arguments": {"amount": 1}}])
def test_key_reuse_with_different_content_is_refused(api, change):
    call = {"key": "EXP-2", "action": "pay_expense", "arguments": api.build_expense_arguments()}
    api.propose(**call)
    assert api.propose(**{**call, **change}, expect=409)["code"] == "key_reused"


def test_checkpoint_is_returned_only_to_the_agent(api):
    checkpoint = {"version": 3, "state": {"next": "file", "paid": [Decimal("1.10")]}}
    proposal = api.propose(checkpoint=checkpoint)
    assert api.decide(proposal)["checkpoint"] is None
    assert api.get_proposal(proposal)["checkpoint"] == checkpoint
    pulled = api.send_request("expense-bot", "POST", "resumptions/pull")["results"]
    assert [(resumption["proposal"]["state"], resumption["proposal"]["checkpoint"]) for resumption in pulled] == [
        ("approved", checkpoint)
    ]


def test_answered_question_cannot_be_claimed(api):
    question = api.propose(question="Which cost centre?", answer_schema={"enum": ["R&D", "Sales"]})
    assert api.decide(question, expect=403)["code"] == "not_allowed"
    assert api.decide(question, type="answer", result="Legal", expect=422)["field"] == "result"
    answered = api.decide(question, type="answer", result="Sales")
    assert (answered["state"], answered["result"], answered["action"]) == ("answered", "Sales", None)
    api.claim(question, expect=409)


def test_take_over_reserves_the_proposal_and_then_records_the_result(api):
    proposal = api.propose()
    assert api.decide(proposal, type="take_over")["reserved_by"] == "mei"
    assert api.claim(proposal, expect=409)["code"] == "wrong_state"
    api.decide(proposal, "max", "take_over", result="mine", expect=409)
    assert api.decide(proposal, type="give_back")["state"] == "pending"
    api.decide(proposal, "max", "take_over")
    done = api.decide(proposal, "max", "take_over", result={"transfer": "by hand"})
    assert (done["state"], done["result"]) == ("taken_over", {"transfer": "by hand"})
    api.claim(proposal, expect=409)


def test_deactivated_agent_can_only_file_receipts(api):
    running, approved = api.propose(100, claimant="first"), api.propose(100)
    api.apply_setup({"agents": [{"name": "expense-bot", "active": False}]})
    assert api.propose(expect=403)["code"] == api.claim(approved, expect=403)["code"] == "agent_inactive"
    assert api.file_receipt(running)["state"] == "succeeded"
