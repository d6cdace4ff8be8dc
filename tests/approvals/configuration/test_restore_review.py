"""After a restore, an agent's calls are reviewed until that is ended. All names and figures are fictional."""

import pytest
from django.core.management import CommandError, call_command

from agents.models import Agent
from approvals.configuration.restore import record_restore
from audit.event_types import describe_event
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from hitl_site.backup import archive
from tests.hitl_site.test_backups import flush_database
from tests.support.admin_pages import AdminPages

AGENT_PAGE = "agents/named/expense-bot/"


def activate_agents(api, *names):
    api.apply_setup({"agents": [{"name": name, "active": True} for name in names]})


def is_under_review(api, agent="expense-bot"):
    proposal = api.propose(100, agent=agent, claimant="first")
    assert (proposal["state"], "restored" in proposal["flags"]) in [("pending", True), ("executing", False)]
    return proposal["state"] == "pending"


@pytest.fixture
def restored_database(api):
    call_command("after_restore")
    activate_agents(api, "expense-bot", "other-bot")


@pytest.mark.django_db(transaction=True)
def test_payment_made_after_backup_is_not_paid_again(api, tmp_path):
    api.get_key("expense-bot"), api.get_key("mei")
    archive.create_backup(path=tmp_path / "backup")
    call = {"key": "payment-1", "arguments": api.build_expense_arguments(4200), "claimant": "first"}
    api.file_receipt(api.propose(**call))
    flush_database()
    call_command("restore", tmp_path / "backup")
    activate_agents(api, "expense-bot")
    resent = api.propose(**call)
    assert resent["state"] == "pending" and "restored" in resent["flags"]
    assert api.decide(resent, expect=422)["field"] == "comment"
    assert api.decide(resent, type="take_over", comment="On the statement.", result="T-1")["state"] == "taken_over"


@pytest.mark.parametrize("risk", [None, "traceable", "irreversible"])
def test_every_call_that_is_not_harmless_is_flagged(api, restored_database, risk):
    api.update_action("send", risk=risk, rules=[{"name": "all", "then": "allow"}])
    proposal = api.propose(action="send", arguments={})
    assert (proposal["state"], proposal["flags"]) == ("pending", ["restored"])
    api.claim(api.decide(proposal, comment="It was not sent."))


def test_harmless_calls_and_questions_are_not_flagged(api, restored_database):
    api.update_action("read", risk="harmless")
    unclaimed = api.propose(action="read", arguments={})
    assert unclaimed["state"] == "approved"
    assert api.propose(question="Which account?")["flags"] == []
    api.update_action("read", risk="traceable")
    assert api.claim(unclaimed, expect=409)["proposal"]["flags"] == ["restored"]


def test_rollback_is_flagged(api):
    paid = api.pay()
    call_command("after_restore")
    assert "restored" in api.post_operation("mei", "rollback", paid)["flags"]


def test_inactive_agent_and_agent_missing_from_backup_are_reviewed(api):
    api.apply_setup({"agents": [{"name": "other-bot", "active": False}]})
    call_command("after_restore")
    call_command("end_restore_review", "--agent", "expense-bot")
    activate_agents(api, "other-bot")
    assert is_under_review(api, "other-bot")
    call_command("end_restore_review", "--agent", "other-bot")
    activate_agents(api, "new-bot")
    assert is_under_review(api, "new-bot")


def test_policy_admin_ends_review_of_one_agent(api):
    call_command("after_restore")
    page = AdminPages(api).open_page("pat", AGENT_PAGE).press_button("Start it again")
    pending = api.propose(100)
    assert "restored" in pending["flags"]
    assert "second time" not in page.press_button("End the review").text
    activate_agents(api, "other-bot")
    assert not is_under_review(api) and is_under_review(api, "other-bot")
    assert "restored" in api.get_proposal(pending)["flags"]
    event = Event.objects.get(name="agent.restore_review_ended")
    assert describe_event(event) == "pat ended the review of expense-bot after a restore"
    call_command("after_restore")
    activate_agents(api, "expense-bot")
    assert is_under_review(api)


@pytest.mark.parametrize("path", [AGENT_PAGE, "agents/"])
@pytest.mark.parametrize("username", ["mei", "ada"])
def test_other_users_cannot_end_the_review(api, restored_database, username, path):
    assert api.create_admin_client(username).post(f"/admin/{path}", {"end_restore_review": ""}).status_code == 403
    assert is_under_review(api)


@pytest.mark.parametrize("interface", ["admin", "command"])
def test_ending_every_review_includes_agents_added_later(api, restored_database, interface):
    if interface == "admin":
        page = AdminPages(api).open_page("pat", "agents/").press_button("End the review for all agents")
        assert "restored from a backup" not in page.text
    else:
        call_command("end_restore_review", "--all")
    activate_agents(api, "new-bot")
    assert not any(is_under_review(api, agent.name) for agent in Agent.objects.all())
    assert Event.objects.filter(name="agent.restore_review_ended").count() == 2


def test_current_backup_neither_starts_nor_ends_review(api):
    record_restore(actor=OPERATOR_ACTOR, is_backup_current=True)
    activate_agents(api, "new-bot")
    assert not is_under_review(api) and not is_under_review(api, "new-bot")
    call_command("after_restore")
    record_restore(actor=OPERATOR_ACTOR, is_backup_current=True)
    activate_agents(api, "expense-bot", "newer-bot")
    assert is_under_review(api) and is_under_review(api, "newer-bot")


def test_end_review_command_rejects_unknown_or_unreviewed_agent(api):
    with pytest.raises(CommandError, match="no agent named 'typo'"):
        call_command("end_restore_review", "--agent", "typo")
    with pytest.raises(CommandError, match="expense-bot is not under review"):
        call_command("end_restore_review", "--agent", "expense-bot")
