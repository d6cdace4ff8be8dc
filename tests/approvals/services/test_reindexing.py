"""Flags and totals after a change of an action's argument mapping."""

import pytest

from approvals.configuration.edits import get_entry, remove_action
from approvals.policy import versions
from audit.log import OPERATOR_ACTOR

MAPPING_CHANGES = [{"reference": "order"}, {"reference": None}, {"counterparty": ["account"]}]
EXTRA_ARGUMENTS = {"order": "PO-1", "account": "6222"}


def rename_arguments(arguments, **names):
    return {names.get(name, name): value for name, value in arguments.items()}


def create_refused_call(api, refusal_type="reject"):
    proposal = api.propose(100, claim=EXTRA_ARGUMENTS, review=True, run="r")
    if refusal_type == "edit, then reject":
        api.decide(api.edit(proposal, amount=50, invoice="X", order="X"), "max", "reject")
    elif refusal_type == "reject":
        api.decide(proposal, type="reject")
    else:
        api.post_operation("mei", "cancel", api.decide(proposal))
    return proposal["arguments"]


@pytest.mark.parametrize("refusal_type", ["reject", "edit, then reject", "revoke"])
@pytest.mark.parametrize("change", MAPPING_CHANGES)
def test_refused_call_is_still_a_repeat_after_a_mapping_change(api, change, refusal_type):
    arguments = create_refused_call(api, refusal_type)
    api.update_action(**change)
    repeat = arguments | ({"amount": 99} if "counterparty" in change else {})
    assert "repeat" in api.propose(arguments=repeat)["flags"]
    assert api.propose(100, claim={"order": "PO-2", "account": "6333"})["state"] == "approved"


def test_call_cancelled_by_the_agent_does_not_become_a_repeat(api):
    edited = api.edit(api.propose(100, claim=EXTRA_ARGUMENTS, review=True, run="r"), amount=50)
    api.post_operation("expense-bot", "cancel", edited)
    api.update_action(reference="order")
    assert api.propose(arguments=edited["arguments"])["state"] == "approved"


def test_reindexed_rejection_keeps_its_date(api, advance_time):
    arguments = create_refused_call(api)
    advance_time(days=8)
    api.update_action(reference=None, account=False)
    assert api.propose(arguments=arguments)["state"] == "approved"


def test_rejection_still_matches_after_its_action_is_removed(api):
    arguments = create_refused_call(api)
    remove_action(actor=OPERATOR_ACTOR, name="pay_expense", original=get_entry("actions", "pay_expense"))
    api.update_action(risk="harmless")
    assert not versions.get_current_version().policy.get_action("pay_expense").reference
    assert api.propose(arguments=arguments)["flags"] == ["repeat"]


@pytest.mark.parametrize("change", [*MAPPING_CHANGES, {"reference": "never_sent"}])
def test_payment_is_still_a_duplicate_and_in_the_total_after_a_mapping_change(api, change):
    paid = api.pay(5000, claim=EXTRA_ARGUMENTS)
    api.update_action(**change)
    repeat = api.propose(arguments=paid["arguments"])
    assert "duplicate" in repeat["flags"]
    assert "split claims" in api.propose(arguments=paid["arguments"] | {"amount": 1})["rules"]


@pytest.mark.parametrize("runs_after_the_change", [False, True])
def test_renamed_arguments_match_proposals_with_the_old_names(api, runs_after_the_change):
    refused, paid = create_refused_call(api), api.decide(api.propose(9000))
    if not runs_after_the_change:
        api.claim(paid)
    api.update_action(schema=None, reference="bill", counterparty=["payee"])
    if runs_after_the_change:
        api.claim(paid)
    names = {"invoice": "bill", "employee": "payee"}
    repeat = api.propose(arguments=rename_arguments(paid["arguments"], **names) | {"amount": 2000})
    assert "duplicate" in repeat["flags"] and "split claims" in repeat["rules"]
    assert "repeat" in api.propose(arguments=rename_arguments(refused, **names))["flags"]


def test_revision_discards_its_old_reference_and_counterparty_keys(api):
    pending = api.propose(9000)
    api.update_action(schema=None, reference="bill")
    api.post_operation("expense-bot", "revisions", pending, revision=1, arguments={"amount": 9000, "currency": "CNY"})
    api.update_action(reference="invoice")
    repeat = api.propose(arguments=pending["arguments"])
    assert "duplicate" not in repeat["flags"] and "split claims" not in repeat["rules"]


@pytest.mark.parametrize(("gross", "total"), [(9000, "11,000.00"), (10, "10,500.00"), (None, "10,500.00")])
def test_total_uses_the_larger_amount_and_the_proposal_keeps_its_own(api, gross, total):
    paid = api.pay(8500, claim={"employee": "Li Si", "gross": gross})
    api.update_action(amount="gross")
    assert f"the total is CNY {total}" in api.propose(claim={"employee": "Li Si", "gross": 2000})["message"]
    assert api.get_proposal(paid)["amount"] == "8500"
