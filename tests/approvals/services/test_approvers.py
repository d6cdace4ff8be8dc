"""Steps that the requester's manager or the cost centre's owner decides. All names are fictional."""

from datetime import timedelta

import pytest
from django.utils import timezone

from agents.models import User
from approvals.models import ProposalGrant
from approvals.services.delegation import create_delegation, end_delegation
from approvals.services.presence import PresenceRequiredError
from audit.chain.sealing import seal_events
from audit.exports.access import MAX_DATETIME, PermissionHistory
from audit.models import Event
from common.exceptions import InvalidInputError
from tests.support.organisation import MANAGER, OWNER, create_organisation, get_route, propose_expense, set_steps


@pytest.fixture(autouse=True)
def organisation(api):
    create_organisation(api)


@pytest.fixture
def apply_and_commit(api, django_capture_on_commit_callbacks):
    def apply(**sections):
        with django_capture_on_commit_callbacks(execute=True):
            api.apply_setup(sections)

    return apply


def get_grant_holders(proposal):
    return set(ProposalGrant.objects.filter(content_object=proposal["id"]).values_list("user__username", flat=True))


def arrange_cover(api, absent, deputy):
    absent, now = api.get_user(absent), timezone.now()
    period = {"starts_at": now, "ends_at": now + timedelta(days=1)}
    return create_delegation(by=absent, via="admin", absent=absent, deputy=api.get_user(deputy), **period)


def test_manager_and_owner_decide_in_turn_and_keep_visibility(api, admin_pages):
    proposal = propose_expense(api)
    assert (proposal["assignee"], get_grant_holders(proposal)) == ("tom", {"tom"})
    inboxes = {name: admin_pages.open_page(name).row_ids for name in ("tom", "lena", "mei")}
    assert inboxes == {"tom": [proposal["id"]], "lena": [], "mei": []}
    assert "for tom to decide" in api.decide(proposal, "mei", expect=403)["detail"]
    api.decide(proposal, "lena", expect=404)
    admin_pages.open_detail(proposal, "tom").press_button("Approve")
    assert (admin_pages.open_page("tom").row_ids, admin_pages.open_page("lena").row_ids) == ([], [proposal["id"]])
    assert "tom approved it at the step “manager”" in admin_pages.open_detail(proposal, "lena").text
    assert api.decide(proposal, "lena")["state"] == "approved"
    api.claim(proposal)
    for name in ("tom", "lena"):
        assert admin_pages.open_page(name, "?tab=all").row_ids == [proposal["id"]]
        assert [row["id"] for row in api.send_request(name, "GET", "proposals")["results"]] == [proposal["id"]]
    assert api.get_event_names(proposal) == ["created", "assigned", "voted", "assigned", "approved", "claimed"]


def test_assignee_without_the_grant_cannot_decide(api):
    proposal = propose_expense(api)
    api.apply_setup({"users": [{"username": "tom", "groups": ["managers"]}]})
    ProposalGrant.objects.all().delete()
    api.decide(proposal, "tom", expect=403)


@pytest.mark.parametrize("overrides_risk", [True, False])
@pytest.mark.parametrize(
    ("cost_centre", "expected_cause"),
    [
        (None, "The cost centre is missing."),
        (" ", "The cost centre is missing."),
        ("D3", "There is no cost centre “D3”."),
        (["D3", "D4"], "There is no cost centre “D3”."),
        ("NEW", "The cost centre “NEW” has no owner."),
    ],
)
def test_missing_or_unknown_cost_centre_gives_one_step_in_the_action_queue(
    api, admin_pages, overrides_risk, cost_centre, expected_cause
):
    set_steps(api, OWNER, overrides_risk=overrides_risk)
    proposal = propose_expense(api, cost_centre=cost_centre)
    assert proposal["steps"] == [{"queue": "managers", "quorum": 1}]
    assert expected_cause in admin_pages.open_detail(proposal).text
    assert api.decide(proposal, "mei")["state"] == "approved"
    api.claim(proposal)


