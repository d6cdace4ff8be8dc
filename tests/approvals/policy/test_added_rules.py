"""Adding a control never removes one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.models import User
from approvals.configuration.warnings import ConfigurationLinter
from approvals.models import CostCentre, Flag, Proposal
from approvals.policy import versions
from approvals.policy.evaluation import OUTCOMES_BY_STRICTNESS, evaluate_action
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Policy
from approvals.services import routing
from approvals.services.approvers import Directory


def build_amount_rule(name, op, amount, then, **options):
    return {"name": name, "when": [{"field": "amount", "op": op, "value": {"CNY": amount}}], "then": then, **options}


def get_route(proposal):
    return [(step["queue"], step["quorum"]) for step in proposal["steps"]]


SMALL_AMOUNT_RULE = build_amount_rule("small", "<=", 5000, "allow")
NOTIFY, HOLD = {"then": "notify"}, {"then": "hold", "for": "10m"}


@pytest.mark.parametrize("outcome", [NOTIFY, HOLD])
def test_notify_or_hold_rule_does_not_replace_the_default_review(api, outcome):
    api.update_action(rules=[SMALL_AMOUNT_RULE, build_amount_rule("large", ">", 10000, **outcome)])
    assert api.propose(49000)["state"] == "pending"


@pytest.mark.parametrize(("outcome", "expected_state"), [(NOTIFY, "approved"), (HOLD, "held")])
def test_overriding_rule_replaces_the_default_review_only_if_it_certainly_matches(api, outcome, expected_state):
    api.update_action(rules=[build_amount_rule("large", ">", 10000, overrides_risk=True, **outcome)])
    assert api.propose(49000)["state"] == expected_state
    assert api.propose(49000, claim={"currency": "USD"})["state"] == "pending"


def test_action_queue_is_the_first_step_unless_overridden_and_unflagged(api):
    rule = {"name": "controllers", "then": "review", "steps": [{"queue": "controllers"}]}
    api.update_action(rules=[rule])
    assert get_route(api.propose()) == [("managers", 1), ("controllers", 1)]
    api.update_action(rules=[{**rule, "overrides_risk": True}])
    assert get_route(api.propose(review=True)) == [("managers", 1), ("controllers", 1)]
    proposal = api.propose()
    assert get_route(proposal) == [("controllers", 1)]
    api.claim(api.edit(proposal, "omar", amount=8000))


CONTROLLERS_RULE = {"name": "added", "then": "review", "steps": [{"queue": "controllers"}]}


def test_added_rule_keeps_the_fallback_queue_of_an_edited_proposal(api):
    api.update_action(rules=[SMALL_AMOUNT_RULE])
    proposal = api.propose(8500)
    api.update_action(rules=[SMALL_AMOUNT_RULE, CONTROLLERS_RULE])
    assert get_route(api.edit(proposal, amount=4000)) == [("managers", 1), ("controllers", 1)]


def test_added_rule_keeps_the_fallback_queue_and_its_vote_at_the_claim(api):
    api.update_action(rules=[SMALL_AMOUNT_RULE])
    proposal = api.edit(api.propose(8500), amount=4000)
    api.update_action(rules=[SMALL_AMOUNT_RULE, CONTROLLERS_RULE])
    returned = api.claim(proposal, expect=409)["proposal"]
    assert (get_route(returned), returned["queue"]) == ([("managers", 1), ("controllers", 1)], "controllers")
    api.claim(api.decide(returned, "omar"))


def test_added_rule_keeps_the_fallback_queue_of_a_reopened_proposal(api, advance_time):
    api.update_action(rules=[SMALL_AMOUNT_RULE])
    proposal = api.propose(100)
    advance_time(days=30)
    api.update_action(rules=[SMALL_AMOUNT_RULE, CONTROLLERS_RULE])
    assert get_route(api.post_operation("mei", "reopen", proposal)) == [("managers", 1), ("controllers", 1)]


def test_fallback_queue_is_not_added_to_unchanged_steps_or_at_a_looser_claim(api):
    api.update_action(risk="harmless", rules=[CONTROLLERS_RULE])
    assert get_route(api.edit(api.propose(8500), "omar", amount=4000)) == [("controllers", 1)]
    second_rule = {"name": "second", "then": "review", "steps": [{"queue": "default"}]}
    api.update_action(rules=[CONTROLLERS_RULE, second_rule])
    proposal = api.decide(api.decide(api.propose(), "omar"), "mei")
    api.update_action(rules=[CONTROLLERS_RULE])
    api.claim(proposal)


@pytest.fixture
def supplier_review_step(api):
    """Add a supplier check, in a queue with no limit, after the managers' step."""
    api.apply_setup(
        {
            "users": [{"username": "sam", "groups": ["clerks"]}],
            "queues": [{"name": "vendor-master", "deciders": ["clerks"]}],
        }
    )
    is_new = {"field": "new_counterparty", "op": "==", "value": True}
    api.update_action(
        rules=[
            build_amount_rule("over", ">", 5000, "review", steps=[{"queue": "managers"}]),
            {"name": "new supplier", "when": [is_new], "then": "review", "steps": [{"queue": "vendor-master"}]},
        ]
    )


