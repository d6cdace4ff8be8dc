"""Reauthentication in the admin by password and code, as a browser without JavaScript does it."""

import pytest
from django.core.management import call_command

from approvals.models import Delegation
from tests.support.admin_pages import HtmlPage
from tests.support.login import (
    PASSWORD,
    enrol_authenticator,
    generate_totp_code,
    get_presence_method,
    list_recorded_events,
    open_proposal,
    set_password,
    sign_in,
)


@pytest.fixture(autouse=True)
def threshold(api, clock):
    set_password(api)
    api.apply_setup({"queues": [{"name": "managers", "reauthenticate_above": {"CNY": 8000}}]})


def confirm_password(page):
    return page.press_button("Confirm", password=PASSWORD).press_button("Send what you entered")


def test_password_sign_in_is_proof_for_five_minutes(api, clock):
    browser, first, second = sign_in(), api.propose(), api.propose()
    clock.shift(280)
    open_proposal(browser, first).press_button("Approve")
    clock.shift(21)
    page = open_proposal(browser, second).press_button("Approve")
    assert get_presence_method(first) == "password"
    assert "Confirm that it is you" in page.text and second["summary"] in page.text
    assert api.get_proposal(second)["state"] == "pending"


def test_comment_survives_a_wrong_password_and_is_sent_once(api, admin_pages):
    proposal = api.propose()
    page = admin_pages.open_detail(proposal, page="?q=travel").press_button("Approve", comment='<b>"Checked"</b>')
    resume_url = page.get_field_value("next")
    page = page.press_button("Confirm", password="wrong")
    assert "Incorrect password" in page.text
    assert page.client.get(resume_url).url.startswith("/accounts/reauthenticate/")
    page = page.press_button("Confirm", password=PASSWORD)
    assert api.get_proposal(proposal)["state"] == "pending"
    assert "Approved:" in page.press_button("Send what you entered").text
    assert (api.load_row(proposal).comment, get_presence_method(proposal)) == ('<b>"Checked"</b>', "password")
    assert "sent already" in page.client.get(resume_url, follow=True).text
    assert list_recorded_events("person.reauthenticated") == [("mei", {"method": "password"})]


def test_edit_survives_reauthentication(api, admin_pages):
    proposal = api.propose(7000)
    page = admin_pages.open_editor(proposal, "mei")
    [amount_field] = [name for name, values in page.forms[-1]["values"].items() if values == ["7000"]]
    page = page.press_button("Review changes", {amount_field: "9000"}).press_button("Save", comment="With tax.")
    assert api.get_proposal(proposal)["revision"] == 1
    confirm_password(page)
    row = api.load_row(proposal)
    assert (row.amount, row.comment, get_presence_method(proposal)) == (9000, "With tax.", "password")


def test_revision_made_during_reauthentication_is_not_approved(api, admin_pages):
    proposal = api.propose()
    page = admin_pages.open_detail(proposal).press_button("Approve", comment="Checked.")
    arguments = {**proposal["arguments"], "amount": 9999}
    api.post_operation("expense-bot", "revisions", proposal, revision=1, arguments=arguments)
    page = confirm_password(page)
    assert (page.status, page.get_field_value("revision"), api.load_row(proposal).state) == (409, "2", "pending")
    assert "Checked." in page.text


def test_abandoned_submission_is_not_sent_by_a_later_reauthentication(api, admin_pages):
    abandoned, confirmed = api.propose(), api.propose()
    browser = admin_pages.open_detail(abandoned).press_button("Approve").client
    confirm_password(open_proposal(browser, confirmed).press_button("Approve"))
    assert [api.load_row(proposal).state for proposal in (abandoned, confirmed)] == ["pending", "approved"]


def test_batch_asks_once_before_it_decides_anything(api, admin_pages):
    proposals = [api.propose(amount) for amount in (7000, 9000, 9500)]
    browser = api.create_admin_client("mei")
    data = {"type": "approve", "pinned": [f"{proposal['id']}:1" for proposal in proposals]}
    page = HtmlPage(browser, browser.post("/admin/batch/", data, follow=True))
    assert {api.load_row(proposal).state for proposal in proposals} == {"pending"}
    assert "You approved 3 proposals." in confirm_password(page).text
    assert list(map(get_presence_method, proposals)) == [None, "password", "password"]


def test_rejection_asks_for_nothing(api, admin_pages):
    assert "Rejected:" in admin_pages.open_detail(api.propose()).press_button("Reject", comment="No.").text


def test_absence_cover_survives_reauthentication(api):
    browser, data = (
        api.create_admin_client("mei"),
        {"deputy": "omar", "starts_at": "2999-01-01", "ends_at": "2999-01-02"},
    )
    page = HtmlPage(browser, browser.post("/admin/covers/", data, follow=True))
    assert not Delegation.objects.exists()
    assert "omar will cover for mei" in confirm_password(page).text


def test_code_and_recovery_code_are_proof(api, clock):
    browser, first, second = sign_in(), api.propose(), api.propose()
    secret = enrol_authenticator(browser)
    recovery_code = browser.get("/accounts/2fa/codes/download/").text.split()[0]
    for proposal, get_code in ((first, lambda: generate_totp_code(secret)), (second, lambda: recovery_code)):
        clock.shift(301)
        page = open_proposal(browser, proposal).press_button("Approve")
        page.press_button("Confirm", code=get_code()).press_button("Send")
    assert [get_presence_method(first), get_presence_method(second)] == ["code", "recovery_code"]


@pytest.mark.parametrize("field", ["password", "code"])
def test_five_failures_block_the_correct_value_for_five_minutes(api, clock, field):
    browser, proposal = sign_in(), api.propose()
    secret = field == "code" and enrol_authenticator(browser)
    clock.shift(301)
    page = open_proposal(browser, proposal).press_button("Approve")
    for _ in range(5):
        page = page.press_button("Confirm", {field: "12345"})
    page = page.press_button("Confirm", {field: generate_totp_code(secret) if secret else PASSWORD})
    assert "Too many failed" in page.text and len(list_recorded_events("person.sign_in_failed")) == 5
    clock.shift(301)
    page.press_button("Confirm", {field: generate_totp_code(secret) if secret else PASSWORD}).press_button("Send")
    assert get_presence_method(proposal) == field


def test_password_of_another_user_is_no_proof(api, clock):
    set_password(api, "max")
    enrol_authenticator(sign_in("max"))
    browser = api.create_admin_client("mei")
    browser.post("/admin/login/", {"username": "max", "password": PASSWORD})
    assert "Confirm that it is you" in open_proposal(browser, api.propose()).press_button("Approve").text


@pytest.mark.parametrize("path", ["/accounts/2fa/activate/", "/accounts/passkeys/add/"])
def test_adding_a_factor_needs_a_recent_authentication(clock, path):
    browser = sign_in()
    assert browser.get(path).status_code == 200
    clock.shift(301)
    assert browser.get(path).url.startswith("/accounts/reauthenticate/")
    assert browser.post(path).url.startswith("/accounts/reauthenticate/")


def test_required_second_factor_refuses_the_key_of_a_user_without_one(api, settings):
    settings.SAYSO_REQUIRE_TOTP = True
    first, second = api.propose(7000), api.propose(7000)
    assert api.decide(first, expect=403)["code"] == "second_factor_required"
    api.get_proposal(first, "mei", expect=403)
    enrol_authenticator(sign_in())
    assert api.decide(first)["state"] == "approved"
    call_command("reset_totp", "mei")
    api.decide(second, expect=403)
