"""Change requests through the API: opening, replying, revising, deadlines and the audit record."""

from datetime import timedelta

import pytest
from django.utils import timezone

from agents.models import Resumption
from approvals.services.erasure import erase_proposals
from audit.chain.sealing import seal_events
from audit.chain.verification import verify_log
from audit.models import DailyCount
from tests.audit.test_erasure import find_tables_containing
from tests.support.api_client import run_concurrently
from tests.support.export_files import AUDITOR, export_rows


def request_changes(api, proposal, caller="mei", comment="Why business class?", **options):
    return api.decide(proposal, caller, "request_changes", comment=comment, **options)


def send_reply(api, proposal, comment="No economy seat was left.", request=1, expect=200):
    return api.post_operation(proposal["agent"], "replies", proposal, expect, request=request, comment=comment)


def send_revision(api, proposal, amount, expect=200, **body):
    body |= {"revision": proposal["revision"], "arguments": {**proposal["arguments"], "amount": amount}}
    return api.post_operation(proposal["agent"], "revisions", proposal, expect, **body)


def test_request_is_refused_unless_the_proposal_accepts_changes(api):
    proposal = api.propose()
    assert (proposal["accepts_changes"], proposal["change_request"]) == (False, None)
    assert "request_changes" not in proposal["allowed_decisions"]
    assert request_changes(api, proposal, expect=403)["code"] == "not_allowed"
    assert api.get_event_names(proposal) == ["created"]


def test_proposal_carries_the_fields_for_a_custom_form(api):
    proposal = api.propose(reason="Travel", description="Two nights", allowed_decisions=["approve"])
    assert (proposal["reason"], proposal["description"], proposal["answer_schema"]) == ("Travel", "Two nights", None)
    assert proposal["allowed_decisions"] == ["approve", "reject"]
    assert api.decide(proposal)["allowed_decisions"] == []
    question = api.propose(question="Which centre?", answer_schema={"enum": ["R&D"]})
    assert (question["allowed_decisions"], question["answer_schema"]) == (["reject", "answer"], {"enum": ["R&D"]})
    editable = api.propose(accepts_changes=True)
    api.update_action(decisions=["approve", "reject"])
    listed = api.send_request("mei", "GET", f"proposals?key={editable['key']}")["results"][0]
    assert listed["allowed_decisions"] == ["approve", "reject", "request_changes"]
    assert api.get_proposal(editable)["allowed_decisions"] == listed["allowed_decisions"]


def test_reply_closes_the_request_and_keeps_votes(api):
    proposal = api.propose(60000, accepts_changes=True)
    api.decide(proposal)
    requested = request_changes(api, proposal, "omar")
    assert (requested["state"], requested["revision"]) == ("pending", 1)
    request = requested["change_request"]
    assert (request["number"], request["by"], request["comment"]) == (1, "omar", "Why business class?")
    assert "Why business class?" in requested["message"] and "request_changes" not in requested["allowed_decisions"]
    assert api.claim(proposal, expect=409)["proposal"]["change_request"] == request

    replied = send_reply(api, proposal)
    assert replied["change_request"] is None and "request_changes" in replied["allowed_decisions"]
    decisions = [(item["type"], item["void"], item["reply"]) for item in api.get_proposal(proposal)["decisions"]]
    assert decisions == [("approve", False, None), ("request_changes", False, "No economy seat was left.")]
    assert api.decide(proposal, "omar")["state"] == "pending"  # The request was not a vote.
    assert api.decide(proposal, "noor")["state"] == "approved"


def test_revision_closes_the_request_and_voids_votes(api):
    proposal = api.propose(60000, accepts_changes=True)
    api.decide(proposal)
    request_changes(api, proposal, "omar")
    revised = send_revision(api, proposal, 55000, comment="Rebooked.")
    assert (revised["revision"], revised["queue"], revised["change_request"]) == (2, "managers", None)
    assert [(item["void"], item["reply"]) for item in revised["decisions"]] == [(True, None), (False, "Rebooked.")]
    assert api.decide(proposal, expect=409)["code"] == "stale_revision"
    assert api.get_event_names(proposal) == ["created", "voted", "changes_requested", "revised"]


