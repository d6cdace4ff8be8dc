"""The latency of background jobs (webhooks and deadlines) on a real server."""

import statistics
import time
from datetime import datetime

from benchmarks.postgres import PostgresServer, list_process_tree
from benchmarks.products import JsonObject, start_server, sum_cpu_seconds
from benchmarks.reporting import print_columns, print_heading
from sayso.testing.server import Server
from tests.support.receivers import HttpReceiver

HANGING_AGENTS = [f"hanging-{index}" for index in range(8)]  # More agents than there are job workers.


def build_setup(receiver_url: str) -> JsonObject:
    hanging_agents = [{"name": name, "webhook": f"{receiver_url}/hang"} for name in HANGING_AGENTS]
    return {
        "users": [{"username": "mei", "groups": ["managers"]}],
        "agents": [{"name": "polling"}, {"name": "webhook", "webhook": f"{receiver_url}/hook"}, *hanging_agents],
        "queues": [{"name": "managers", "deciders": ["managers"]}],
        "actions": [
            {"name": "pay", "risk": "irreversible", "queue": "managers"},
            {"name": "expiring", "risk": "irreversible", "queue": "managers", "timeout": "1s"},
        ],
    }


def measure_webhook_latencies_ms(server: Server, receiver: HttpReceiver, sample_count: int) -> list[float]:
    """Return the latencies from just before a decision is sent until its webhook arrives."""
    agent, reviewer, latencies = server.agent("webhook"), server.person("mei").client, []
    for _ in range(sample_count):
        proposal = agent.propose(key=f"hook-{time.time_ns()}", action="pay", arguments={"n": time.time_ns()})
        request_count, decided_at = len(receiver.get_requests("/hook")), time.time()
        reviewer.decide(proposal["id"], type="reject", revision=1, comment="No.")
        while len(requests := receiver.get_requests("/hook")) == request_count:
            time.sleep(0.005)
        latencies.append((requests[request_count].at - decided_at) * 1000)
        time.sleep(0.037)  # Out of phase with the broker's polling interval.
    return latencies


def measure_deadline_latencies_ms(server: Server, sample_count: int) -> list[float]:
    """Return the latencies from a proposal's deadline until the agent's long poll returns."""
    agent, latencies = server.agent("polling"), []
    for _ in range(sample_count):
        proposal = agent.propose(key=f"late-{time.time_ns()}", action="expiring", arguments={})
        assert agent.get(proposal["id"], wait=60)["state"] == "expired"
        latencies.append((time.time() - datetime.fromisoformat(proposal["due_at"]).timestamp()) * 1000)
    return latencies


def queue_hanging_webhooks(server: Server, receiver: HttpReceiver) -> None:
    reviewer = server.person("mei").client
    for agent in [server.agent(name) for name in HANGING_AGENTS]:
        for index in range(25):
            proposal = agent.propose(key=f"hang-{index}", action="pay", arguments={"n": time.time_ns()})
            reviewer.decide(proposal["id"], type="approve", revision=1)
    assert receiver.get_requests("/hang")


def measure_backlog_seconds(server: Server, backlog_size: int) -> float:
    """Let `backlog_size` deadlines pass with the jobs stopped. Return the time from restart until all have expired."""
    server.stop()
    server.start(jobs=False)
    agent = server.agent("polling")
    for offset in range(0, backlog_size, 250):
        indexes = range(offset, min(offset + 250, backlog_size))
        batch = agent.propose_batch({"key": f"due-{n}", "action": "expiring", "arguments": {"n": n}} for n in indexes)
        assert {result["status"] for result in batch["results"]} == {201}
    time.sleep(1)
    server.stop()
    started_at = time.monotonic()
    server.start()
    while agent.proposals(state="pending")["results"]:
        time.sleep(0.5)
    return round(time.monotonic() - started_at, 1)


def measure_idle_cpu_percent(server: Server, seconds: float) -> float:
    """Return the CPU usage of the server and its job workers, excluding PostgreSQL, in percent of one core."""
    time.sleep(3)
    initial_cpu_seconds = sum_cpu_seconds(processes := list_process_tree(server.pid))
    time.sleep(seconds)
    return (sum_cpu_seconds(processes) - initial_cpu_seconds) / seconds * 100


def measure_jobs(database_url: str, *, quick: bool) -> dict[str, float]:
    webhook_count, deadline_count, backlog_size, idle_seconds = (5, 1, 250, 1) if quick else (100, 10, 10_000, 30)
    with (
        HttpReceiver() as receiver,
        start_server(database_url, build_setup(receiver.url), SAYSO_WEBHOOK_ALLOW="127.0.0.1/32") as server,
    ):

        def measure_latencies(label_suffix: str = "") -> dict[str, float]:
            webhook_latencies = measure_webhook_latencies_ms(server, receiver, webhook_count)
            return {
                f"Webhook{label_suffix}, median ms": statistics.median(webhook_latencies),
                f"Deadline{label_suffix}, worst ms": max(measure_deadline_latencies_ms(server, deadline_count)),
            }

        results = {"Idle, percent of a core": measure_idle_cpu_percent(server, idle_seconds), **measure_latencies()}
        results[f"Seconds to clear {backlog_size:,} deadlines"] = measure_backlog_seconds(server, backlog_size)
        queue_hanging_webhooks(server, receiver)
        return results | measure_latencies(" beside hanging endpoints")


def run_benchmark(*, quick: bool) -> None:
    columns = [measure_jobs("", quick=quick)]
    with PostgresServer() as postgres:
        columns.append(measure_jobs(postgres.create_database("sayso"), quick=quick))
    print_heading("Jobs", "SQLite", "PostgreSQL")
    print_columns(columns)
