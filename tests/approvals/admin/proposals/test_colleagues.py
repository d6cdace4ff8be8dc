"""The card's controls for hand-overs and added approvers. All names are fictional."""

import re

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents.models import User
from approvals import user_matching
from approvals.admin.user_picker import MAX_SUGGESTIONS


def test_approver_is_added_decides_and_is_described_on_the_card(api, admin_pages):
    proposal = api.propose()
    page = admin_pages.open_detail(proposal)
    select = re.search('<select name="approver".*?</select>', page.html, re.DOTALL)[0]
    assert re.findall('<option value="([^"]+)"', select) == ["ada", "max", "noor", "omar", "sam"]
    page = page.press_button("Add approver", approver="sam", comment="Is the contract signed?")
    assert "sam is added as an approver of “Pay" in page.text
    inbox = admin_pages.open_page("sam")
    for expected in ("mei added sam as an approver", "Is the contract signed?", "mei asked for this approval."):
        assert expected in inbox.text
    assert not {"Add approver", "Take over", "Remove this approver"} & set(inbox.buttons)
    assert "It now waits in managers." in inbox.press_button("Approve CNY").text
    page = admin_pages.open_detail(proposal)
    assert "Added by mei" in page.text and "sam approved it, as mei had asked" in page.text
    assert "Remove this approver" not in page.buttons


def test_approver_is_removed_on_the_card(api, admin_pages):
    proposal = api.propose()
    admin_pages.open_detail(proposal).press_button("Add approver", approver="sam")
    page = admin_pages.open_detail(proposal).press_button("Remove this approver")
    assert "sam is no longer an approver." in page.text and "mei removed sam as an approver" in page.text


def test_refused_addition_keeps_the_input_in_its_own_form(api, admin_pages):
    page = admin_pages.open_detail(api.propose(60000)).press_button("Add approver", approver="omar", comment="Check.")
    assert page.status == 422 and "omar is needed in the queue “controllers”" in page.text
    assert page.get_field_value("approver") == "omar" and page.html.count("Check.") == 1


def test_question_offers_no_added_approver(api, admin_pages):
    buttons = admin_pages.open_detail(api.propose(question="Which account?")).buttons
    assert "Hand over" in buttons and "Add approver" not in buttons


@pytest.mark.parametrize(("path", "field_name"), [("recipients", "to"), ("approvers", "approver")])
def test_picker_does_not_load_thousands_of_users(api, admin_pages, monkeypatch, path, field_name):
    users = User.objects.bulk_create(User(username=f"user{index:04}", is_staff=True) for index in range(5000))
    Group.objects.get(name="controllers").user_set.add(*users)
    proposal, checked_users = api.propose(requested_by="user4201"), set()
    get_named_roles = user_matching.get_named_roles

    def record_check(user, *args):
        checked_users.add(user)
        return get_named_roles(user, *args)

    monkeypatch.setattr(user_matching, "get_named_roles", record_check)
    with CaptureQueriesContext(connection) as queries:
        page = admin_pages.open_detail(proposal)
    assert len(checked_users) < 10 and len(queries) < 100 and "user0001" not in page.html
    url = f"/admin/proposals/{proposal['id']}/{path}/"
    assert re.search(f'<input type="text" name="{field_name}" data-suggest="{url}"', page.html)
    assert len(page.client.get(url).json()["results"]) == MAX_SUGGESTIONS
    suggestions = [row["value"] for row in page.client.get(url, {"q": "user420"}).json()["results"]]
    assert suggestions == [f"user{index}" for index in range(4200, 4210) if index != 4201]


@pytest.mark.parametrize("path", ["recipients", "approvers"])
def test_only_a_decider_of_the_proposal_gets_suggestions(api, path):
    url = f"/admin/proposals/{api.propose()['id']}/{path}/"
    statuses = [api.create_admin_client(name).get(url).status_code for name in ("mei", "ada", "omar", "pat")]
    assert statuses == [200, 403, 404, 404]
