"""A hand-over or an absence delegation gives authority only to the delegates that the queue allows."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone
from guardian.shortcuts import assign_perm

from approvals import permissions
from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.dump import dump_configuration_text
from approvals.configuration.edits import get_entry
from approvals.models import Delegation, HandOver
from approvals.notifications.recipients import RecipientResolver
from approvals.services import delegation, hand_overs
from audit.event_types import describe_event
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from common.exceptions import InvalidInputError
from tests.support.admin_pages import AdminPages
from tests.support.changes import sign_in_users, submit_entry
from tests.support.export_files import export_rows


def set_delegates(api, *groups, queue="managers"):
    api.apply_setup({"queues": [{"name": queue, "delegates": groups}]})


def set_groups(api, username, *groups):
    api.apply_setup({"users": [{"username": username, "groups": groups}]})


def create_absence_delegation(api, deputy):
    mei, now = api.get_user("mei"), timezone.now()
    period = {"starts_at": now, "ends_at": now + timedelta(days=30)}
    return delegation.create_delegation(by=mei, via="admin", absent=mei, deputy=api.get_user(deputy), **period)


def create_delegation(api, delegation_kind, proposal, deputy):
    if delegation_kind == "absence":
        create_absence_delegation(api, deputy)
    else:
        hand_overs.hand_over_proposal(by=api.get_user("mei"), proposal_id=proposal["id"], to=deputy)


def get_select_options(page, name):
    select = re.search(f'<select[^>]* name="{name}".*?</select>', page.html, re.DOTALL)[0]
    return re.findall('<option value="([^"]+)"', select)


@pytest.fixture(params=["absence", "hand-over"])
def delegation_kind(request):
    return request.param


@pytest.mark.parametrize("deputy", ["ada", "pat", "sam"])
def test_default_delegates_exclude_user_without_decide_grant(api, delegation_kind, deputy):
    proposal = api.propose(agent="other-bot")
    with pytest.raises(
        InvalidInputError, match=f"{deputy} may not stand in for the queue “managers”.*decide in some queue"
    ):
        create_delegation(api, delegation_kind, proposal, deputy)
    assert not (Delegation.objects.exists() or HandOver.objects.exists())


def test_default_delegates_include_decider_of_another_queue(api, delegation_kind):
    proposal = api.propose()
    create_delegation(api, delegation_kind, proposal, "omar")
    assert api.claim(api.decide(proposal, "omar"))["state"] == "executing"


def test_delegate_grants_replace_default_delegates(api, delegation_kind):
    set_groups(api, "sam", "deputies")
    set_delegates(api, "deputies")
    proposal = api.propose()
    with pytest.raises(InvalidInputError, match="Only its deciders and members of deputies may"):
        create_delegation(api, "hand-over", proposal, "omar")
    create_delegation(api, delegation_kind, proposal, "max")
    create_delegation(api, delegation_kind, proposal, "sam")
    assert api.claim(api.decide(proposal, "sam"))["decisions"][0]["on_behalf_of"] == "mei"


def test_delegates_grant_alone_gives_no_access(api):
    set_groups(api, "sam", "deputies")
    set_delegates(api, "deputies")
    proposal = api.propose()
    api.get_proposal(proposal, "sam", expect=404)
    api.decide(proposal, "sam", expect=404)
    assert api.send_request("sam", "GET", "proposals")["results"] == []
    assert permissions.UserPermissions(api.get_user("sam")).viewing_queues == set()


def test_delegation_applies_only_to_queues_that_allow_the_deputy(api):
    set_delegates(api, "deputies")
    page = AdminPages(api).open_page("mei", "covers/")
    page = page.press_button("Arrange", deputy="omar", ends_at=timezone.localdate() + timedelta(days=1))
    assert "omar may not stand in for the queue “managers”" in page.text and "Not covered: managers" in page.text
    api.decide(api.propose(), "omar", expect=404)
    api.decide(api.propose(action="restart", arguments={}), "omar")


@pytest.mark.parametrize(("deputy", "expected_status"), [("sam", 404), ("ada", 403)])
def test_stored_delegation_to_ineligible_user_grants_no_authority(api, delegation_kind, deputy, expected_status):
    proposal, mei, user, now = api.propose(), api.get_user("mei"), api.get_user(deputy), timezone.now()
    if delegation_kind == "absence":
        Delegation.objects.create(absent=mei, deputy=user, starts_at=now, ends_at=now + timedelta(days=1))
    else:
        grant = assign_perm("approvals.decide_proposal", user, api.load_row(proposal))
        HandOver.objects.create(grant=grant, giver=mei, queue_name="managers")
    response = api.decide(proposal, deputy, expect=expected_status)
    assert expected_status == 404 or "may not stand in" in response["detail"]
    assert not permissions.get_inbox_proposals(user).exists()
    assert user not in RecipientResolver().get_deciders("managers")


@pytest.mark.parametrize("change", ["groups", "delegates"])
def test_claim_voids_the_vote_of_a_former_delegate(api, delegation_kind, change):
    proposal = api.propose()
    create_delegation(api, delegation_kind, proposal, "omar")
    api.decide(proposal, "omar")
    set_groups(api, "omar") if change == "groups" else set_delegates(api, "deputies")
    api.claim(proposal, expect=409)
    assert api.get_proposal(proposal)["state"] == "pending"
    api.decide(proposal, "omar", expect=403)


@pytest.mark.parametrize("change", [{"groups": []}, {"aliases": ["E1042"]}])
def test_inbox_omits_a_hand_over_whose_giver_may_not_decide(api, change):
    proposal = api.propose(requested_by="E1042")
    create_delegation(api, "hand-over", proposal, "omar")
    api.apply_setup({"users": [{"username": "mei", **change}]})
    api.decide(proposal, "omar", expect=403)
    assert not permissions.get_inbox_proposals(api.get_user("omar")).exists()


def test_pickers_offer_only_permitted_users(api):
    admin_pages, proposal = AdminPages(api), api.propose(requested_by="noor")
    assert get_select_options(admin_pages.open_detail(proposal), "to") == ["max", "omar"]
    assert get_select_options(admin_pages.open_page("mei", "covers/"), "deputy") == ["max", "noor", "omar"]
    assert get_select_options(admin_pages.open_page("pat", "covers/"), "absent") == ["max", "mei", "noor", "omar"]
    assert "sam may not stand in" in admin_pages.open_detail(proposal).press_button("Hand over", to="sam").text
    set_groups(api, "sam", "deputies")
    set_delegates(api, "deputies")
    assert get_select_options(admin_pages.open_detail(proposal), "to") == ["max", "sam"]
    assert (
        "No colleague may decide this in your place"
        in admin_pages.open_detail(api.propose(requested_by="max", claim={"employee": "sam"})).text
    )


def test_delegates_are_edited_audited_and_dumped(api):
    page = AdminPages(api).open_page("pat", "queues/named/managers/").press_button("Save", delegates=["controllers"])
    assert page.get_field_value("delegates") == "controllers"
    event = Event.objects.filter(name="grant.added").latest("id")
    assert describe_event(event) == "pat let controllers stand in for the deciders of the queue managers"
    assert "delegates: [controllers]" in dump_configuration_text()
    assert apply_configuration_text(dump_configuration_text(), actor=OPERATOR_ACTOR).changes == []
    [change] = apply_configuration_text("queues: [{name: managers, delegates: []}]", actor=OPERATOR_ACTOR).changes
    assert str(change) == "~ queue managers\n    - delegates: controllers"


def test_admin_cannot_become_a_delegate_alone(api):
    sign_in_users(api, "mei")
    set_delegates(api, "deputies")
    submit_entry(api, "users", "pat", groups=["policy-admins", "deputies"])
    submit_entry(api, "queues", "controllers", delegates=["policy-admins"])
    set_groups(api, "pat", "policy-admins", "controllers")
    submit_entry(api, "queues", "managers", delegates=None)
    assert get_entry("queues", "managers")["delegates"] == ["deputies"]


def test_access_export_limits_a_delegation_to_the_periods_of_eligibility(api, time_machine):
    changes = [
        lambda: create_absence_delegation(api, "omar"),
        lambda: set_delegates(api, "deputies"),
        lambda: set_groups(api, "omar", "controllers", "deputies"),
        lambda: set_delegates(api),
        lambda: set_groups(api, "omar"),
    ]
    for day, change in enumerate(changes, 1):
        time_machine.move_to(f"2090-01-{day:02}T00:00:00Z", tick=False)
        change()
    actual = [
        (row["right"], row["through"], row["from"][8:10], row["to"][8:10])
        for row in export_rows("access.csv")
        if (row["person"], row["queue"]) == ("omar", "managers")
    ]
    assert actual == [
        ("decide", "cover", "01", "02"),
        ("decide", "cover", "03", "05"),
        ("delegate", "group", "03", "04"),
    ]
