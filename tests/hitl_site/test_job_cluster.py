"""Test the real server and job cluster, with real receivers, under the process failures that occur in production."""

import os
import re
import signal
from datetime import timedelta
from functools import partial

import psutil
import pytest
import urllib3
from django.contrib.sessions.models import Session
from django.db import connection
from django.utils import timezone
from django_q.models import Failure, OrmQ
from django_q.tasks import async_task
from standardwebhooks import Webhook

from agents.heartbeat import jobs_are_stale
from agents.models import Resumption, WebhookAttempt
from agents.webhook_secrets import get_active_secrets
from approvals.models import Notification, Proposal
from approvals.services.claims import claim_proposal
from approvals.services.receipts import resolve_outcome
from audit.chain.sealing import has_unsealed_events
from audit.models import Event
from common.exceptions import ConflictError
from tests.support.api_client import run_concurrently
from tests.support.processes import ServerProcess, wait_until

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def node(factory, receiver, smtp_server, settings):
    """Yield a configured server that has not been started."""
    factory.apply_setup(agents=[{"name": "bot", "webhook": f"{receiver.url}/hook"}])
    settings.SAYSO_EMAIL_URL = smtp_server.url
    process = ServerProcess(SAYSO_EMAIL_URL=smtp_server.url, SAYSO_WEBHOOK_ALLOW="127.0.0.1/32")
    yield process
    process.kill()


def list_cluster_processes(node):
    """Return the five workers of `node`, then its monitor and its pusher."""
    wait_until(lambda: not jobs_are_stale())
    return sorted(node.list_processes(), key=lambda process: (process.create_time(), process.pid))[2:9]


def get_delivered_outcomes(receiver, path="/hook"):
    webhook = Webhook(get_active_secrets("bot")[0])
    events = [webhook.verify(request.body, request.headers) for request in receiver.get_requests(path)]
    return {(event["data"]["id"], event["type"]) for event in events}


def count_events(name, proposal):
    return Event.objects.filter(name=f"proposal.{name}", subject=str(proposal.id)).count()


def create_pending_work(factory, receiver, smtp_server):
    """Create a due resumption, notification and deadline, and return a function that waits for all three."""
    rejected, pending, overdue = factory.decide(factory.propose(), "reject"), factory.propose(), factory.propose()
    factory.backdate_deadlines(overdue, days=6)

    def wait_for_work():
        wait_until(lambda: (str(rejected.id), "proposal.rejected") in get_delivered_outcomes(receiver))
        wait_until(
            lambda: (
                smtp_server.get_messages("mei", str(pending.id)) and smtp_server.get_messages("omar", str(overdue.id))
            )
        )
        assert count_events("escalated", overdue) == 1

    return wait_for_work


def test_notification_links_decide_nothing_when_a_mail_scanner_fetches_them(node, factory, smtp_server, client):
    node.start()
    proposal = factory.propose()
    [mail] = wait_until(lambda: smtp_server.get_messages("mei"))
    client.force_login(factory.get_user("mei"))
    session_headers = {"cookie": "; ".join(f"{name}={cookie.value}" for name, cookie in client.cookies.items())}
    links = re.findall(r"https?://\S+", mail.get_content())
    assert links == [f"{node.url}/admin/proposals/{proposal.id}/"]
    for method in ("HEAD", "GET"):
        assert urllib3.request(method, links[0], redirect=False).status == 302
        assert urllib3.request(method, links[0], headers=session_headers, redirect=False).status in (200, 405)
    assert b"Li Si" in urllib3.request("GET", f"{links[0]}?type=approve&revision=1", headers=session_headers).data
    assert factory.get_state(proposal) == "pending"
    assert Event.objects.filter(subject=str(proposal.id)).count() == 1
    wait_until(lambda: not has_unsealed_events())


def test_claimant_crash_leaves_an_unknown_outcome_and_no_second_claim(node, factory, receiver, smtp_server):
    node.start()
    proposal = factory.decide(factory.propose())
    claim_as = partial(claim_proposal, agent=factory.get_agent(), proposal_id=proposal.id)
    claim_as(claimant="dies")
    factory.backdate_deadlines(proposal, minutes=15)
    wait_until(lambda: (str(proposal.id), "proposal.unknown") in get_delivered_outcomes(receiver))
    wait_until(lambda: smtp_server.get_messages("mei", "Outcome unknown"))
    for claimant in ("dies", "restarted"):
        with pytest.raises(ConflictError):
            claim_as(claimant=claimant)
    assert factory.get_state(proposal) == "unknown"
    resolve_outcome(by=factory.get_agent(), proposal_id=proposal.id, outcome="succeeded", result={"transfer": "T-1"})
    assert (factory.get_state(proposal), count_events("claimed", proposal)) == ("succeeded", 1)


def test_duplicate_tasks_escalate_each_overdue_proposal_once(node, factory, smtp_server):
    proposals = [factory.propose() for _ in range(20)]
    factory.backdate_deadlines(*proposals, days=6)
    Notification.objects.all().delete()
    for name in ["process_due_deadlines", "send_due_notifications"] * 2:
        async_task(f"approvals.tasks.{name}")
    node.start()
    wait_until(lambda: all(smtp_server.get_messages("omar", str(proposal.id)) for proposal in proposals))
    wait_until(lambda: not OrmQ.objects.exists())
    for proposal in proposals:
        assert (factory.get_state(proposal), count_events("escalated", proposal)) == ("pending", 1)
        assert len(smtp_server.get_messages("omar", str(proposal.id))) == 1


