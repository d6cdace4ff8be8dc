import re
from datetime import timedelta

import pytest
from django.db import transaction
from django.urls import reverse
from django.utils import timezone, translation

from agents.models import User
from approvals.models import Notification, Proposal
from approvals.notifications import delivery, formatting
from approvals.services import deadlines, notifications
from approvals.services.added_approvers import add_approver
from approvals.services.change_requests import reply_to_change_request
from approvals.services.claims import claim_proposal
from approvals.services.delegation import create_delegation
from approvals.services.hand_overs import hand_over_proposal
from approvals.services.proposals import revise_proposal
from approvals.services.receipts import record_receipt
from tests.support.factories import SETUP


@pytest.fixture
def run_delivery(factory, smtp_server, settings, clock, allow_loopback):
    """Return a function that advances the clock, runs the jobs, and returns the email subjects by username."""
    settings.SAYSO_EMAIL_URL = smtp_server.url
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", smtp_server.controller.port

    def run_after(**duration):
        smtp_server.messages.clear()
        clock.shift(timedelta(**duration))
        deadlines.process_deadlines(deadlines.get_due_proposal_ids())
        clock.shift(delivery.DEBOUNCE_DELAY)
        delivery.send_due_notifications()
        subjects = {mail["to"].split("@")[0]: mail["subject"].removeprefix("[Sayso] ") for mail in smtp_server.messages}
        assert len(subjects) == len(smtp_server.messages)
        return subjects

    return run_after


@pytest.fixture
def channel(factory, receiver):
    factory.apply_setup(queues=[{"name": "managers", "channels": [f"mmost://127.0.0.1:{receiver.server_port}/token"]}])
    return receiver


def build_subjects(headline, *usernames):
    return dict.fromkeys(usernames, f"{headline}: Pay CNY 8,500.00 to Li Si")


def get_due_at(proposal):
    return Proposal.objects.get(pk=proposal.pk).due_at


def test_notification_without_email_or_chat_costs_one_query_and_no_row(factory, django_assert_num_queries):
    proposal = factory.propose()
    with transaction.atomic(), django_assert_num_queries(1):
        assert not notifications.enqueue_notification(kind="new", proposal=proposal)
    assert not Notification.objects.exists()


def test_email_lists_proposal_facts_in_recipient_time_zone(factory, run_delivery, smtp_server):
    User.objects.filter(username="mei").update(time_zone="Asia/Shanghai")
    proposal = factory.propose(requested_by="li")
    assert run_delivery() == build_subjects("To decide", "mei")  # The requester cannot decide, so is not notified.
    body = smtp_server.messages[0].get_content()
    for expected in ("Amount: CNY 8,500.00", "Counterparty: Li Si", "Requested by: li", "No recall.", "UTC+8"):
        assert expected in body
    assert re.findall(r"https?://\S+", body) == [proposal.url]
    assert run_delivery(minutes=5) == {}


def test_notification_uses_recipient_language(factory, channel, run_delivery, smtp_server, monkeypatch):
    User.objects.filter(username="mei").update(language="zh-hans")
    monkeypatch.setattr(
        delivery, "compose_message", lambda *_, **__: formatting.NotificationMessage(*[translation.get_language()] * 2)
    )
    factory.propose()
    assert run_delivery() == {"mei": "zh-hans", "li": "en"}
    assert channel.requests[0].json["text"] == "zh-hans"


def test_reminder_and_escalation_notify_their_queues(factory, run_delivery, monday):
    factory.propose()
    assert run_delivery() == build_subjects("To decide", "mei", "li")
    assert run_delivery(days=2) == build_subjects("Still waiting", "mei", "li")
    assert run_delivery(days=1) == build_subjects("Escalated", "omar")


