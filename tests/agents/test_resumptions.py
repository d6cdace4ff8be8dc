import json
from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse
from standardwebhooks import Webhook, WebhookVerificationError

from agents import outbox, webhooks
from agents.models import Resumption, WebhookAttempt
from agents.webhook_secrets import get_active_secrets, rotate_secret
from approvals.monitoring import get_backlog_metrics
from approvals.services.cancellation import cancel_proposal
from approvals.services.claims import claim_proposal
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from common.exceptions import NotFoundError


@pytest.fixture
def webhook_factory(factory, receiver, allow_loopback):
    factory.apply_setup(agents=[{"name": "bot", "webhook": f"{receiver.url}/hook"}])
    return factory


def pull_resumptions(factory, agent="bot"):
    return outbox.pull_resumptions(agent=factory.get_agent(agent), limit=10)


def acknowledge_resumption(factory, resumption, agent="bot"):
    outbox.acknowledge_resumption(agent=factory.get_agent(agent), resumption_id=str(resumption.id))


def send_webhooks(receiver):
    previous_count = len(receiver.requests)
    webhooks.send_due_webhooks()
    return receiver.requests[previous_count:]


def test_pulled_resumption_is_offered_again_until_acknowledged(factory, clock):
    factory.decide(factory.propose(resume=True), "reject")
    assert outbox.filter_agents_with_resumptions(["bot", "other"]) == {"bot"}
    [first] = pull_resumptions(factory)
    assert (pull_resumptions(factory), outbox.filter_agents_with_resumptions(["bot"])) == ([], set())
    clock.shift(61)
    assert pull_resumptions(factory) == [first]
    acknowledge_resumption(factory, first)
    acknowledge_resumption(factory, first)
    clock.shift(timedelta(days=1))
    assert pull_resumptions(factory) == []


def test_agent_accesses_only_its_own_resumptions(factory):
    factory.decide(factory.propose(resume=True))
    assert pull_resumptions(factory, "other") == []
    with pytest.raises(NotFoundError):
        acknowledge_resumption(factory, Resumption.objects.get(), "other")
    with pytest.raises(NotFoundError):
        outbox.acknowledge_resumption(agent=factory.get_agent(), resumption_id="nonsense")


def test_approval_is_offered_until_acknowledged_and_claimed(factory, clock):
    acknowledged, claimed = (factory.decide(factory.propose(resume=True)) for _ in range(2))
    first, second = pull_resumptions(factory)
    acknowledge_resumption(factory, first)
    claim_proposal(agent=factory.get_agent(), proposal_id=claimed.id, claimant="a")
    clock.shift(61)
    assert set(pull_resumptions(factory)) == {first, second}
    claim_proposal(agent=factory.get_agent(), proposal_id=acknowledged.id, claimant="a")
    acknowledge_resumption(factory, second)
    clock.shift(timedelta(days=1))
    assert pull_resumptions(factory) == []


def test_newer_resumption_supersedes_pending_one(factory):
    proposal = factory.decide(factory.propose(resume=True))
    cancel_proposal(by=factory.get_user("mei"), proposal_id=proposal.id, comment="Wrong payee.")
    assert [resumption.type for resumption in pull_resumptions(factory)] == ["proposal.cancelled"]


def test_webhook_signature_verifies_and_values_are_exact(webhook_factory, receiver):
    state = {"rate": Decimal("0.10000000000000000001"), "account": 10**25, "说明": "差旅"}
    proposal = webhook_factory.decide(webhook_factory.propose(checkpoint={"version": "1", "state": state}), "reject")
    [request] = send_webhooks(receiver)
    Webhook(get_active_secrets("bot")[0]).verify(request.body, request.headers)
    event = json.loads(request.body, parse_float=Decimal)
    assert list(event) == ["type", "timestamp", "data"]
    assert (event["type"], event["data"]["id"]) == ("proposal.rejected", str(proposal.id))
    assert event["data"]["checkpoint"]["state"] == state
    assert pull_resumptions(webhook_factory) == []
    with pytest.raises(WebhookVerificationError):
        Webhook(get_active_secrets("other")[0]).verify(request.body, request.headers)


def test_webhook_retries_back_off_indefinitely_with_same_id(webhook_factory, receiver, clock):
    receiver.status, receiver.body = 503, b"busy\0\xff"
    webhook_factory.decide(webhook_factory.propose(), "reject")
    send_webhooks(receiver)
    for delay in [*webhooks.RETRY_DELAYS, timedelta(days=1), timedelta(days=1)]:
        clock.shift(delay - timedelta(seconds=4))
        assert send_webhooks(receiver) == []
        clock.shift(4)
        [request] = send_webhooks(receiver)
        Webhook(get_active_secrets("bot")[0]).verify(request.body, request.headers)
    assert webhooks.RETRY_DELAYS[0] == timedelta(seconds=5)
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 1
    assert set(WebhookAttempt.objects.values_list("status", "detail")) == {(503, "busy\ufffd")}
    assert get_backlog_metrics()["webhooks_failing"] == 1
    # It can be pulled while its webhook fails, and that acknowledgement ends the retries.
    acknowledge_resumption(webhook_factory, *pull_resumptions(webhook_factory))
    clock.shift(timedelta(days=2))
    assert send_webhooks(receiver) == []


def test_webhook_failure_is_logged_without_response_body(webhook_factory, receiver, caplog):
    receiver.status, receiver.body = 401, b"Li Si"
    webhook_factory.decide(webhook_factory.propose(), "reject")
    send_webhooks(receiver)
    assert caplog.messages == [f"The webhook of bot at {WebhookAttempt.objects.get().host} failed: status 401."]


