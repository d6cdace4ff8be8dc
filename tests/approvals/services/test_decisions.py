"""Steps, limits, edits and separation of duties."""

from datetime import timedelta
from urllib.parse import urlencode

import pytest
from django.utils import timezone

from agents.models import User
from approvals import permissions
from approvals.services import decisions, delegation, hand_overs
from approvals.services.reindexing import reroute_pending_proposals
from common.exceptions import ForbiddenError


def get_route(proposal):
    return proposal["state"], proposal["queue"]


def create_delegation(api, absent, deputy, by=None):
    now = timezone.now()
    users = {"by": api.get_user(by or absent), "absent": api.get_user(absent), "deputy": api.get_user(deputy)}
    return delegation.create_delegation(via="admin", starts_at=now, ends_at=now + timedelta(days=1), **users)


def test_steps_are_sequential_and_count_one_vote_per_user(api):
    api.apply_setup({"users": [{"username": "mei", "groups": ["managers", "controllers"]}]})
    proposal = api.propose(60000)
    api.decide(proposal, "omar", expect=404)
    assert get_route(api.decide(proposal, "mei")) == ("pending", "controllers")
    assert api.decide(proposal, "mei", expect=409)["code"] == "already_voted"
    assert not permissions.get_inbox_proposals(api.get_user("mei")).exists()
    api.decide(proposal, "max", expect=403)
    api.decide(proposal, "omar", "take_over", expect=403)
    assert api.decide(proposal, "omar")["state"] == "pending"
    assert api.decide(proposal, "noor")["state"] == "approved"


@pytest.mark.parametrize("change", [{"amount": 61000}, {"employee": "Someone Else"}])
def test_revision_voids_earlier_votes(api, change):
    proposal = api.decide(api.propose(60000))
    revised = api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], **change}
    )
    assert get_route(revised) == ("pending", "managers") and revised["decisions"][0]["void"]


def test_revision_of_a_pending_proposal_still_requires_review(api):
    proposal = api.propose()
    revised = api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], "amount": 1}
    )
    assert revised["state"] == "pending"


def test_edit_that_raises_the_amount_adds_steps_and_permanently_bars_the_editor(api):
    edited = api.edit(api.propose(900, review=True), amount=90000)
    assert edited["steps"] == [{"queue": "managers", "quorum": 1}, {"queue": "controllers", "quorum": 2}]
    assert get_route(edited) == ("pending", "managers")
    revised = api.post_operation("expense-bot", "revisions", edited, revision=2, arguments=edited["arguments"])
    assert api.decide(revised, expect=403)["code"] == "barred"


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"amount": "8000"}, "approved"),
        ({"purpose": "hotel"}, "approved"),
        ({"amount": 8501}, "pending"),
        ({"amount": -8000}, "pending"),
        ({"amount": "8,000"}, "pending"),
        ({"amount": 8000, "currency": "EUR"}, "pending"),
        ({"employee": "My Cousin"}, "pending"),
        ({"account": "123"}, "pending"),
    ],
)
def test_money_edit_counts_as_a_vote_only_if_it_is_a_checker_edit(api, change, state):
    proposal = api.propose()
    arguments = {**proposal["arguments"], **change}
    preview = decisions.preview_edit(by=api.get_user("mei"), proposal=api.load_row(proposal), arguments=arguments)
    assert api.get_proposal(proposal)["revision"] == 1
    assert api.edit(proposal, **change)["state"] == state
    assert preview.approves == (not preview.makes_editor_maker) == (state == "approved")


def test_edit_at_a_later_step_counts_there_and_voids_earlier_votes(api):
    proposal = api.edit(api.decide(api.propose(60000)), "omar", amount=55000)
    assert get_route(proposal) == ("pending", "managers")
    api.decide(proposal, "mei")
    assert api.decide(proposal, "noor")["state"] == "approved"


def test_edit_is_validated_against_the_schema_and_deny_rules(api):
    api.update_action(
        rules=[{"name": "huge", "when": [{"field": "amount", "op": ">", "value": {"CNY": 10**6}}], "then": "deny"}]
    )
    proposal = api.propose()
    assert api.edit(proposal, expect=422, employee=7)["field"] == "arguments.employee"
    assert "huge" in api.edit(proposal, expect=422, amount=10**7)["detail"]
    assert "Nothing was changed" in api.edit(proposal, expect=422)["detail"]
    assert api.get_proposal(proposal)["revision"] == 1


