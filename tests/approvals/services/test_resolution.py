"""Who may resolve an unknown outcome or a contradictory receipt, and how the resolution is recorded."""

from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection, transaction

from approvals.models import Notification, Proposal
from approvals.notifications.recipients import RecipientResolver, is_still_relevant
from approvals.services import deadlines
from approvals.services.receipts import clear_alarm
from audit.chain.sealing import seal_events
from audit.log import Actor, record_event
from audit.models import DailyCount
from common.exceptions import ForbiddenError
from sayso.verify import verify_bundle
from tests.support.admin_pages import AdminPages
from tests.support.export_files import export_rows, write_bundle

COMMENT = "Checked the bank statement."


@pytest.fixture(autouse=True)
def enable_email(settings):
    settings.SAYSO_EMAIL_URL = "smtp://127.0.0.1"  # Notifications are stored; no job sends them.


def create_large_payment(api, outcome="unknown"):
    proposal = api.propose(900_000 if outcome == "unknown" else 60_000)
    api.apply_setup({"users": [{"username": "cleo", "email": "cleo@example.com", "groups": ["controllers"]}]})
    for username in ("mei", "omar", "noor"):
        api.decide(proposal, username)
    return api.file_receipt(api.claim(proposal), outcome)


def create_allowed_unknown(api, **fields):
    return api.file_receipt(api.propose(4000, claimant="first", **fields), "unknown")


def set_manager_limit(api, escalates_to="controllers", limit=1000):
    api.apply_setup({"queues": [{"name": "managers", "limit": {"CNY": limit}, "escalates_to": escalates_to}]})


def get_recipients(kind):
    notices = filter(is_still_relevant, Notification.objects.filter(kind=kind))
    return {user.username for notice in notices for user in RecipientResolver().get_recipients(notice).values()}


def get_decision_rows(decision_type):
    return [row for row in export_rows("decisions.jsonl") if row["type"] == decision_type]


@pytest.mark.parametrize("outcome", ["failed", "succeeded"])
def test_resolve_requires_the_last_steps_authority_and_a_comment(api, outcome):
    proposal = create_large_payment(api)
    api.post_operation("mei", "resolve", proposal, 403, outcome=outcome, comment=COMMENT)
    for comment in ({}, {"comment": " \n"}):
        assert api.post_operation("omar", "resolve", proposal, 422, outcome=outcome, **comment)["field"] == "comment"
    assert api.post_operation("omar", "resolve", proposal, outcome=outcome, comment=COMMENT)["state"] == outcome


def test_resolution_by_the_agent_needs_no_comment_and_is_not_a_decision(api):
    proposal = create_large_payment(api)
    assert api.post_operation("expense-bot", "resolve", proposal, outcome="failed")["state"] == "failed"
    assert get_decision_rows("resolve") == []


def test_unknown_outcome_is_routed_to_the_users_who_can_resolve_it(api):
    proposal, admin_pages = create_large_payment(api), AdminPages(api)
    assert (admin_pages.open_page("mei").row_ids, admin_pages.open_page("omar").row_ids) == ([], [proposal["id"]])
    assert get_recipients("unknown") == {"omar", "noor", "cleo"}
    detail_page = admin_pages.open_detail(proposal, "mei")
    assert "It happened" not in detail_page.buttons and "Only a decider in the queue “controllers”" in detail_page.text
    detail_page = admin_pages.open_detail(proposal, "cleo")
    assert detail_page.press_button("It did not happen", comment=" ", result="T-7").get_field_value("result") == "T-7"
    detail_page.press_button("It did not happen", comment=COMMENT)
    assert api.get_proposal(proposal)["state"] == "failed"


def test_proposal_without_steps_is_resolved_in_the_action_queue_up_to_its_limit(api):
    api.post_operation("mei", "resolve", create_allowed_unknown(api), outcome="failed", comment=COMMENT)
    set_manager_limit(api)
    proposal = create_allowed_unknown(api)
    assert (
        api.post_operation("mei", "resolve", proposal, 403, outcome="failed", comment=COMMENT)["code"] == "over_limit"
    )
    assert AdminPages(api).open_page("omar").row_ids == [proposal["id"]]
    api.post_operation("omar", "resolve", proposal, outcome="failed", comment=COMMENT)


def test_unknown_outcome_escalates_if_every_decider_is_barred(api):
    api.apply_setup({"users": [{"username": "max", "groups": []}]})
    proposal = create_allowed_unknown(api, requested_by="mei")
    assert get_recipients("unknown") == {"omar", "noor"}
    api.post_operation("omar", "resolve", proposal, outcome="failed", comment=COMMENT)


def test_unresolvable_outcome_notifies_policy_admins_and_is_rerouted_by_their_change(
    api, django_capture_on_commit_callbacks
):
    set_manager_limit(api, escalates_to=None)
    proposal = create_allowed_unknown(api)
    assert (
        api.post_operation("mei", "resolve", proposal, 403, outcome="failed", comment=COMMENT)["code"] == "over_limit"
    )
    assert get_recipients("stuck") == {"pat"}
    assert "1 proposal is stuck over its limit" in AdminPages(api).open_page("pat", "policy/").text
    with django_capture_on_commit_callbacks(execute=True):
        set_manager_limit(api)
    assert get_recipients("stuck") == set() and get_recipients("unknown") >= {"omar", "noor"}
    api.post_operation("omar", "resolve", proposal, outcome="failed", comment=COMMENT)


