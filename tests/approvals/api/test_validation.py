"""Invalid input is rejected with its field name and stores nothing. Valid input round-trips exactly."""

from unittest.mock import Mock

import pytest
from django.db import OperationalError

from approvals.api import exceptions, views
from approvals.models import Attachment, Decision, Proposal
from approvals.serializers import DecisionSerializer, ProposalSerializer
from approvals.services import persistence
from audit.models import Event
from tests.support.api_client import ProductionClient

VALID_FIELDS = '"key": "k", "action": "a", "arguments": {}'


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ("{", 400, None),
        (b'{"key": "\xff"}', 400, None),
        ("[]", 422, None),
        ('{"action": "a", "arguments": {}}', 422, "key"),
        ('{"key": 5, "action": "a", "arguments": {}}', 422, "key"),
        ('{"key": "a\\u0000", "action": "a", "arguments": {}}', 422, "key"),
        ('{"key": "k", "action": "a"}', 422, "arguments"),
        ('{"key": "k", "action": "a ", "arguments": {}}', 422, "action"),
        ('{"key": "k", "action": "a", "arguments": []}', 422, "arguments"),
        ('{"key": "k", "action": "a", "arguments": {"x": {"n": 1, "n": 2}}}', 400, "arguments.x.n"),
        ('{"key": "k", "action": "a", "arguments": {"x": [NaN]}}', 400, "arguments.x.0"),
        ('{"key": "k", "action": "a", "arguments": {"x": "\\ud800"}}', 400, "arguments.x"),
        ('{"key": "k", "action": "a", "arguments": {"x": 1e99999}}', 422, "arguments.x"),
        ('{"key": "k", "action": "a", "arguments": {"x": ' + "[" * 70 + "]" * 70 + "}}", 422, "arguments.x"),
        (
            '{"key": "k", "action": "pay_expense", "arguments": {"employee": "A", "currency": "CNY"}}',
            422,
            "arguments.amount",
        ),
        ('{"key": "k", "question": "Why?", "queue": "nowhere"}', 422, "queue"),
        ('{"key": "k", "question": "Why?", "answer_schema": {"$ref": "file:///dev/null"}}', 422, "answer_schema"),
        ("{" + VALID_FIELDS + ', "question": "Why?"}', 422, "action"),
        ("{" + VALID_FIELDS + ', "queue": "managers"}', 422, "queue"),
        ("{" + VALID_FIELDS + ', "review": "False"}', 422, "review"),
        ("{" + VALID_FIELDS + ', "approved": true}', 422, "approved"),
        ("{" + VALID_FIELDS + ', "confidence": 60}', 422, "confidence"),
        ("{" + VALID_FIELDS + ', "checkpoint": {"state": 1}}', 422, "checkpoint.version"),
        ("{" + VALID_FIELDS + ', "attachments": ["0193b3a0-0000-7000-8000-000000000000"]}', 422, "attachments"),
    ],
)
def test_invalid_proposal_is_rejected_with_its_field(api, body, status, field):
    problem = api.send_request("expense-bot", "POST", "proposals", body, expect=status)
    assert problem.get("field") == field and problem["detail"].startswith(field or "")
    assert not Proposal.objects.exists()


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"approved": "False"}, "approved"),
        ({"type": "Approve", "revision": 1}, "type"),
        ({"type": "approve"}, "revision"),
        ({"type": "approve", "revision": True}, "revision"),
        ({"type": "approve", "revision": 1, "arguments": {"amount": 1}}, "arguments"),
        ({"type": "edit", "revision": 1}, "arguments"),
        ({"type": "edit", "revision": 1, "arguments": {}, "action": "wire"}, "action"),
    ],
)
def test_invalid_decision_is_rejected_with_its_field(api, body, field):
    proposal = api.propose()
    assert api.send_request("mei", "POST", f"proposals/{proposal['id']}/decisions", body, expect=422)["field"] == field
    assert api.get_proposal(proposal)["state"] == "pending"


def test_arguments_round_trip_exactly(api):
    arguments_json = (
        '{"z":1.10,"a":123456789012345678901234567890,"差旅":"报销\\u0000‮","t":"{{ x }}{amount}","n":[null,true]}'
    )
    proposal = api.send_request(
        "expense-bot", "POST", "proposals", f'{{"key":"k","action":"a","arguments":{arguments_json}}}', 201
    )
    api.decide(proposal)
    client = api.create_key_client("expense-bot")
    claimed = client.post(f"/api/v1/proposals/{proposal['id']}/claim", {"claimant": "c"}, "application/json")
    assert f'"arguments":{arguments_json}' in claimed.content.decode()
    assert "报销‹U+0000›‹U+202E›" in proposal["summary"]


def test_summary_does_not_expand_placeholders_in_arguments(api):
    proposal = api.propose(claim={"employee": "{purpose}", "purpose": "{amount.__class__}"})
    assert proposal["summary"] == "Pay CNY 8,500.00 to {purpose} for {amount.__class__}"


def test_decision_on_stale_revision_changes_nothing(api):
    proposal = api.propose()
    api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], "amount": 9000}
    )
    problem = api.decide(proposal, expect=409)
    assert (problem["code"], problem["proposal"]["revision"]) == ("stale_revision", 2)
    assert not Decision.objects.exists()