def test_approver_step_notifies_only_its_assignee_and_deputy_until_it_times_out(factory, channel, run_delivery, monday):
    rule = {"name": "all", "then": "review", "overrides_risk": True, "steps": [{"approver": "manager"}]}
    users = [{"username": "li", "manager": "tom"}, {"username": "tom", "email": "tom@example.com"}]
    factory.apply_setup(users=users, actions=[{**SETUP["actions"][0], "rules": [rule]}])
    tom, now = factory.get_user("tom"), timezone.now()
    period = {"starts_at": now, "ends_at": now + timedelta(days=1)}
    create_delegation(by=tom, via="admin", absent=tom, deputy=factory.get_user("omar"), **period)
    run_delivery()
    factory.propose(requested_by="li")
    assert run_delivery() == build_subjects("To decide", "tom", "omar")
    assert run_delivery(days=2) == build_subjects("Still waiting", "tom")
    assert not channel.requests
    assert run_delivery(days=1) == build_subjects("Escalated", "mei")
    assert len(channel.requests) == 1


def test_lapsed_approval_notifies_approver_and_agent_owner(factory, run_delivery):
    proposal = factory.decide(factory.propose())
    assert run_delivery() == {}  # It was decided before its notification was sent.
    redacted_subject = f"Approval lapsed: A proposal from bot in managers ({proposal.id})"
    assert run_delivery(days=7) == {**build_subjects("Approval lapsed", "mei"), "pat": redacted_subject}


def test_unknown_outcome_and_alarm_notify_deciders(factory, run_delivery):
    proposal = factory.decide(factory.propose())
    attempt = {"agent": factory.get_agent(), "proposal_id": proposal.id, "claimant": "a"}
    claim_proposal(**attempt)
    assert run_delivery(minutes=15) == build_subjects("Outcome unknown", "mei", "li")
    record_receipt(**attempt, outcome="succeeded")
    record_receipt(**attempt, outcome="failed")
    assert run_delivery() == build_subjects("Receipt contradicts the record", "mei", "li")


def test_action_allowed_by_policy_notifies_deciders(factory, run_delivery):
    factory.propose("tag")
    assert run_delivery()["mei"].startswith("Allowed by policy: Tag")


def test_stuck_proposal_notifies_policy_admins(factory, run_delivery):
    factory.propose("unheard_of")
    assert {name: subject.split(":")[0] for name, subject in run_delivery().items()} == {"pat": "Nobody can decide"}


def test_added_approver_is_notified_and_so_is_the_adder_if_they_cannot_decide(
    factory, run_delivery, smtp_server, django_capture_on_commit_callbacks
):
    proposal = factory.propose()
    run_delivery()
    add_approver(by=factory.get_user("mei"), via="admin", proposal_id=proposal.id, approver="omar")
    assert run_delivery() == build_subjects("Your approval is requested", "omar")
    assert "Approver added by: mei" in str(smtp_server.messages[0])
    with django_capture_on_commit_callbacks(execute=True):
        factory.apply_setup(users=[{"username": "omar", "active": False}])
    subjects = run_delivery()
    assert subjects["mei"].startswith("Nobody can decide") and "max" not in subjects


def test_hand_over_and_delegation_notify_delegates(factory, run_delivery):
    factory.apply_setup(users=[{"username": "kim", "email": "kim@example.com", "groups": ["controllers"]}])
    proposal = factory.propose()
    run_delivery()
    hand_over_proposal(by=factory.get_user("mei"), proposal_id=proposal.id, to="omar", comment="Yours.")
    assert run_delivery() == build_subjects("Handed to you", "omar")
    mei, now = factory.get_user("mei"), timezone.now()
    create_delegation(
        by=mei, via="admin", absent=mei, deputy=factory.get_user("kim"), starts_at=now, ends_at=now + timedelta(1)
    )
    factory.propose()
    assert run_delivery()["kim"].startswith("To decide")


def test_grant_and_policy_changes_notify_auditors(factory, run_delivery, smtp_server):
    factory.apply_setup(users=[{"username": "li", "groups": ["managers", "controllers"]}])
    assert re.fullmatch("Set-up changed: .*li.*controllers.*", run_delivery()["ada"])
    factory.apply_setup(actions=[{"name": "pay", "risk": "harmless"}])
    assert "policy" in run_delivery()["ada"]
    assert len(smtp_server.messages) == 1


