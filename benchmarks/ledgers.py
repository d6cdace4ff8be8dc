"""The time that `sayso import_payments` and `sayso simulate` take on a generated ledger."""

import csv
import os
import random
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from benchmarks.postgres import PostgresServer
from benchmarks.products import start_sayso
from benchmarks.reporting import print_columns, print_heading
from sayso.testing.server import Server

SUPPLIER_COUNT = 2000


def write_ledger(path: Path, row_count: int, first_date: date, day_count: int) -> None:
    """Write fictional payments, of which a few suppliers get most, as in a real ledger."""
    generator = random.Random(row_count)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["date", "employee", "amount", "currency", "invoice", "iban", "purpose"])
        for index in range(row_count):
            supplier = int(SUPPLIER_COUNT * generator.random() ** 3)
            day = first_date + timedelta(days=index * day_count // row_count)
            amount, invoice = f"{generator.lognormvariate(7, 1.5):.2f}", f"INV-{day:%y}{index:06}"
            writer.writerow([day, f"Supplier {supplier}", amount, "CNY", invoice, f"XX00{supplier:016}", "goods"])


def time_command(server: Server, label: str, *arguments: str) -> dict[str, float]:
    started_at, cpu_before = time.perf_counter(), sum(os.times()[2:4])
    server.command(*arguments, "--action", "pay_expense")
    return {f"{label}, s": time.perf_counter() - started_at, f"{label}, CPU s": sum(os.times()[2:4]) - cpu_before}


async def measure_commands(database_url: str, import_count: int, simulation_count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        history, ledger, output = (Path(directory, name) for name in ("history.csv", "ledger.csv", "output.csv"))
        write_ledger(history, import_count, date(2024, 1, 1), 366)
        write_ledger(ledger, simulation_count, date(2025, 1, 1), 37)
        simulation = "simulate", str(ledger), "--output", str(output)
        async with start_sayso(database_url) as sayso:
            return {
                **time_command(sayso.server, f"Simulate {simulation_count:,} rows", *simulation),
                **time_command(sayso.server, f"Import {import_count:,} rows", "import_payments", str(history)),
                **time_command(sayso.server, "Import them again", "import_payments", str(history)),
                **time_command(sayso.server, "Simulate after the import", *simulation),
            }


async def run_benchmark(*, quick: bool) -> None:
    row_counts = (200, 50) if quick else (100_000, 10_000)
    with PostgresServer() as postgres:
        columns = [await measure_commands(url, *row_counts) for url in ("", postgres.create_database("sayso"))]
    print_heading("Ledgers", "SQLite", "PostgreSQL")
    print_columns(columns)
