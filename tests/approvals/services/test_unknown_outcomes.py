"""A call that repeats one whose outcome is or was unknown is flagged. All names and figures are fictional."""

from datetime import timedelta

import pytest
from django.utils import timezone

from approvals.configuration.edits import get_entry, remove_action
from approvals.services import deadlines
from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR

ARGUMENTS = {"supplier": "Acme Ltd", "amount": 2400, "memo": "January rent"}
MONEY_SETTINGS = {"risk": "traceable", "amount": "amount", "fixed_currency": "GBP", "counterparty": "supplier"}
ACTION_SETTINGS = {
    "unclassified": None,
    "non-money": {"risk": "traceable"},
    "money without a counterparty": MONEY_SETTINGS | {"counterparty": []},
    "money": MONEY_SETTINGS,
    "money with a reference": MONEY_SETTINGS | {"reference": "invoice"},
}


@pytest.fixture(params=ACTION_SETTINGS)
def any_policy(request, api):
    if settings := ACTION_SETTINGS[request.param]:
        api.update_action("pay", **settings)


def propose_payment(api, base=ARGUMENTS, **changes):
    return api.propose(action="pay", arguments=base | changes)


def start_execution(api, proposal):
    if proposal["state"] == "pending":
        api.decide(proposal, comment="Checked.")
    return api.claim(proposal)


def create_unknown(api, base=ARGUMENTS, **changes):
    return api.file_receipt(start_execution(api, propose_payment(api, base, **changes)), "unknown")


def resolve_outcome(api, proposal, outcome="failed"):
    return api.post_operation("expense-bot", "resolve", proposal, outcome=outcome)


def get_duplicated_id(api, proposal):
    """Return the id of the proposal that the `duplicate` flag names, or None without that flag."""
    return next((flag.earlier for flag in api.load_row(proposal).flags if flag.name == "duplicate"), None)


def is_duplicate(api, base=ARGUMENTS, **changes):
    """Propose a call, cancel it so that no later call can duplicate it, and return whether it was flagged."""
    proposal = propose_payment(api, base, **changes)
    api.post_operation("expense-bot", "cancel", proposal)
    return "duplicate" in proposal["flags"] and proposal["state"] == "pending"


@pytest.mark.parametrize("resolution", [None, "failed", "succeeded"])
def test_repeat_is_flagged_regardless_of_free_text(api, any_policy, resolution):
    first = create_unknown(api)
    if resolution:
        resolve_outcome(api, first, resolution)
    variants = [
        {},
        {"memo": "Rent"},
        {"memo": None},
        {"amount": "2400.00"},
        {"amount": "2,400.00", "supplier": "ACME LTD.", "memo": "Rent for January, second attempt"},
        {"idempotency_key": "b7"},
    ]
    assert [changes for changes in variants if not is_duplicate(api, **changes)] == []
    repeat = api.propose(action="pay", arguments=ARGUMENTS, agent="other-bot")
    assert get_duplicated_id(api, repeat) == first["id"]
    assert api.decide(repeat, expect=422)["field"] == "comment"


def test_different_amount_or_payee_is_not_flagged(api, any_policy):
    create_unknown(api)
    variants = [{"amount": 2401}, {"amount": -2400}, {"amount": 24}, {"supplier": "Globex Trading Ltd"}]
    assert [changes for changes in variants if is_duplicate(api, **changes)] == []


@pytest.mark.parametrize("policy", ["unclassified", "non-money", "money with a reference"])
def test_different_invoice_is_not_flagged(api, policy):
    api.update_action("pay", **ACTION_SETTINGS[policy] or {})
    resolve_outcome(api, create_unknown(api, invoice="INV 1"))
    assert not is_duplicate(api, invoice="INV 2")
    assert is_duplicate(api, invoice="inv-1")


@pytest.mark.parametrize(("first_invoice", "second_invoice"), [("INV-1", None), (None, "INV-1"), (None, None)])
def test_same_counterparty_and_amount_are_flagged_unless_both_have_a_reference(api, first_invoice, second_invoice):
    api.update_action("pay", **ACTION_SETTINGS["money with a reference"])
    resolve_outcome(api, create_unknown(api, invoice=first_invoice, channel="bacs"))
    assert is_duplicate(api, invoice=second_invoice, channel="chaps")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"to": "a@example.com", "body": "Hello"}, {"to": "a@example.com", "body": "Hi"}, True),
        ({"to": "a@example.com", "body": "Hello"}, {"to": "b@example.com", "body": "Hello"}, False),
        ({"lines": [{"sum": 5, "lineNote": "a"}]}, {"lines": [{"sum": "5.0", "lineNote": "b"}]}, True),
        ({"lines": [{"sum": 5}, {"sum": 6}]}, {"lines": [{"sum": 6}, {"sum": 5}]}, True),
        ({"lines": [{"sum": 5}]}, {"lines": [{"sum": 5}, {"sum": 5}]}, False),
        ({"sum": 5, "zweck": "Miete Januar"}, {"sum": 5, "zweck": "Miete für Januar"}, True),
        ({"收款人": "示例贸易有限公司", "备注": "房租"}, {"收款人": "示例贸易有限公司", "备注": "一月房租"}, True),
        ({"收款人": "示例贸易有限公司"}, {"收款人": "虚构物流有限公司"}, False),
        ({"message_id": "m1"}, {"message_id": "m2"}, False),
        ({"command": "git push origin"}, {"command": "git status -s"}, False),
        ({"urgent": True}, {"urgent": False}, False),
        ({"sum": 10**40 + 1}, {"sum": 10**40 + 2}, False),
    ],
)
def test_free_text_is_recognized_without_a_policy(api, first, second, expected):
    create_unknown(api, first)
    assert is_duplicate(api, second) == expected


