"""The YAML examples in docs/policy.md behave as documented, and the reference lists every key."""

import re
from decimal import Decimal

import pytest

from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.parser import parse_yaml
from approvals.configuration.schema import AgentEntry, QueueEntry, UserEntry
from approvals.policy.schema import Action, Condition, ReviewStep, Rule
from audit.log import OPERATOR_ACTOR
from tests.support.processes import REPOSITORY_ROOT

LIMITS_YAML, *RULE_EXAMPLES, BUDGET_YAML = re.findall(
    r"```yaml\n(.*?)```", (REPOSITORY_ROOT / "docs/policy.md").read_text("utf-8"), re.DOTALL
)

# For each example rule: a sequence of proposals, as (fields that override a claim of 100, expected state).
CASES_BY_RULE = {
    "new payee": [({}, "pending")],
    "unsure": [
        ({}, "approved"),
        ({"confidence": Decimal("0.6")}, "approved"),
        ({"confidence": Decimal("0.59")}, "pending"),
    ],
    "no gifts": [({}, "approved"), ({"claim": {"purpose": "gifts"}}, "rejected")],
    "no invoice": [({}, "approved"), ({"claim": {"invoice": ""}}, "pending")],
    "undo window": [({"amount": 2000}, "approved"), ({"amount": 2001}, "held")],
    "runaway": [({}, "approved")] * 3 + [({}, "pending")],
    "ceiling": [({"amount": 4000}, "approved")] * 3 + [({}, "pending")],
}


def test_limits_example_applies_without_warnings(db):
    assert apply_configuration_text(LIMITS_YAML, actor=OPERATOR_ACTOR).warnings == []


@pytest.mark.parametrize("rule_yaml", RULE_EXAMPLES, ids=lambda rule_yaml: parse_yaml(rule_yaml).data[0]["name"])
def test_rule_example_produces_documented_states(api, rule_yaml):
    configuration, [rule] = parse_yaml(LIMITS_YAML).data, parse_yaml(rule_yaml).data
    configuration["actions"][0]["rules"].append(rule)
    api.apply_setup(configuration)
    for fields, expected_state in CASES_BY_RULE[rule["name"]]:
        assert api.propose(**{"amount": 100, **fields})["state"] == expected_state


def test_budget_example_reviews_call_over_budget(api):
    api.apply_setup(BUDGET_YAML)
    states = [api.propose(action="buy_credits", arguments={"cost": cost})["state"] for cost in (30, 20, 1)]
    assert states == ["approved", "approved", "pending"]


def test_reference_lists_every_key():
    reference = (REPOSITORY_ROOT / "docs/setup-file.md").read_text("utf-8")
    models = (UserEntry, AgentEntry, QueueEntry, Action, Rule, ReviewStep, Condition)
    keys = {field.alias or name for model in models for name, field in model.model_fields.items()}
    assert {key for key in keys if f"`{key}`" not in reference} == set()
