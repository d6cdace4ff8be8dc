"""Policy evaluation, without a database."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from approvals.policy import evaluation
from approvals.policy.evaluation import OUTCOMES_BY_STRICTNESS, evaluate_action
from approvals.policy.facts import PolicyFacts
from approvals.policy.reasons import describe_reason
from approvals.policy.schema import Action

SMALL_AMOUNT_RULE = {
    "name": "small",
    "when": [{"field": "amount", "op": "<=", "value": {"CNY": 5000}}],
    "then": "allow",
}


def build_action(*rules, **options):
    defaults = {"name": "pay", "risk": "irreversible", "amount": "amount", "currency": "currency"}
    return Action.model_validate({**defaults, "rules": rules, **options})


def evaluate_call(pay_action, extra_facts=None, **arguments):
    facts = PolicyFacts.from_arguments(pay_action, {"currency": "CNY", **arguments}, **extra_facts or {})
    return evaluate_action(pay_action, facts)


@pytest.mark.parametrize(
    "amount", [4500, Decimal("4500.0"), "4500.00", " 4500 ", "4,500.00", "4 500", "４５００", -4500]
)
@pytest.mark.parametrize("currency", ["CNY", "cny "])
def test_amount_is_equal_in_every_notation(amount, currency):
    assert abs(PolicyFacts.from_arguments(build_action(), {"amount": amount, "currency": currency}).amount) == 4500
    assert evaluate_call(build_action(SMALL_AMOUNT_RULE), amount=amount, currency=currency).outcome == "allow"


@pytest.mark.parametrize(("currency", "expected"), [("CNY", "8500.00"), ("JPY", "850000"), ("KWD", "850.000")])
def test_minor_units_use_exponent_of_currency(currency, expected):
    facts = PolicyFacts.from_arguments(build_action(amount_in="minor"), {"amount": 850000, "currency": currency})
    assert facts.amount == Decimal(expected)


@pytest.mark.parametrize(
    "amount",
    [None, "", "abc", "1,200", "1.200", "1,20", "10²", "1_0", "NaN", "1e99", True, [1], {}, 10**15, Decimal("1e-30")],
)
def test_unreadable_amount_forces_review(amount):
    allow_rule = {"name": "always", "then": "allow"}
    result = evaluate_call(build_action(SMALL_AMOUNT_RULE, allow_rule, risk="harmless"), amount=amount)
    assert result.outcome == "review"
    assert any(describe_reason(reason).startswith("The amount cannot be read") for reason in result.reasons)


def test_exception_in_rule_fails_closed(monkeypatch):
    monkeypatch.setattr(evaluation, "evaluate_condition", lambda condition, facts, every_part: 1 / 0)
    result = evaluate_call(build_action(SMALL_AMOUNT_RULE), amount=1)
    assert result.outcome == "review" and "ZeroDivisionError" in describe_reason(result.reasons[-1])


def test_currency_without_threshold_is_reviewed_with_reason():
    result = evaluate_call(build_action(SMALL_AMOUNT_RULE), amount=4000, currency="USD")
    assert result.outcome == "review" and "no figure for USD" in describe_reason(result.reasons[-1])


@pytest.mark.parametrize(
    ("risk", "expected_outcome"),
    [
        ("harmless", "allow"),
        ("traceable", "notify"),
        ("irreversible", "review"),
        ("costly", "review"),
        (None, "review"),
    ],
)
def test_risk_class_decides_if_no_rule_matches(risk, expected_outcome):
    assert evaluate_call(build_action(risk=risk), amount=1).outcome == expected_outcome


@pytest.mark.parametrize(
    ("op", "value", "argument", "expected_outcome"),
    [
        ("==", "KP", "KP", "deny"),
        ("==", "KP", "kp ", "deny"),
        ("==", "KP", "K\u200bP", "deny"),
        ("==", "KP", {"code": "KP"}, "deny"),
        ("==", "KP", "FR", "allow"),
        ("!=", "FR", "FR", "allow"),
        ("!=", "FR", None, "deny"),
        ("in", ["KP", 7], "7.0", "deny"),
        ("not in", ["FR", "DE"], "DE", "allow"),
        ("not in", ["FR", "DE"], "de", "deny"),
        ("starts with", "prod-", "prod-db", "deny"),
        ("ends with", ".test", "a.example", "allow"),
        (">=", 10, "9.99", "allow"),
        ("<", 10, "many", "deny"),
        ("==", True, "false", "deny"),
        ("==", True, False, "allow"),
        ("is set", None, " ", "allow"),
        ("is set", False, None, "deny"),
    ],
)
def test_deny_rule_on_argument_applies_unless_certainly_false(op, value, argument, expected_outcome):
    deny_rule = {"name": "ban", "when": [{"field": "arguments.to.0.country", "op": op, "value": value}], "then": "deny"}
    assert (
        evaluate_call(build_action(deny_rule, risk="harmless"), amount=1, to=[{"country": argument}]).outcome
        == expected_outcome
    )


def test_steps_merge_in_rule_order_with_highest_quorum():
    first = {"name": "a", "then": "review", "steps": [{"queue": "managers"}, {"queue": "controllers"}]}
    second = {"name": "b", "then": "review", "steps": [{"queue": "legal"}, {"queue": "managers", "quorum": 2}]}
    steps = evaluate_call(build_action(first, second, SMALL_AMOUNT_RULE), amount=1).steps
    assert [(step.queue, step.quorum) for step in steps] == [("managers", 2), ("controllers", 1), ("legal", 1)]


comparison_operators = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
digits = st.integers(0, 9)
conditions = st.one_of(
    st.builds(lambda op, digit: {"field": "amount", "op": op, "value": {"CNY": digit}}, comparison_operators, digits),
    st.builds(lambda op, digit: {"field": "arguments.days", "op": op, "value": digit}, comparison_operators, digits),
    st.builds(lambda op: {"field": "confidence", "op": op, "value": Decimal("0.5")}, comparison_operators),
    st.builds(lambda op: {"field": "arguments.country", "op": op, "value": ["FR"]}, st.sampled_from(["in", "not in"])),
)


@st.composite
def generate_rules(draw):
    rules = []
    for index in range(draw(st.integers(0, 5))):
        rule = {
            "name": str(index),
            "when": draw(st.lists(conditions, max_size=2)),
            "then": draw(st.sampled_from(OUTCOMES_BY_STRICTNESS)),
        }
        if rule["then"] == "hold":
            rule["for"] = f"{index + 1}m"
        if rule["then"] == "review":
            quorums = draw(st.dictionaries(st.sampled_from("abc"), st.integers(1, 3)))
            rule["steps"] = [{"queue": queue, "quorum": quorum} for queue, quorum in quorums.items()]
        rules.append(rule)
    return rules


def is_at_least_as_strict(result, other):
    if result.outcome != other.outcome:
        return OUTCOMES_BY_STRICTNESS.index(result.outcome) > OUTCOMES_BY_STRICTNESS.index(other.outcome)
    if result.outcome == "hold":
        return result.hold_for >= other.hold_for
    quorums = {step.queue: step.quorum for step in result.steps}
    return all(quorums.get(step.queue, 0) >= step.quorum for step in other.steps)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(generate_rules(), st.sampled_from(["harmless", "traceable", "irreversible"]), st.data())
def test_rule_order_and_invalid_fields_never_loosen_outcome(rules, risk, data):
    arguments = {"amount": data.draw(digits), "days": data.draw(digits), "currency": "CNY"}
    arguments["country"] = data.draw(st.sampled_from(["FR", "KP"]))
    extra_facts = {"confidence": Decimal(data.draw(digits)) / 10}
    action = build_action(*rules, risk=risk)
    baseline = evaluate_call(action, extra_facts, **arguments)

    shuffled = evaluate_call(build_action(*data.draw(st.permutations(rules)), risk=risk), extra_facts, **arguments)
    assert is_at_least_as_strict(shuffled, baseline) and is_at_least_as_strict(baseline, shuffled)

    assert is_at_least_as_strict(evaluate_call(action, {}, **arguments), baseline)
    for name in arguments:
        for invalid_value in (None, [], {}, True, *([] if name == "country" else ["1,200", "n/a"])):
            assert is_at_least_as_strict(
                evaluate_call(action, extra_facts, **{**arguments, name: invalid_value}), baseline
            ), (name, invalid_value)
