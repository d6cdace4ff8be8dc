"""Passkeys in Chromium, with its virtual authenticator. The live server is at localhost, a secure context."""

import pytest
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.core.management import call_command
from django.test import Client
from playwright.sync_api import expect

from agents.models import User
from tests.support.browser import find_accessibility_violations
from tests.support.login import PASSWORD, get_presence_method, list_recorded_events, set_password, sign_in

pytestmark = pytest.mark.django_db(transaction=True)

AUTHENTICATOR_OPTIONS = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


@pytest.fixture
def page(api, open_browser_page):
    """Return a page at the sign-in form. Its `override_response` makes the authenticator's responses invalid."""
    set_password(api)
    api.apply_setup({"queues": [{"name": "managers", "reauthenticate_above": {"CNY": 8000}}]})
    page = open_browser_page(None, viewport={"width": 360, "height": 740})
    session = page.context.new_cdp_session(page)
    session.send("WebAuthn.enable")
    ids = session.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR_OPTIONS})
    page.override_response = lambda **bits: session.send("WebAuthn.setResponseOverrideBits", {**ids, **bits})
    return page


def click_button(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def expect_text(page, text):
    expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()


def submit_password(page):
    page.get_by_label("Username").fill("mei")
    page.get_by_label("Password").fill(PASSWORD)
    click_button(page, "Sign in")


def add_passkey(page):
    submit_password(page)
    page.goto("/accounts/passkeys/add/")
    page.get_by_label("Name").fill("<b>Laptop</b>")
    page.keyboard.press("Enter")
    expect_text(page, "The passkey is added.")


def restart_session(page, path="/admin/"):
    page.context.clear_cookies()
    page.goto(path)


def test_passkey_is_added_listed_and_removed(page):
    add_passkey(page)
    page.goto("/accounts/2fa/")
    expect_text(page, "<b>Laptop</b>")
    assert find_accessibility_violations(page) == []
    page.get_by_role("link", name="Add a passkey").click()
    click_button(page, "Add the passkey")  # The authenticator already has one for this user.
    expect_text(page, "Your browser did not complete the passkey request.")
    assert find_accessibility_violations(page) == []
    page.goto("/accounts/2fa/")
    page.get_by_role("link", name="Remove <b>Laptop</b>").click()
    click_button(page, "Remove the passkey")
    expect_text(page, "You have no passkey.")
    assert not Authenticator.objects.exists()
    for event_name in ("person.second_factor_added", "person.second_factor_removed"):
        assert list_recorded_events(event_name) == [("mei", {"passkey": True})]


def test_passkey_is_a_second_step_and_signs_in_alone(page):
    add_passkey(page)
    restart_session(page)
    submit_password(page)
    expect_text(page, "Two-step sign-in")
    assert find_accessibility_violations(page) == []
    click_button(page, "Use a passkey")
    page.wait_for_url("/admin/")
    restart_session(page, "/admin/covers/")
    page.override_response(isBogusSignature=True)
    click_button(page, "Use a passkey")
    expect_text(page, "The passkey was not accepted.")
    page.override_response()
    click_button(page, "Use a passkey")
    page.wait_for_url("/admin/covers/")
    assert [facts for _user, facts in list_recorded_events("person.signed_in")[1:]] == [
        {"method": "password", "second_factor": True},
        {"method": "passkey", "second_factor": True},
    ]


def test_passkey_confirms_an_approval_after_rejected_attempts(api, page, clock):
    add_passkey(page)
    clock.shift(301)
    proposal = api.propose()
    page.goto(f"/admin/proposals/{proposal['id']}/")
    page.get_by_label("Comment").fill("Checked.\n第二行")
    page.get_by_role("button", name="Approve CNY").click()
    for override in ("isBogusSignature", "isBadUV"):
        page.override_response(**{override: True})
        with page.expect_navigation():
            click_button(page, "Use a passkey")
        expect_text(page, "The passkey was not accepted.")
    assert find_accessibility_violations(page) == []
    assert list_recorded_events("person.sign_in_failed") == [("mei", {"step": "passkey"})] * 2
    assert api.load_row(proposal).state == "pending"
    page.override_response()
    click_button(page, "Use a passkey")
    expect_text(page, "Approved:")
    assert (api.load_row(proposal).comment, get_presence_method(proposal)) == ("Checked.\n第二行", "passkey")


def test_passkey_satisfies_the_required_second_factor_until_it_is_reset(api, page, settings):
    settings.SAYSO_REQUIRE_TOTP = True
    add_passkey(page)
    api.decide(api.propose(7000))
    remove_path = f"/accounts/passkeys/{Authenticator.objects.get(type='webauthn').pk}/remove/"
    page.goto(remove_path)
    expect_text(page, "this is your only one")
    response = page.request.post(remove_path, form={"csrfmiddlewaretoken": page.locator("[name^=csrf]").input_value()})
    assert response.ok and Authenticator.objects.filter(type="webauthn").exists()
    call_command("reset_totp", "mei")
    page.goto("/admin/")
    click_button(page, "Use a passkey")
    expect_text(page, "The passkey was not accepted.")


def test_passkey_alone_does_not_sign_in_a_linked_or_deactivated_user(api, page, settings):
    add_passkey(page)
    settings.SAYSO_OIDC_ISSUER = "http://localhost"  # Never contacted.
    SocialAccount.objects.create(user=api.get_user("mei"), provider=settings.SAYSO_OIDC_ID, uid="1001")
    restart_session(page)
    click_button(page, "Use a passkey")
    expect_text(page, "The passkey is your second step.")
    User.objects.filter(username="mei").update(is_active=False)
    click_button(page, "Use a passkey")
    expect_text(page, "is deactivated")
    assert len(list_recorded_events("person.signed_in")) == 1


def test_add_page_explains_an_address_at_which_passkeys_cannot_work(api):
    set_password(api)
    page = sign_in().get("/accounts/passkeys/add/", headers={"Host": "127.0.0.1:8000"})
    assert "only at an https address or at localhost" in page.text


@pytest.mark.parametrize("credential", ["", "{", "[1]", '"text"', '{"response": {}}'])
def test_malformed_credential_is_refused_with_a_message(api, credential):
    set_password(api)
    for browser, path in ((Client(), "login"), (sign_in(), "add")):
        url = f"/accounts/passkeys/{path}/"
        page = browser.post(url, {"credential": credential}, headers={"Host": "localhost"}, follow=True)
        assert page.status_code == 200 and ("errorlist" in page.text or "notice error" in page.text)
    assert not Authenticator.objects.exists()
