"""Replacing and withdrawing a hand-over, and standing in for a colleague of the same queue. Names are fictional."""

from datetime import timedelta

import pytest
from django.utils import timezone
from guardian.shortcuts import assign_perm

from approvals import permissions
from approvals.models import HandOver, ProposalGrant
from approvals.services.delegation import create_delegation
from approvals.services.hand_overs import withdraw_hand_over
from common.exceptions import ConflictError
from tests.support.export_files import export_rows
from tests.support.organisation import create_organisation, propose_expense

OWN_RIGHT_NAME = "max (in their own right, while standing in for mei)"


def hand_over(api, proposal, to, by="mei", expect=200):
    return api.post_operation(by, "hand-over", proposal, expect, to=to)


def arrange_cover(api, absent, deputy):
    user, now = api.get_user(absent), timezone.now()
    period = {"starts_at": now, "ends_at": now + timedelta(days=9)}
    create_delegation(by=user, via="admin", absent=user, deputy=api.get_user(deputy), **period)


def withdraw(api, proposal, by="mei"):
    return withdraw_hand_over(by=api.get_user(by), via="admin", proposal_id=proposal["id"])


def is_in_inbox(api, username):
    return permissions.get_inbox_proposals(api.get_user(username)).exists()


def require_two_managers(api):
    api.update_action(rules=[{"name": "two", "then": "review", "steps": [{"queue": "managers", "quorum": 2}]}])


def export_daily_access(time_machine, changes, through="hand-over"):
    """Run each of `changes` on its own day, and return the access rows as (person, source, first day, last day)."""
    for day, change in enumerate(changes, 1):
        time_machine.move_to(f"2090-01-{day:02}T00:00:00Z", tick=False)
        change()
    rows = [row for row in export_rows("access.csv") if row["through"] == through]
    return [(row["person"], row["source"], row["from"][8:10], row["to"][8:10]) for row in rows]


@pytest.fixture
def long_timeout(api):
    """Keep proposals pending in the year of `export_daily_access`."""
    api.update_action(timeout="30d")


def test_second_hand_over_replaces_the_first(api, admin_pages):
    proposal = hand_over(api, api.propose(), "omar")
    page = admin_pages.open_detail(proposal)
    assert "This replaces your earlier hand-over." in page.text
    page = page.press_button("Hand over", to="noor@example.com")
    assert "Handed over to noor" in page.text and "The hand-over to omar is withdrawn." in page.text
    assert (is_in_inbox(api, "omar"), is_in_inbox(api, "noor")) == (False, True)
    api.decide(proposal, "omar", expect=404)
    assert api.get_event_names(proposal) == ["created", "handed_over", "hand_over_withdrawn", "handed_over"]
    assert api.decide(proposal, "noor")["state"] == "approved"


def test_refused_replacement_keeps_the_first_hand_over(api):
    hand_over(api, hand_over(api, api.propose(), "omar"), "sam", expect=422)
    assert is_in_inbox(api, "omar")


def test_hand_overs_of_two_givers_are_independent(api):
    proposal = hand_over(api, api.propose(), "omar")
    assert "mei has already handed it over to omar" in hand_over(api, proposal, "omar", "max", 422)["detail"]
    hand_over(api, proposal, "noor", by="max")
    withdraw(api, proposal, by="max")
    assert (is_in_inbox(api, "omar"), is_in_inbox(api, "noor")) == (True, False)
    with pytest.raises(ConflictError, match="You have no hand-over"):
        withdraw(api, proposal, by="omar")


def test_withdrawal_on_the_card_removes_the_grant(api, admin_pages):
    proposal = hand_over(api, api.propose(), "omar")
    assert "Withdraw the hand-over" not in admin_pages.open_detail(proposal, "max").buttons
    stale_page = admin_pages.open_detail(proposal)
    page = stale_page.press_button("Withdraw the hand-over")
    assert "The hand-over to omar is withdrawn." in page.text and "mei withdrew the hand-over to omar" in page.text
    assert not ProposalGrant.objects.exists() and not is_in_inbox(api, "omar")
    api.get_proposal(proposal, "omar", expect=404)
    assert stale_page.press_button("Withdraw the hand-over").status == 409


def test_withdrawal_removes_every_stored_hand_over_of_the_giver(api):
    proposal = hand_over(api, api.propose(), "omar")
    grant = assign_perm("approvals.decide_proposal", api.get_user("noor"), api.load_row(proposal))
    HandOver.objects.create(grant=grant, giver=api.get_user("mei"), queue_name="managers")
    assert withdraw(api, proposal).recipient_names == ["omar", "noor"]
    assert not ProposalGrant.objects.exists()


def test_withdrawal_voids_the_vote_that_was_cast_for_the_giver(api, admin_pages):
    api.add_delegate("sam")
    proposal = api.decide(hand_over(api, api.propose(60000), "sam"), "sam")
    api.decide(proposal, "omar")
    hand_over(api, proposal, "noor", expect=403)
    page = admin_pages.open_detail(proposal)
    assert "Withdrawing voids that approval." in page.text
    assert "The approval by sam is void." in page.press_button("Withdraw the hand-over").text
    assert api.get_proposal(proposal)["queue"] == "managers"
    assert [(row["by"], row["void"]) for row in export_rows("decisions.csv")] == [("sam", "true"), ("omar", "false")]
    api.decide(proposal, "sam", expect=403)
    api.claim(api.decide(api.decide(proposal, "mei"), "noor"))


