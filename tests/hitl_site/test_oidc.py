from datetime import timedelta

import pytest
import time_machine
import urllib3
from django.test import Client
from django.utils import timezone

from agents.models import User
from approvals.configuration.users import save_user
from audit.log import OPERATOR_ACTOR
from hitl_site.settings.auth import parse_group_mapping
from sayso.testing.server import find_free_port
from tests.support.changes import edit_entry
from tests.support.login import enrol_authenticator, get_signed_in_username, list_recorded_events, set_password, sign_in
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, OidcProvider

MEI = {"sub": "1001", "email": "Mei@Example.com", "email_verified": True, "groups": ["Finance Managers"]}
LIN = {**MEI, "sub": "1002", "email": "lin@example.com", "preferred_username": "lin", "name": "林 青"}


@pytest.fixture(scope="module")
def provider():
    with OidcProvider() as oidc_provider:
        yield oidc_provider


@pytest.fixture(autouse=True)
def sign_in_with_oidc(provider, api, settings):
    settings.SAYSO_OIDC_ISSUER, settings.SAYSO_PASSWORD_SIGN_IN = provider.issuer, False
    settings.SAYSO_OIDC_CLIENT_ID, settings.SAYSO_OIDC_CLIENT_SECRET = CLIENT_ID, CLIENT_SECRET
    settings.SAYSO_OIDC_GROUPS = parse_group_mapping("Finance Managers=managers; CN=Audit,OU=Staff=auditors")

    def complete_sign_in(claims, *, token=None, browser=None, callback_browser=None, **form):
        provider.claims, provider.token_claims, browser = claims, token or {}, browser or Client()
        authorization_url = browser.post("/accounts/oidc/login/", form).url
        browser = callback_browser or browser
        browser.response = browser.get(urllib3.request("GET", authorization_url, redirect=False).headers["Location"])
        return browser

    return complete_sign_in


def get_group_names(name):
    return User.objects.get(username=name).group_names


def test_new_user_with_a_mapped_group_is_provisioned_and_can_decide(sign_in_with_oidc, api):
    proposal = api.propose()
    proposal_path = f"/admin/proposals/{proposal['id']}/"
    browser = sign_in_with_oidc(LIN, next=proposal_path)
    assert (browser.response.url, get_signed_in_username(browser), get_group_names("lin")) == (
        proposal_path,
        "lin",
        ["managers"],
    )
    browser.post(proposal_path, {"type": "approve", "revision": 1})
    assert api.get_proposal(proposal)["state"] == "approved"
    assert list_recorded_events("person.signed_in") == [("lin", {"method": "oidc", "second_factor": False})]
    assert list_recorded_events("member.added")[-1][0] == list_recorded_events("person.linked")[0][0] == "lin"


def test_mapped_groups_follow_the_claims_and_other_groups_are_kept(sign_in_with_oidc):
    omar = {**MEI, "email": "omar@example.com"}
    sign_in_with_oidc({**omar, "groups": ["Finance Managers", "policy-admins"]})
    assert get_group_names("omar") == ["controllers", "managers"]
    sign_in_with_oidc({**omar, "groups": []}, token={"groups": "CN=Audit,OU=Staff"})
    assert get_group_names("omar") == ["auditors", "controllers"]
    sign_in_with_oidc({"sub": omar["sub"]})
    assert get_group_names("omar") == ["controllers"]


def test_linked_user_is_identified_by_subject_and_not_by_email(sign_in_with_oidc):
    assert (
        get_signed_in_username(sign_in_with_oidc(MEI))
        == get_signed_in_username(sign_in_with_oidc({**MEI, "email": "omar@example.com"}))
        == "mei"
    )
    assert "Somebody else" in sign_in_with_oidc({**MEI, "sub": "6666"}).response.text


def test_requester_is_still_barred_after_an_email_change(sign_in_with_oidc, api):
    sign_in_with_oidc(MEI)
    sign_in_with_oidc({**MEI, "email": "mei.chen@example.com"})
    api.decide(api.propose(requested_by="mei.chen@example.com"), "mei", expect=403)


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({**LIN, "groups": ["Sales", "managers"]}, "none of your company groups"),
        ({**MEI, "email_verified": False}, "has not verified"),
        ({**MEI, "email_verified": "false"}, "has not verified"),
        ({**LIN, "preferred_username": "Omar"}, "already called Omar"),
        ({**LIN, "preferred_username": "<b>lin</b>"}, "“&lt;b&gt;lin&lt;/b&gt;” cannot be a username"),
    ],
)
def test_rejected_sign_in_gives_the_reason_and_changes_nothing(sign_in_with_oidc, claims, reason):
    user_count, browser = User.objects.count(), sign_in_with_oidc(claims)
    assert browser.response.status_code == 403 and reason in browser.response.text
    assert (get_signed_in_username(browser), User.objects.count(), list_recorded_events("person.linked")) == (
        None,
        user_count,
        [],
    )