def test_allowed_decisions_are_enforced_and_an_agent_can_only_narrow_them(api):
    api.update_action(decisions=["approve", "take_over"])
    proposal = api.propose(allowed_decisions=["approve", "edit"])
    assert api.edit(proposal, expect=403, amount=1)["code"] == "not_allowed"
    api.decide(proposal, type="take_over", expect=403)
    assert decisions.get_decision_options(api.get_user("mei"), api.load_row(proposal)).types == {"approve", "reject"}


def test_superuser_status_grants_no_permission(api):
    User.objects.filter(username="sam").update(is_superuser=True)
    api.decide(api.propose(), "sam", expect=404)
    api.decide(api.propose(), "ada", expect=403)


@pytest.mark.parametrize("name", ["mei", " MEI", "Mei@Example.com"])
def test_requester_cannot_decide_directly_or_by_delegation(api, name):
    api.add_delegate("sam")
    User.objects.filter(username="mei").update(is_superuser=True)
    proposal = api.propose(requested_by=name)
    assert api.decide(proposal, expect=403)["code"] == "barred"
    batch = {"decisions": [{"proposal": proposal["id"], "type": "approve", "revision": 1}]}
    assert api.send_request("mei", "POST", "decisions/batch", batch)["results"][0]["status"] == 403
    api.post_operation("max", "hand-over", proposal, 422, to="mei")
    api.post_operation("mei", "hand-over", proposal, 403, to="sam")
    create_delegation(api, "max", "mei")
    create_delegation(api, "mei", "sam")
    api.decide(proposal, "mei", expect=403)
    api.decide(proposal, "sam", expect=403)
    assert not permissions.get_inbox_proposals(api.get_user("mei")).exists()


def test_money_action_bars_the_agent_owner_and_the_counterparty(api):
    api.apply_setup({"users": [{"username": "pat", "groups": ["managers"]}, {"username": "max", "name": "Max Power"}]})
    proposal = api.propose(claim={"employee": "power, max"})
    assert [api.decide(proposal, username, expect=403)["code"] for username in ("pat", "max")] == ["barred"] * 2
    assert [permissions.get_inbox_proposals(api.get_user(username)).count() for username in ("pat", "max", "mei")] == [
        0,
        0,
        1,
    ]
    api.decide(api.propose(action="restart", arguments={}), "pat")
    api.update_action(self_approval=True)
    api.decide(proposal, "max")


def test_hand_over_records_both_users_and_counts_as_the_givers_vote(api):
    api.add_delegate("sam")
    proposal = api.decide(api.propose(60000))
    api.post_operation("omar", "hand-over", proposal, to="sam@example.com")
    assert list(permissions.get_inbox_proposals(api.get_user("sam"))) == [api.load_row(proposal)]
    api.post_operation("sam", "hand-over", proposal, 403, to="max")
    vote = api.decide(proposal, "sam")["decisions"][-1]
    assert (vote["by"], vote["on_behalf_of"]) == ("sam", "omar")
    assert api.decide(proposal, "omar", expect=409)["code"] == "already_voted"
    api.decide(proposal, "noor")
    api.claim(proposal)
    api.get_proposal(api.propose(), "sam", expect=404)


def test_hand_over_ends_with_the_givers_permission_or_the_step(api):
    api.add_delegate("sam")
    first, second = api.propose(), api.propose(60000)
    api.post_operation("mei", "hand-over", first, to="sam")
    api.post_operation("max", "hand-over", second, to="sam")
    api.decide(second, "mei")
    api.decide(second, "sam", expect=403)
    api.apply_setup({"users": [{"username": "mei", "groups": []}]})
    api.decide(first, "sam", expect=403)


