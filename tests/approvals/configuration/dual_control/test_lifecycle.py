"""A change proposal: its card, its decision, and what nobody can do to it."""

import pytest
from django.core.management import call_command

from agents.models import Agent
from approvals.configuration.dump import dump_configuration_text
from approvals.configuration.edits import get_entry
from approvals.configuration.errors import InvalidConfigurationError
from approvals.models import Notification, State
from approvals.notifications.formatting import compose_message
from approvals.notifications.recipients import RecipientResolver
from approvals.policy import versions
from approvals.services.erasure import erase_proposals
from audit.chain.sealing import seal_events
from audit.event_types import describe_event
from audit.log import OPERATOR_ACTOR
from audit.models import DailyCount, Event
from common.built_ins import CHANGE_ACTION, CHANGE_AGENT, CHANGE_QUEUE
from sayso import verify
from tests.approvals.admin.test_configuration import extract_secret
from tests.approvals.configuration.test_commands import is_key_accepted
from tests.support.api_client import run_concurrently
from tests.support.changes import edit_entry, get_displayed_change, submit_entry
from tests.support.configuration_writes import CONFIGURATION_WRITES
from tests.support.export_files import export_rows, write_bundle


@pytest.fixture
def change(api):
    return submit_entry(api, "agents", "other-bot", owner="sam")


def is_applied():
    return get_entry("agents", "other-bot").get("owner") == "sam"


def test_card_shows_difference_and_replay_and_setup_pages_list_the_change(admin_pages, api):
    api.decide(api.propose(8500), type="reject")
    change = get_displayed_change(CONFIGURATION_WRITES["raise the allow limit"](admin_pages))
    inbox = admin_pages.open_page("quinn")
    assert inbox.row_ids == [change["id"]]
    for text in ("CNY 5,000.00", "CNY 9,000,000.00", "1 more would have passed", "people rejected 1"):
        assert text in inbox.text
    assert "Employee" not in inbox.text
    assert "not yet in force: Change the set-up: action pay_expense" in admin_pages.open_page("pat", "policy/").text
    assert [admin_pages.open_page(name).row_ids for name in ("pat", "mei")] == [[], []]
    assert change["id"] in admin_pages.open_page("ada").row_ids
    api.get_proposal(change, "mei", expect=404)


def test_log_names_author_and_approver(api, change):
    assert api.decide(change, "quinn")["state"] == "succeeded"
    assert api.get_event_names(change) == ["created", "approved", "claimed", "succeeded"]
    event = Event.objects.filter(name="agent.changed").latest("id")
    assert describe_event(event) == "pat (approved by quinn) changed the agent other-bot"
    assert event.parsed_facts["change"] == change["id"]


def test_approvers_are_notified(api, settings):
    settings.SAYSO_EMAIL_URL = "smtp://127.0.0.1"
    submit_entry(api, "users", "sam", groups=["managers"])
    notification = Notification.objects.get()
    assert list(RecipientResolver().get_recipients(notification).values()) == [api.get_user("quinn")]


@pytest.mark.parametrize("state", ["Succeeded", "Rejected", "Expired", "Failed"])
def test_author_is_notified_of_the_outcome(api, settings, advance_time, change, state):
    settings.SAYSO_EMAIL_URL = "smtp://127.0.0.1"
    if state == "Failed":
        edit_entry(api, "agents", "other-bot", active=False)
    if state == "Expired":
        advance_time(days=8)
    else:
        api.decide(change, "quinn", "reject" if state == "Rejected" else "approve")
    batch = list(Notification.objects.filter(kind="decided"))
    assert list(RecipientResolver().get_recipients(batch[0]).values()) == [api.get_user("pat")]
    message = compose_message(batch, for_chat=False)
    assert message.subject == "Outcome of your change: Change the set-up: agent other-bot"
    assert f"State: {State(state.lower()).label}" in message.body


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("change a rate", "EUR 1 = CNY 7.8"),
        ("change the calendar", "Company holidays 2099-12-24"),
        ("raise a budget", "CNY 10,000.00 per calendar month CNY 9,000,000.00 per calendar month"),
        ("import people", "Person raj Manager kim pat"),
        ("import cost centres", "Owner ivan pat"),
        ("stop reauthentication", "CNY 9.00"),
    ],
)
def test_card_shows_the_difference_and_a_change_to_its_base_outdates_it(admin_pages, api, name, expected_text):
    change = get_displayed_change(CONFIGURATION_WRITES[name](admin_pages))
    assert expected_text in admin_pages.open_detail(change, "quinn").text
    api.apply_setup(
        {
            "calendar": {"country": "CN"},
            "users": [{"username": "raj", "name": "Raj Rao"}],
            "cost_centres": [{"code": "MKT", "name": "Marketing"}],
        }
    )
    assert api.decide(change, "quinn")["state"] == "failed"