def test_later_step_does_not_lift_the_limit_of_an_earlier_one(api, supplier_review_step):
    proposal = api.propose(400000)
    assert get_route(proposal) == [("controllers", 1), ("vendor-master", 1)]
    api.decide(proposal, "mei", expect=403)
    api.decide(proposal, "omar")
    api.claim(api.decide(proposal, "sam"))


def test_claim_voids_the_vote_of_an_earlier_step_that_is_over_a_lowered_limit(api, supplier_review_step):
    proposal = api.decide(api.decide(api.propose(100000), "mei"), "sam")
    api.apply_setup({"queues": [{"name": "managers", "limit": {"CNY": 1000}}]})
    assert api.claim(proposal, expect=409)["proposal"]["queue"] == "controllers"


def test_step_over_its_limit_stays_if_a_later_step_escalates_to_a_covering_queue(api):
    api.apply_setup(
        {
            "users": [{"username": "sam", "groups": ["board"]}],
            "queues": [
                {"name": "board", "deciders": ["board"]},
                {"name": "controllers", "limit": {"CNY": 250000}, "escalates_to": "board"},
            ],
        }
    )
    api.update_action(rules=[{"name": "all", "then": "review", "steps": [{"queue": "controllers"}]}])
    proposal = api.decide(api.propose(300000), "mei")
    assert get_route(proposal) == [("managers", 1), ("board", 1)]
    api.claim(api.decide(proposal, "sam"))


@pytest.mark.parametrize(
    ("settings_change", "expects_warning"),
    [
        ({"rules": [SMALL_AMOUNT_RULE, build_amount_rule("tell", ">", 10000, "notify")]}, True),
        ({"rules": [SMALL_AMOUNT_RULE, build_amount_rule("tell", ">", 5000, "hold", **{"for": "1h"})]}, True),
        ({"rules": [{"name": "tell", "then": "notify"}]}, True),
        ({"rules": [SMALL_AMOUNT_RULE, build_amount_rule("tell", ">=", 5000, "notify")]}, False),
        ({"rules": [build_amount_rule("tell", ">", 10000, "notify", overrides_risk=True)]}, False),
        ({"rules": [build_amount_rule("tell", ">", 10000, "notify")], "risk": "harmless"}, False),
    ],
)
def test_ineffective_rule_produces_warning(api, settings_change, expects_warning):
    api.update_action(**settings_change)
    warnings = [warning.message for warning in ConfigurationLinter(versions.get_current_version().policy).check_all()]
    assert any("“tell” cannot take effect" in warning for warning in warnings) == expects_warning
    assert ("“tell” cannot take effect" in api.create_admin_client("pat").get("/admin/policy/").text) == expects_warning


QUEUE_NAMES = "abcd"
amounts = st.integers(0, 9)
comparison_operators = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
conditions = st.one_of(
    st.builds(
        lambda op, amount: {"field": "amount", "op": op, "value": {"CNY": amount}}, comparison_operators, amounts
    ),
    st.builds(lambda op, amount: {"field": "arguments.days", "op": op, "value": amount}, comparison_operators, amounts),
    st.builds(lambda op: {"field": "arguments.country", "op": op, "value": ["FR"]}, st.sampled_from(["in", "not in"])),
)
argument_sets = st.fixed_dictionaries(
    {"amount": amounts | st.just("1,200"), "currency": st.sampled_from(["CNY", "CNY", "CNY", "USD"])},
    optional={"days": amounts | st.lists(amounts, max_size=2), "country": st.sampled_from(["FR", "fr", "KP"])},
)


@st.composite
def generate_rule(draw, name, *, may_loosen):
    outcomes = ["review", "review", "hold", "notify", *(["allow", "allow"] if may_loosen else ["deny"])]
    rule = {"name": name, "when": draw(st.lists(conditions, max_size=2)), "then": draw(st.sampled_from(outcomes))}
    if may_loosen and draw(st.booleans()):
        rule["overrides_risk"] = True
    if rule["then"] == "hold":
        rule["for"] = f"{draw(st.integers(1, 9))}m"
    if rule["then"] == "review":
        quorums = draw(st.dictionaries(st.sampled_from(QUEUE_NAMES), st.integers(1, 3), max_size=2))
        rule["steps"] = [{"queue": queue, "quorum": quorum} for queue, quorum in quorums.items()]
        approvers = draw(st.lists(st.sampled_from(["manager", "cost_centre_owner"]), unique=True))
        rule["steps"] = draw(st.permutations([*rule["steps"], *({"approver": approver} for approver in approvers)]))
    return rule


