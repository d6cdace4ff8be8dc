"""The flag `split`."""

import pytest

from approvals.counterparties import splits
from tests.support.payables import RULES, get_warnings


def get_step_queues(api, proposal):
    return [step.queue for step in api.load_row(proposal).steps]


@pytest.mark.parametrize("changes", [{}, {"supplier": "ACME Limited"}, {"currency": "EUR"}, {"action": "pay_by_card"}])
def test_two_large_parts_are_a_split(payables, changes):
    payables.pay(4900)
    proposal = payables.propose(4900, **changes)
    assert (proposal["state"], get_warnings(proposal)) == ("pending", {"split"})


@pytest.mark.parametrize("amounts", [(4900, 2400), (2400, 4900), (2500, 2500), (4900, -4900), (20000, 4900)])
def test_other_pairs_are_no_split(payables, amounts):
    payables.pay(amounts[0])
    assert payables.propose(amounts[1])["state"] == "approved"


def test_part_leaves_the_window_after_seven_days(payables, advance_time):
    payables.pay(4900)
    advance_time(days=7, seconds=1)
    assert payables.propose(4900)["state"] == "approved"


def test_split_is_routed_as_its_sum(payables, api):
    assert get_step_queues(api, payables.pay(30000)) == ["default"]
    proposal = payables.propose(30001)
    assert (get_warnings(proposal), get_step_queues(api, proposal)) == ({"split"}, ["default", "controllers"])
    for username in ("mei", "omar"):
        api.decide(proposal, username, comment="Two orders.")
    assert api.claim(proposal)["state"] == "executing"


def test_sum_that_would_be_denied_is_reviewed(payables, api):
    ceiling = {"name": "ceiling", "when": [{"field": "amount", "op": ">", "value": {"GBP": 5000}}], "then": "deny"}
    api.update_action("pay_invoice", rules=[*RULES, ceiling])
    payables.pay(4900)
    assert payables.propose(4800)["state"] == "pending"


def test_detection_follows_a_lowered_limit(payables, api):
    small = {**RULES[0], "when": [{"field": "amount", "op": "<=", "value": {"GBP": 1000}}]}
    api.update_action("pay_invoice", rules=[small])
    assert [payables.propose(1000)["state"] for _ in range(5)] == ["approved", *["pending"] * 4]


def test_small_parts_are_stopped_at_five_times_the_limit(payables):
    assert [payables.propose(2000)["state"] for _ in range(14)] == [*["approved"] * 12, "pending", "pending"]
    assert payables.propose(1000)["state"] == "approved"


def test_threshold_of_a_rule_that_does_not_apply_raises_nothing(payables, api):
    when = [
        {"field": "amount", "op": ">", "value": {"GBP": 1000}},
        {"field": "agent", "op": "==", "value": "other-bot"},
    ]
    api.update_action("pay_invoice", rules=[*RULES, {"name": "other", "when": when, "then": "review"}])
    payables.pay(900)
    assert payables.propose(950)["state"] == "approved"


def test_split_is_left_out_of_batches_and_needs_a_comment(payables, api):
    payables.pay(4900)
    proposal = payables.propose(4800)
    body = {"decisions": [{"proposal": proposal["id"], "type": "approve", "revision": 1}]}
    assert api.send_request("mei", "POST", "decisions/batch", body)["results"][0]["problem"]["code"] == "flagged"
    assert api.decide(proposal, expect=422)["field"] == "comment"


def test_lowering_a_reviewed_amount_below_the_limit_is_no_split(payables, api):
    payables.pay(4900)
    edited = api.edit(payables.propose(5200), amount=4700)
    assert (edited["state"], get_warnings(edited)) == ("approved", set())


@pytest.mark.parametrize(("escalates_to", "queue"), [("controllers", "controllers"), (None, "default")])
def test_split_escalates_as_its_sum_would_but_is_never_stuck_by_it(payables, api, escalates_to, queue):
    api.apply_setup({"queues": [{"name": "default", "limit": {"GBP": 8000}, "escalates_to": escalates_to}]})
    payables.pay(4900)
    row = api.load_row(payables.propose(4800))
    assert (row.queue_id, row.stuck) == (queue, "")


def test_presence_threshold_sees_splits_credits_and_rates(payables, api):
    rates = {"base": "GBP", "rates": {"USD": "0.5"}, "valid_until": "2999-01-01"}
    api.apply_setup({"exchange_rates": rates, "queues": [{"name": "default", "reauthenticate_above": {"GBP": 8000}}]})
    payables.pay(4900)
    credit = payables.build_line(-8990, supplier="Initech", iban=None)
    offset_run = payables.propose_run(payables.build_line(9000, supplier="Globex", iban=None), credit)
    for proposal in (payables.propose(4800), offset_run, payables.propose(16002, currency="USD")):
        assert api.decide(proposal, comment="Fine.", expect=403)["code"] == "reauthentication_required"
    assert api.decide(payables.propose(16000, currency="USD"))["state"] == "approved"


@pytest.mark.parametrize(("earlier_amount", "is_minimum"), [(20000, False), (300000, True)])
def test_busy_counterparty_is_read_in_full_unless_its_latest_payments_decide(
    payables, api, monkeypatch, earlier_amount, is_minimum
):
    monkeypatch.setattr(splits, "INITIAL_ROW_LIMIT", 3)
    for amount in (30000, 4900, earlier_amount, 10):
        payables.propose(amount)
    row = api.load_row(payables.propose(4800))
    assert [(flag.total > 50000, flag.is_minimum) for flag in row.flags if flag.name == "split"] == [(True, is_minimum)]
    assert [step.queue for step in row.steps] == ["default", "controllers"]