def test_change_applies_once(api, change):
    assert submit_entry(api, "agents", "other-bot", owner="sam") == change
    api.decide(change, "quinn")
    api.apply_setup("agents: [{name: other-bot, owner: null}]")
    api.decide(change, "quinn", expect=409)
    api.create_admin_client("pat").post(f"/admin/proposals/{change['id']}/complete/")
    assert not is_applied()


@pytest.mark.django_db(transaction=True)
def test_concurrent_approvals_of_one_version_apply_one_change(api):
    api.apply_setup("users: [{username: sam, groups: [policy-admins]}]")
    changes = [submit_entry(api, "actions", "pay_expense", timeout=timeout) for timeout in ("1d", "2d")]
    number, _keys = versions.get_current_version().number, [api.get_key(name) for name in ("quinn", "sam")]
    votes = [(change, name) for change in changes for name in ("quinn", "sam")]
    responses = run_concurrently([lambda vote=vote: api.decide(*vote, expect=None) for vote in votes])
    assert sorted(response.status for response in responses) == [200, 200, 409, 409]
    assert sorted(api.load_row(change).state for change in changes) == ["failed", "succeeded"]
    assert versions.get_current_version().number == number + 1


def test_policy_change_applies_only_to_its_version(admin_pages, api):
    change = submit_entry(api, "actions", "pay_expense", risk="harmless")
    edit_entry(api, "actions", "reclaim_expense", if_wrong="Pay it again.")
    card = admin_pages.open_detail(change, "quinn")
    assert "can no longer be applied" in card.text
    assert "It was not applied. The set-up has changed" in card.press_button("Approve").text
    assert (api.load_row(change).state, get_entry("actions", "pay_expense")["risk"]) == ("failed", "irreversible")
    api.post_operation("quinn", "reopen", change, 403)


def test_entry_change_is_outdated_only_by_a_change_to_its_entry(api, change):
    other = submit_entry(api, "users", "sam", groups=["managers"])
    edit_entry(api, "agents", "other-bot", active=False)
    assert [api.decide(proposal, "quinn")["state"] for proposal in (change, other)] == ["failed", "succeeded"]
    assert not is_applied()


@pytest.mark.parametrize("entry", ["{username: pat, active: false}", "{username: pat, groups: []}"])
def test_change_of_a_former_admin_is_not_applied(api, change, entry):
    api.apply_setup(f"users: [{entry}]")
    assert (api.decide(change, "quinn")["state"], is_applied()) == ("failed", False)


@pytest.mark.parametrize("ending", ["rejected", "withdrawn", "expired", "restored"])
def test_ended_change_cannot_be_approved(admin_pages, api, advance_time, change, ending):
    if ending == "rejected":
        api.decide(change, "quinn", "reject")
    elif ending == "withdrawn":
        assert "is withdrawn" in admin_pages.open_detail(change, "pat").press_button("Withdraw this change").text
    elif ending == "expired":
        advance_time(days=8)
    else:
        call_command("after_restore")
    api.decide(change, "quinn", expect=409)
    assert not is_applied()
    assert "Owner" in admin_pages.open_detail(change, "quinn").text.title()
    assert api.load_row(change).change.call == {}