@st.composite
def generate_policies(draw):
    """Generate a policy, and the same policy with one more rule that neither allows nor overrides."""
    queues = [
        {
            "name": name,
            "limit": draw(st.none() | st.fixed_dictionaries({"CNY": amounts})),
            "escalates_to": draw(st.sampled_from([None, *QUEUE_NAMES[index + 1 :]])),
        }
        for index, name in enumerate(QUEUE_NAMES)
    ]
    action = {"name": "pay", "amount": "amount", "currency": "currency", "queue": draw(st.sampled_from(QUEUE_NAMES))}
    action["cost_centre"] = "centre"
    action["risk"] = draw(st.sampled_from([None, "harmless", "traceable", "irreversible", "costly"]))
    if action["risk"] == "costly":
        action["budget"] = draw(st.none() | st.fixed_dictionaries({"CNY": amounts, "within": st.just("1d")}))
    rules = [draw(generate_rule(str(index), may_loosen=True)) for index in range(draw(st.integers(0, 4)))]
    if draw(st.booleans()):  # Approvers alone, in place of the action's queue, which random rules rarely produce.
        approver_steps = [{"approver": "manager"}, {"approver": "cost_centre_owner"}]
        steps = draw(st.lists(st.sampled_from(approver_steps), min_size=1, unique_by=str))
        rules = [*rules[:1], {"name": "approvers", "then": "review", "overrides_risk": True, "steps": steps}]
    extended_rules = list(rules)
    extended_rules.insert(draw(st.integers(0, len(rules))), draw(generate_rule("added", may_loosen=False)))
    return [
        Policy.model_validate({"queues": queues, "actions": [{**action, "rules": rule_list}]})
        for rule_list in (rules, extended_rules)
    ]


@st.composite
def generate_organisation(draw):
    """Generate a Directory of four users, the id of the requester among them, and the call's cost centre."""
    users = {
        pk: User(pk, username=f"user-{pk}", is_active=draw(st.sampled_from([True, True, True, False])))
        for pk in range(1, 5)
    }
    for pk, user in users.items():
        user.manager_id = draw(st.sampled_from([*range(pk + 1, 5), None]))
    user_ids = st.sampled_from([*users, None])
    directory = Directory()
    directory.get_user, directory.find_cost_centre = users.get, {"A": CostCentre(owner_id=draw(user_ids))}.get
    return directory, draw(user_ids), draw(st.sampled_from(["A", "A", "A", "unknown", None]))


def route_proposal(policy, arguments, other_facts, organisation):
    """Return the evaluation result, and the queues that decide once limits have escalated each step (None if stuck)."""
    facts = PolicyFacts.from_arguments(policy.get_action("pay"), arguments, **other_facts)
    result = evaluate_action(policy.get_action("pay"), facts)
    proposal = Proposal(action="pay", amount=facts.amount, currency=facts.currency)
    directory, proposal.requester_id, cost_centre = organisation
    proposal.arguments, proposal.owner_id = {**arguments, "centre": cost_centre}, None
    proposal.steps = routing.build_route(proposal, policy, result.steps, directory=directory).steps
    for index in range(len(proposal.steps)):
        while routing.exceeds_authority(proposal, policy, proposal.steps[index]):
            if not routing.escalate_step(proposal, policy, proposal.steps[index], "limit"):
                return result, proposal, None
    return result, proposal, {step.queue for step in proposal.steps if not step.assignee}


@settings(max_examples=900, derandomize=True, deadline=None, database=None)
@given(
    generate_policies(),
    argument_sets,
    st.sampled_from(
        [{}, {}, {"asked_review": True}, {"flags": (Flag("duplicate"),)}, {"required_review_before": True}]
    ),
    generate_organisation(),
)
def test_added_rule_never_loosens_outcome_steps_quorum_or_limit(policies, arguments, other_facts, organisation):
    before, proposal, queues_before = route_proposal(policies[0], arguments, other_facts, organisation)
    after, proposal_after, queues_after = route_proposal(policies[1], arguments, other_facts, organisation)

    assert OUTCOMES_BY_STRICTNESS.index(after.outcome) >= OUTCOMES_BY_STRICTNESS.index(before.outcome)
    if before.outcome == after.outcome == "hold":
        assert after.hold_for >= before.hold_for
    if before.outcome == after.outcome == "review":
        quorums = {step.name: step.quorum for step in after.steps}
        assert all(quorums.get(step.name, 0) >= step.quorum for step in before.steps)
        assignees = [step.assignee for step in proposal_after.steps if step.assignee]
        assert len(set(assignees)) == len(assignees)
        assert {step.assignee for step in proposal.steps if step.assignee} <= set(assignees)
        assert sum(step.quorum for step in proposal_after.steps) >= sum(step.quorum for step in proposal.steps)
        if queues_after is not None:
            assert queues_before is not None
            for step in before.steps:
                queue, covering_queues = step.queue or policies[0].get_action("pay").queue, set()
                if step.approver and not routing.is_over_limit(proposal, policies[0], queue):
                    continue
                while queue:
                    if not routing.is_over_limit(proposal, policies[0], queue):
                        covering_queues.add(queue)
                    queue = policies[0].get_queue(queue).escalates_to
                assert covering_queues & queues_after
