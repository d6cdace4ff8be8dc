"""When dual control starts, who may approve, and why an admin's extra accounts do not help."""

import importlib
import os
import pwd
from io import StringIO
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.test import Client

from agents.models import User
from approvals.configuration.dual_control.approvers import find_approvers, is_dual_control_in_force
from approvals.configuration.edits import get_entry
from approvals.models import ConfigurationChange
from audit.event_types import describe_event
from audit.models import Event
from common.exceptions import ForbiddenError
from hitl_site.auth.email_addresses import has_trusted_email
from tests.approvals.admin.test_configuration import extract_secret, open_user_page
from tests.approvals.admin.test_policy import LIMIT_FIELDS, MONEY_FIELDS, publish_draft
from tests.support.admin_pages import AdminPages
from tests.support.api_client import ApiTestClient
from tests.support.changes import edit_entry, get_displayed_change, sign_in_users, submit_entry
from tests.support.login import PASSWORD, get_signed_in_username, sign_in


@pytest.fixture
def solo_api(db):
    """Return a client for which nobody has signed in yet."""
    return ApiTestClient()


def list_approvers(api, author="pat"):
    return [user.username for user in find_approvers(api.get_user(author)).users]


def accept_invitation(link, **fields):
    client = Client()
    path = client.get(link).url
    return client.post(path, {"new_password1": PASSWORD, "new_password2": PASSWORD, **fields}).status_code == 302


def test_one_person_sets_everything_up_after_init(db):
    call_command("init", stdout=StringIO())
    api = ApiTestClient.__new__(ApiTestClient)
    pages = AdminPages(api)
    publish_draft(pages.open_page("admin", "policy/actions/pay/"), MONEY_FIELDS | LIMIT_FIELDS)
    pages.open_page("admin", "queues/named/managers/").press_button("Save", deciders=["managers", "reviewers"])
    pages.open_page("admin", "agents/add/").press_button("Save", name="bot").press_button("Issue a key")
    pages.open_page("admin", "my-keys/").press_button("Issue a key")
    page = pages.open_page("admin", "people/add/?group=managers").press_button("Save", username="lin")
    assert accept_invitation(extract_secret(page))
    assert get_entry("queues", "managers")["deciders"] == ["managers", "reviewers"]
    assert get_entry("actions", "pay")["rules"] and api.get_agent("bot").keys.get() and api.get_user("admin").keys.get()
    assert not ConfigurationChange.objects.exists()

    assert get_signed_in_username(sign_in("lin")) == "lin"
    change = submit_entry(api, "actions", "pay", "admin", risk="harmless")
    assert "One person set up the accounts" in pages.open_detail(change, "lin").text
    pages.open_detail(change, "lin").press_button("Approve")
    assert get_entry("actions", "pay")["risk"] == "harmless"


def test_reading_with_a_key_starts_dual_control_for_good(solo_api):
    pat = solo_api.get_user("pat")
    solo_api.get_key("sam"), solo_api.send_request("pat", "GET", "proposals"), solo_api.propose()
    assert not is_dual_control_in_force(pat)
    solo_api.send_request("sam", "GET", "proposals")
    edit_entry(solo_api, "users", "sam", active=False)
    assert is_dual_control_in_force(pat)


def test_upgrade_assumes_that_personal_keys_were_used(solo_api):
    solo_api.get_key("sam"), solo_api.get_key("expense-bot")
    [name] = [name for name in os.listdir("agents/migrations") if name.endswith("_mark_key_holders.py")]
    migration = importlib.import_module(f"agents.migrations.{name.removesuffix('.py')}")
    migration.mark_key_holders(apps, SimpleNamespace(connection=connection))
    assert [user.username for user in User.objects.filter(has_used_key=True)] == ["sam"]


def test_apply_command_is_exempt_and_logs_the_os_user(api, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "somebody-else")
    (tmp_path / "setup.yaml").write_text("users: [{username: sam, groups: [managers]}]")
    call_command("apply", str(tmp_path / "setup.yaml"), stdout=StringIO(), stderr=StringIO())
    os_user = pwd.getpwuid(os.getuid()).pw_name
    assert describe_event(Event.objects.latest("id")) == f"operator ({os_user}) added sam to the group managers"


