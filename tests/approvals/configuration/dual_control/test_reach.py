"""A tightening or rewording needs a second person if it could put its author in charge of a payment."""

from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from agents.presence import PresenceProof
from approvals.configuration.delegations import arrange_delegation, request_delegation_end
from approvals.configuration.dual_control.approvers import is_dual_control_in_force
from approvals.configuration.edits import get_entry
from approvals.models import ConfigurationChange, Delegation
from approvals.services.presence import PresenceRequiredError
from common.exceptions import ChangeSubmitted, ForbiddenError
from tests.support.changes import edit_entry, get_displayed_change, submit_entry
from tests.support.organisation import MANAGER, create_organisation, get_route, propose_expense


def join_group(api, group):
    api.apply_setup({"users": [{"username": "pat", "groups": ["policy-admins", group]}]})


def build_period():
    return {"starts_at": timezone.now(), "ends_at": timezone.now() + timedelta(days=2)}


def create_cover(api, absent, deputy):
    return Delegation.objects.create(absent=api.get_user(absent), deputy=api.get_user(deputy), **build_period())


def end_cover(api, delegation, by="pat"):
    user = api.get_user(by)
    request_delegation_end(actor=user.as_actor("admin"), by=user, delegation=delegation)


def build_rules(*steps):
    return [*get_entry("actions", "pay_expense")["rules"], {"name": "added", "then": "review", "steps": list(steps)}]


@pytest.mark.parametrize(("username", "route"), [("tom", ["vera", "lena"]), ("lena", ["tom", "ivan"])])
def test_deactivated_manager_or_owner_keeps_the_step_until_the_approval(api, username, route):
    create_organisation(api)
    change = submit_entry(api, "users", username, active=False)
    assert get_route(api, propose_expense(api)) == ["tom", "lena"]
    api.decide(change, "quinn")
    assert get_route(api, propose_expense(api)) == route


def test_manager_cannot_be_deactivated_after_their_reports(api):
    create_organisation(api)
    api.apply_setup({"users": [{"username": "tom", "active": False}]})
    edit_entry(api, "users", "jane", active=False)
    submit_entry(api, "users", "vera", active=False)


@pytest.mark.parametrize(("section", "name", "key"), [("users", "jane", "manager"), ("cost_centres", "D03", "owner")])
def test_admin_becomes_an_approver_only_after_the_approval(api, section, name, key):
    create_organisation(api)
    api.apply_setup("agents: [{name: expense-bot, owner: null}]")
    change = submit_entry(api, section, name, **{key: "pat"})
    assert "pat" not in get_route(api, propose_expense(api))
    api.decide(change, "quinn")
    assert "pat" in get_route(api, propose_expense(api))


def test_spreadsheet_is_checked_at_once_and_classified_like_an_edit(admin_pages, api):
    def upload(button, text):
        file = SimpleUploadedFile("people.csv", text.encode())
        return admin_pages.open_page("pat", "people/import/").press_button(button, file=file)

    assert "would add 1 and change 1" in upload("Show", "username,manager\nlee,\nraj,lee\n").text
    assert "0 added, 1 changed" in upload("Import", "username,active\nsam,no\nkim,yes\n").text
    assert (get_entry("users", "lee"), ConfigurationChange.objects.count()) == ({}, 0)
    change = get_displayed_change(upload("Import", "username,active\nkim,no\nomar,yes\n"))
    api.apply_setup("users: [{username: omar, active: false}]")
    assert api.decide(change, "quinn")["state"] == "failed"  # It would now reactivate omar.


@pytest.mark.parametrize(("absent", "group"), [("mei", "controllers"), ("tom", "managers"), ("tom", "controllers")])
def test_cover_stays_if_its_steps_would_time_out_to_the_author(api, absent, group):
    create_organisation(api)
    end_cover(api, create_cover(api, absent, "noor"))
    join_group(api, group)
    delegation = create_cover(api, absent, "noor")
    with pytest.raises(ChangeSubmitted):
        end_cover(api, delegation)
    submit_entry(api, "users", "noor", active=False)
    with pytest.raises(ForbiddenError):
        end_cover(api, delegation, by="sam")
    end_cover(api, delegation, by=absent)
    assert not Delegation.objects.filter(deputy__username="noor").exists()


def test_revoked_key_moves_no_step_and_does_not_end_dual_control(admin_pages, api):
    create_organisation(api)
    join_group(api, "managers")
    api.get_key("tom")
    proposal = propose_expense(api)
    admin_pages.open_page("pat", f"people/{api.get_user('tom').pk}/").press_button("Revoke")
    assert not api.get_user("tom").keys.filter(revoked_at=None)
    assert get_route(api, proposal) == get_route(api, propose_expense(api)) == ["tom", "lena"]
    assert is_dual_control_in_force(api.get_user("pat"))


@pytest.mark.parametrize("by", ["kim", "pat"])
def test_cover_in_a_queue_with_a_threshold_takes_the_proof_of_its_author(api, by):
    user = api.get_user(by)
    call = {"actor": user.as_actor("admin"), "by": user, "absent": api.get_user("kim"), "deputy": api.get_user("noor")}
    with pytest.raises(PresenceRequiredError):
        arrange_delegation(**call, **build_period())
    try:
        arrange_delegation(**call, **build_period(), presence_proof=PresenceProof("passkey", timezone.now()))
    except ChangeSubmitted as submitted:
        api.decide({"id": submitted.proposal_id, "revision": 1}, "quinn")
    assert Delegation.objects.filter(deputy__username="noor").exists()
    assert ConfigurationChange.objects.exists() == (by == "pat")


@pytest.mark.parametrize(
    ("group", "steps"),
    [
        ("controllers", [{"queue": "controllers"}]),
        ("controllers", [{"queue": "managers"}]),
        ("managers", []),
        ("managers", [MANAGER]),
    ],
)
def test_added_review_waits_only_if_its_author_could_decide_it(api, group, steps):
    original_rules, rules = get_entry("actions", "pay_expense")["rules"], build_rules(*steps)
    edit_entry(api, "actions", "pay_expense", rules=rules)
    api.update_action(rules=original_rules)
    join_group(api, group)
    submit_entry(api, "actions", "pay_expense", rules=rules)


@pytest.mark.parametrize("manager", ["pat", "sam"])
def test_added_manager_step_waits_if_its_author_is_or_covers_a_manager(api, manager):
    api.apply_setup({"users": [{"username": "raj", "manager": manager}]})
    create_cover(api, "sam", "pat")
    submit_entry(api, "actions", "pay_expense", rules=build_rules(MANAGER))


def test_author_cannot_replace_an_undo_window_with_their_own_review(api):
    api.apply_setup("agents: [{name: expense-bot, owner: null}]")
    api.update_action(rules=[{"name": "wait", "then": "hold", "for": "1d", "overrides_risk": True}])
    submit_entry(api, "actions", "pay_expense", rules=build_rules({"queue": "admins"}))
    assert api.propose(8500)["state"] == "held"


def test_wording_that_states_a_payment_needs_a_second_person(api):
    submit_entry(api, "actions", "pay_expense", summary="Pay CNY 50 to Acme Ltd")
    submit_entry(api, "actions", "pay_expense", summary=None)
    submit_entry(api, "actions", "reclaim_expense", title="Pay CNY 50 to Acme Ltd")
    edit_entry(api, "actions", "pay_expense", title="Pay CNY 50 to Acme Ltd")
    assert api.propose(8500, claim={"employee": "Li Si"})["summary"] == "Pay CNY 8,500.00 to Li Si for travel"
