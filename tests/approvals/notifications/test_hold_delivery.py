"""Only a confirmed delivery starts a hold's undo window. Every host name resolves to the test's loopback server."""

from datetime import timedelta
from importlib import import_module
from urllib.parse import urlsplit

import pytest
from django.apps import apps
from django.db import connection
from django.urls import reverse

from agents.models import User
from approvals import permissions
from approvals.models import Notification, Proposal
from approvals.notifications import chat, delivery
from approvals.services import deadlines
from approvals.services.claims import claim_proposal
from tests.common.test_outbound import WEBHOOK_URLS
from tests.support.receivers import HttpReceiver, write_certificate

CHANNEL_URLS = {
    **WEBHOOK_URLS,
    "Slack bot": "slack://xoxb-1234-1234-fictional/#approvals",
    "Slack workflow": "https://hooks.slack.com/triggers/T000/1234/fictional",
}
PROXY_PAGE = b"<html>Sign in to the network. OK</html>"
CONFIRMED_RESPONSES = [
    ("Slack", 200, b"ok"),
    ("Slack bot", 200, b'{"ok": true, "channel": "C1", "ts": "1503435956.000247"}'),
    ("Teams", 200, b""),
    ("DingTalk", 200, b'{"errcode": 0, "errmsg": "ok"}'),
    ("WeCom", 200, b'{"errcode": 0, "errmsg": "ok"}'),
    ("Feishu", 200, b'{"StatusCode": 0, "StatusMessage": "success"}'),
    ("Lark", 200, b'{"code": 0, "data": {}, "msg": "success"}'),
]
ACCEPTED_RESPONSES = [("Teams", 202, b""), ("Slack workflow", 200, b'{"ok": true}')]
FAILED_RESPONSES = [
    ("Slack", 200, PROXY_PAGE),
    ("Slack bot", 200, PROXY_PAGE),
    ("Slack bot", 200, b'{"ok": false, "error": "channel_not_found"}'),
    ("DingTalk", 200, b'{"errcode": 310000, "errmsg": "keywords not in content"}'),
    ("DingTalk", 200, PROXY_PAGE),
    ("WeCom", 200, b'{"errcode": 93000, "errmsg": "invalid webhook url"}'),
    ("WeCom", 200, b""),
    ("Feishu", 200, b'{"code": 19021, "msg": "sign match fail"}'),
    ("Feishu", 200, b'{"StatusCode": 9499}'),
    ("Lark", 200, b"[]"),
]


@pytest.fixture
def run_jobs(clock):
    def run_after(**duration):
        clock.shift(timedelta(**duration) + delivery.DEBOUNCE_DELAY)
        deadlines.process_deadlines(deadlines.get_due_proposal_ids())
        delivery.send_due_notifications()

    return run_after


@pytest.fixture
def configure_channel(factory, tmp_path, stub_dns, allow_loopback, monkeypatch):
    hosts = {urlsplit(url).hostname for url in WEBHOOK_URLS.values()} | {"slack.com"}
    certificate = write_certificate(tmp_path / "cert.pem", hosts)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with HttpReceiver(certificate) as receiver:

        def configure_response(service, status, body):
            receiver.status, receiver.body = status, body
            stub_dns(receiver)
            factory.apply_setup(queues=[{"name": "managers", "channels": [CHANNEL_URLS[service]]}])
            return receiver

        yield configure_response


@pytest.mark.parametrize("response", CONFIRMED_RESPONSES, ids=str)
def test_confirmed_delivery_starts_undo_window(factory, configure_channel, run_jobs, response):
    configure_channel(*response)
    proposal = factory.propose("send")
    run_jobs(minutes=5)
    run_jobs(minutes=9)
    assert factory.get_state(proposal) == "held"
    run_jobs(minutes=1)
    assert factory.get_state(proposal) == "approved"


@pytest.mark.parametrize("response", ACCEPTED_RESPONSES, ids=str)
def test_unconfirmed_delivery_sends_hold_to_review(factory, configure_channel, run_jobs, response):
    receiver = configure_channel(*response)
    proposal = factory.propose("send")
    run_jobs()
    run_jobs(minutes=9)
    assert (factory.get_state(proposal), len(receiver.requests)) == ("held", 1)
    run_jobs(minutes=1)
    assert factory.get_state(proposal) == "pending"
    run_jobs()
    assert b"To decide" in receiver.requests[-1].body
    factory.decide(proposal)
    assert claim_proposal(agent=factory.get_agent(), proposal_id=proposal.id, claimant="first").state == "executing"


@pytest.mark.parametrize("response", FAILED_RESPONSES, ids=str)
def test_error_in_http_200_is_retried_and_starts_no_undo_window(factory, configure_channel, run_jobs, response):
    receiver = configure_channel(*response)
    proposal = factory.propose("send")
    run_jobs()
    run_jobs(minutes=11)
    assert (factory.get_state(proposal), len(receiver.requests)) == ("held", 2)
    assert Notification.objects.get(kind="held").failures == 2


def test_chat_error_includes_service_error_code(configure_channel):
    configure_channel("WeCom", 200, b'{"errcode": 45009, "errmsg": "api freq out of limit"}')
    with pytest.raises(OSError, match="45009"):
        chat.send_chat_message(CHANNEL_URLS["WeCom"], "Hello")


def test_hold_with_failing_delivery_is_reviewed_after_action_timeout(factory, configure_channel, run_jobs, monday):
    configure_channel("Slack", 500, b"")
    proposal = factory.propose("send")
    run_jobs(days=2)
    assert factory.get_state(proposal) == "held"
    run_jobs(days=1)
    assert factory.get_state(proposal) == "pending"
    assert list(permissions.get_inbox_proposals(factory.get_user("mei"))) == [proposal]


def test_hold_from_0_1_0_without_pending_delivery_is_reviewed(factory, configure_channel, run_jobs):
    configure_channel("Slack", 500, b"")
    proposal = factory.propose("send")
    Notification.objects.all().delete()
    Proposal.objects.update(wake_at=None)
    migration = import_module("approvals.migrations.0004_rollback_index_and_rechecks")
    migration.schedule_rechecks(apps, connection.schema_editor())
    run_jobs()
    assert factory.get_state(proposal) == "pending"


def test_hold_is_reviewed_if_no_eligible_decider_has_email(factory, settings, run_jobs):
    settings.SAYSO_EMAIL_URL = "smtp://127.0.0.1"  # The test backend keeps mail in memory.
    User.objects.filter(username="li").update(email="")
    proposal = factory.propose("send", requested_by="mei")
    run_jobs()
    run_jobs(minutes=11)
    assert factory.get_state(proposal) == "pending"


def test_undo_window_without_email_or_chat_starts_only_if_hold_is_in_an_inbox(factory, run_jobs):
    visible = factory.propose("send")
    assert list(permissions.get_inbox_proposals(factory.get_user("mei"))) == [visible]
    factory.apply_setup(users=[{"username": "li", "active": False}])
    hidden = factory.propose("send", requested_by="mei")
    run_jobs(minutes=11)
    assert (factory.get_state(visible), factory.get_state(hidden)) == ("approved", "pending")
    assert list(permissions.get_inbox_proposals(factory.get_user("omar"))) == [hidden]


def test_channel_test_reports_unconfirmed_delivery(factory, configure_channel, client):
    configure_channel("Teams", 202, b"")
    client.force_login(factory.get_user("pat"))
    page = client.post(
        reverse("admin:notices"), {"test": chat.compute_recipient_key(CHANNEL_URLS["Teams"])}, follow=True
    )
    assert "did not confirm" in page.text