def test_revision_below_the_allow_limit_still_needs_a_decision(api):
    proposal = request_changes(api, api.propose(accepts_changes=True))
    assert send_revision(api, proposal, 10)["state"] == "pending"


@pytest.mark.parametrize("is_reply_first", [True, False])
def test_reply_and_revision_may_arrive_in_either_order(api, is_reply_first):
    proposal = request_changes(api, api.propose(accepts_changes=True))
    responses = [lambda: send_reply(api, proposal, "Rebooked."), lambda: send_revision(api, proposal, 7000)]
    for send_response in responses if is_reply_first else responses[::-1]:
        send_response()
    [request] = api.load_row(proposal).change_requests
    assert (request.reply, request.response_revision) == ("Rebooked.", 2)


def test_response_to_an_earlier_request_does_not_close_a_later_request(api):
    proposal = request_changes(api, api.propose(accepts_changes=True))
    send_reply(api, proposal)
    request_changes(api, proposal, comment="Attach the booking.")
    assert send_reply(api, proposal)["change_request"]["number"] == 2
    for number in (1, 3):
        assert send_reply(api, proposal, "Another text.", number, expect=409)["code"] == "stale_request"
    assert api.get_event_names(proposal).count("replied") == 1
    assert send_revision(api, proposal, 7000, request=1, expect=409)["code"] == "stale_request"
    assert send_revision(api, proposal, 7000, request=2)["change_request"] is None


def test_invalid_requests_and_responses_change_nothing(api):
    proposal = api.propose(accepts_changes=True, requested_by="max")
    assert request_changes(api, proposal, comment=" ", expect=422)["field"] == "comment"
    assert request_changes(api, proposal, "max", expect=403)["code"] == "barred"
    request_changes(api, proposal, "ada", expect=403)
    assert send_reply(api, proposal, expect=409)["code"] == "stale_request"
    request_changes(api, proposal)
    assert request_changes(api, proposal, expect=409)["code"] == "already_requested"
    assert send_reply(api, proposal, " ", expect=422)["field"] == "comment"
    assert api.get_event_names(proposal) == ["created", "changes_requested"]


@pytest.mark.django_db(transaction=True)
def test_one_of_two_simultaneous_requests_is_opened(api):
    proposal = api.propose(accepts_changes=True)
    for name in ("mei", "max"):
        api.get_key(name)
    jobs = [lambda name=name: request_changes(api, proposal, name, expect=None) for name in ("mei", "max")]
    assert sorted(response.status for response in run_concurrently(jobs)) == [200, 409]


@pytest.mark.parametrize(
    ("decision_type", "expected_state"), [("approve", "approved"), ("reject", "rejected"), ("take_over", "executing")]
)
def test_decision_closes_an_open_request(api, decision_type, expected_state):
    proposal = request_changes(api, api.propose(accepts_changes=True))
    decided = api.decide(proposal, "max", decision_type)
    assert (decided["state"], decided["change_request"]) == (expected_state, None)
    assert send_reply(api, proposal, expect=409)["code"] == "stale_request"
    assert send_revision(api, proposal, 7000, expect=409)["code"] == "wrong_state"


def test_partial_vote_closes_only_its_own_authors_request_and_an_edit_closes_any(api):
    proposals = [request_changes(api, api.propose(60000, accepts_changes=True)) for _ in range(3)]
    assert api.decide(proposals[0], "max")["change_request"]["by"] == "mei"
    assert api.decide(proposals[1], "mei")["change_request"] is None
    edited = api.edit(proposals[2], "max", amount=59000)
    assert (edited["state"], edited["change_request"]) == ("pending", None)


def test_question_takes_a_reply_and_no_revision(api):
    question = request_changes(api, api.propose(question="Which centre?", accepts_changes=True), comment="For what?")
    send_revision(api, question, 1, expect=422)
    send_reply(api, question, "For the trip.")
    assert api.decide(question, type="answer", result="Sales")["state"] == "answered"


