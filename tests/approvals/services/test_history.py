"""Totals, budgets and flags."""

from datetime import timedelta

import pytest
from django.utils import timezone


def get_states(proposals):
    return [proposal["state"] for proposal in proposals]


def test_total_includes_split_claims_regardless_of_spelling_or_sign(api, time_machine):
    claims = [
        api.propose(amount, claim={"employee": name})
        for amount, name in [(5000, "Li Si"), (-5000, "LI-SI"), ("0.01", "li  si")]
    ]
    assert get_states(claims) == ["approved", "approved", "pending"]
    assert "the total is CNY 10,000.01" in claims[2]["message"]
    api.claim(claims[0])  # Later proposals do not count against it.
    time_machine.move_to(timezone.now() + timedelta(days=7, seconds=1))
    assert api.propose(5000, claim={"employee": "Li Si"})["state"] == "approved"


def test_total_includes_only_live_proposals(api):
    first = api.propose(9000, claim={"employee": "Li Si"})
    api.propose(1000, claim={"employee": "Li Si"})
    api.post_operation("expense-bot", "cancel", first)
    assert api.propose(5000, claim={"employee": "Li Si"})["state"] == "approved"


def test_revision_is_counted_against_later_proposals(api):
    proposal = api.propose(1, claim={"employee": "Li Si"}, review=True)
    api.propose(5000, claim={"employee": "Li Si"})
    revised = api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], "amount": 6000}
    )
    assert "split claims" in revised["rules"]


def test_large_total_does_not_overflow(api):
    for _ in range(11):
        last = api.propose("99999999999999.9999", claim={"employee": "Li Si"})
    assert "CNY 1,099,999,999,999,999.9989" in last["message"]


@pytest.mark.parametrize(
    ("per", "same_scope", "other_scope"),
    [
        ("requester", [{"requested_by": "sam"}, {"requested_by": "SAM@example.com"}], {"requested_by": "stranger"}),
        ("requester", [{"requested_by": "Guest"}, {"requested_by": "guest"}], {"requested_by": "sam"}),
        ("run", [{"run": "a"}] * 2, {"run": "a", "agent": "other-bot"}),
        ("agent", [{}] * 2, {"agent": "other-bot"}),
    ],
)
def test_count_is_scoped_by_per_and_spans_actions(api, per, same_scope, other_scope):
    count_condition = {"field": "count", "per": per, "within": "1h", "across": ["text"], "op": ">", "value": 1}
    api.update_action("text", risk="harmless")
    api.update_action("mail", risk="harmless", rules=[{"name": "often", "when": [count_condition], "then": "review"}])
    calls = [("text", same_scope[0]), ("mail", other_scope), ("mail", same_scope[1])]
    assert get_states(api.propose(action=action, arguments={}, **fields) for action, fields in calls) == [
        "approved",
        "approved",
        "pending",
    ]


def test_budget_limits_a_costly_action_despite_an_allow_rule(api):
    budget = {"risk": "costly", "amount": "cost", "fixed_currency": "USD", "budget": {"USD": 50, "within": "1d"}}
    api.update_action(
        "search",
        **budget,
        rules=[{"name": "cheap", "when": [{"field": "amount", "op": "<", "value": {"USD": 1}}], "then": "allow"}],
    )
    costs = [30, 20, "0.000001"]
    assert get_states(api.propose(action="search", arguments={"cost": cost}) for cost in costs) == [
        "approved",
        "approved",
        "pending",
    ]


@pytest.mark.parametrize(
    ("second", "is_duplicate"),
    [
        ({"employee": "Li Si", "invoice": "inv 2024/7", "amount": 200}, True),
        ({"employee": "Wang Wu", "invoice": "INV20247", "amount": "100.00"}, True),
        ({"employee": "Wang Wu", "invoice": "INV-2024-7", "amount": 200}, False),
        ({"employee": "Li Si", "invoice": "INV-2024-8", "amount": 100}, False),
    ],
)
def test_duplicate_requires_the_same_reference_and_the_same_counterparty_or_amount(api, second, is_duplicate):
    first = api.pay(100, claim={"employee": "Li Si", "invoice": "INV-2024-7"})
    proposal = api.propose(arguments=api.build_expense_arguments(**second))
    assert ("duplicate" in proposal["flags"]) == (proposal["state"] == "pending") == is_duplicate
    if is_duplicate:
        assert api.load_row(proposal).flags[0].earlier == first["id"]
        assert api.decide(proposal, expect=422)["field"] == "comment"
        api.claim(api.decide(proposal, comment="A second instalment."))


def test_identical_arguments_without_a_reference_are_a_duplicate_for_seven_days(api, time_machine):
    arguments = {"employee": "Li Si", "amount": 100, "currency": "CNY"}
    api.pay(arguments=arguments)
    assert api.propose(arguments=arguments)["flags"] == ["duplicate"]
    time_machine.move_to(timezone.now() + timedelta(days=8))
    assert api.propose(arguments=arguments)["flags"] == []


def test_retry_of_a_rejected_call_is_rejected_without_a_review(api):
    arguments = api.build_expense_arguments()
    api.decide(api.propose(arguments=arguments, run="r"), type="reject", comment="Not a business trip.")
    for _ in range(5):
        repeat = api.propose(arguments=arguments, run="r")
        assert repeat["state"] == "rejected" and "Not a business trip." in repeat["message"]
    assert api.send_request("mei", "GET", "proposals?state=pending")["results"] == []
    smaller = api.propose(arguments={**arguments, "amount": 10}, run="r")
    assert smaller["state"] == "pending" and "repeat" in smaller["flags"]


