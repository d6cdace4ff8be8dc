"""Compensating proposals."""

from tests.support.admin_pages import AdminPages


def execute_compensation(api, compensation, outcome="succeeded"):
    api.decide(compensation, "omar")
    api.claim(compensation)
    api.file_receipt(compensation, outcome)


def list_pending_proposals(api):
    return api.send_request("expense-bot", "GET", "proposals?state=pending")["results"]


def test_compensation_always_requires_review_and_only_one_is_live(api):
    api.update_action("reclaim_expense", risk="harmless")
    paid = api.pay()
    compensation = api.post_operation("expense-bot", "rollback", paid)
    assert (compensation["state"], compensation["compensates"], compensation["resume"]) == ("pending", paid["id"], True)
    assert compensation["arguments"] == {
        "proposal": paid["id"],
        "arguments": paid["arguments"],
        "result": paid["result"],
    }
    assert api.post_operation("mei", "rollback", paid)["id"] == compensation["id"]
    api.edit(compensation, "omar", expect=403, result="another")
    execute_compensation(api, compensation)
    assert api.get_proposal(paid)["state"] == "rolled_back"
    api.post_operation("mei", "rollback", paid, 409)


def test_run_rollback_goes_in_reverse_order_and_stops_at_a_failure(api):
    first, second = api.pay(run="r"), api.pay(run="r")
    mail = api.pay(run="r", action="send_mail", arguments={})
    third = api.pay(run="r")
    plan = api.send_request("mei", "POST", "runs/r/rollback", {"comment": "Wrong month."}, 200)
    assert plan["will_undo"] == [third["id"], second["id"], first["id"]]
    assert [step["proposal"] for step in plan["cannot_undo"]] == [mail["id"]]

    for original, outcome in ((third, "succeeded"), (second, "failed")):
        (compensation,) = list_pending_proposals(api)
        assert compensation["compensates"] == original["id"]
        execute_compensation(api, compensation, outcome)
    assert f"proposal {second['id']} is not undone" in api.get_proposal(compensation)["message"]
    assert list_pending_proposals(api) == []
    assert [api.get_proposal(step)["state"] for step in (first, second, third)] == [
        "succeeded",
        "succeeded",
        "rolled_back",
    ]

    api.send_request("mei", "POST", "runs/r/rollback", expect=200)
    assert "already undoes" in api.post_operation("expense-bot", "reopen", compensation, 409)["detail"]


def test_unknown_step_blocks_the_rollback_of_earlier_steps(api):
    paid, unknown = api.pay(run="r"), api.propose(100, run="r", claimant="first")
    api.file_receipt(unknown, "unknown")
    plan = api.send_request("expense-bot", "POST", "runs/r/rollback", expect=200)
    assert plan["results"] == [] and [step["proposal"] for step in plan["cannot_undo"]] == [unknown["id"], paid["id"]]


def test_step_completed_during_the_rollback_is_undone_before_earlier_steps(api):
    api.pay(run="r")
    running = api.propose(100, run="r", claimant="first")
    api.pay(run="r")
    (compensation,) = api.send_request("mei", "POST", "runs/r/rollback")["results"]
    api.file_receipt(running)
    execute_compensation(api, compensation)
    assert [proposal["compensates"] for proposal in list_pending_proposals(api)] == [running["id"]]


def test_plan_lists_only_steps_visible_to_the_caller(api):
    api.update_action("bonus", risk="irreversible", queue="controllers")
    paid, _hidden = api.pay(run="r"), api.propose(action="bonus", arguments={"to": "the CFO"}, run="r")
    plan = api.send_request("mei", "POST", "runs/r/rollback")
    assert (plan["will_undo"], plan["cannot_undo"]) == ([paid["id"]], [])


def create_failed_compensation(api):
    paid = api.pay()
    execute_compensation(api, failed := api.post_operation("mei", "rollback", paid), "failed")
    return paid, failed


def test_failed_compensation_message_describes_only_itself_after_a_later_success(api):
    paid, failed = create_failed_compensation(api)
    execute_compensation(api, later := api.post_operation("mei", "rollback", paid))
    assert api.get_proposal(paid)["state"] == "rolled_back"
    assert api.get_proposal(failed)["message"].endswith(f"So proposal {paid['id']} is not undone by this one.")
    assert api.get_proposal(later)["message"] == "It was done. Do not do it again."


def test_late_compensation_success_removes_the_not_undone_messages(api):
    paid, failed = create_failed_compensation(api)
    message = api.file_receipt(failed)["message"]
    assert "a receipt says that it succeeded" in message and "not undone" not in message
    assert "still stands" not in AdminPages(api).open_detail(paid).text
    api.post_operation("omar", "resolve", failed, outcome="succeeded", comment="The money is back.")
    assert api.get_proposal(paid)["state"] == "rolled_back"


def test_late_compensation_success_is_confirmed_only_after_the_next_is_cancelled(api):
    paid, failed = create_failed_compensation(api)
    second = api.post_operation("mei", "rollback", paid)
    api.file_receipt(failed)
    resolution = {"outcome": "succeeded", "comment": "The money is back."}
    assert "already undoes" in api.post_operation("omar", "resolve", failed, 409, **resolution)["detail"]
    api.post_operation("omar", "cancel", second)
    assert api.post_operation("omar", "resolve", failed, **resolution)["state"] == "succeeded"


def test_rolled_back_proposal_is_excluded_from_totals_and_duplicates(api):
    paid = api.pay(5000)
    execute_compensation(api, api.post_operation("mei", "rollback", paid))
    assert api.propose(arguments=paid["arguments"])["state"] == "approved"


def test_second_compensation_returns_to_review_if_the_first_reports_success(api):
    paid = api.pay()
    first = api.decide(api.post_operation("mei", "rollback", paid), "omar")
    api.claim(first)
    api.file_receipt(first, "failed")
    second = api.decide(api.post_operation("mei", "rollback", paid), "omar")
    api.file_receipt(first, "succeeded")
    returned = api.claim(second, expect=409)["proposal"]
    assert (returned["state"], returned["flags"]) == ("pending", ["duplicate"])
