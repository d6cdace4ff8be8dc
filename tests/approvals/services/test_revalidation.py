"""Revalidation at a claim or take-over."""

import pytest

TWO_STEP_RULE = {"name": "new", "then": "review", "steps": [{"queue": "managers"}, {"queue": "controllers"}]}


def get_refused_claim(api, proposal):
    return api.claim(proposal, expect=409)["proposal"]


@pytest.mark.parametrize("change", [{"groups": []}, {"active": False}])
def test_vote_is_voided_if_the_approver_lost_the_permission(api, change):
    proposal = api.propose(60000)
    for username in ("mei", "omar", "noor"):
        api.decide(proposal, username)
    api.apply_setup({"users": [{"username": "mei", **change}]})
    returned = get_refused_claim(api, proposal)
    assert (returned["state"], returned["queue"]) == ("pending", "managers")
    assert [decision["void"] for decision in returned["decisions"]] == [True, False, False]
    api.claim(api.decide(proposal, "max"))


def test_new_step_keeps_the_valid_votes(api):
    proposal = api.decide(api.propose())
    api.update_action(rules=[TWO_STEP_RULE])
    assert get_refused_claim(api, proposal)["queue"] == "controllers"
    api.claim(api.decide(proposal, "omar"))


def test_new_step_blocks_a_take_over(api):
    proposal = api.propose()
    api.update_action(rules=[TWO_STEP_RULE])
    assert len(api.decide(proposal, type="take_over", expect=409)["proposal"]["steps"]) == 2
    api.decide(proposal, type="take_over", expect=403)


@pytest.mark.parametrize(
    ("rule", "state"),
    [({"then": "deny"}, "rejected"), ({"then": "review"}, "pending"), ({"then": "hold", "for": "1h"}, "pending")],
)
def test_auto_approved_proposal_is_revalidated_against_the_current_policy(api, rule, state):
    proposal = api.propose(100)
    api.update_action(rules=[{"name": "today", **rule}])
    assert get_refused_claim(api, proposal)["state"] == api.get_proposal(proposal)["state"] == state


def test_lowered_limit_escalates_an_approved_proposal(api):
    proposal = api.decide(api.propose())
    api.apply_setup({"queues": [{"name": "managers", "limit": {"CNY": 1000}}]})
    assert get_refused_claim(api, proposal)["queue"] == "controllers"


def test_looser_policy_requires_no_new_vote(api):
    api.update_action(
        rules=[{"name": "strict", "then": "review", "overrides_risk": True, "steps": [{"queue": "controllers"}]}]
    )
    proposal = api.decide(api.propose(), "omar")
    api.update_action(rules=[])
    api.claim(proposal)


def test_removed_step_keeps_the_approval_valid(api):
    proposal = api.propose(300000)
    for username in ("mei", "omar", "noor"):
        api.decide(proposal, username)
    api.update_action(rules=[{"name": "any", "then": "review"}])
    api.claim(proposal)


@pytest.mark.parametrize("quorum", [1, 2])
def test_new_flag_requires_the_final_vote_again(api, quorum):
    def build_rules(quorum):
        return [{"name": "all", "then": "review", "steps": [{"queue": "controllers", "quorum": quorum}]}]

    api.update_action(queue="controllers", rules=build_rules(2), reference=None)
    for purpose in ("hotel", "flight"):
        second = api.propose(claim={"employee": "Li Si", "invoice": "X", "purpose": purpose})
        api.decide(api.decide(second, "omar"), "noor")
    api.update_action(rules=build_rules(quorum), reference="invoice")
    assert "duplicate" in get_refused_claim(api, second)["flags"]
    api.claim(api.decide(second, "noor", comment="Seen."))


def test_editor_becomes_a_maker_if_the_action_becomes_a_money_action(api):
    proposal = api.edit(api.propose(action="refund", arguments={"sum": 100}), sum=90000)
    api.update_action("refund", risk="irreversible", amount="sum", fixed_currency="CNY")
    assert get_refused_claim(api, proposal)["state"] == "pending"
    assert api.decide(proposal, expect=403)["code"] == "barred"