def test_unverified_email_is_accepted_with_the_trust_setting(sign_in_with_oidc, settings):
    settings.SAYSO_OIDC_TRUST_EMAIL = True
    assert get_signed_in_username(sign_in_with_oidc({"sub": "1", "email": "mei@example.com"})) == "mei"


@pytest.mark.parametrize("token", [{"aud": "another-app"}, {"iss": "https://other.example"}, {"exp": 1}, {"sub": "2"}])
def test_invalid_id_token_is_rejected(sign_in_with_oidc, token):
    assert not get_signed_in_username(sign_in_with_oidc(MEI, token=token))


def test_callback_in_another_browser_is_rejected(sign_in_with_oidc):
    assert not get_signed_in_username(sign_in_with_oidc(MEI, callback_browser=Client()))


def test_deactivated_user_is_rejected(sign_in_with_oidc):
    sign_in_with_oidc(MEI)
    save_user(actor=OPERATOR_ACTOR, username="mei", active=False)
    assert "deactivated" in sign_in_with_oidc(MEI).response.text


def test_email_set_by_a_policy_admin_does_not_link_an_account(sign_in_with_oidc, api):
    edit_entry(api, "users", "mei", email=LIN["email"])
    assert not get_signed_in_username(sign_in_with_oidc(LIN))
    assert get_signed_in_username(sign_in_with_oidc({**LIN, "preferred_username": "mei"})) == "mei"


def test_current_session_user_is_not_linked_to_the_new_identity(sign_in_with_oidc, api):
    assert (
        get_signed_in_username(sign_in_with_oidc(LIN, browser=api.create_admin_client("omar"), process="connect"))
        == "lin"
    )
    assert not api.get_user("omar").socialaccount_set.exists()


def test_password_sign_in_is_disabled_with_oidc(api):
    set_password(api)
    page = Client().get("/admin/", follow=True).text
    assert "company account" in page and 'type="password"' not in page
    assert not get_signed_in_username(sign_in())
    assert Client().get("/accounts/password/reset/").status_code == 404


def test_password_sign_in_when_enabled_excludes_linked_users(sign_in_with_oidc, api, settings, mailoutbox):
    settings.SAYSO_PASSWORD_SIGN_IN, settings.SAYSO_EMAIL_URL = True, "smtp://127.0.0.1"
    set_password(api, "mei")
    set_password(api, "pat")
    sign_in_with_oidc(MEI)
    Client().post("/accounts/password/reset/", {"email": "mei@example.com"})
    assert (get_signed_in_username(sign_in("mei")), get_signed_in_username(sign_in("pat")), mailoutbox) == (
        None,
        "pat",
        [],
    )


def test_required_second_factor_applies_after_oidc(sign_in_with_oidc, settings):
    settings.SAYSO_REQUIRE_TOTP = True
    browser = sign_in_with_oidc(LIN)
    assert not get_signed_in_username(browser)
    with time_machine.travel(timezone.now() + timedelta(hours=1)):
        assert "company account" in browser.get("/admin/", follow=True).text
        enrol_authenticator(sign_in_with_oidc(LIN, browser=browser))
        assert (get_signed_in_username(browser), sign_in_with_oidc(LIN).response.url) == (
            "lin",
            "/accounts/2fa/authenticate/",
        )


def test_provider_failure_renders_an_error_page_and_is_logged(sign_in_with_oidc, settings, caplog):
    settings.SAYSO_OIDC_CLIENT_SECRET = "mistyped"
    assert sign_in_with_oidc(MEI).response.status_code == 502
    assert "invalid_grant" in caplog.text and "mistyped" not in caplog.text
    settings.SAYSO_OIDC_ISSUER = f"http://127.0.0.1:{find_free_port()}"
    assert "no usable answer" in Client().post("/accounts/oidc/login/").text