@pytest.mark.parametrize(
    ("setup", "fields", "expected_route", "expected_cause"),
    [
        ({}, {"cost_centre": " d03"}, ["tom", "lena"], ""),
        ({}, {"cost_centre": "OPS"}, ["tom", "vera"], "tom counts at another step"),
        ({}, {"employee": "tom"}, ["vera", "lena"], "tom has a part"),
        ({}, {"requested_by": "lena"}, ["ivan", "managers"], "lena has a part"),
        ({}, {"requested_by": "vera"}, ["managers", "lena"], "vera has no manager"),
        ({}, {"requested_by": "Nobody Known", "cost_centre": "D3"}, ["managers"], "has no account"),
        ({"agents": [{"name": "expense-bot", "owner": "lena"}]}, {}, ["tom", "ivan"], "lena has a part"),
        ({"users": [{"username": "tom", "active": False}]}, {}, ["vera", "lena"], "tom is deactivated"),
        ({"users": [{"username": "tom", "active": False}]}, {"employee": "vera"}, ["managers", "lena"], "in place of"),
    ],
)
def test_step_goes_up_the_line_and_then_to_the_queue(api, setup, fields, expected_route, expected_cause):
    api.apply_setup(setup)
    proposal = propose_expense(api, **fields)
    assert get_route(api, proposal) == expected_route
    assert expected_cause in proposal["message"]
    for name in expected_route:
        api.decide(proposal, "mei" if name == "managers" else name)
    api.claim(proposal)


def test_owner_who_voted_in_a_queue_is_not_counted_again(api):
    api.apply_setup({"users": [{"username": "lena", "groups": ["managers"]}]})
    set_steps(api, OWNER, overrides_risk=False)
    assert api.decide(propose_expense(api), "lena")["assignee"] == "ivan"


def test_revision_that_changes_the_owner_revokes_the_grant(api):
    set_steps(api, OWNER)
    proposal = propose_expense(api)
    arguments = {**proposal["arguments"], "cost_centre": "OPS"}
    revised = api.post_operation("expense-bot", "revisions", proposal, revision=1, arguments=arguments)
    assert (revised["assignee"], get_grant_holders(proposal)) == ("tom", {"tom"})
    api.decide(revised, "lena", expect=404)


def test_checker_edit_counts_as_the_vote_and_maker_edit_goes_up_the_line(api):
    assert api.edit(propose_expense(api), "tom", amount=8000)["assignee"] == "lena"
    edited = api.edit(propose_expense(api), "tom", amount=9000)
    assert (get_route(api, edited), get_grant_holders(edited)) == (["vera", "lena"], {"vera"})


def test_edit_of_the_cost_centre_is_no_vote_for_the_new_owner(api):
    set_steps(api, OWNER, free_edit=["cost_centre"])
    edited = api.edit(propose_expense(api), "lena", cost_centre="OPS")
    assert (edited["state"], edited["assignee"], get_grant_holders(edited)) == ("pending", "tom", {"tom"})


@pytest.mark.parametrize(
    ("change", "expected_assignee"),
    [
        ({"users": [{"username": "jane", "manager": "sam"}]}, "sam"),
        ({"users": [{"username": "tom", "active": False}]}, "vera"),
        ({"users": [{"username": "jane", "manager": None}]}, None),
        ({"cost_centres": [{"code": "D03", "owner": "sam"}]}, "sam"),
    ],
)
def test_claim_rechecks_the_approvers(api, change, expected_assignee):
    proposal = api.decide(api.decide(propose_expense(api), "tom"), "lena")
    api.apply_setup(change)
    returned = api.claim(proposal, expect=409)["proposal"]
    assert (returned["state"], returned["assignee"]) == ("pending", expected_assignee)
    api.claim(api.decide(returned, expected_assignee or "mei"))


def test_vote_from_up_the_line_survives_the_return_of_the_manager(api):
    api.apply_setup({"users": [{"username": "tom", "active": False}]})
    proposal = api.decide(api.decide(propose_expense(api), "vera"), "lena")
    api.apply_setup({"users": [{"username": "tom", "active": True}]})
    api.claim(proposal)


def test_organisation_change_reassigns_pending_proposals(api, apply_and_commit):
    proposal, unknown = propose_expense(api), propose_expense(api, requested_by="vera", cost_centre="R&D")
    apply_and_commit(users=[{"username": "jane", "manager": "sam"}], cost_centres=[{"code": "R&D", "owner": "ivan"}])
    assert (get_route(api, proposal), get_grant_holders(proposal)) == (["sam", "lena"], {"sam"})
    assert get_route(api, unknown) == ["managers", "ivan"]
    api.decide(proposal, "sam")
    apply_and_commit(users=[{"username": "lena", "active": False}])
    assert api.get_proposal(proposal)["assignee"] == "ivan"
    apply_and_commit(users=[{"username": "jane", "manager": "tom"}])
    current = api.get_proposal(proposal)
    assert (current["assignee"], [decision["void"] for decision in current["decisions"]]) == ("tom", [True])
    event_names = api.get_event_names(proposal)
    apply_and_commit(users=[{"username": "ada", "manager": "tom"}])
    assert api.get_event_names(proposal) == event_names


