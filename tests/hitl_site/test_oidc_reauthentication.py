import time
from urllib.parse import parse_qs, urlsplit

import pytest
import urllib3

from agents.models import User
from sayso.testing.server import find_free_port
from tests.hitl_site.test_oidc import LIN, MEI, provider, sign_in_with_oidc  # noqa: F401
from tests.support.admin_pages import HtmlPage
from tests.support.login import (
    enrol_authenticator,
    generate_totp_code,
    get_presence_method,
    get_signed_in_username,
    list_recorded_events,
    open_proposal,
)


@pytest.fixture
def browser(api, sign_in_with_oidc):  # noqa: F811
    api.apply_setup({"queues": [{"name": "managers", "reauthenticate_above": {"CNY": 8000}}]})
    return sign_in_with_oidc(MEI)


@pytest.fixture
def reauthenticate(provider):  # noqa: F811
    def complete_reauthentication(page, claims=MEI, **token_claims):
        provider.claims, provider.token_claims = claims, token_claims
        callback_url = urllib3.request("GET", get_authorization_url(page), redirect=False).headers["Location"]
        return HtmlPage(page.client, page.client.get(callback_url, follow=True))

    return complete_reauthentication


def get_authorization_url(page):
    return page.client.post("/accounts/oidc/reauthenticate/", {"next": page.get_field_value("next")}).url


def test_fresh_sign_in_at_the_provider_is_proof_and_keeps_the_comment(api, browser, reauthenticate):
    proposal = api.propose()
    page = open_proposal(browser, proposal).press_button("Approve", comment="Checked.")
    query = parse_qs(urlsplit(get_authorization_url(page)).query)
    assert (query["prompt"], query["max_age"], page.buttons[-1]) == (
        ["login"],
        ["60"],
        "Sign in with your company account",
    )
    reauthenticate(page, auth_time=int(time.time())).press_button("Send what you entered")
    assert (api.load_row(proposal).comment, get_presence_method(proposal)) == ("Checked.", "oidc")
    assert list_recorded_events("person.reauthenticated") == [("mei", {"method": "oidc"})]


@pytest.mark.parametrize(
    ("claims", "age", "reason"),
    [
        (MEI, None, "have it send “auth_time”"),
        (MEI, 301, "did not ask you to sign in again"),
        (LIN, 0, "Sign in as mei"),
    ],
)
def test_untimed_stale_or_foreign_token_is_no_proof(api, browser, reauthenticate, claims, age, reason):
    proposal = api.propose()
    page = open_proposal(browser, proposal).press_button("Approve", comment="Checked.")
    page = reauthenticate(page, claims, **({} if age is None else {"auth_time": int(time.time()) - age}))
    assert reason in page.text and browser.get(page.get_field_value("next")).status_code == 302
    assert get_signed_in_username(browser) == "mei" and not User.objects.filter(username="lin").exists()
    reauthenticate(page, auth_time=int(time.time())).press_button("Send what you entered")
    assert api.load_row(proposal).comment == "Checked."


def test_cancellation_and_provider_failure_keep_the_submission(api, browser, settings):
    page = open_proposal(browser, api.propose()).press_button("Approve")
    resume_url, [state] = page.get_field_value("next"), parse_qs(urlsplit(get_authorization_url(page)).query)["state"]
    callback = browser.get("/accounts/oidc/callback/", {"error": "access_denied", "state": state}, follow=True)
    page = HtmlPage(browser, callback)
    assert "was cancelled" in page.text and page.get_field_value("next") == resume_url
    settings.SAYSO_OIDC_ISSUER = f"http://127.0.0.1:{find_free_port()}"
    page = page.press_button("Sign in with")
    assert "no usable answer" in page.text and page.get_field_value("next") == resume_url


def test_adding_a_factor_needs_reauthentication_and_its_code_is_then_proof(api, browser, reauthenticate, clock):
    page = HtmlPage(browser, browser.get("/accounts/2fa/activate/", follow=True))
    assert "Confirm that it is you" in page.text
    reauthenticate(page, auth_time=int(time.time()))
    secret, proposal = enrol_authenticator(browser), api.propose()
    clock.shift(301)
    page = open_proposal(browser, proposal).press_button("Approve")
    assert "Enter your password" not in page.text
    page.press_button("Confirm", code=generate_totp_code(secret)).press_button("Send what you entered")
    assert get_presence_method(proposal) == "code"