def test_hold_offers_no_request(api):
    api.update_action("send", risk="harmless", queue="managers", rules=[{"name": "wait", "then": "hold", "for": "1h"}])
    held = api.propose(action="send", arguments={}, accepts_changes=True)
    assert (held["state"], held["allowed_decisions"]) == ("held", ["approve", "reject"])
    assert request_changes(api, held, expect=409)["code"] == "wrong_state"


def test_request_and_response_each_restart_the_timeout_once(api, clock, advance_time):
    api.update_action("publish", risk="irreversible", queue="default", timeout="10h")
    proposal = api.propose(action="publish", arguments={}, accepts_changes=True)
    for operation in (request_changes, send_reply):
        advance_time(hours=9)
        operation(api, proposal)
        assert abs(api.load_row(proposal).due_at - timezone.now() - timedelta(hours=10)) < timedelta(minutes=1)
    advance_time(hours=9)
    send_revision(api, proposal, 1)
    advance_time(hours=2)
    assert api.get_proposal(proposal)["state"] == "expired"


def test_unanswered_request_expires_and_is_closed_after_reopening(api, advance_time):
    api.update_action("publish", risk="irreversible", queue="default", timeout="10h")
    proposal = request_changes(api, api.propose(action="publish", arguments={}, accepts_changes=True))
    advance_time(hours=11)
    assert send_reply(api, proposal, expect=409)["proposal"]["state"] == "expired"
    assert api.post_operation("mei", "reopen", proposal)["change_request"] is None
    send_reply(api, proposal, expect=409)


def test_request_queues_a_resumption_that_the_outcome_supersedes(api):
    request_changes(api, api.propose(accepts_changes=True))
    assert not Resumption.objects.exists()
    proposal = request_changes(api, api.propose(accepts_changes=True, checkpoint={"version": 1, "state": 7}))
    [resumption] = api.send_request("expense-bot", "POST", "resumptions/pull", {})["results"]
    assert resumption["proposal"]["change_request"] == proposal["change_request"]
    assert resumption["proposal"]["checkpoint"]["state"] == 7
    api.decide(send_reply(api, proposal))
    rows = Resumption.objects.order_by("created_at").values_list("type", "superseded")
    assert list(rows) == [("proposal.changes_requested", True), ("proposal.approved", False)]


@pytest.mark.parametrize(("accepts_changes", "expected_status"), [(True, 200), (False, 409)])
def test_repeated_key_matches_revised_arguments_only_after_opting_in(api, accepts_changes, expected_status):
    proposal = api.propose(accepts_changes=accepts_changes)
    revised = send_revision(api, proposal, 7000)
    api.propose(key=proposal["key"], arguments=proposal["arguments"], expect=200)
    api.propose(key=proposal["key"], arguments=revised["arguments"], expect=expected_status)
    api.propose(key=proposal["key"], arguments={**revised["arguments"], "amount": 6000}, expect=409)


def test_requests_are_not_counted_or_exported_as_decisions(api):
    proposal = request_changes(api, api.propose(accepts_changes=True))
    request_changes(api, send_reply(api, proposal))
    api.decide(send_revision(api, proposal, 7000))
    seal_events()
    counts = DailyCount.objects.filter(measure__in=["verdict", "reviewer", "queue"]).values_list("measure", "count")
    assert sorted(counts) == [("queue", 1), ("queue", 1), ("reviewer", 1), ("verdict", 1)]
    [example] = export_rows("evals.jsonl")
    assert (example["decision"], example["proposed"]["arguments"]["amount"]) == ("approve", 7000)
    assert [row["type"] for row in export_rows("decisions.jsonl")] == ["approve"]


@pytest.mark.django_db(transaction=True)
def test_erasure_removes_requests_and_replies(api):
    secret = "zqxsecret"
    proposal = request_changes(api, api.propose(accepts_changes=True, resume=True), comment=secret)
    request_changes(api, send_reply(api, proposal, secret), comment=secret)
    api.decide(send_revision(api, proposal, 7000, comment=secret), type="reject")
    assert find_tables_containing(secret) == {"approvals_decision", "audit_event", "agents_resumption"}
    erase_proposals(actor=AUDITOR, proposal_ids=[proposal["id"]], reason="On request")
    assert find_tables_containing(secret) == set()
    assert verify_log().aggregator.counts.erased == 6
