"""Lists, pages, proposing and exports with 1,000 proposals and with 1,000,000, of which 10% are pending."""

import statistics
import time
from functools import partial
from itertools import cycle
from pathlib import Path

import aiohttp

from benchmarks import history
from benchmarks.postgres import PostgresServer, list_process_tree
from benchmarks.products import PrimaryPath, Product, Sayso, build_proposal, start_rival, start_sayso
from benchmarks.reporting import Operation, measure_duration_ms, print_heading, print_ratio, print_row

SHORT_LINE_COUNT = 2  # With full-size claims, the tables would not fit on a laptop's disk.
MAX_RIVAL_LOG_FACTOR = 25  # The rival builds its export in memory, so its log is limited to about 100,000 events.


async def measure_median_ms(operation: Operation, sample_count: int) -> float:
    """Return the median duration of `operation`, after two warm-up calls for the two web processes."""
    return statistics.median([await measure_duration_ms(operation) for _ in range(sample_count + 2)][2:])


def seal_and_vacuum(sayso: Sayso) -> None:
    sayso.run_script("from audit.chain.sealing import seal_events; seal_events()")
    history.vacuum_database(sayso.database_url)


def grow_databases(sayso: Sayso, rival: PrimaryPath, factor: int) -> None:
    history.multiply_rows(rival.database_url, history.RIVAL_APPROVAL_TABLES, factor)
    history.multiply_rows(rival.database_url, history.RIVAL_LOG_TABLES, min(factor, MAX_RIVAL_LOG_FACTOR))
    history.multiply_rows(sayso.database_url, history.SAYSO_TABLES, factor)
    seal_and_vacuum(sayso)
    history.vacuum_database(rival.database_url)


async def measure_sayso(sayso: Sayso, sample_count: int) -> dict[str, float]:
    pending_path, restricted_key = "/api/v1/proposals?state=pending", sayso.server.key("user", "omar")
    pending_proposal = (await sayso.call_api(sayso.agent_key, pending_path))["results"][-1]
    paid_proposals = (await sayso.call_api(sayso.agent_key, "/api/v1/proposals?state=succeeded"))["results"]
    employees = cycle(proposal["arguments"]["employee"] for proposal in paid_proposals)

    async def propose_for_paid_employee() -> None:
        proposal = build_proposal(SHORT_LINE_COUNT)
        proposal["arguments"]["employee"] = next(employees)  # So that the total rule has history to aggregate.
        await sayso.call_api(sayso.agent_key, "/api/v1/proposals", proposal)

    pages = {
        "Inbox": ("mei", ""),
        "Card": ("mei", f"proposals/{pending_proposal['id']}/"),
        "Inbox, all": ("mei", "?tab=all"),
        "Search for an invoice": ("mei", f"?tab=all&q={pending_proposal['arguments']['invoice']}"),
        "Search for a common word": ("mei", "?tab=all&q=travel"),
        "Search that finds nothing": ("mei", "?tab=all&q=nothing"),
        "Audit list": ("ada", "audit/"),
        "Audit list, by person": ("ada", "audit/?person=mei"),
        "Audit search for text": ("ada", f"audit/?q={pending_proposal['key']}"),
        "Insights, a year": ("ada", "insights/?days=365"),
    }
    operations = {label: partial(sayso.request_page, *page) for label, page in pages.items()} | {
        "API list of 50, as a person": partial(sayso.call_api, sayso.user_key, pending_path),
        "API list, as one who sees few": partial(sayso.call_api, restricted_key, "/api/v1/proposals"),
        "API list of 50, as an agent": partial(sayso.call_api, sayso.agent_key, pending_path),
        "Proposing under a total rule": propose_for_paid_employee,
    }
    return {label: await measure_median_ms(operation, sample_count) for label, operation in operations.items()}


async def list_rival_approvals(rival: PrimaryPath) -> None:
    await rival.call_api(rival.user_key, "/api/approvals?status=pending&limit=50")
    await rival.call_api(rival.user_key, "/api/approvals/pending-count")


async def measure_export(product: Product, api_key: str, path: str) -> tuple[float, float]:
    """Download the CSV at `path`. Return rows per second, and the largest RSS growth of a server process in MB."""
    initial_rss = {process: process.memory_info().rss for process in list_process_tree(product.pid)}
    row_count, max_growth, sampled_at, started_at = -1, 0, 0.0, time.perf_counter()
    async with product.http.get(product.url + path, headers={"Authorization": f"Bearer {api_key}"}) as response:
        assert response.status == 200
        async for chunk in response.content.iter_any():
            row_count += chunk.count(b"\n")
            if time.perf_counter() > sampled_at + 0.5:
                sampled_at = time.perf_counter()
                max_growth = max(max_growth, *(process.memory_info().rss - rss for process, rss in initial_rss.items()))
    return row_count / (time.perf_counter() - started_at), max_growth / 2**20


async def report_results(sayso: Sayso, rival: PrimaryPath, small_medians: dict[str, float], sample_count: int) -> None:
    large_medians = await measure_sayso(sayso, sample_count)
    print_heading("Milliseconds", "large", "small", "ratio")
    for label in small_medians:
        print_ratio(label, large_medians[label], small_medians[label])
    print_heading("At the large size", "Sayso", "Primary Path", "ratio")
    rival_ms = await measure_median_ms(partial(list_rival_approvals, rival), sample_count)
    print_ratio("API list of 50 (and the rival's count), ms", large_medians["API list of 50, as a person"], rival_ms)
    rate, growth = await measure_export(sayso, sayso.server.key("user", "ada"), "/api/v1/exports/decisions.csv")
    # The rival's second export is faster, but its memory grows during the first, so take the maximum of each value.
    rival_exports = [await measure_export(rival, rival.user_key, "/api/audit/export?format=csv") for _ in range(2)]
    rival_rate, rival_growth = map(max, zip(*rival_exports, strict=True))
    print_ratio("CSV export, rows/s", rate, rival_rate)
    print_row("Memory grown during it, MB", growth, rival_growth)


async def run_benchmark(rival_python: Path, *, quick: bool) -> None:
    seed_count, factor, sample_count = (20, 3, 1) if quick else (1000, 1000, 31)
    with PostgresServer(max_wal_size="8GB") as postgres:
        async with (
            start_sayso(postgres.create_database("sayso"), SAYSO_MAX_WAITING_PER_AGENT="200000") as sayso,
            start_rival(postgres, rival_python) as rival,
        ):
            sayso.log_in("mei", "ada")
            for index in range(seed_count):
                for product in (sayso, rival):
                    await (product.propose if index % 10 == 0 else product.run_cycle)(SHORT_LINE_COUNT)
            seal_and_vacuum(sayso)
            small_medians = await measure_sayso(sayso, sample_count)
            grow_databases(sayso, rival, factor)
            # New sessions, because the servers have closed the idle keep-alive connections by now.
            async with aiohttp.ClientSession() as sayso.http, aiohttp.ClientSession() as rival.http:
                await report_results(sayso, rival, small_medians, sample_count)
