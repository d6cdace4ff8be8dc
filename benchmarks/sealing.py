"""The maximum sealing delay of an audit event while the server is saturated."""

import re

from benchmarks.cycles import run_round
from benchmarks.postgres import PostgresServer
from benchmarks.products import start_sayso
from benchmarks.reporting import print_heading, print_row


async def measure_max_delay(database_url: str, seconds: float) -> float:
    async with start_sayso(database_url) as sayso:
        bundle_path = str(sayso.server.data_dir / "evidence.zip")
        await run_round(sayso.run_cycle, pids=[], client_count=16, seconds=seconds)
        sayso.server.command("export", "evidence.zip", "--output", bundle_path)
        return float(re.findall(r"waited longer than ([\d.]+) s", sayso.server.command("verify", bundle_path))[0])


async def run_benchmark(*, quick: bool) -> None:
    with PostgresServer() as postgres:
        delays = [await measure_max_delay(url, 1 if quick else 15) for url in ("", postgres.create_database("sayso"))]
    print_heading("Sealing, beside 16 clients", "SQLite", "PostgreSQL")
    print_row("Longest wait of an event, s", *delays)
