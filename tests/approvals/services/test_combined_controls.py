"""Controls that meet on one proposal: overriding rules, limits, restores, rollbacks and late receipts."""

import pytest

from agents.models import Agent
from approvals.configuration.edits import remove_queue
from approvals.configuration.restore import record_restore
from approvals.models import Queue
from audit.log import OPERATOR_ACTOR


def simulate_restore():
    record_restore(actor=OPERATOR_ACTOR, is_backup_current=False)
    Agent.objects.update(active=True)


def add_junior_queue(api, **settings):
    queue = {"name": "juniors", "deciders": ["juniors"], **settings}
    api.apply_setup({"users": [{"username": "sam", "groups": ["juniors"]}], "queues": [queue]})


def build_overriding_rule(queue):
    return {"name": "override", "then": "review", "steps": [{"queue": queue}], "overrides_risk": True}


def test_claim_asks_the_action_queue_once_an_overriding_rule_is_removed(api):
    add_junior_queue(api)
    api.update_action(rules=[build_overriding_rule("juniors")])
    proposal = api.decide(api.propose(15000), "sam")
    api.update_action(rules=[])
    assert api.claim(proposal, expect=409)["proposal"]["queue"] == "managers"
    api.claim(api.decide(proposal, "mei"))


def test_new_flag_is_reviewed_by_a_decider_whose_limit_covers_the_amount(api):
    api.update_action(rules=[build_overriding_rule("controllers")])
    proposal = api.decide(api.propose(900000), "omar")
    simulate_restore()
    assert api.decide(proposal, "mei", comment="Not paid.")["state"] == "pending"
    api.claim(api.decide(proposal, "omar", comment="Not paid."))


def test_run_rollback_waits_for_a_step_that_may_have_run(api):
    api.pay(1200, run="order")
    step = api.propose(1300, run="order")
    simulate_restore()
    response = api.send_request("expense-bot", "POST", "runs/order/rollback", {})
    assert (response["results"], response["cancelled"], len(response["cannot_undo"])) == ([], [], 2)
    assert api.load_row(step).state == "pending"


def test_compensation_is_refused_after_a_late_failure_of_its_original(api):
    original = api.pay(1200)
    compensation = api.decide(api.post_operation("expense-bot", "rollback", original), "omar")
    api.file_receipt(original, "failed")
    assert api.claim(compensation, expect=409)["proposal"]["state"] == "rejected"


def test_failed_compensation_cannot_be_reopened_after_a_late_failure_of_its_original(api):
    original = api.pay(1200)
    compensation = api.decide(api.post_operation("expense-bot", "rollback", original), "omar")
    api.claim(compensation)
    api.file_receipt(compensation, "failed")
    api.file_receipt(original, "failed")
    api.post_operation("expense-bot", "reopen", compensation, 409)
    assert api.load_row(compensation).state == "failed"


@pytest.mark.django_db(transaction=True)
def test_late_receipt_is_recorded_after_the_home_queue_is_removed(api):
    add_junior_queue(api, limit={"CNY": 1000}, escalates_to="managers")
    api.update_action(queue="juniors")
    proposal = api.claim(api.propose(1200))
    api.file_receipt(proposal, "unknown")
    api.post_operation("mei", "resolve", proposal, outcome="failed", comment="Not paid.")
    api.update_action(queue="managers")
    remove_queue(actor=OPERATOR_ACTOR, queue=Queue.objects.get(name="juniors"))
    assert api.file_receipt(proposal, "succeeded")["queue"] == "managers"
    assert api.load_row(proposal).alarm


def test_failure_before_a_take_over_does_not_dispute_its_success(api, advance_time):
    proposal = api.claim(api.decide(api.propose()))
    api.file_receipt(proposal, "failed")
    api.post_operation("expense-bot", "reopen", proposal)
    api.decide(proposal, "mei", "take_over")
    advance_time(days=10)
    api.post_operation("mei", "resolve", proposal, outcome="succeeded", comment="Paid.")
    api.post_operation("max", "resolve", proposal, 409, outcome="failed", comment="Not paid.")
    assert api.load_row(proposal).state == "succeeded"
