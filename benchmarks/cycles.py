"""Throughput of full cycles (propose, decide, claim, receipt), and the latency from a decision to its agent."""

import asyncio
import random
import statistics
import time
from functools import partial
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

import psutil

from benchmarks.postgres import PostgresServer, list_process_tree
from benchmarks.products import Product, start_rival, start_sayso, sum_cpu_seconds
from benchmarks.reporting import Operation, print_heading, print_ratio, print_row

BATCH_SIZE = 100


class RoundResult(NamedTuple):
    cycles_per_second: float
    cpu_ms_per_cycle: float


async def run_round(
    operation: Operation, *, pids: list[int | None], client_count: int, seconds: float, cycles_per_call: int = 1
) -> RoundResult:
    """Repeat `operation` for `seconds`. The CPU time covers this process, `pids` and their descendants."""

    def read_cpu_seconds() -> float:
        return sum(psutil.Process().cpu_times()[:2]) + sum(sum_cpu_seconds(list_process_tree(pid)) for pid in pids)

    cycle_count, initial_cpu_seconds, started_at = 0, read_cpu_seconds(), time.perf_counter()

    async def run_client() -> None:
        nonlocal cycle_count
        while time.perf_counter() - started_at < seconds:
            await operation()
            cycle_count += cycles_per_call

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    elapsed_seconds = time.perf_counter() - started_at
    await asyncio.sleep(2)  # Background jobs that are pending for this round, such as sealing, count towards its cost.
    return RoundResult(cycle_count / elapsed_seconds, (read_cpu_seconds() - initial_cpu_seconds) / cycle_count * 1000)


def compute_median(results: list[RoundResult]) -> RoundResult:
    return RoundResult(*map(statistics.median, zip(*results, strict=True)))


async def measure_wake_latencies_ms(product: Product, sample_count: int, jitter_seconds: float) -> list[float]:
    """Return the sorted latencies from a decision until `product.agent_script` resumes."""
    command = [product.python, "-c", product.agent_script, product.url, product.agent_key]
    agent = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=asyncio.subprocess.DEVNULL)
    latencies = []
    for _ in range(sample_count):
        agent.stdin.write(b"go\n")
        proposal_id = (await agent.stdout.readline()).decode().strip()
        # A user decides at any time, so the jitter samples every phase of the rival's one-second polling interval.
        await asyncio.sleep(0.1 + random.random() * jitter_seconds)
        sent_at = time.time()
        await product.approve(proposal_id)
        latencies.append((float(await agent.stdout.readline()) - sent_at) * 1000)
    agent.stdin.close()
    await agent.wait()
    return sorted(latencies)


async def run_benchmark(rival_python: Path, *, quick: bool) -> None:
    round_count, seconds = (1, 1) if quick else (9, 4)
    with PostgresServer() as postgres:
        async with (
            start_sayso(postgres.create_database("sayso")) as sayso,
            start_rival(postgres, rival_python) as rival,
        ):
            run_sayso, run_rival = (
                partial(run_round, pids=[product.pid, postgres.process.pid], seconds=seconds)
                for product in (sayso, rival)
            )
            run_batch = partial(sayso.run_cycle_batch, BATCH_SIZE)
            scenarios = {
                "sayso 1": partial(run_sayso, sayso.run_cycle, client_count=1),
                "rival 1": partial(run_rival, rival.run_cycle, client_count=1),
                "sayso 16": partial(run_sayso, sayso.run_cycle, client_count=16),
                "rival 16": partial(run_rival, rival.run_cycle, client_count=16),
                "batches": partial(run_sayso, run_batch, client_count=6, cycles_per_call=BATCH_SIZE),
            }
            for warmup_scenario in ("sayso 16", "rival 16"):
                await scenarios[warmup_scenario]()
            rounds = [{name: await run() for name, run in scenarios.items()} for _ in range(round_count)]
            medians = {name: compute_median([results[name] for results in rounds]) for name in scenarios}
            print_heading("Cycles", "Sayso", "Primary Path", "ratio")
            for client_count in (1, 16):
                rates, cpu_costs = zip(medians[f"sayso {client_count}"], medians[f"rival {client_count}"], strict=True)
                print_ratio(f"Cycles/s, {client_count} at once", *rates)
                print_ratio(f"CPU ms a cycle, {client_count} at once", *cpu_costs)
            batch_rate, batch_cpu_ms = medians["batches"]
            print_ratio(f"Cycles/s in batches of {BATCH_SIZE}", batch_rate, medians["rival 16"].cycles_per_second)
            print_row(f"CPU ms a cycle in batches of {BATCH_SIZE}", batch_cpu_ms)
            latencies = await measure_wake_latencies_ms(sayso, 5 if quick else 300, jitter_seconds=0.1)
            rival_latencies = await measure_wake_latencies_ms(rival, 2 if quick else 40, jitter_seconds=1)
            print_ratio("Decision to agent awake, p50 ms", *map(statistics.median, (latencies, rival_latencies)))
            print_row("Decision to agent awake, p99 ms", latencies[len(latencies) * 99 // 100])