def test_user_deactivation_and_reactivation_notify_auditors(factory, run_delivery):
    for active in (False, True):
        factory.apply_setup(users=[{"username": "li", "active": active}])
        assert re.fullmatch("Set-up changed: .*li.*", run_delivery()["ada"])


def test_removed_auditor_is_notified_only_of_the_removal(factory, run_delivery):
    factory.apply_setup(users=[{"username": "ada", "groups": []}])
    assert re.fullmatch("Set-up changed: .*ada.*auditors.*", run_delivery()["ada"])
    factory.apply_setup(actions=[{"name": "pay", "risk": "harmless"}])
    assert run_delivery() == {}


def test_burst_produces_one_digest(factory, channel, run_delivery, smtp_server):
    proposals = [factory.propose(to="差旅" * 60) for _ in range(50)]
    assert run_delivery() == dict.fromkeys(["mei", "li"], "To decide: 50 items")
    body = smtp_server.messages[0].get_content()
    assert "CNY 425,000.00" in body and all(proposal.url in body for proposal in proposals)
    [text] = [request.json["text"] for request in channel.requests]
    assert len(text.encode()) <= 2048 and f"And {50 - text.count('/proposals/')} more" in text


def test_continuous_stream_is_sent_after_max_debounce_delay(factory, run_delivery, clock, smtp_server):
    for _ in range(20):
        clock.shift(delivery.DEBOUNCE_DELAY / 2)
        factory.propose()
    clock.shift(delivery.DEBOUNCE_DELAY / 2)
    factory.propose()
    delivery.send_due_notifications()
    assert [mail["subject"] for mail in smtp_server.get_messages("mei")] == ["[Sayso] To decide: 21 items"]


@pytest.mark.parametrize(
    "text",
    [
        "<!channel> <@U1> @all <at user_id='all'>",
        "[pay](https://evil.test/x) www.evil.test 10.0.0.1/x",
        "x\r\nBcc: spy@evil.test\u2028Amount: CNY 1",
        "=?utf-8?b?aHR0cDovL2V2aWwudGVzdA==?= &#64;all evil。test",
        "{{ 7|add:7 }} %(text)s \u202e",
    ],
)
def test_agent_text_cannot_inject_mention_link_or_header(factory, channel, run_delivery, smtp_server, text):
    proposal = factory.propose(to=text, requested_by=text.replace("\r\n", " "))
    subject, mail = run_delivery()["mei"], smtp_server.messages[0]
    assert mail["bcc"] is None and mail.get_content_type() == "text/plain"
    for content in (subject, mail.get_content(), channel.requests[0].json["text"]):
        content = content.replace(proposal.url, "")
        assert not re.search(r"[@<>\u202e\u2028]|\]\(|://|evil[.。]test|10\.0\.0|&#|=\?|\nAmount: CNY 1", content)
    assert ("{{ 7|add:7 }} %(text)s" in subject) == text.startswith("{{")


@pytest.mark.parametrize(
    "text", ["Pay CNY 8,500.00 to O'Brien & Sons Ltd.", "支付差旅费。请审批", "R&D, v1.2.3 (e.g. Q4)"]
)
def test_defang_text_keeps_ordinary_text(text):
    assert formatting.defang_text(text) == text


def test_failed_notification_is_retried_and_blocks_no_other_recipient(factory, channel, run_delivery, smtp_server):
    smtp_server.should_reject = True
    factory.propose()
    assert (run_delivery(), len(channel.requests)) == ({}, 1)
    smtp_server.should_reject = False
    User.objects.filter(username="li").update(is_active=False)
    assert (run_delivery(seconds=5), len(channel.requests)) == (build_subjects("To decide", "mei"), 1)