def test_deactivating_the_other_admins_leaves_the_decision_to_existing_deciders(api):
    assert list_approvers(api) == ["quinn"]
    edit_entry(api, "users", "quinn", active=False)
    change = submit_entry(api, "agents", "other-bot", owner="sam")
    api.apply_setup("users: [{username: sam, groups: [managers, policy-admins]}, {username: max, groups: []}]")
    for username in ("sam", "max"):
        api.decide(change, username, expect=404)
    assert api.decide(change, "mei")["state"] == "succeeded"


def test_deputy_of_an_approver_cannot_approve(admin_pages, api):
    api.apply_setup("users: [{username: quinn, groups: [policy-admins, managers]}]")
    admin_pages.open_page("quinn", "covers/").press_button("Arrange", deputy="omar", ends_at="2090-01-01")
    assert api.get_user("omar").covers.exists()
    api.decide(submit_entry(api, "agents", "other-bot", owner="sam"), "omar", expect=404)


def test_accounts_that_one_admin_created_alone_do_not_approve_each_other(solo_api):
    api = solo_api
    edit_entry(api, "users", "puppet", groups=["policy-admins"])
    edit_entry(api, "users", "puppet2", "puppet", groups=["policy-admins"])
    sign_in_users(api, "pat", "puppet", "puppet2")
    deciders = ["max", "mei", "noor", "omar"]
    assert [list_approvers(api, author) for author in ("pat", "puppet", "puppet2")] == [deciders] * 3
    for username in deciders:
        edit_entry(api, "users", username, active=False)
    with pytest.raises(ForbiddenError, match="no other policy admin or decider"):
        edit_entry(api, "actions", "pay_expense", risk="harmless")


def test_operator_invitation_makes_an_account_independent_unless_it_keeps_a_key(solo_api):
    for username in ("lin", "puppet"):
        edit_entry(solo_api, "users", username, groups=["policy-admins"])
    solo_api.get_key("puppet")
    for username in ("lin", "puppet"):
        call_command("invite", username, stdout=StringIO())
    assert list_approvers(solo_api) == ["lin"]


def test_three_new_accounts_cannot_be_created_or_opened_alone(admin_pages, api):
    usernames = ("one", "two", "three")
    changes = [submit_entry(api, "users", username, groups=["managers", "controllers"]) for username in usernames]
    assert not User.objects.filter(username__in=usernames).exists()
    assert [api.decide(change, "quinn")["state"] for change in changes] == ["succeeded"] * 3
    page = open_user_page(admin_pages, "one").press_button("Make a new link")
    assert "needs a confirmation code from quinn" in page.text
    link, (code, other_code, _) = (
        extract_secret(page),
        (extract_secret(admin_pages.open_detail(c, "quinn")) for c in changes),
    )
    assert not any(code in admin_pages.open_detail(changes[0], username).html for username in ("pat", "ada"))
    assert not accept_invitation(link) and not accept_invitation(link, code=other_code)
    assert "Make a new link" not in admin_pages.open_page("quinn", f"people/{api.get_user('one').pk}/").buttons
    assert accept_invitation(link, code=code)
    assert get_signed_in_username(sign_in("one")) == "one"


def test_new_link_for_an_older_account_needs_approval_and_the_code(admin_pages, api):
    change = get_displayed_change(open_user_page(admin_pages, "unused").press_button("Make a new link"))
    api.decide(change, "quinn")
    link = extract_secret(admin_pages.open_detail(change, "pat").press_button("Show it, once"))
    assert not accept_invitation(link)
    assert accept_invitation(link, code=extract_secret(admin_pages.open_detail(change, "quinn")))


def test_approved_address_change_does_not_open_a_colleagues_account(api):
    api.decide(submit_entry(api, "users", "mei", email="pat.private@example.com"), "quinn")
    assert not has_trusted_email(api.get_user("mei"))