def test_no_approver_can_be_added_to_a_change(admin_pages, change):
    page = admin_pages.open_detail(change, "quinn")
    assert "Add approver" not in page.buttons
    page.forms[-1]["buttons"].append({"name": "type", "value": "add_approver", "text": "Add approver"})
    assert "No approver can be added" in page.press_button("Add approver", approver="mei").text


def test_change_cannot_be_edited_taken_over_handed_over_or_batch_approved(admin_pages, api, change):
    api.decide(change, "quinn", "edit", 403, arguments={})
    api.decide(change, "quinn", "take_over", 403)
    api.post_operation("quinn", "hand-over", change, 422, to="mei")
    batch = {"decisions": [{"proposal": change["id"], "type": "approve", "revision": 1}]}
    assert api.send_request("quinn", "POST", "decisions/batch", batch)["results"][0]["status"] == 403
    assert {"Take over", "Hand over"}.isdisjoint(admin_pages.open_detail(change, "quinn").buttons)
    assert api.get_event_names(change) == ["created"]


def test_agents_cannot_reach_a_change_or_use_the_reserved_names(api, change):
    api.get_proposal(change, "other-bot", expect=404)
    api.post_operation("other-bot", "claim", change, 404, claimant="a")
    api.post_operation("other-bot", "revisions", change, 404, revision=1, arguments={})
    api.propose(action=CHANGE_ACTION, arguments={}, expect=422)
    api.propose(question="Approve?", queue=CHANGE_QUEUE, expect=422)
    api.send_request("other-bot", "PUT", f"actions/{CHANGE_ACTION}", {"description": "Harmless."}, 422)
    for section, name in (("actions", CHANGE_ACTION), ("agents", CHANGE_AGENT), ("queues", CHANGE_QUEUE)):
        with pytest.raises(InvalidConfigurationError, match="reserved"):
            api.apply_setup({section: [{"name": name}]})
    assert api.create_admin_client("pat").post(f"/admin/agents/named/{CHANGE_AGENT}/", {"issue": ""}).status_code == 404
    assert "sayso:" not in dump_configuration_text()
    assert not Agent.objects.filter(name=CHANGE_AGENT)


def test_only_the_author_sees_an_approved_key_and_only_once(admin_pages, api):
    change = get_displayed_change(admin_pages.open_page("mei", "my-keys/").press_button("Issue a key"))
    path = f"/admin/proposals/{change['id']}/complete/"
    assert api.create_admin_client("mei").post(path).status_code == 302
    api.decide(change, "pat")
    assert api.create_admin_client("pat").post(path).status_code == 403
    assert is_key_accepted(extract_secret(admin_pages.open_detail(change, "mei").press_button("Show it, once")))
    assert api.create_admin_client("mei").post(path).status_code == 302
    assert api.get_user("mei").keys.count() == 1


def test_changes_stay_out_of_evaluation_sets_insights_and_observed_actions(admin_pages, api, change):
    api.decide(change, "quinn")
    api.decide(submit_entry(api, "users", "sam", groups=["managers"]), "quinn", "reject")
    seal_events()
    assert not DailyCount.objects.exists()
    assert export_rows("evals.jsonl") == []
    assert [(row["amount"], row["state"]) for row in export_rows("proposals.csv")] == [
        ("", "succeeded"),
        ("", "rejected"),
    ]
    assert CHANGE_ACTION not in admin_pages.open_page("pat", "policy/").text


def test_auditor_reads_exports_and_erases_a_change(admin_pages, api, change, tmp_path):
    api.decide(change, "quinn")
    seal_events()
    assert "pat submitted it" in admin_pages.open_page("ada", f"audit/proposals/{change['id']}/").text
    assert [row["action"] for row in export_rows("decisions.csv")] == [CHANGE_ACTION]
    assert verify.main([str(write_bundle(tmp_path))]) == 0
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[change["id"]], reason="Requested.")
    assert "Its content was erased" in admin_pages.open_detail(change, "quinn").text
