"""The admin pages for users, queues, agents and API keys."""

import re

import pytest
from django.test import Client

from agents.models import Resumption, User
from approvals import permissions
from approvals.configuration.dump import dump_sections
from approvals.models import Queue
from audit.models import Event
from tests.approvals.configuration.test_commands import is_key_accepted
from tests.approvals.configuration.test_setup_file import SLACK_CHANNEL_URL
from tests.support.changes import get_displayed_change, sign_in_users


def open_user_page(admin_pages, username):
    return admin_pages.open_page("pat", f"people/{admin_pages.api.get_user(username).pk}/")


def extract_secret(page):
    return re.search(r'<pre class="secret" id="\w+">(.*?)</pre>', page.html)[1]


def list_admin_event_names():
    return list(Event.objects.filter(actor="pat", via="admin").order_by("id").values_list("name", flat=True))


def test_add_user_assigns_groups_and_issues_link_unusable_by_admin(admin_pages, api):
    page = admin_pages.open_page("pat", "people/add/?group=managers").press_button(
        "Save", username="lin", new_groups="财务"
    )
    assert api.get_user("lin").group_names == ["managers", "财务"]
    assert list_admin_event_names() == ["person.created", "member.added", "member.added", "person.invited"]
    assert "does not work here" in page.client.get(extract_secret(page), follow=True).text
    assert "Welcome, lin" in Client().get(extract_secret(page), follow=True).text


def test_invitation_is_refused_for_existing_account(admin_pages, api):
    response = api.create_admin_client("pat").post(
        f"/admin/people/{api.get_user('mei').pk}/", {"invite": ""}, follow=True
    )
    assert "not yours to hand out" in response.text
    assert "already exists" in admin_pages.open_page("pat", "people/add/").press_button("Save", username="MEI").text
    assert list_admin_event_names() == []


@pytest.mark.parametrize("is_superuser", [False, True])
def test_admin_cannot_grant_self_decide_permission_alone(admin_pages, api, is_superuser):
    sign_in_users(api, "mei")
    User.objects.filter(username="pat").update(is_superuser=is_superuser)
    before = dump_sections()
    attempts = [
        open_user_page(admin_pages, "pat").press_button("Save", groups=["policy-admins", "managers"]),
        open_user_page(admin_pages, "pat").press_button("Save", new_groups="MANAGERS"),
        admin_pages.open_page("pat", "queues/named/managers/").press_button("Save", deciders=["policy-admins"]),
        admin_pages.open_page("pat", "queues/add/").press_button("Save", name="mine", new_deciders="policy-admins"),
        admin_pages.open_page("pat", "policy/actions/new/")
        .press_button("Review", queue="policy-admins")
        .press_button("Submit for approval"),
    ]
    for page in attempts:
        assert "Submitted for approval" in page.text
    assert (dump_sections(), set(list_admin_event_names())) == (before, {"proposal.created"})


def test_deciding_admin_cannot_remove_own_separation_of_duties_data_alone(admin_pages, api):
    sign_in_users(api, "mei")
    api.apply_setup("users: [{username: pat, name: Pat Lee, groups: [policy-admins, managers]}]")
    before = dump_sections()
    for page in (
        open_user_page(admin_pages, "pat").press_button("Save", email="other@example.com"),
        open_user_page(admin_pages, "pat").press_button("Save", name="Somebody Else"),
        admin_pages.open_page("pat", "agents/named/expense-bot/").press_button("Save", owner=""),
    ):
        assert "Submitted for approval" in page.text
    assert "another policy admin" in open_user_page(admin_pages, "pat").press_button("Save", groups=["managers"]).text
    assert dump_sections() == before


def test_deactivation_permanently_ends_sessions_and_revokes_keys(admin_pages, api):
    client, key = api.create_admin_client("mei"), api.get_key("mei")
    open_user_page(admin_pages, "mei").press_button("Save", active=[])
    assert not api.get_user("mei").is_active
    api.decide(get_displayed_change(open_user_page(admin_pages, "mei").press_button("Save", active="on")), "max")
    assert api.get_user("mei").is_active
    assert (client.get("/admin/").status_code, is_key_accepted(key)) == (302, False)