def test_queue_rows_of_an_older_release_are_discarded_and_delay_no_work(node, factory, receiver, smtp_server, capfd):
    for name in ["webhooks", "deadlines", "notices"] * 2:
        async_task("hitl_site.jobs.schedule.run", name, task_name=name)
    locked_ids = set(OrmQ.objects.order_by("id").values_list("id", flat=True)[:3])
    OrmQ.objects.filter(pk__in=locked_ids).update(lock=timezone.now() + timedelta(minutes=11))
    wait_for_work = create_pending_work(factory, receiver, smtp_server)
    node.start()
    wait_for_work()
    OrmQ.objects.filter(pk__in=locked_ids).update(lock=timezone.now())
    wait_until(lambda: not OrmQ.objects.exists())
    assert not Failure.objects.exists()
    assert "schedule.run" not in capfd.readouterr().err


def test_concurrent_decisions_in_one_run_are_both_delivered(node, factory, receiver):
    node.start()
    expected = set()
    for run in map(str, range(5)):
        first, second = factory.propose(run=run, to=f"A{run}"), factory.propose(run=run, to=f"B{run}")
        run_concurrently([partial(factory.decide, first), partial(factory.decide, second, "reject", "li")])
        expected |= {(str(first.id), "proposal.approved"), (str(second.id), "proposal.rejected")}
    wait_until(lambda: get_delivered_outcomes(receiver) == expected)
    assert len(receiver.requests) == 10


def test_hanging_endpoints_block_no_deadline_and_no_other_agent(node, factory, receiver, smtp_server):
    agent_names = [f"hanging-{index}" for index in range(6)]
    factory.apply_setup(agents=[{"name": name, "webhook": f"{receiver.url}/hang"} for name in agent_names])
    for name in [*agent_names, *[agent_names[0]] * 10]:
        factory.decide(factory.propose(agent=name), "reject")
    node.variables["SAYSO_WEBHOOK_TIMEOUT"] = "30"
    node.start()
    wait_until(lambda: len(receiver.get_requests("/hang")) == 8 + 5)
    create_pending_work(factory, receiver, smtp_server)()
    assert len(receiver.get_requests("/hang")) == 13
    assert not WebhookAttempt.objects.exclude(resumption__agent="bot").exists()  # They hung throughout.


def test_pending_work_completes_after_idle_workers_are_killed(node, factory, receiver, smtp_server):
    for worker in list_cluster_processes(node.start())[:5]:
        try:
            worker.kill()
        except psutil.NoSuchProcess:  # The supervisor has already killed the rest.
            break
    create_pending_work(factory, receiver, smtp_server)()


def test_pending_work_completes_after_busy_workers_are_killed_and_the_queue_is_emptied(
    node, factory, receiver, smtp_server
):
    factory.apply_setup(agents=[{"name": "bot", "webhook": f"{receiver.url}/hang"}])
    smtp_server.should_hang = True
    wait_for_work = create_pending_work(factory, receiver, smtp_server)
    node.start()
    wait_until(lambda: receiver.get_requests("/hang") and smtp_server.hung_count)
    overdue = factory.propose()
    cluster = list_cluster_processes(node)
    supervisor = node.list_processes()[0]
    supervisor.suspend()  # So that it starts no new cluster until the queue is empty.
    factory.backdate_deadlines(overdue, days=6)
    for process in cluster:
        process.kill()
    assert OrmQ.objects.all().delete()[0] >= 2
    factory.apply_setup(agents=[{"name": "bot", "webhook": f"{receiver.url}/hook"}])
    smtp_server.should_hang = False
    supervisor.resume()
    wait_for_work()
    wait_until(
        lambda: count_events("escalated", overdue) == 1 and not Resumption.objects.exclude(send_at=None).exists()
    )
    assert (
        receiver.get_requests("/hang")[0].headers["webhook-id"]
        == receiver.get_requests("/hook")[0].headers["webhook-id"]
    )


def test_deadlocked_cluster_shows_a_banner_and_is_restarted(node, factory, receiver, smtp_server, client):
    client.force_login(factory.get_user("mei"))
    assert "jobs are not running" in client.get("/admin/").text
    node.variables["SAYSO_JOBS_STALE_AFTER"] = "4"
    cluster = list_cluster_processes(node.start())
    assert "jobs are not running" not in client.get("/admin/").text
    os.kill(cluster[-1].pid, signal.SIGSTOP)
    create_pending_work(factory, receiver, smtp_server)()
    assert not any(process.is_running() for process in cluster)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has no connections to drop")
def test_jobs_reconnect_after_postgresql_drops_their_connections(node, factory, receiver, smtp_server):
    list_cluster_processes(node.start())
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
        )
    create_pending_work(factory, receiver, smtp_server)()


def test_cluster_applies_retention_and_clears_expired_sessions(node, factory):
    factory.apply_setup(actions=[{"name": "pay", "risk": "irreversible", "queue": "managers", "retain_for": "1s"}])
    yesterday = timezone.now() - timedelta(days=1)
    proposal = Proposal.objects.filter(pk=factory.decide(factory.propose(), "reject").pk)
    proposal.update(counted_at=yesterday, changed_at=yesterday)
    Session.objects.create(session_key="old", expire_date=yesterday)
    node.start()
    wait_until(lambda: proposal.get().erased_at and not Session.objects.exists())
    assert not Resumption.objects.exists()
