"""The resource usage of one web process while thousands of agents long-poll it."""

import asyncio
import resource
from urllib.parse import urlsplit

import psutil

from benchmarks.postgres import PostgresServer, list_process_tree
from benchmarks.products import Sayso, start_sayso, sum_cpu_seconds
from benchmarks.reporting import measure_duration_ms, print_heading, print_row


def find_web_process(sayso: Sayso) -> psutil.Process:
    return next(
        process
        for process in list_process_tree(sayso.pid)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_ESTABLISHED and connection.laddr.port == sayso.server.port
    )


async def measure_long_polls(sayso: Sayso, proposal_ids: list[str]) -> list[float]:
    """Long-poll `proposal_ids`. Return the thread count, database connection count, RSS in MB and wake-up ms."""

    async def wait_for_decision(proposal_id: str) -> None:
        while (await sayso.call_api(sayso.agent_key, f"/api/v1/proposals/{proposal_id}?wait=60"))["state"] == "pending":
            pass

    tasks = [asyncio.create_task(wait_for_decision(proposal_id)) for proposal_id in proposal_ids]
    await asyncio.sleep(2)
    process, cpu_percent = find_web_process(sayso), 100.0
    while cpu_percent > 20:  # CPU usage drops once every request is suspended.
        initial_cpu_seconds = sum_cpu_seconds([process])
        await asyncio.sleep(2)
        cpu_percent = (sum_cpu_seconds([process]) - initial_cpu_seconds) / 2 * 100
    remote_ports = [connection.raddr.port for connection in process.net_connections() if connection.raddr]
    connection_count = remote_ports.count(urlsplit(sayso.database_url).port)
    usage = [process.num_threads(), connection_count, process.memory_info().rss / 2**20]
    latency_ms = await measure_duration_ms(lambda: asyncio.gather(sayso.approve(proposal_ids[0]), tasks[0]))
    for task in tasks[1:]:
        assert not task.done(), task.exception()
        task.cancel()
    return [*usage, latency_ms]


async def run_benchmark(*, quick: bool) -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))
    with PostgresServer() as postgres:
        async with start_sayso(postgres.create_database("sayso"), worker_count=1) as sayso:
            print_heading("Agents waiting on one web process", "threads", "connections", "MB", "ms to wake")
            for agent_count in (10, 100) if quick else (100, 10_000):
                proposal_ids: list[str] = []
                while len(proposal_ids) < agent_count:
                    proposal_ids += await sayso.propose_batch(min(agent_count, 100))
                print_row(f"{agent_count:,}", *await measure_long_polls(sayso, proposal_ids))