def test_queue_can_be_added_changed_and_removed(admin_pages, api):
    fields = {"name": "法务/A", "deciders": ["managers"], "limit": "usd 1,000", "escalates_to": "controllers"}
    page = admin_pages.open_page("pat", "queues/add/").press_button("Save", fields)
    assert "Has the last word up to USD 1,000.00. What is larger or overdue goes to controllers." in page.text
    assert "法务/A" in permissions.get_deciding_queues(api.get_user("mei"))
    page = page.press_button("Add the channel", add_channel=SLACK_CHANNEL_URL).press_button(
        "Save", limit="", escalates_to=""
    )
    assert "No limit. What is overdue expires." in page.text
    assert "fictionalsecret" not in page.html
    assert Queue.objects.get(name="法务/A").channels == [SLACK_CHANNEL_URL]
    page.press_button("Remove this queue")
    assert not Queue.objects.filter(name="法务/A").exists()
    assert {"grant.added", "queue.changed", "grant.removed", "queue.removed"} < set(list_admin_event_names())


def test_queue_in_use_is_not_removable_and_escalation_cycle_is_rejected(admin_pages):
    page = admin_pages.open_page("pat", "queues/named/controllers/")
    assert "Remove this queue" not in page.buttons
    assert "Escalation goes in a circle" in page.press_button("Save", escalates_to="managers").text


def test_add_agent_and_issue_key_displays_key_once(admin_pages, api):
    key_page = (
        admin_pages.open_page("pat", "agents/add/")
        .press_button("Save", name="new-bot", owner="sam")
        .press_button("Issue a key")
    )
    assert is_key_accepted(key := extract_secret(key_page))
    page = admin_pages.open_page("pat", "agents/named/new-bot/")
    assert key not in page.html
    page.press_button("Revoke")
    assert not is_key_accepted(key)
    assert list_admin_event_names() == ["agent.created", "key.issued", "key.revoked"]


def test_stopped_agent_cannot_claim_and_its_proposals_can_be_withdrawn(admin_pages, api):
    approved = api.propose(100)
    page = admin_pages.open_page("pat", "agents/named/expense-bot/").press_button("Stop this agent")
    api.claim(approved, expect=403)
    page.press_button("Withdraw").press_button("Start it again")
    assert api.get_proposal(approved)["state"] == "cancelled"


def test_user_cannot_revoke_another_users_key(admin_pages, api):
    key = extract_secret(admin_pages.open_page("mei", "my-keys/").press_button("Issue a key"))
    api.create_admin_client("sam").post("/admin/my-keys/", {"revoke": api.get_user("mei").keys.get().pk})
    assert is_key_accepted(key)


def test_user_changelist_searches_and_clamps_page_number(admin_pages):
    User.objects.bulk_create(User(username=f"temp{index:03}") for index in range(201))

    def list_usernames(query):
        return re.findall(r">(temp\d+)</a>", admin_pages.open_page("pat", f"people/?q=temp&{query}").html)

    assert list_usernames("p=2") == [f"temp{index}" for index in range(100, 200)]
    assert "?q=temp&p=3" in admin_pages.open_page("pat", "people/?q=temp&p=2").links
    assert list_usernames(f"p={10**30}") == ["temp200"]
    assert list_usernames("p=-1") == list_usernames("p=x") == list_usernames("all=") == list_usernames("")


@pytest.mark.parametrize(
    ("path", "lookup", "expected_text"),
    [
        ("people/", "password__startswith=x", "mei@example.com"),
        ("queues/", "name__startswith=x", "controllers"),
        ("deliveries/", "payload_json__contains=nowhere", "proposal.approved"),
    ],
)
def test_changelist_ignores_field_lookups(admin_pages, api, path, lookup, expected_text):
    api.decide(api.propose(resume=True))
    page = admin_pages.open_page("pat", f"{path}?{lookup}")
    assert expected_text in page.text
    assert page.response.redirect_chain == []


def test_delivery_changelist_keeps_filter_across_pages(admin_pages):
    Resumption.objects.bulk_create(Resumption(agent_id="expense-bot", type="proposal.approved") for _ in range(51))
    first_page, last_page = (admin_pages.open_page("pat", f"deliveries/?agent=expense-bot&p={p}") for p in (1, 2))
    assert [page.text.count("proposal.approved") for page in (first_page, last_page)] == [50, 1]
    assert (first_page.links[-1], last_page.links[-1]) == ("?agent=expense-bot&p=2", "?agent=expense-bot&p=1")