def test_losing_the_approver_does_not_approve_on_an_earlier_vote(api, apply_and_commit):
    set_steps(api, OWNER, overrides_risk=False)
    proposal = api.decide(propose_expense(api), "mei")
    apply_and_commit(cost_centres=[{"code": "D03", "owner": None}])
    assert (api.get_proposal(proposal)["state"], get_route(api, proposal)) == ("pending", ["managers", "managers"])
    api.claim(api.decide(proposal, "max"))


def test_limit_of_the_action_queue_binds_approvers(api, apply_and_commit):
    proposal = api.decide(api.decide(propose_expense(api, 300000), "tom"), "lena")
    assert (proposal["state"], get_route(api, proposal)) == ("pending", ["tom", "lena", "controllers"])
    apply_and_commit(queues=[{"name": "managers", "limit": None}])
    assert api.get_proposal(proposal)["state"] == "pending"
    api.decide(proposal, "mei", expect=403)
    api.claim(api.decide(proposal, "omar"))


def test_covering_step_replaces_the_limit_step(api):
    set_steps(api, MANAGER, {"queue": "controllers"})
    assert get_route(api, propose_expense(api, 300000)) == ["tom", "controllers"]


def test_claim_applies_a_lowered_limit(api):
    proposal = api.decide(api.decide(propose_expense(api), "tom"), "lena")
    api.apply_setup({"queues": [{"name": "managers", "limit": {"CNY": 1000}}]})
    assert api.claim(proposal, expect=409)["proposal"]["queue"] == "controllers"
    api.claim(api.decide(proposal, "omar"))


def test_timeout_moves_the_step_to_the_queue_without_merging_it(api, admin_pages, advance_time):
    set_steps(api, MANAGER, {"queue": "managers"})
    proposal = propose_expense(api)
    assert "It goes to managers on" in admin_pages.open_detail(proposal, "tom").text
    advance_time(days=6)
    assert get_route(api, proposal) == ["managers", "managers"]
    assert "tom did not decide in time" in admin_pages.open_detail(proposal, "tom").text
    api.decide(proposal, "tom", expect=403)
    assert api.decide(proposal, "mei")["state"] == "pending"
    api.claim(api.decide(proposal, "max"))


def test_timeout_keeps_the_limit_step(api, advance_time):
    set_steps(api, MANAGER)
    proposal = propose_expense(api, 300000)
    advance_time(days=6)
    assert api.decide(proposal, "mei")["queue"] == "controllers"


def test_reopened_proposal_returns_to_its_approver(api, advance_time):
    proposal = propose_expense(api)
    for _ in range(3):
        advance_time(days=6)
    assert api.get_proposal(proposal)["state"] == "expired"
    assert api.post_operation("expense-bot", "reopen", proposal)["assignee"] == "tom"


@pytest.mark.parametrize("deputy", ["ivan", "omar"])
def test_deputy_decides_for_an_absent_manager(api, admin_pages, deputy):
    proposal = propose_expense(api)
    assert f'value="{deputy}"' in admin_pages.open_page("tom", "covers/").html
    delegation = arrange_cover(api, "tom", deputy)
    assert admin_pages.open_page(deputy).row_ids == [proposal["id"]]
    [decision] = api.decide(proposal, deputy)["decisions"]
    assert (decision["by"], decision["on_behalf_of"]) == (deputy, "tom")
    end_delegation(by=api.get_user("tom"), via="admin", delegation=delegation)
    api.claim(api.decide(proposal, "lena"))
    api.decide(propose_expense(api), deputy, expect=404)


def test_owner_who_covers_for_the_manager_counts_once(api):
    arrange_cover(api, "tom", "lena")
    assert api.decide(propose_expense(api), "lena")["assignee"] == "ivan"


def test_deputy_must_be_a_delegate_of_the_action_queue(api):
    with pytest.raises(InvalidInputError, match="sam may not stand in"):
        arrange_cover(api, "tom", "sam")
    arrange_cover(api, "tom", "ivan")
    proposal = api.decide(api.decide(propose_expense(api), "ivan"), "lena")
    api.add_delegate("sam")
    assert api.claim(proposal, expect=409)["proposal"]["assignee"] == "tom"
    api.decide(proposal, "ivan", expect=403)


