"""A proposal that is open in a backup may have been executed after the backup was made."""

from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

from approvals.services import deadlines
from tests.support.admin_pages import AdminPages


def restore_and_activate_agent(api):
    call_command("after_restore")
    api.apply_setup({"agents": [{"name": "expense-bot", "active": True}]})


def create_approved(api):
    return api.decide(api.propose())


def create_held(api):
    api.update_action("ship", risk="traceable", rules=[{"name": "wait", "then": "hold", "for": "10m"}])
    return api.propose(action="ship", arguments={})


def create_partially_approved(api):
    return api.decide(api.propose(60000))


@pytest.mark.parametrize(
    "create_proposal", [create_approved, create_held, create_partially_approved, lambda api: api.propose(100)]
)
def test_runnable_proposal_requires_individual_review(api, create_proposal, capsys):
    proposal = create_proposal(api)
    restore_and_activate_agent(api)
    assert "after the backup: 1." in capsys.readouterr().out
    current = api.claim(proposal, expect=409)["proposal"]
    assert current["state"] == "pending" and "restored" in current["flags"] and "may have run" in current["message"]
    username = "omar" if current["queue"] == "controllers" else "mei"
    assert api.decide(current, username, expect=422)["field"] == "comment"
    batch = {"decisions": [{"proposal": current["id"], "type": "approve", "revision": 1}]}
    assert api.send_request(username, "POST", "decisions/batch", batch)["results"][0]["problem"]["code"] == "flagged"


def test_reviewed_proposal_is_claimable_until_next_restore(api):
    first, second = create_approved(api), create_approved(api)
    restore_and_activate_agent(api)
    for proposal in (first, second):
        api.decide(proposal, comment="Not on the bank statement.")
    api.claim(first)
    restore_and_activate_agent(api)
    api.claim(second, expect=409)
    assert api.claim(first, expect=409)["proposal"]["state"] == "unknown"
    assert api.file_receipt(first)["state"] == "succeeded"


def test_expired_proposal_is_flagged_on_reopen_and_others_are_unchanged(api, time_machine):
    expired, paid = create_approved(api), api.pay()
    time_machine.move_to(timezone.now() + timedelta(days=8))
    deadlines.process_deadlines(deadlines.get_due_proposal_ids())
    question = api.propose(question="Which?")
    restore_and_activate_agent(api)
    assert "restored" in api.post_operation("expense-bot", "reopen", expired)["flags"]
    assert (api.get_proposal(paid), api.get_proposal(question)) == (paid, question)
    call_command("end_restore_review", "--agent", "expense-bot")
    assert api.propose(100)["state"] == "approved"


def test_take_over_records_executed_payment_and_its_result(api):
    proposal = create_approved(api)
    restore_and_activate_agent(api)
    detail_page = AdminPages(api).open_detail(proposal)
    assert "It may have run already." in detail_page.text
    detail_page.press_button("Take over", comment="On the statement.").press_button("I have done it", result="T-77")
    assert (api.get_proposal(proposal)["state"], api.get_proposal(proposal)["result"]) == ("taken_over", "T-77")


def test_agent_page_explains_review_until_it_is_ended(api):
    for _ in range(2):
        call_command("after_restore")
    page = AdminPages(api).open_page("pat", "agents/named/expense-bot/")
    assert "it can be paid a second time" in page.text
    next_page = page.press_button("Start it again").press_button("Stop this agent")
    assert "it can be paid a second time" in next_page.text
    next_page = next_page.press_button("End the review")
    assert "If its key has leaked" in next_page.text and "second time" not in next_page.text


def test_take_over_is_allowed_even_if_action_disables_it(api):
    api.update_action(decisions=["approve", "reject"])
    proposal = create_approved(api)
    restore_and_activate_agent(api)
    assert api.decide(proposal, type="take_over", comment="It ran.", result="T-77")["state"] == "taken_over"