def test_policy_determines_which_arguments_are_free_text(api):
    api.update_action("pay", risk="traceable", free_edit=["tag"], counterparty="title")
    create_unknown(api, title="Acme Ltd", tag="a")
    assert is_duplicate(api, title="Acme Ltd", tag="b")
    assert not is_duplicate(api, title="Globex Ltd", tag="a")


def test_harmless_action_or_definite_failure_is_not_flagged(api):
    api.update_action("pay", risk="harmless")
    create_unknown(api)
    assert propose_payment(api)["state"] == "approved"
    api.update_action("pay", risk="traceable")
    assert is_duplicate(api)
    api.file_receipt(start_execution(api, propose_payment(api, amount=1)), "failed")
    assert not is_duplicate(api, amount=1)


@pytest.mark.parametrize("unknown_index", [0, 1])
def test_claim_detects_an_outcome_that_became_unknown_after_the_approval(api, any_policy, unknown_index):
    proposals = [propose_payment(api, memo=memo) for memo in ("January rent", "Rent for January")]
    for proposal in proposals:
        if proposal["state"] == "pending":
            api.decide(proposal)
    unknown = api.file_receipt(api.claim(proposals.pop(unknown_index)), "unknown")
    returned = api.claim(proposals[0], expect=409)["proposal"]
    assert (returned["state"], get_duplicated_id(api, returned)) == ("pending", unknown["id"])
    api.claim(api.decide(returned, comment="Not on the bank statement."))


@pytest.mark.parametrize("jobs_are_running", [True, False])
def test_missing_receipt_counts_as_unknown(api, time_machine, jobs_are_running):
    start_execution(api, propose_payment(api))
    time_machine.move_to(timezone.now() + timedelta(minutes=16))
    if jobs_are_running:
        deadlines.process_deadlines(deadlines.get_due_proposal_ids())
    assert is_duplicate(api, memo="Rent")
    assert not is_duplicate(api, amount=1)


def test_late_unknown_receipt_flags_repeats(api):
    failed = api.file_receipt(start_execution(api, propose_payment(api)), "failed")
    api.file_receipt(failed, "unknown")
    assert is_duplicate(api)


def test_edited_call_is_matched_by_the_original_and_the_edited_arguments(api):
    api.file_receipt(api.claim(api.edit(propose_payment(api), amount=2000)), "unknown")
    assert is_duplicate(api) and is_duplicate(api, amount=2000)


def test_repeat_is_flagged_after_erasure(api, any_policy):
    erase_proposals(
        actor=OPERATOR_ACTOR, proposal_ids=[resolve_outcome(api, create_unknown(api))["id"]], reason="Requested."
    )
    assert is_duplicate(api, memo="Rent")


def test_repeat_keys_follow_policy_changes(api):
    resolve_outcome(api, create_unknown(api, invoice="INV-1", channel="bacs"))
    api.update_action("pay", **MONEY_SETTINGS)
    assert is_duplicate(api, invoice="INV-2", channel="chaps")
    api.update_action("pay", reference="invoice")
    assert not is_duplicate(api, invoice="INV-2", channel="chaps")
    assert is_duplicate(api, invoice="INV-1", channel="chaps")
    remove_action(actor=OPERATOR_ACTOR, name="pay", original=get_entry("actions", "pay"))
    assert is_duplicate(api, invoice="INV-1", channel="bacs", memo="Rent")


@pytest.mark.parametrize("is_resolved", [True, False])
def test_recurring_call_is_unflagged_seven_days_after_a_reviewed_repeat_succeeded(api, time_machine, is_resolved):
    api.update_action("pay", risk="traceable")
    first = create_unknown(api)
    if is_resolved:
        resolve_outcome(api, first)
    time_machine.move_to(timezone.now() + timedelta(days=400))
    repeat = propose_payment(api)
    assert repeat["flags"] == ["duplicate"]
    api.file_receipt(start_execution(api, repeat))
    assert is_duplicate(api)
    time_machine.move_to(timezone.now() + timedelta(days=7, seconds=1))
    assert is_duplicate(api) != is_resolved