def test_unknown_outcome_stored_by_0_1_0_is_rerouted_after_the_upgrade(api):
    proposal = create_large_payment(api)
    Proposal.objects.update(queue="managers")
    Notification.objects.all().delete()
    migration = import_module("approvals.migrations.0004_rollback_index_and_rechecks")
    migration.schedule_rechecks(apps, connection.schema_editor())
    deadlines.process_deadlines(deadlines.get_due_proposal_ids())
    assert AdminPages(api).open_page("cleo").row_ids == [proposal["id"]]
    assert (get_recipients("unknown"), deadlines.get_due_proposal_ids()) == ({"omar", "noor", "cleo"}, [])


def test_late_success_and_its_alarm_require_the_same_authority(api):
    proposal = create_large_payment(api, "failed")
    api.file_receipt(proposal)
    assert get_recipients("alarm") == {"omar", "noor", "cleo"}
    assert not {"It happened", "Clear the alarm"} & set(AdminPages(api).open_detail(proposal, "mei").buttons)
    api.post_operation("mei", "resolve", proposal, 403, outcome="succeeded", comment=COMMENT)
    with pytest.raises(ForbiddenError):
        clear_alarm(by=api.get_user("mei"), via="admin", proposal_id=proposal["id"], comment=COMMENT)
    AdminPages(api).open_detail(proposal, "omar").press_button("Clear the alarm", comment=COMMENT)
    assert [(row["by"], row["comment"]) for row in get_decision_rows("clear_alarm")] == [("omar", COMMENT)]


def test_resolution_is_exported_and_changes_no_rate_or_evaluation_label(api, tmp_path):
    proposal = create_large_payment(api)
    seal_events()
    counts, examples = list(DailyCount.objects.order_by("id").values()), export_rows("evals.jsonl")
    api.post_operation("omar", "resolve", proposal, outcome="failed", comment=COMMENT)
    [row] = get_decision_rows("resolve")
    expected = {"by": "omar", "comment": COMMENT, "state": "failed", "queue": "controllers", "final": False}
    assert row == row | expected | {"summary": proposal["summary"], "digest": proposal["digest"]}
    assert (list(DailyCount.objects.order_by("id").values()), export_rows("evals.jsonl")) == (counts, examples)
    assert export_rows("proposals.jsonl")[0]["approvers"] == "mei; omar; noor"
    assert verify_bundle(write_bundle(tmp_path))[0].counts.decisions == len(export_rows("decisions.jsonl"))


@pytest.mark.parametrize(
    ("name", "facts", "expected_types"),
    [
        ("failed", {"outcome": "failed", "resolved": True}, ["resolve"]),
        ("succeeded", {"outcome": "succeeded", "resolved": True}, ["resolve"]),
        ("alarm_cleared", {}, ["clear_alarm"]),
        ("succeeded", {}, []),  # A reservation that was given back after a late receipt.
    ],
)
def test_resolutions_logged_by_0_1_0_are_exported(api, name, facts, expected_types):
    proposal = create_allowed_unknown(api)
    with transaction.atomic():
        record_event(
            f"proposal.{name}",
            actor=Actor("person", "mei", "admin", "managers"),
            subject=proposal["id"],
            facts={"revision": 1, "policy_version": 1, "queue": "managers", **facts},
            body={"comment": COMMENT},
        )
    exported = [
        (row["type"], row["comment"], row["summary"]) for row in export_rows("decisions.jsonl") if row["by"] == "mei"
    ]
    assert exported == [(decision_type, COMMENT, proposal["summary"]) for decision_type in expected_types]


def test_confirmed_late_failure_reverses_a_success(api, tmp_path):
    proposal = create_large_payment(api, "succeeded")
    api.post_operation("omar", "resolve", proposal, 409, outcome="failed", comment=COMMENT)
    api.file_receipt(proposal, "failed")
    assert "says that it failed" in api.post_operation("omar", "rollback", proposal, 409)["detail"]
    api.post_operation("expense-bot", "resolve", proposal, 409, outcome="failed")
    api.post_operation("mei", "resolve", proposal, 403, outcome="failed", comment=COMMENT)
    api.post_operation("omar", "resolve", proposal, 422, outcome="succeeded", comment=COMMENT)
    detail_page = AdminPages(api).open_detail(proposal, "omar")
    assert "It happened" not in detail_page.buttons
    detail_page.press_button("It did not happen", comment=COMMENT)
    assert (api.get_proposal(proposal)["state"], api.load_row(proposal).alarm) == ("rolled_back", False)
    assert [(row["by"], row["state"]) for row in get_decision_rows("resolve")] == [("omar", "rolled_back")]
    totals = verify_bundle(write_bundle(tmp_path))[0].totals
    assert totals["carried_out"] == totals["rolled_back"] == {"CNY": 60_000}
    api.file_receipt(proposal, "succeeded")
    assert api.load_row(proposal).alarm


def test_late_failure_cannot_be_confirmed_while_a_compensation_is_open(api):
    proposal = api.pay()
    compensation = api.post_operation("mei", "rollback", proposal)
    api.file_receipt(proposal, "failed")
    api.post_operation("mei", "resolve", proposal, 409, outcome="failed", comment=COMMENT)
    api.post_operation("omar", "cancel", compensation)
    resolved = api.post_operation("mei", "resolve", proposal, outcome="failed", comment=COMMENT)
    assert (resolved["state"], resolved["result"]) == ("rolled_back", proposal["result"])