def test_repeat_of_the_arguments_before_an_edit_is_flagged(api):
    api.update_action("refund", risk="harmless")
    call = {"action": "refund", "arguments": {"order": "A-17", "sum": 500}, "run": "r"}
    proposal = api.edit(api.propose(**call, review=True), sum=300)
    assert api.claim(proposal)["arguments"]["sum"] == 300
    assert '"sum":300' in api.file_receipt(proposal)["message"]
    repeat = api.propose(**call)
    assert (repeat["state"], repeat["flags"]) == ("pending", ["repeat"])
    assert api.propose(**{**call, "run": "another"})["state"] == "approved"


def test_counterparty_is_new_until_paid_under_the_same_spelling(api):
    api.update_action(
        rules=[{"name": "known", "when": [{"field": "new_counterparty", "op": "==", "value": False}], "then": "allow"}]
    )
    assert get_states(api.propose(claim={"employee": "acme-1"}) for _ in range(2)) == ["pending", "pending"]
    api.pay(claim={"employee": "acme-1"})
    assert get_states(api.propose(claim={"employee": name}) for name in ("ACME-1 ", "acme1")) == ["approved", "pending"]


def test_new_amount_mapping_reindexes_earlier_proposals(api):
    call = {"action": "refund", "arguments": {"sum": 3000, "to": "Acme", "invoice": "A-1"}}
    earlier = api.propose(**call)
    api.update_action(
        "refund", risk="harmless", amount="sum", fixed_currency="CNY", counterparty="to", reference="invoice"
    )
    assert api.get_proposal(earlier)["amount"] == "3000"
    assert "duplicate" in api.propose(**call)["flags"]


@pytest.mark.parametrize(
    ("differing_arguments", "field"), [({"amount": 6000, "invoice": ""}, "amount"), ({"invoice": "TYPO"}, "invoice")]
)
def test_edit_that_creates_a_duplicate_is_flagged_and_is_not_a_vote(api, differing_arguments, field):
    api.update_action(free_edit=["invoice"])
    paid_arguments = api.build_expense_arguments(4000, **({"invoice": ""} if field == "amount" else {}))
    pending = api.propose(arguments={**paid_arguments, **differing_arguments}, review=True)
    api.pay(arguments=paid_arguments)
    edited = api.edit(pending, **{field: paid_arguments[field]})
    assert edited["state"] == "pending" and "duplicate" in edited["flags"]


def test_revision_that_reverts_an_edit_is_flagged(api):
    proposal = api.propose(70000, run="r")
    api.edit(proposal, amount=60000)
    revised = api.post_operation("expense-bot", "revisions", proposal, revision=2, arguments=proposal["arguments"])
    assert "repeat" in revised["flags"]


def test_rejection_after_an_edit_also_covers_the_agent_arguments(api):
    proposal = api.propose(3000, review=True)
    api.decide(api.edit(proposal, amount=2000, employee="Other"), "max", "reject")
    assert "repeat" in api.propose(arguments=proposal["arguments"])["flags"]


def test_rejected_reference_is_flagged_without_an_amount_or_counterparty(api):
    api.update_action("close", risk="harmless", reference="ticket")
    api.decide(api.propose(action="close", arguments={"ticket": "T1"}, review=True), type="reject")
    assert api.propose(action="close", arguments={"ticket": "t-1"})["flags"] == ["repeat"]


@pytest.mark.parametrize("unreadable", [{"cost": "1,200"}, {"cost": None}, {"currency": "$"}])
def test_unreadable_earlier_amount_makes_the_budget_indeterminate(api, advance_time, unreadable):
    api.update_action("buy", risk="costly", amount="cost", currency="currency", budget={"USD": 50, "within": "1d"})

    def propose_purchase(cost, **overrides):
        return api.propose(action="buy", arguments={"cost": cost, "currency": "USD"} | overrides)

    before = propose_purchase(1)
    api.pay(action="buy", arguments={"cost": 1200, "currency": "USD"} | unreadable)
    after = propose_purchase(2)
    assert after["state"] == "pending" and "amount of an earlier proposal cannot be read" in after["message"]
    api.claim(before)
    advance_time(days=1, seconds=1)
    assert propose_purchase(3)["state"] == "approved"


def test_unreadable_amount_affects_only_totals_that_would_include_it(api):
    total_condition = {"field": "total", "per": "counterparty", "within": "7d", "across": ["greet"], "op": ">"}
    rule = {"name": "split", "when": [total_condition | {"value": {"CNY": 10000}}], "then": "review"}
    api.update_action(risk="harmless", rules=[rule])
    api.update_action("greet", risk="harmless", counterparty="employee")
    api.propose(action="greet", arguments={"employee": "Wang Wu"})
    api.propose("1,200", claim={"employee": "Wang Wu", "currency": "USD"})
    unreadable_proposal = api.propose("1,200", claim={"employee": "Li Si"})
    assert get_states(api.propose(10, claim={"employee": name}) for name in ("Li Si", "Wang Wu")) == [
        "pending",
        "approved",
    ]
    api.edit(unreadable_proposal, "omar", amount=1200)
    assert api.propose(10, claim={"employee": "Li Si"})["state"] == "approved"


@pytest.mark.parametrize(("amount", "state"), [(1, "pending"), (101, "rejected")])
def test_unreadable_earlier_amount_does_not_cause_a_denial(api, amount, state):
    total_condition = {"field": "total", "within": "30d", "op": ">", "value": {"CNY": 100}}
    api.update_action("gift", risk="harmless")
    api.propose(action="gift", arguments={"note": "a card"})
    api.update_action(
        "gift", amount="amount", currency="currency", rules=[{"name": "cap", "when": [total_condition], "then": "deny"}]
    )
    assert api.propose(action="gift", arguments={"amount": amount, "currency": "CNY"})["state"] == state