def test_delegation_applies_only_within_its_period_and_is_not_transitive(api, time_machine):
    api.add_delegate("sam")
    create_delegation(api, "mei", "sam")
    create_delegation(api, "sam", "omar")
    api.decide(api.propose(), "omar", expect=404)
    approved = api.decide(api.propose(), "sam")
    assert approved["decisions"][0]["on_behalf_of"] == "mei"
    time_machine.move_to(timezone.now() + timedelta(hours=25))
    api.decide(api.propose(), "sam", expect=404)
    api.claim(approved)
    with pytest.raises(ForbiddenError, match="Nobody gives themselves"):
        create_delegation(api, "mei", "pat", by="pat")


def test_step_over_its_limit_escalates_unless_a_higher_step_covers_it(api):
    assert get_route(api.propose(300000)) == ("pending", "managers")
    api.update_action(rules=[])
    assert get_route(api.propose(200000)) == ("pending", "managers")
    assert (
        get_route(api.propose(200001))
        == get_route(api.propose(1, claim={"currency": "USD"}))
        == ("pending", "controllers")
    )


def test_step_over_its_limit_without_escalation_is_approved_only_once_lowered(api):
    api.update_action(rules=[])
    api.apply_setup({"queues": [{"name": "managers", "escalates_to": None}]})
    proposal = api.propose(300000)
    assert "nowhere to escalate" in proposal["message"]
    assert api.decide(proposal, expect=403)["code"] == "over_limit"
    proposal = api.edit(proposal, amount=250000)
    assert proposal["state"] == "pending"
    assert api.edit(proposal, amount=200000)["state"] == "approved"


def test_step_with_too_few_eligible_deciders_escalates_immediately(api):
    assert get_route(api.propose(requested_by="mei", claim={"employee": "max"})) == ("pending", "controllers")


def test_pending_proposals_are_rerouted_after_a_limit_or_membership_change(api):
    pending, stuck = api.propose(), api.decide(api.propose(60000, requested_by="omar"))
    assert "Too few people" in stuck["message"]
    api.apply_setup(
        {
            "users": [{"username": "sam", "groups": ["controllers"]}],
            "queues": [{"name": "managers", "limit": {"CNY": 10}}],
        }
    )
    reroute_pending_proposals()
    assert api.get_proposal(pending)["queue"] == "controllers" and "Too few" not in api.get_proposal(stuck)["message"]


def test_changed_declaration_of_a_classified_action_awaits_review(api):
    def declare_schema(max_days):
        schema = {"properties": {"days": {"maximum": max_days}}}
        return api.send_request("expense-bot", "PUT", "actions/book", {"schema": schema}, 200)["waiting"]

    assert [declare_schema(1), declare_schema(5)] == [False, False]
    api.update_action("book", risk="irreversible")
    assert [declare_schema(5), declare_schema(99)] == [False, True]
    proposal = api.propose(action="book", arguments={"days": 2}, declare={"schema": {"type": "nonsense"}})
    assert api.edit(proposal, expect=422, days=6)["field"] == "arguments.days"


@pytest.mark.parametrize("max_prefiltered", [0, 5000])
def test_list_proposals_returns_only_visible_proposals(api, monkeypatch, max_prefiltered):
    api.add_delegate("sam")
    monkeypatch.setattr(permissions.users, "PREFILTER_MAX_PROPOSALS", max_prefiltered)
    in_home_queue, in_next_queue, handed_over = api.propose(), api.propose(amount="60000"), api.propose()
    api.decide(in_next_queue)
    hand_overs.hand_over_proposal(by=api.get_user("mei"), proposal_id=handed_over["id"], to="sam")

    def list_visible_ids(username, **filters):
        return [row["id"] for row in api.send_request(username, "GET", f"proposals?{urlencode(filters)}")["results"]]

    assert (
        list_visible_ids("max")
        == list_visible_ids("ada")
        == [handed_over["id"], in_next_queue["id"], in_home_queue["id"]]
    )
    assert [list_visible_ids(username) for username in ("omar", "sam", "pat")] == [
        [in_next_queue["id"]],
        [handed_over["id"]],
        [],
    ]
    assert (list_visible_ids("max", key=in_home_queue["key"]), list_visible_ids("omar", key=in_home_queue["key"])) == (
        [in_home_queue["id"]],
        [],
    )