def test_unclaimed_approval_is_redelivered_with_new_id(webhook_factory, receiver, clock):
    webhook_factory.decide(webhook_factory.propose())
    [first] = send_webhooks(receiver)
    clock.shift(61)
    [second] = send_webhooks(receiver)
    assert first.headers["webhook-id"] != second.headers["webhook-id"]


def test_webhooks_of_deactivated_agent_wait_for_reactivation(webhook_factory, receiver):
    webhook_factory.decide(webhook_factory.propose(), "reject")
    webhook_factory.apply_setup(agents=[{"name": "bot", "active": False}])
    assert send_webhooks(receiver) == []
    webhook_factory.apply_setup(agents=[{"name": "bot", "active": True}])
    assert len(send_webhooks(receiver)) == 1


def test_old_and_new_secrets_sign_for_a_day_after_rotation(webhook_factory, receiver, clock):
    [old] = get_active_secrets("bot")
    new = rotate_secret(agent_name="bot", actor=OPERATOR_ACTOR)
    webhook_factory.decide(webhook_factory.propose(), "reject")
    [request] = send_webhooks(receiver)
    for secret in (old, new):
        Webhook(secret).verify(request.body, request.headers)
    clock.shift(timedelta(hours=25))
    assert get_active_secrets("bot") == [new] != [old]
    assert [rotate_secret(agent_name="bot", actor=OPERATOR_ACTOR, retire_immediately=True)] == get_active_secrets("bot")


def test_secret_command_prints_only_the_secret(factory, capsys):
    call_command("secret", agent="bot")
    assert capsys.readouterr().out == f"{get_active_secrets('bot')[0]}\n"
    with pytest.raises(CommandError, match="no agent named 'nobody'"):
        call_command("secret", agent="nobody")


def test_erasure_deletes_resumptions_and_attempts_during_delivery(webhook_factory, receiver):
    receiver.status = 500
    proposal = webhook_factory.decide(webhook_factory.propose(), "reject")
    send_webhooks(receiver)
    in_flight = webhooks.post_webhook(Resumption.objects.get(), receiver.url, get_active_secrets("bot"))
    outbox.erase_resumptions(subject=str(proposal.id))
    webhooks._record_attempt(in_flight)
    assert not Resumption.objects.exists() and not WebhookAttempt.objects.exists()


def test_retention_deletes_only_completed_resumptions(webhook_factory, receiver, clock):
    webhook_factory.decide(webhook_factory.propose(), "reject")
    send_webhooks(receiver)
    pending = webhook_factory.decide(webhook_factory.propose(), "reject")
    clock.shift(timedelta(days=31))
    outbox.delete_expired_resumptions()
    assert Resumption.objects.get().subject == str(pending.id)


def test_admin_page_shows_attempts_without_payload_and_resends(webhook_factory, receiver, client):
    receiver.status, receiver.body = 500, b"<script>oops</script>"
    webhook_factory.decide(webhook_factory.propose(), "reject")
    send_webhooks(receiver)
    client.force_login(webhook_factory.get_user("pat"))
    url = reverse("admin:delivery", args=[Resumption.objects.get().pk])
    assert url in client.get(reverse("admin:deliveries"), {"show": "failing", "agent": "bot", "page": "x"}).text
    assert url not in client.get(reverse("admin:deliveries"), {"agent": "other"}).text
    page = client.get(url).text
    assert "HTTP 500" in page and "&lt;script&gt;oops" in page and "Li Si" not in page
    assert send_webhooks(receiver) == []
    client.post(reverse("admin:webhook", args=["bot"]), {"do": "retry"})
    assert len(send_webhooks(receiver)) == 1
    client.post(url)
    assert len(send_webhooks(receiver)) == 1
    assert Event.objects.filter(name="resumption.resent", actor="pat").count() == 2


def test_superseded_resumption_cannot_be_resent(webhook_factory, receiver, client):
    proposal = webhook_factory.decide(webhook_factory.propose())
    approval = Resumption.objects.get()
    cancel_proposal(by=webhook_factory.get_user("mei"), proposal_id=proposal.id, comment="Wrong payee.")
    client.force_login(webhook_factory.get_user("pat"))
    page = client.post(reverse("admin:delivery", args=[approval.pk]), follow=True).text
    assert f"Resumption {approval.pk} is superseded by" in page and "Send that again instead" in page
    assert [request.json["type"] for request in send_webhooks(receiver)] == ["proposal.cancelled"]


def test_secret_is_revealed_only_by_audited_post(factory, client):
    url, [secret] = reverse("admin:webhook", args=["bot"]), get_active_secrets("bot")
    client.force_login(factory.get_user("pat"))
    assert secret not in client.get(url, {"do": "show"}).text
    assert secret in client.post(url, {"do": "show"}).text
    assert "previous secret signs too" in client.post(url, {"do": "rotate"}, follow=True).text
    events = Event.objects.filter(name__startswith="webhook.").order_by("id")
    assert [event.name for event in events] == ["webhook.secret_shown", "webhook.secret_rotated"]


def test_delivery_pages_require_policy_admin_and_django_q_pages_are_absent(factory, client):
    client.force_login(factory.get_user("mei"))
    for url in (reverse("admin:deliveries"), reverse("admin:notices"), reverse("admin:webhook", args=["bot"])):
        assert client.get(url).status_code == client.post(url, {"do": "show"}).status_code == 403
    client.force_login(factory.get_user("pat"))
    assert client.get("/admin/django_q/schedule/add/").status_code == 404
