"""Proposing, the inbox and the policy editor with 50 users and 5 cost centres, and with 100 times as many."""

import random
import statistics
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from ruamel.yaml import YAML

from benchmarks.postgres import PostgresServer
from benchmarks.products import SETUP_PATH, JsonObject, Sayso, build_proposal, start_sayso
from benchmarks.reporting import measure_duration_ms, print_heading, print_ratio

REPORTS_PER_MANAGER = 7
USERS_PER_COST_CENTRE = 10
INBOX_SIZE = 30
MANAGER, REQUESTER = "user-1", "user-8"


def build_setup(user_count: int) -> JsonObject:
    """Extend the base configuration by a fictional hierarchy, in which a manager and an owner approve each expense."""
    setup = YAML(typ="safe").load(SETUP_PATH)
    setup["users"] += [
        {
            "username": f"user-{n}",
            "email": f"user-{n}@example.com",
            "aliases": [f"E{n}"],
            "manager": f"user-{(n - 1) // REPORTS_PER_MANAGER}" if n else None,
        }
        for n in range(user_count)
    ]
    cost_centre_count = user_count // USERS_PER_COST_CENTRE
    setup["cost_centres"] = [{"code": f"C{n}", "owner": f"user-{n + 2}"} for n in range(cost_centre_count)]
    steps = [{"approver": "manager"}, {"approver": "cost_centre_owner"}]
    setup["actions"][0]["cost_centre"] = "cost_centre"
    setup["actions"][0]["rules"].append({"name": "all", "then": "review", "overrides_risk": True, "steps": steps})
    return setup


async def propose_expense(sayso: Sayso, user_count: int, requester: str = "") -> None:
    """Propose for `requester`, or else for a random user who does not report to MANAGER."""
    requester = requester or f"user-{random.randrange(2 * REPORTS_PER_MANAGER + 1, user_count)}"
    proposal = build_proposal(requested_by=f"{requester}@example.com")
    proposal["arguments"]["cost_centre"] = f"C{random.randrange(user_count // USERS_PER_COST_CENTRE)}"
    response = await sayso.call_api(sayso.agent_key, "/api/v1/proposals", proposal)
    assert response["assignee"], response


SCENARIOS: dict[str, Callable[[Sayso, int], Awaitable[object]]] = {
    "Propose": propose_expense,
    "Inbox of a manager": lambda sayso, _: sayso.request_page(MANAGER, ""),
    "Inbox of a queue's decider": lambda sayso, _: sayso.request_page("mei", ""),
    "Policy editor": lambda sayso, _: sayso.request_page("pat", "policy/actions/pay_expense/"),
    "Policy page": lambda sayso, _: sayso.request_page("pat", "policy/"),
}


async def compare_sizes(title: str, database_urls: dict[int, str], sample_count: int) -> None:
    """Print the medians for each user count in `database_urls`. Samples alternate, so that load affects both alike."""
    async with AsyncExitStack() as stack:
        servers = {count: await stack.enter_async_context(start_sayso(url)) for count, url in database_urls.items()}
        for user_count, sayso in servers.items():
            sayso.server.apply(build_setup(user_count))
            sayso.log_in(MANAGER, "mei", "pat")
            for _ in range(INBOX_SIZE):
                await propose_expense(sayso, user_count, REQUESTER)
        large, small = sorted(servers, reverse=True)
        print_heading(f"{title}, milliseconds", f"{large:,} people", f"{small:,} people", "ratio")
        for label, operation in SCENARIOS.items():
            durations: dict[int, list[float]] = {user_count: [] for user_count in servers}
            for _ in range(sample_count):
                for user_count, sayso in servers.items():
                    durations[user_count].append(await measure_duration_ms(partial(operation, sayso, user_count)))
            print_ratio(label, statistics.median(durations[large]), statistics.median(durations[small]))


async def run_benchmark(*, quick: bool) -> None:
    user_counts, sample_count = ((50, 100), 1) if quick else ((50, 5000), 101)
    await compare_sizes("SQLite", dict.fromkeys(user_counts, ""), sample_count)
    if not quick:
        with PostgresServer() as postgres:
            database_urls = {count: postgres.create_database(f"people_{count}") for count in user_counts}
            await compare_sizes("PostgreSQL", database_urls, sample_count)