def test_giver_withdraws_after_the_vote_has_moved_the_proposal_out_of_their_queues(api):
    api.add_delegate("sam")
    steps = [{"queue": queue} for queue in ("managers", "controllers", "default")]
    api.update_action(rules=[{"name": "three", "then": "review", "steps": steps}])
    proposal = api.decide(hand_over(api, api.decide(api.propose()), "sam", by="omar"), "sam")
    api.get_proposal(proposal, "noor", expect=404)
    assert [row["queue"] for row in api.send_request("omar", "GET", "proposals")["results"]] == ["default"]
    withdraw(api, proposal, by="omar")
    assert api.get_proposal(proposal, "omar")["queue"] == "controllers"


def test_approved_proposal_is_revoked_and_not_withdrawn(api, admin_pages):
    proposal = api.decide(hand_over(api, api.propose(), "omar"), "omar")
    with pytest.raises(ConflictError, match="no longer possible"):
        withdraw(api, proposal)
    buttons = admin_pages.open_detail(proposal).buttons
    assert "Revoke the approval" in buttons and "Withdraw the hand-over" not in buttons


def test_withdrawal_keeps_a_vote_in_the_recipients_own_right(api):
    require_two_managers(api)
    proposal = api.decide(hand_over(api, api.propose(), "max"), "max")
    assert withdraw(api, proposal).voided_votes == []
    assert api.decide(proposal, "mei")["state"] == "approved"


def test_access_export_ends_a_replaced_or_withdrawn_hand_over(api, time_machine, long_timeout):
    time_machine.move_to("2090-01-01T00:00:00Z")
    proposal = api.propose()
    changes = [
        lambda: hand_over(api, proposal, "omar"),
        lambda: hand_over(api, proposal, "noor"),
        lambda: withdraw(api, proposal),
        lambda: hand_over(api, proposal, "omar"),
    ]
    expected = [("noor", "mei", "02", "03"), ("omar", "mei", "01", "02"), ("omar", "mei", "04", "")]
    assert export_daily_access(time_machine, changes) == expected


def test_access_export_resumes_a_hand_over_when_the_proposal_returns(api, time_machine, long_timeout):
    time_machine.move_to("2090-01-01T00:00:00Z")
    proposal = api.propose(60000)
    revision = {"revision": 1, "arguments": {**proposal["arguments"], "amount": 70000}}
    changes = [
        lambda: hand_over(api, proposal, "omar"),
        lambda: api.decide(proposal, "max"),
        lambda: api.post_operation("expense-bot", "revisions", proposal, **revision),
    ]
    assert export_daily_access(time_machine, changes) == [("omar", "mei", "01", "02"), ("omar", "mei", "03", "")]
    assert is_in_inbox(api, "omar")


def test_access_export_includes_those_who_stand_in_for_an_assignee(api, time_machine, long_timeout):
    create_organisation(api)
    time_machine.move_to("2090-01-01T00:00:00Z")
    proposal = propose_expense(api)
    changes = [
        lambda: hand_over(api, proposal, "omar", by="tom"),
        lambda: arrange_cover(api, "tom", "noor"),
        lambda: withdraw(api, proposal, by="tom"),
        lambda: api.decide(proposal, "noor"),
    ]
    assert export_daily_access(time_machine, changes) == [("omar", "tom", "01", "03")]
    assert export_daily_access(time_machine, [], through="cover") == [("noor", "tom", "02", "04")]


@pytest.mark.parametrize("delegation_kind", ["hand-over", "absence"])
def test_colleague_of_the_same_queue_votes_in_their_own_right_under_both_names(api, admin_pages, delegation_kind):
    require_two_managers(api)
    proposal = api.propose()
    hand_over(api, proposal, "max") if delegation_kind == "hand-over" else arrange_cover(api, "mei", "max")
    page = admin_pages.open_detail(proposal, "max")
    assert "You stand in for mei, and vote in your own right." in page.text
    page.press_button("Approve CNY")
    assert api.decide(proposal, "max", expect=409)["code"] == "already_voted"
    text = admin_pages.open_detail(proposal).text
    assert text.count(OWN_RIGHT_NAME) == 2 and f"{OWN_RIGHT_NAME} approved it" in text
    assert f"{OWN_RIGHT_NAME} approved it" in admin_pages.open_page("ada", "audit/").text
    api.claim(api.decide(proposal, "mei"))
    names = [(row["by"], row["on_behalf_of"], row["delegated_by"]) for row in export_rows("decisions.csv")]
    assert names == [("max", "", "mei"), ("mei", "", "")]
    assert export_rows("proposals.csv")[0]["approvers"] == f"{OWN_RIGHT_NAME}; mei"


def test_forms_say_that_a_colleague_of_the_queue_votes_in_their_own_right(api, admin_pages):
    proposal = api.propose()
    for page in (admin_pages.open_detail(proposal), admin_pages.open_page("mei", "covers/")):
        assert "in their own right, and you keep your vote." in page.text
    hand_over(api, proposal, "max")
    assert "mei handed it over to max, who votes in their own right" in admin_pages.open_detail(proposal).text


def test_own_vote_names_no_delegator_who_is_barred_or_has_voted(api):
    arrange_cover(api, "mei", "max")
    api.decide(api.propose(requested_by="mei"), "max")
    require_two_managers(api)
    api.decide(api.decide(api.propose(), "mei"), "max")
    assert [row["delegated_by"] for row in export_rows("decisions.csv")] == [""] * 3


def test_colleague_of_the_queue_rejects_and_takes_over_in_their_own_right(api):
    arrange_cover(api, "mei", "max")
    api.decide(api.propose(), "max", "take_over", result="Paid.")
    require_two_managers(api)
    api.decide(api.decide(api.propose(), "max"), "max", "reject")
    names = [(row["type"], row["on_behalf_of"], row["delegated_by"]) for row in export_rows("decisions.csv")]
    assert names == [(type, "", "mei") for type in ("take_over", "approve", "reject")]