def test_assignee_hands_over_to_a_delegate(api, admin_pages):
    proposal = propose_expense(api)
    api.post_operation("tom", "hand-over", proposal, to="omar")
    assert admin_pages.open_page("omar").row_ids == [proposal["id"]]
    api.decide(proposal, "omar")
    api.claim(api.decide(proposal, "lena"))


def test_assignee_revokes_an_approval_and_takes_over(api):
    approved = api.decide(api.decide(propose_expense(api), "tom"), "lena")
    assert api.post_operation("tom", "cancel", approved, comment="Wrong.")["state"] == "cancelled"
    proposal = api.decide(propose_expense(api), "tom")
    assert api.decide(proposal, "lena", "take_over", result="T-1")["state"] == "taken_over"


def test_management_cycle_in_the_database_ends_at_the_queue(api):
    User.objects.filter(username__in=["tom", "vera"]).update(is_active=False)
    User.objects.filter(username="vera").update(manager=api.get_user("tom"))
    assert get_route(api, propose_expense(api)) == ["managers", "lena"]


def test_access_history_lists_each_assignment(api):
    proposal = api.decide(propose_expense(api), "tom")
    seal_events()
    rights = PermissionHistory(Event.objects.all()).iter_access_rights()
    is_open = {
        right.username: span.ends_at == MAX_DATETIME for right, span in rights if right.proposal == proposal["id"]
    }
    assert is_open == {"tom": False, "lena": True}


@pytest.mark.parametrize(
    ("codes", "route"),
    [
        (["D03", "d03"], ["tom", "lena"]),
        (["D03", "IT"], ["tom", "lena", "ivan"]),
        (["D3", "IT"], ["tom", "managers", "ivan"]),
    ],
)
def test_payment_run_asks_the_owner_of_each_cost_centre(api, codes, route):
    api.apply_setup({"cost_centres": [{"code": "IT", "owner": "ivan"}]})
    rule = {"name": "department", "then": "review", "overrides_risk": True, "steps": [MANAGER, OWNER]}
    paths = {"amount": "lines.*.amount", "cost_centre": "lines.*.centre"}
    api.update_action("pay_run", risk="irreversible", queue="managers", fixed_currency="CNY", rules=[rule], **paths)
    lines = [{"amount": 9000, "centre": code} for code in codes]
    proposal = api.propose(action="pay_run", arguments={"lines": lines}, requested_by="jane")
    assert get_route(api, proposal) == route
    states = [api.decide(proposal, "mei" if name == "managers" else name)["state"] for name in route]
    assert states == [*["pending"] * (len(route) - 1), "approved"]
    assert api.claim(proposal)["state"] == "executing"


def test_revision_after_a_timeout_asks_the_manager_again(api, advance_time):
    set_steps(api, MANAGER)
    proposal = propose_expense(api, 100)
    advance_time(days=6)
    api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], "amount": 9000}
    )
    assert get_route(api, proposal) == ["tom"]


def test_unanswered_change_request_expires_and_does_not_bypass_its_author(api, advance_time):
    set_steps(api, MANAGER)
    proposal = api.propose(requested_by="jane", accepts_changes=True)
    api.decide(proposal, "tom", "request_changes", comment="The amount is wrong.")
    advance_time(days=6)
    assert api.get_proposal(proposal)["state"] == "expired"


def test_manager_needs_presence_to_arrange_cover(api):
    api.apply_setup({"queues": [{"name": "managers", "reauthenticate_above": {"CNY": 1000}}]})
    with pytest.raises(PresenceRequiredError):
        arrange_cover(api, "tom", "ivan")


def test_manager_who_lowers_the_amount_below_their_band_completes_the_review(api):
    conditions = [[{"field": "amount", "op": op, "value": {"CNY": 500}}] for op in ("<=", ">")]
    review = {"name": "above", "when": conditions[1], "then": "review", "overrides_risk": True, "steps": [MANAGER]}
    api.update_action(rules=[{"name": "small", "when": conditions[0], "then": "allow"}, review])
    edited = api.edit(propose_expense(api, 600), "tom", amount=450)
    assert (edited["state"], api.claim(edited)["state"]) == ("approved", "executing")
