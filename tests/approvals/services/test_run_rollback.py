"""Rolling back a run stops its steps that have not started."""

from functools import partial

import pytest

from approvals.models import Proposal
from tests.support.admin_pages import AdminPages
from tests.support.api_client import run_concurrently


def roll_back_run(api, caller="mei", expect=200):
    return api.send_request(caller, "POST", "runs/r/rollback", {"comment": "Wrong month."}, expect)


def get_states(api, *proposals):
    return [api.get_proposal(proposal)["state"] for proposal in proposals]


def propose_hidden_step(api):
    api.update_action("bonus", risk="irreversible", queue="controllers")
    return api.decide(api.propose(action="bonus", arguments={"to": "the CFO"}, run="r"), "omar")


@pytest.mark.parametrize("caller", ["mei", "expense-bot"])
def test_run_rollback_cancels_unclaimed_steps(api, caller):
    api.update_action("send", risk="harmless", queue="managers", rules=[{"name": "wait", "then": "hold", "for": "10m"}])
    paid = api.pay(run="r")
    steps = [
        api.propose(100, run="r"),
        api.propose(run="r"),
        api.propose(action="send", arguments={}, run="r"),
        api.propose(question="Which month?", run="r"),
    ]
    unrelated = [api.propose(100, run="s"), api.propose(100, run="r", agent="other-bot", action="send")]
    response = api.send_request(caller, "POST", "runs/r/rollback?agent=expense-bot", {"comment": "Wrong month."}, 200)
    api.claim(steps[0], expect=409)
    assert get_states(api, *steps, *unrelated) == [*["cancelled"] * 4, "approved", "held"]
    assert response["cancelled"] == [step["id"] for step in steps]
    assert (response["will_undo"], response["cannot_undo"], response["cancelled_count"]) == ([paid["id"]], [], 4)
    assert "Wrong month." in api.get_proposal(steps[0])["message"]


def test_steps_in_other_queues_are_cancelled_but_only_counted(api):
    api.pay(run="r")
    hidden = propose_hidden_step(api)
    response = roll_back_run(api)
    assert get_states(api, hidden) == ["cancelled"]
    assert (response["cancelled"], response["cancelled_count"]) == ([], 1)


def test_open_steps_are_cancelled_even_if_nothing_can_be_undone_yet(api):
    api.pay(run="r")
    api.propose(100, run="r", claimant="first")
    approved = api.propose(100, run="r")
    roll_back_run(api, "ada", 403)
    assert get_states(api, approved) == ["approved"]
    assert roll_back_run(api)["results"] == []
    assert get_states(api, approved) == ["cancelled"]


def test_refused_rollback_cancels_nothing(api):
    api.pay(run="r")
    hidden = propose_hidden_step(api)
    roll_back_run(api, "omar", 403)
    assert get_states(api, hidden) == ["approved"]


def test_repeated_rollback_returns_the_same_compensation(api):
    api.pay(run="r")
    [compensation] = roll_back_run(api, "expense-bot")["results"]
    assert roll_back_run(api, "expense-bot")["results"] == [compensation]


def test_new_steps_are_denied_until_the_rollback_ends(api):
    api.update_action("read_ledger", risk="harmless")
    failed = api.file_receipt(api.propose(100, run="r", claimant="first"), "failed")
    reserved = api.decide(api.propose(run="r"), type="take_over")
    api.pay(run="r")
    [compensation] = roll_back_run(api)["results"]

    proposed = api.propose(100, run="r", claimant="first")
    assert (proposed["state"], proposed["claimed"]) == ("rejected", False)
    assert "being rolled back" in proposed["message"]
    assert "being rolled back" in api.post_operation("mei", "reopen", failed, 409)["detail"]
    api.decide(api.decide(reserved, type="give_back"))
    assert api.claim(reserved, expect=409)["proposal"]["state"] == "rejected"
    assert api.propose(action="read_ledger", arguments={}, run="r")["state"] == "approved"
    assert api.propose(question="Which account?", run="r")["state"] == "pending"
    assert api.propose(100, run="r", agent="other-bot")["state"] == "approved"

    api.file_receipt(api.claim(api.decide(compensation, "omar")))
    assert api.propose(100, run="r")["state"] == "approved"


def test_single_step_rollback_leaves_its_run_open(api):
    paid, approved = api.pay(run="r"), api.propose(100, run="r")
    api.post_operation("mei", "rollback", paid)
    api.claim(approved)
    assert api.propose(100, run="r")["state"] == "approved"


def test_rollback_page_lists_the_steps_to_cancel_and_reports_the_result(api):
    paid, approved = api.pay(run="r"), api.propose(100, run="r", claim={"employee": "Bo"})
    propose_hidden_step(api)
    forbidden = AdminPages(api).open_detail(paid, "ada", "run/rollback/")
    assert "Ask for the rollback" not in forbidden.buttons and "You have no right" in forbidden.text
    page = AdminPages(api).open_detail(paid, page="run/rollback/")
    assert page.text.index("Will be cancelled at once") < page.text.index("to Bo")
    assert "1 open step that you may not see" in page.text and "Cannot be undone" not in page.text
    assert "2 proposals are cancelled." in page.press_button("Ask for the rollback", comment="Wrong month.").text
    assert get_states(api, approved) == ["cancelled"]


def test_rollback_page_is_stale_once_a_step_to_cancel_is_claimed(api):
    approved, paid = api.propose(100, run="r"), api.pay(run="r")
    page = AdminPages(api).open_detail(paid, page="run/rollback/")
    api.claim(approved)
    assert page.press_button("Ask for the rollback", comment="Wrong month.").status == 409


@pytest.mark.django_db(transaction=True)
def test_concurrent_rollback_and_claim_have_one_winner(api):
    api.get_key("mei")
    for run in "abcdef":
        paid, approved = api.pay(run=run), api.propose(100, run=run)
        response, claim = run_concurrently(
            [
                partial(api.send_request, "mei", "POST", f"runs/{run}/rollback", expect=200),
                partial(api.claim, approved, expect=None),
            ]
        )
        is_compensating = Proposal.objects.filter(compensates=paid["id"]).exists()
        assert (claim.status, response["cancelled"], is_compensating) in [
            (200, [], False),
            (409, [approved["id"]], True),
        ]