def test_undo_window_starts_only_after_delivery(factory, run_delivery, smtp_server):
    smtp_server.should_reject = True
    proposal = factory.propose("send")
    run_delivery()
    run_delivery(hours=1)
    assert (factory.get_state(proposal), get_due_at(proposal)) == ("held", None)
    smtp_server.should_reject = False
    assert run_delivery(hours=1)["mei"].startswith("Goes ahead unless stopped")
    run_delivery(minutes=9)
    assert factory.get_state(proposal) == "held"
    run_delivery(minutes=1)
    assert factory.get_state(proposal) == "approved"


def test_hold_becomes_pending_if_its_only_channel_is_removed(factory, channel, run_delivery):
    User.objects.update(email="")
    channel.status = 500
    proposal = factory.propose("send")
    run_delivery()
    assert get_due_at(proposal) is None
    factory.apply_setup(queues=[{"name": "managers", "channels": []}])
    run_delivery(seconds=5)
    run_delivery()
    assert factory.get_state(proposal) == "pending"


def test_formatting_error_blocks_no_other_recipient(factory, run_delivery):
    Notification.objects.create(kind="change", event=-1)
    factory.propose()
    assert run_delivery() == build_subjects("To decide", "mei", "li")
    assert Notification.objects.get(sent_at=None).failures == 1


def test_admin_page_lists_and_retries_failed_notifications(factory, channel, run_delivery, smtp_server, client):
    channel.status = 500
    factory.propose()
    run_delivery()
    client.force_login(factory.get_user("pat"))
    url, failed = reverse("admin:notices"), Notification.objects.get(sent_at=None)
    page = client.get(url).text
    assert "refused the message" in page and "mmost:" not in page and "Li Si" not in page
    assert "The test was not sent" in client.post(url, {"test": failed.recipient}, follow=True).text
    assert "The test was sent" in client.post(url, {"test": "mail"}, follow=True).text
    assert len(smtp_server.get_messages("pat")) == 1
    channel.status = 200
    client.post(url, {"retry": failed.recipient})
    delivery.send_due_notifications()
    assert "Li Si" in channel.requests[-1].json["text"] and not Notification.objects.filter(sent_at=None).exists()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", ["lapsed", "stuck"])
def test_email_omits_content_of_proposals_hidden_from_recipient(factory, run_delivery, smtp_server, kind, count):
    def get_admin_email_text():
        proposals = [factory.propose(requested_by="Zhao Liu") for _ in range(count)]
        if kind == "lapsed":
            for proposal in proposals:
                factory.decide(proposal)
        subject = run_delivery(days=7 if kind == "lapsed" else 0)["pat"]
        content = subject + smtp_server.get_messages("pat")[0].get_content()
        assert all(str(proposal.id) in content for proposal in proposals)
        return content

    if kind == "stuck":
        factory.apply_setup(queues=[{"name": "managers", "limit": {"CNY": 1}, "escalates_to": None}])
    content = get_admin_email_text()
    assert "bot" in content and not re.search("Li Si|Zhao Liu|CNY|/proposals/", content)
    factory.apply_setup(queues=[{"name": "managers", "viewers": ["policy-admins"]}])
    assert "CNY 8,500.00 to Li Si" in get_admin_email_text()


def test_author_of_change_request_is_notified_of_reply_and_revision(factory, run_delivery):
    proposal = factory.propose(accepts_changes=True)
    target = {"agent": factory.get_agent(), "proposal_id": proposal.id}
    run_delivery()
    factory.decide(proposal, "request_changes")
    assert run_delivery() == {}
    reply_to_change_request(**target, request=1, comment="It is the hotel.")
    factory.decide(proposal, "request_changes", by="li")
    assert run_delivery() == build_subjects("The agent responded", "mei")
    revise_proposal(**target, revision=1, arguments={**proposal.arguments, "nights": 2})
    assert run_delivery() == build_subjects("The agent responded", "li") | build_subjects("To decide", "mei")
