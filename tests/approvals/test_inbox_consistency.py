"""The inbox filter (SQL) and the decision check (Python) agree on who may decide. All names are fictional."""

import random
from datetime import timedelta

import pytest
from django.utils import timezone

from agents.models import User
from approvals import permissions
from approvals.models import Delegation, Proposal, State
from approvals.policy import versions
from common.exceptions import ForbiddenError

USERNAMES = ["mei", "max", "omar", "noor", "sam"]
NAMES = [*USERNAMES, "Ms Mei Chen", "CORP\\max", "noor@example.com", "E1042", "Li Si", "Acme Ltd", "Employee 7"]
AGENTS = ["expense-bot", "other-bot"]
TWO_STEPS = {"name": "all", "then": "review", "steps": [{"queue": "managers", "quorum": 2}, {"queue": "controllers"}]}
MONEY_ACTION = {"queue": "managers", "amount": "amount", "fixed_currency": "CNY", "counterparty": ["payee"]}
APPROVER_STEPS = [{"approver": "manager"}, {"approver": "cost_centre_owner"}]
APPROVER_RULE = {"name": "all", "then": "review", "overrides_risk": True, "steps": APPROVER_STEPS}
ACTIONS = [
    {"name": "pay", **MONEY_ACTION, "rules": [TWO_STEPS]},
    {"name": "refund", **MONEY_ACTION, "rules": [TWO_STEPS], "self_approval": True},
    {"name": "sign", "queue": "controllers", "counterparty": ["payee"]},
    {"name": "buy", **MONEY_ACTION, "cost_centre": "centre", "rules": [APPROVER_RULE]},
]
MANAGERS_BY_USERNAME = {"mei": "omar", "max": "sam", "sam": "omar", "omar": "noor"}
COST_CENTRES = [{"code": username.upper(), "owner": username} for username in USERNAMES]


def create_proposals(api, rng, count):
    """Create `count` proposals and attempt random operations on each. A refused operation changes nothing."""
    for _ in range(count):
        arguments = {"amount": next(api.numbers), "payee": rng.choice(NAMES), "contact": rng.choice(NAMES)}
        arguments["centre"] = rng.choice([*USERNAMES, "unknown"])
        call = {"action": rng.choice([*["pay", "buy"] * 3, "refund", "sign", "unclassified"]), "arguments": arguments}
        fields = {"question": "Which account?"} if rng.random() < 0.1 else call
        proposal = api.propose(agent=rng.choice(AGENTS), requested_by=rng.choice(NAMES), **fields)
        for operation in rng.choices(["approve", "approve", "edit", "hand-over"], k=rng.randint(1, 3)):
            current = api.get_proposal(proposal)
            username = rng.choice([*USERNAMES, *filter(None, [current["assignee"]] * 3)])
            if operation == "hand-over":
                api.post_operation(username, operation, current, expect=None, to=rng.choice(USERNAMES))
            elif operation == "edit" and "action" in fields:
                api.edit(current, username, expect=None, comment="Corrected.", amount=1000 + next(api.numbers))
            else:
                api.decide(current, username, expect=None, comment="Checked.")


def create_delegations(api, rng, count):
    """Store `count` delegations without validation, so that some are expired, future or to an ineligible deputy."""
    for _ in range(count):
        absent, deputy = map(api.get_user, rng.sample(USERNAMES, 2))
        starts_at = timezone.now() + timedelta(days=rng.choice([-3, -1, -1, -1, 1]))
        Delegation.objects.create(
            absent=absent, deputy=deputy, starts_at=starts_at, ends_at=starts_at + timedelta(days=2)
        )


def build_configuration_changes(rng):
    action_changes = [
        {**ACTIONS[0], "counterparty": ["contact"]},
        {"name": "pay", "queue": "managers", "rules": [TWO_STEPS]},
        {**ACTIONS[1], "self_approval": False},
        {"name": "sign", **MONEY_ACTION},
        {**ACTIONS[2], "self_approval": True},
    ]
    return [
        {"agents": [{"name": rng.choice(AGENTS), "owner": rng.choice(USERNAMES)}]},
        {"users": [{"username": rng.choice(USERNAMES), "aliases": ["E1042"]}]},
        {"users": [{"username": rng.choice(USERNAMES), "name": "Li Si", "email": "new@example.com"}]},
        {"users": [{"username": rng.choice(USERNAMES), "groups": rng.sample(["managers", "controllers"], 1)}]},
        {"users": [{"username": rng.choice(USERNAMES), "active": False}]},
        {"users": [{"username": "mei", "manager": rng.choice(["max", "sam", None])}]},
        {"cost_centres": [{"code": rng.choice(USERNAMES), "owner": rng.choice(USERNAMES)}]},
        {"queues": [{"name": rng.choice(["managers", "controllers"]), "delegates": ["deputies"]}]},
        *({"actions": [action]} for action in rng.sample(action_changes, 3)),
    ]


def check_decision(user_permissions, proposal, action):
    """Return "own" or "delegated" if the user may vote on `proposal`, or else why not."""
    try:
        authority = user_permissions.require_decision_authority(proposal, action)
    except ForbiddenError as error:
        return error.detail
    if authority.user_ids & permissions.get_voter_ids(proposal):
        return "voted"
    return "delegated" if authority.on_behalf_of else "own"


def assert_inboxes_match_decision_check(results):
    policy = versions.get_current_version().policy
    proposals = list(Proposal.objects.filter(state=State.PENDING))
    for user in User.objects.filter(username__in=USERNAMES):
        user_permissions = permissions.UserPermissions(user)
        inbox = set(permissions.get_inbox_proposals(user_permissions))
        for proposal in proposals:
            result = check_decision(user_permissions, proposal, policy.get_action(proposal.action))
            assert (proposal in inbox) == (result in ("own", "delegated")), (user, proposal.arguments, result)
            assert proposal not in inbox or user_permissions.can_view(proposal)
            results.update([result, f"assigned: {result}"] if proposal.assignee else [result])


@pytest.mark.parametrize("seed", [1, 5])
def test_inbox_lists_exactly_the_proposals_that_the_user_may_decide(api, seed, django_capture_on_commit_callbacks):
    rng, results = random.Random(seed), set()
    users = [{"username": "mei", "name": "Mei Chen"}, {"username": "sam", "groups": ["managers", "deputies"]}]
    api.apply_setup({"users": users, "agents": [{"name": "expense-bot", "owner": "noor"}], "actions": ACTIONS})
    managers = [{"username": username, "manager": manager} for username, manager in MANAGERS_BY_USERNAME.items()]
    api.apply_setup({"users": managers, "cost_centres": COST_CENTRES})
    create_delegations(api, rng, 4)
    create_proposals(api, rng, 36)
    assert_inboxes_match_decision_check(results)
    changes = build_configuration_changes(rng)
    for index, change in enumerate(rng.sample(changes, len(changes)), 1):
        # Without the callbacks, the checks also see the state before pending proposals are rerouted.
        with django_capture_on_commit_callbacks(execute=index % 2 == 0):
            api.apply_setup(change)
        if index % 3 == 0:
            assert_inboxes_match_decision_check(results)

    # The generated cases reach every branch of the check.
    barred_reasons = ["acting for you", "own this agent", "more than a checker", "the counterparty", "You stand in for"]
    assert [reason for reason in barred_reasons if not any(reason in result for result in results)] == []
    assert {"own", "delegated", "voted", "assigned: own", "assigned: delegated"} <= results
    assert any(result.startswith("assigned: This step is for") for result in results)
