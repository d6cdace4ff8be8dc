"""Deadlines that count working days, and the conditions `working_day` and `attachments`."""

from datetime import UTC, datetime

import pytest

from approvals.configuration.simulation import replay_action
from approvals.policy import versions
from approvals.policy.schema import Action
from approvals.services import deadlines
from approvals.services.attachments import store_attachment

ENGLAND = {"calendar": {"country": "GB", "subdivision": "ENG"}}
NO_ATTACHMENT = {"field": "attachments", "op": "==", "value": 0}
NON_WORKING_DAY = {"field": "working_day", "op": "==", "value": False}


@pytest.fixture
def move_to(time_machine):
    """Return a function that sets the clock to a time in UTC, and runs the deadline job."""

    def move(text):
        time_machine.move_to(datetime.fromisoformat(text).replace(tzinfo=UTC))
        deadlines.process_deadlines(deadlines.get_due_proposal_ids())

    return move


def get_due_time(api, proposal):
    return f"{api.load_row(proposal).due_at:%Y-%m-%d %H:%M}"


def upload_file(api):
    agent = api.get_agent()
    return str(store_attachment(by=agent, agent_name=agent.name, name="receipt.txt", content=b"Fictional.").id)


def build_draft(condition):
    action = versions.get_current_version().policy.get_action("pay_expense")
    return Action.model_validate(action.to_dict() | {"rules": [{"name": "new", "when": [condition], "then": "deny"}]})


@pytest.mark.parametrize("fields", [{}, {"question": "Which?"}, {"action": "unclassified", "arguments": {}}])
@pytest.mark.parametrize("setup", [ENGLAND, {"calendar": {}}])
def test_proposal_made_before_easter_is_pending_after_it(api, move_to, setup, fields):
    api.apply_setup(setup)
    move_to("2027-03-25 17:30")
    proposal = api.propose(**fields)
    move_to("2027-03-30 17:00")
    current = api.get_proposal(proposal)
    assert (current["state"], current["queue"]) == ("pending", proposal["queue"])


def test_reminder_and_expiry_skip_holidays(api, move_to):
    api.apply_setup(ENGLAND)
    move_to("2027-03-25 16:00")
    proposal = api.propose(question="Which?")
    move_to("2027-03-31 03:59")
    assert api.get_event_names(proposal) == ["created"]
    move_to("2027-04-01 15:59")
    assert api.get_event_names(proposal) == ["created", "reminded"]
    move_to("2027-04-01 16:01")
    assert api.get_proposal(proposal)["state"] == "expired"


def test_approval_on_monday_lasts_for_fridays_run(api, move_to):
    move_to("2027-03-01 08:00")
    claimed, unclaimed = api.decide(api.propose()), api.decide(api.propose())
    move_to("2027-03-05 23:00")
    assert api.claim(claimed)["state"] == "executing"
    move_to("2027-03-08 08:01")
    assert api.get_proposal(unclaimed)["state"] == "expired"


def test_every_default_deadline_uses_the_calendar(api, move_to):
    api.apply_setup(ENGLAND)
    move_to("2027-03-25 16:00")
    proposals = [api.propose(100), api.decide(api.propose()), api.decide(api.propose(), type="take_over")]
    expected = ["2027-04-05 16:00", "2027-04-05 16:00", "2027-04-01 16:00"]
    assert [get_due_time(api, proposal) for proposal in proposals] == expected


def test_stated_days_stay_calendar_days(api, move_to):
    api.apply_setup(ENGLAND)
    api.update_action(timeout="3d", valid_for="3d")
    move_to("2027-03-25 16:00")
    assert {get_due_time(api, api.propose(amount)) for amount in (100, 8500)} == {"2027-03-28 16:00"}


def test_hold_lasts_until_the_latest_end_of_its_rules(api, move_to):
    rules = [{"name": length, "then": "hold", "for": length, "overrides_risk": True} for length in ("2d", "1wd")]
    api.update_action(rules=rules)
    move_to("2027-03-01 10:00")
    assert get_due_time(api, api.propose()) == "2027-03-03 10:00"
    move_to("2027-03-05 10:00")
    assert get_due_time(api, api.propose()) == "2027-03-08 10:00"


def test_receipt_deadline_counts_working_days(api, move_to):
    api.update_action(receipt_within="1wd")
    move_to("2027-03-05 10:00")
    assert get_due_time(api, api.propose(100, claimant="first")) == "2027-03-08 10:00"


def test_working_day_is_the_day_of_the_proposal_not_of_the_claim(api, move_to):
    api.apply_setup(ENGLAND)
    api.update_action(rules=[{"name": "closed", "when": [NON_WORKING_DAY], "then": "deny"}])
    move_to("2027-03-25 16:00")
    approved, pending = api.decide(api.propose()), api.propose()
    move_to("2027-03-26 10:00")  # Good Friday.
    assert api.propose()["state"] == "rejected"
    assert api.claim(approved)["state"] == "executing"
    revised = api.post_operation("expense-bot", "revisions", pending, revision=1, arguments=pending["arguments"])
    assert revised["state"] == "rejected"


def test_attachments_are_counted_on_proposal_and_revision(api):
    api.update_action(rules=[{"name": "no receipt", "when": [NO_ATTACHMENT], "then": "deny"}])
    assert api.propose()["state"] == "rejected"
    proposal = api.propose(attachments=[upload_file(api)])
    body = {"arguments": proposal["arguments"]}
    assert api.post_operation("expense-bot", "revisions", proposal, revision=1, **body)["state"] == "pending"
    revised = api.post_operation("expense-bot", "revisions", proposal, revision=2, attachments=[], **body)
    assert revised["state"] == "rejected"


def test_attachments_are_counted_at_the_claim(api):
    with_file, without_file = api.propose(100, attachments=[upload_file(api)]), api.propose(100)
    api.update_action(rules=[{"name": "no receipt", "when": [NO_ATTACHMENT], "then": "deny"}])
    assert api.claim(without_file, expect=409)["proposal"]["state"] == "rejected"
    assert api.claim(api.decide(api.claim(with_file, expect=409)["proposal"]))["state"] == "executing"


@pytest.mark.parametrize("condition", [NO_ATTACHMENT, NON_WORKING_DAY])
def test_replay_uses_the_first_revision_and_its_day(api, move_to, condition):
    move_to("2027-03-05 10:00")
    api.propose(attachments=[upload_file(api)])
    move_to("2027-03-06 10:00")
    unchanged, revised = api.propose(), api.propose()
    move_to("2027-03-08 10:00")
    body = {"revision": 1, "arguments": revised["arguments"], "attachments": [upload_file(api)]}
    api.post_operation("expense-bot", "revisions", revised, **body)
    changes = replay_action(build_draft(condition)).changed
    assert {str(change.proposal.id) for change in changes} == {unchanged["id"], revised["id"]}
