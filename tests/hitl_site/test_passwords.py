import re
from datetime import timedelta

import pytest
import time_machine
from django.core.cache import caches
from django.test import Client
from django.utils import timezone

from approvals.configuration.users import save_user
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from hitl_site.models import CacheEntry
from tests.support.changes import edit_entry
from tests.support.login import PASSWORD, get_signed_in_username, list_recorded_events, set_password, sign_in

NEW_PASSWORD = "quiet-harbour-morning"


@pytest.fixture(autouse=True)
def password_user(api, settings):
    settings.SAYSO_EMAIL_URL = "smtp://127.0.0.1"
    set_password(api)


def request_password_reset(address):
    assert Client().post("/accounts/password/reset/", {"email": address}, follow=True).status_code == 200


def follow_reset_link(message):
    browser, link = Client(), re.search(r"http://127.0.0.1:8000(/\S+)", message.body)[1]
    form = browser.get(link)
    return browser, form.status_code == 302 and browser.post(
        form.url, {"password1": NEW_PASSWORD, "password2": NEW_PASSWORD}
    ).url


@pytest.mark.parametrize("login", ["mei", " Mei ", "MEI@example.com"])
def test_sign_in_and_sign_out_are_recorded(login):
    browser = sign_in(login, next="/admin/covers/")
    assert (browser.response.url, get_signed_in_username(browser)) == ("/admin/covers/", "mei")
    assert list_recorded_events("person.signed_in") == [("mei", {"method": "password", "second_factor": False})]
    browser.get("/admin/logout/")
    assert get_signed_in_username(browser) == "mei"
    browser.post("/admin/logout/")
    assert (get_signed_in_username(browser), list_recorded_events("person.signed_out")) == (None, [("mei", {})])


def test_sign_in_does_not_redirect_to_another_site():
    assert sign_in(next="https://elsewhere.example/").response.url == "/admin/"


def test_failure_is_recorded_only_for_a_known_username():
    assert (
        not get_signed_in_username(sign_in("mei", "wrong"))
        and not get_signed_in_username(sign_in(PASSWORD, "mei"))
        and not get_signed_in_username(sign_in("m\0", "x"))
    )
    assert list_recorded_events("person.sign_in_failed") == [("mei", {"step": "password"})]


def test_five_failures_in_any_spelling_lock_only_that_account_temporarily(api):
    set_password(api, "omar")
    for login in ("mei", "Mei", "MEI", "mei@example.com", "Mei@Example.com"):
        sign_in(login, "wrong")
    for index in range(35):
        sign_in(f"guess-{index}", "wrong")
    locked_browser = sign_in()
    assert not get_signed_in_username(locked_browser) and "Too many failed" in locked_browser.response.text
    assert get_signed_in_username(sign_in("omar")) == "omar"
    with time_machine.travel(timezone.now() + timedelta(minutes=6)):
        assert get_signed_in_username(sign_in()) == "mei"


def test_failures_are_counted_in_the_shared_database_cache():
    sign_in("mei", "wrong")
    assert CacheEntry.objects.filter(cache_key__contains="login_failed").count() == 1
    assert [type(cache).__name__ for cache in caches.all()] == ["DatabaseCache"]


def test_deactivation_permanently_revokes_sessions_and_api_keys(api):
    browser = sign_in()
    api.send_request("mei", "GET", "proposals", expect=200)
    save_user(actor=OPERATOR_ACTOR, username="mei", active=False)
    assert not get_signed_in_username(sign_in())
    save_user(actor=OPERATOR_ACTOR, username="mei", active=True)
    assert not get_signed_in_username(browser)
    api.send_request("mei", "GET", "proposals", expect=401)


def test_session_expires_after_twelve_hours():
    browser = sign_in()
    with time_machine.travel(timezone.now() + timedelta(hours=12, minutes=1)):
        assert not get_signed_in_username(browser)


def test_password_change_ends_other_sessions_and_rejects_a_weak_password():
    browser, other_browser = sign_in(), sign_in()
    for password, status in (("short", 200), (NEW_PASSWORD, 302)):
        form = {"oldpassword": PASSWORD, "password1": password, "password2": password}
        assert browser.post("/admin/password_change/", form).status_code == status
    assert (
        get_signed_in_username(browser),
        get_signed_in_username(other_browser),
        get_signed_in_username(sign_in("mei", NEW_PASSWORD)),
    ) == ("mei", None, "mei")
    assert list_recorded_events("person.password_changed") == [("mei", {"how": "changed"})]


def test_reset_link_works_once_clears_the_lockout_and_does_not_sign_in(mailoutbox):
    for _ in range(5):
        sign_in("mei", "wrong")
    request_password_reset("Mei@Example.com")
    browser, redirect_url = follow_reset_link(mailoutbox[0])
    assert redirect_url and not get_signed_in_username(browser) and mailoutbox[0].to == ["mei@example.com"]
    assert not follow_reset_link(mailoutbox[0])[1]
    assert (get_signed_in_username(sign_in()), get_signed_in_username(sign_in("mei", NEW_PASSWORD))) == (None, "mei")
    assert list_recorded_events("person.password_changed") == [("mei", {"how": "reset"})]
    assert not Event.objects.filter(body__contains=NEW_PASSWORD).exists()


def test_reset_link_is_not_sent_to_an_unknown_or_previous_address(mailoutbox):
    request_password_reset("mei@example.com")
    save_user(actor=OPERATOR_ACTOR, username="mei", email="mei@new.example.com")
    for address in ("nobody@example.com", "mei@example.com", "mei@new.example.com"):
        request_password_reset(address)
    assert [message.to for message in mailoutbox] == [["mei@example.com"], ["mei@new.example.com"]]
    assert not follow_reset_link(mailoutbox[0])[1]


def test_reset_link_is_not_sent_to_an_address_set_by_a_policy_admin(api, mailoutbox):
    edit_entry(api, "users", "mei", email="pat.private@example.com")
    request_password_reset("pat.private@example.com")
    assert mailoutbox == []


def test_reset_page_names_the_command_when_email_is_not_configured(settings, mailoutbox):
    settings.SAYSO_EMAIL_URL = ""
    assert "sayso changepassword" in Client().get("/accounts/password/reset/").text
    request_password_reset("mei@example.com")
    assert mailoutbox == []


@pytest.mark.parametrize("path", ["/accounts/signup/", "/accounts/email/", "/accounts/password/set/"])
def test_sign_up_and_email_change_pages_are_not_served(path):
    assert sign_in().get(path).status_code == 404
