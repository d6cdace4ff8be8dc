from datetime import timedelta

import pytest
import time_machine
from allauth.mfa.models import Authenticator
from django.core.management import call_command
from django.utils import timezone

from tests.support.login import (
    PASSWORD,
    enrol_authenticator,
    generate_totp_code,
    get_signed_in_username,
    list_recorded_events,
    set_password,
    sign_in,
)


@pytest.fixture(autouse=True)
def clock(api):
    set_password(api)
    with time_machine.travel(timezone.now()) as traveller:
        yield traveller


def submit_code(browser, code):
    browser.post("/accounts/2fa/authenticate/", {"code": code})
    return get_signed_in_username(browser)


def test_sign_in_requires_a_code_that_works_once(clock):
    secret = enrol_authenticator(sign_in())
    clock.shift(120)
    browser, code = sign_in(), generate_totp_code(secret)
    assert browser.response.url == "/accounts/2fa/authenticate/" and not get_signed_in_username(browser)
    assert (submit_code(browser, "12345"), submit_code(browser, code), submit_code(sign_in(), code)) == (
        None,
        "mei",
        None,
    )
    assert list_recorded_events("person.second_factor_added") == [("mei", {})]
    assert list_recorded_events("person.signed_in")[-1] == ("mei", {"method": "password", "second_factor": True})
    assert list_recorded_events("person.sign_in_failed")[0] == ("mei", {"step": "code"})


def test_code_attempts_are_throttled_across_browsers(clock):
    secret = enrol_authenticator(sign_in())
    clock.shift(120)
    for _ in range(5):
        submit_code(sign_in(), "12345")
    assert not submit_code(sign_in(), generate_totp_code(secret))


def test_recovery_code_works_once():
    enrolled_browser = sign_in()
    enrol_authenticator(enrolled_browser)
    assert enrolled_browser.get("/accounts/2fa/codes/").status_code == 200
    recovery_code = enrolled_browser.get("/accounts/2fa/codes/download/").text.split()[0]
    assert (submit_code(sign_in(), recovery_code), submit_code(sign_in(), recovery_code)) == ("mei", None)


def test_secret_is_encrypted_in_the_database():
    secret = enrol_authenticator(sign_in())
    stored_data = str(list(Authenticator.objects.values_list("data")))
    assert "secret" in stored_data and secret not in stored_data


def test_required_totp_blocks_pages_before_enrolment_and_cannot_be_removed(api, settings, clock):
    settings.SAYSO_REQUIRE_TOTP = True
    browser, proposal = sign_in(), api.propose()
    response = browser.post(f"/admin/proposals/{proposal['id']}/", {"type": "approve", "revision": 1})
    assert response.url == "/accounts/2fa/activate/" and api.get_proposal(proposal)["state"] == "pending"
    clock.shift(timedelta(hours=1))
    assert browser.get("/admin/", follow=True).request["PATH_INFO"] == "/accounts/reauthenticate/"
    browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    enrol_authenticator(browser)
    assert get_signed_in_username(browser) == "mei"
    browser.post("/accounts/2fa/deactivate/")
    assert Authenticator.objects.filter(type="totp").exists()


def test_required_totp_ends_an_unverified_session_after_enrolment_elsewhere(settings):
    settings.SAYSO_REQUIRE_TOTP = True
    earlier_browser = sign_in()
    enrol_authenticator(sign_in())
    assert earlier_browser.get("/admin/").url.startswith("/admin/login/")


def test_removal_by_the_user_or_the_operator_is_recorded():
    browser = sign_in()
    enrol_authenticator(browser)
    browser.post("/accounts/2fa/deactivate/")
    enrol_authenticator(browser)
    call_command("reset_totp", "Mei")
    assert (get_signed_in_username(browser), get_signed_in_username(sign_in())) == (None, "mei")
    assert list_recorded_events("person.second_factor_removed") == [("mei", {}), ("mei", {})]
