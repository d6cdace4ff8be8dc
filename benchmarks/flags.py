"""Proposing a payment to a counterparty that has 100 earlier payments, and to one that has 100,000."""

import csv
import itertools
import random
import statistics
import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.postgres import PostgresServer
from benchmarks.products import SETUP_PATH, Sayso, build_proposal, start_sayso
from benchmarks.reporting import measure_duration_ms, print_heading, print_ratio

RECURRING_AMOUNT = "120.00"
# The allow limit is 5,000, so only the third amount is searched for in splits.
AMOUNTS = {
    "a small amount": "17.00",
    "a recurring amount": RECURRING_AMOUNT,
    "half the limit": "2600.00",
    "over it": "7000.00",
}
DAY_COUNTS = {"over a year": 365, "in the last week": 6}

_invoice_numbers = itertools.count(9_000_000)


def write_history(path: Path, payment_counts: dict[str, int], day_count: int) -> None:
    """Write fictional payments, of which half have one recurring amount."""
    generator, today = random.Random(1), date.today()  # noqa: DTZ011
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["date", "employee", "amount", "currency", "invoice", "iban"])
        for name, count in payment_counts.items():
            for index in range(count):
                amount = RECURRING_AMOUNT if index % 2 else f"{generator.uniform(1, 2000):.2f}"
                day = today - timedelta(days=1 + index % day_count)
                writer.writerow([day, name, amount, "CNY", f"{name}-{index}", f"Account of {name}"])


async def propose_payment(sayso: Sayso, name: str, amount: str) -> None:
    proposal = build_proposal()
    invoice = f"{name}-{next(_invoice_numbers)}"
    proposal["arguments"] |= {"employee": name, "amount": amount, "invoice": invoice, "iban": f"Account of {name}"}
    await sayso.call_api(sayso.agent_key, "/api/v1/proposals", proposal)


async def compare_histories(title: str, database_url: str, large_count: int, sample_count: int) -> None:
    """Samples alternate between the two counterparties, so that load affects both alike."""
    action = YAML(typ="safe").load(SETUP_PATH)["actions"][0]
    action["rules"] = [rule for rule in action["rules"] if rule["name"] in ("small", "large")]
    print_heading(f"{title}, milliseconds", f"{large_count:,}", "100", "ratio")
    async with start_sayso(database_url) as sayso:
        sayso.server.apply({"actions": [action]})
        for label, day_count in DAY_COUNTS.items():
            counts = {f"Large {day_count}": large_count, f"Small {day_count}": 100}
            with tempfile.NamedTemporaryFile(suffix=".csv") as file:
                write_history(Path(file.name), counts, day_count)
                sayso.server.command("import_payments", file.name, "--action", action["name"])
            for amount_label, amount in AMOUNTS.items():
                durations: dict[str, list[float]] = {name: [] for name in counts}
                for _sample, name in itertools.product(range(sample_count), counts):
                    durations[name].append(await measure_duration_ms(partial(propose_payment, sayso, name, amount)))
                print_ratio(f"Payments {label}; {amount_label}", *map(statistics.median, durations.values()))


async def run_benchmark(*, quick: bool) -> None:
    sizes = (200, 1) if quick else (100_000, 61)
    await compare_histories("SQLite", "", *sizes)
    if not quick:
        with PostgresServer() as postgres:
            await compare_histories("PostgreSQL", postgres.create_database("flags"), *sizes)