def test_write_is_rolled_back_if_its_event_cannot_be_recorded(api, monkeypatch):
    proposal = api.propose()
    api.get_key("mei")
    event_count = Event.objects.count()

    def raise_disk_full(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(persistence, "record_event", raise_disk_full)
    for change in (lambda: api.decide(proposal), api.propose):
        with pytest.raises(OSError, match="disk full"):
            change()
    assert [row.state for row in Proposal.objects.all()] == ["pending"]
    assert not Decision.objects.exists() and Event.objects.count() == event_count


def test_invalid_keys_paths_and_query_parameters_are_rejected(api):
    for header in ("", "Bearer", "Bearer sayso_a_wrong", "Basic abc", "Bearer é"):
        response = ProductionClient().get("/api/v1/proposals", headers={"Authorization": header})
        assert (response.status_code, response["Content-Type"]) == (401, "application/problem+json")
    assert api.send_request("mei", "POST", "proposals", {}).status == 403
    assert api.send_request("expense-bot", "GET", "proposals/").status == 404
    assert api.send_request("expense-bot", "GET", "proposals?wait=1")["field"] == "wait"
    assert api.send_request("expense-bot", "GET", f"proposals/{api.propose()['id']}?wait=nan")["field"] == "wait"


def test_repeated_query_parameter_is_rejected(api):
    assert api.send_request("mei", "GET", "proposals?run=a&run=b", expect=422)["field"] == "run"


@pytest.mark.parametrize("caller", ["expense-bot", "mei"])
def test_unsupported_method_returns_405_for_agents_and_users(api, caller):
    for path in (f"proposals/{api.propose()['id']}/claim", "decisions/batch"):
        assert api.send_request(caller, "GET", path, expect=405)["code"] == "method_not_allowed"
        api.send_request(caller, "OPTIONS", path, expect=200)


def test_api_handler_runs_only_api_middleware(api):
    response = api.create_key_client("mei").get("/api/v1/proposals")
    assert "X-Request-ID" in response and "X-Frame-Options" not in response


def test_internal_error_returns_problem_with_request_id(api, monkeypatch):
    client = api.create_key_client("mei")
    client.raise_request_exception = False
    monkeypatch.setattr(views, "prefetch_related_objects", Mock(side_effect=RuntimeError))
    response = client.get("/api/v1/proposals", headers={"X-Request-ID": "request-1"})
    assert (response.status_code, response.json()["code"]) == (500, "fault")
    assert "request-1" in response.json()["detail"]


def test_proposal_list_is_filtered_and_paginated(api):
    waiting = [api.propose(run="r")["id"] for _ in range(3)]
    api.propose(10, run="r")
    api.propose(agent="other-bot", run="r")
    first = api.send_request("expense-bot", "GET", "proposals?state=pending&run=r&queue=&limit=2")
    second = api.send_request("expense-bot", "GET", first["next"].partition("/api/v1/")[2])
    assert [proposal["id"] for proposal in first["results"] + second["results"]] == waiting[::-1]
    assert second["next"] is None
    assert [len(api.send_request(caller, "GET", "proposals")["results"]) for caller in ("mei", "omar", "ada")] == [
        5,
        0,
        5,
    ]


def test_proposal_response_has_the_declared_fields(api):
    proposal = api.decide(api.propose())
    assert list(proposal) == list(ProposalSerializer().fields)
    assert list(proposal["decisions"][0]) == list(DecisionSerializer().fields)


def test_batch_items_are_processed_in_order_and_independently(api):
    items = [
        {
            "key": f"b{number}",
            "action": "pay_expense",
            "arguments": api.build_expense_arguments(amount, employee="Li Si"),
        }
        for number, amount in enumerate([4000, 2000, 4100])
    ]
    items[1:1] = [{"key": "bad"}, None, items[0]]
    results = api.send_request("expense-bot", "POST", "proposals/batch", {"proposals": items})["results"]
    assert [result["status"] for result in results] == [201, 422, 422, 200, 201, 201]
    assert [result["proposal"]["state"] for result in results[-2:]] == ["approved", "pending"]

    flagged = api.propose(arguments=items[0]["arguments"])
    decisions = [
        {"proposal": proposal["id"], "type": "approve", "revision": 1, "comment": "Ok"}
        for proposal in (flagged, results[-1]["proposal"])
    ]
    decided = api.send_request("mei", "POST", "decisions/batch", {"decisions": decisions})["results"]
    assert (decided[0]["problem"]["code"], decided[1]["proposal"]["state"]) == ("flagged", "approved")
    assert api.send_request("mei", "POST", "decisions/batch", {"decisions": decisions * 251})["field"] == "decisions"


def test_attachment_is_bound_by_hash_and_visible_only_with_its_proposal(api):
    upload = api.send_request(
        "expense-bot", "POST", "attachments?name=../in%0D%0Avoice.png", b"<script>x</script>", 201
    )
    assert (upload["name"], upload["media_type"]) == ("in voice.png", "application/octet-stream")
    api.propose(agent="other-bot", attachments=[upload["id"]], expect=422)
    arguments = api.build_expense_arguments()
    proposal = api.propose(arguments=arguments, attachments=[upload["id"]])
    assert proposal["digest"] != api.propose(arguments=arguments)["digest"]

    def download_attachment(caller):
        return api.create_key_client(caller).get(f"/api/v1/attachments/{upload['id']}")

    assert [download_attachment(caller).status_code for caller in ("mei", "expense-bot", "omar", "other-bot")] == [
        200,
        200,
        404,
        404,
    ]
    assert (
        download_attachment("mei")["Content-Disposition"].startswith("attachment")
        and "sandbox" in download_attachment("mei")["Content-Security-Policy"]
    )
    Attachment.objects.update(sha256="0" * 64)
    assert download_attachment("mei").status_code == 409


def test_database_error_while_serializing_conflict_returns_503(api, monkeypatch):
    proposal = api.propose()
    api.decide(proposal)
    monkeypatch.setattr(exceptions, "serialize_proposal", Mock(side_effect=OperationalError))
    assert api.decide(proposal, "max", expect=503)["code"] == "unavailable"
