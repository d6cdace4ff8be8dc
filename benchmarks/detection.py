"""How many rows of a real ledger the flags stop, and how many planted errors and frauds they catch.

The ledger is a CSV file with ISO dates. It needs no account column: each counterparty is given a fictional account.
"""

import argparse
import csv
import random
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

from benchmarks.reporting import print_heading, print_row
from sayso.testing.server import Server

ALLOW_LIMIT = 5000
DUPLICATE_FLAGS = {"duplicate", "possible_duplicate"}
SETUP = {
    "actions": [
        {
            "name": "pay",
            "risk": "irreversible",
            "fixed_currency": "GBP",
            "amount": "amount",
            "counterparty": "vendor",
            "reference": "invoice",
            "rules": [
                {"name": "small", "when": [{"field": "amount", "op": "<=", "value": {"GBP": 5000}}], "then": "allow"},
                {
                    "name": "large",
                    "when": [{"field": "amount", "op": ">", "value": {"GBP": 50000}}],
                    "then": "review",
                    "steps": [{"queue": "default", "quorum": 2}],
                },
            ],
        }
    ]
}


@dataclass(frozen=True)
class Row:
    date: date
    vendor: str
    invoice: str
    amount: Decimal
    iban: str = ""


class VariantGenerator:
    """Each `plant_*` method returns the rows of one error, of which the last should be flagged."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def get_kinds(self) -> dict[str, tuple[Callable[[Row], list[Row]], set[str]]]:
        """Return each kind's function, and the flags of which it should raise one."""
        references = {
            "Sent again": lambda text: text,
            "Prefix": lambda text: self.random.choice(["INV-", "SI", "No. ", "2012/"]) + text,
            "Suffix": lambda text: text + self.random.choice(["A", "-1", " copy", "/R", "."]),
            "Leading zeros": lambda text: "0" * self.random.randint(1, 3) + text,
            "O for 0": lambda text: text.replace("0", "O", 1),
            "Two digits swapped": self.swap_digits,
            "One digit missing": self.drop_digit,
            "No reference": lambda _text: self.random.choice(["", "N/A"]),
        }
        kinds = {
            label: (
                lambda row, change=change: [replace(self.delay_row(row), invoice=change(row.invoice))],
                DUPLICATE_FLAGS,
            )
            for label, change in references.items()
        }
        return kinds | {
            "Another legal form, gross for net": (self.plant_gross_amount, DUPLICATE_FLAGS),
            "A second vendor record": (self.plant_second_vendor, DUPLICATE_FLAGS),
            "Changed account": (self.plant_changed_account, {"account_changed"}),
            "A new vendor with a known account": (self.plant_shared_account, {"shared_account"}),
            "Split below the limit": (self.plant_split, {"split"}),
        }

    def delay_row(self, row: Row) -> Row:
        """Return `row` up to 60 days later; a third of the time, with its vendor spelled another way."""
        vendor = self.respell_name(row.vendor) if self.random.random() < 1 / 3 else row.vendor
        return replace(row, date=row.date + timedelta(days=self.random.randint(1, 60)), vendor=vendor)

    def respell_name(self, name: str) -> str:
        return f"{re.sub(r' (LTD|LIMITED|PLC|LLP)$', '', name).title()} {self.random.choice(['Ltd.', 'Limited'])}"

    def swap_digits(self, text: str) -> str:
        index = self.random.choice([index for index in range(len(text) - 1) if text[index] != text[index + 1]])
        return text[:index] + text[index + 1] + text[index] + text[index + 2 :]

    def drop_digit(self, text: str) -> str:
        index = self.random.randrange(len(text))
        return text[:index] + text[index + 1 :]

    def build_new_invoice(self, row: Row, **changes: object) -> Row:
        values = {"invoice": f"P{self.random.randrange(10**8)}", "amount": row.amount + 7, **changes}
        return replace(self.delay_row(row), **values)

    def plant_gross_amount(self, row: Row) -> list[Row]:
        amount = round(row.amount * Decimal("1.2"), 2)
        return [replace(self.delay_row(row), vendor=self.respell_name(row.vendor), amount=amount)]

    def plant_second_vendor(self, row: Row) -> list[Row]:
        return [replace(self.delay_row(row), vendor=f"{row.vendor} (NEW)")]

    def plant_changed_account(self, row: Row) -> list[Row]:
        return [self.build_new_invoice(row, iban=f"XX{self.random.randrange(10**12)}")]

    def plant_shared_account(self, row: Row) -> list[Row]:
        return [self.build_new_invoice(row, vendor=f"Fictional Vendor {self.random.randrange(10**6)}")]

    def plant_split(self, row: Row) -> list[Row]:
        first, second = (self.build_new_invoice(row, amount=self.random.randint(2600, ALLOW_LIMIT)) for _ in range(2))
        return [first, replace(second, date=first.date + timedelta(days=self.random.randint(0, 6)))]


def read_documents(path: Path, columns: list[str]) -> list[Row]:
    """Return one row for each vendor's document, with the sum of its lines."""
    documents: dict[tuple[str, str], Row] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        for day, vendor, invoice, amount in ([line[name] for name in columns] for line in csv.DictReader(file)):
            row = documents.get((vendor, invoice)) or Row(date.fromisoformat(day), vendor, invoice, Decimal(0))
            documents[vendor, invoice] = replace(row, amount=row.amount + Decimal(amount))
    return list(documents.values())


def simulate_rows(server: Server, rows: list[Row]) -> list[set[str]]:
    """Return the flags that stop each of `rows`."""
    with tempfile.TemporaryDirectory() as directory:
        ledger, output = Path(directory, "ledger.csv"), Path(directory, "output.csv")
        with ledger.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["date", "vendor", "invoice", "amount", "iban"], *map(astuple, rows)])
        server.command("simulate", str(ledger), "--action", "pay", "--output", str(output))
        with output.open(encoding="utf-8-sig", newline="") as file:
            return [set(line["flags"].split("; ")) - {"", "new_counterparty"} for line in csv.DictReader(file)]


def print_share(label: str, results: list[bool]) -> None:
    print_row(label, sum(results), len(results), 100 * sum(results) / len(results))


def measure_precision(server: Server, rows: list[Row]) -> None:
    results = list(zip(rows, simulate_rows(server, rows), strict=True))
    print_heading("The ledger as it is", "flagged", "of", "%")
    print_share("Payments up to the limit", [bool(flags) for row, flags in results if 0 < row.amount <= ALLOW_LIMIT])
    print_share("Duplicates of either kind", [bool(flags & DUPLICATE_FLAGS) for _row, flags in results])
    print(" ", dict(Counter(flag for _row, flags in results for flag in flags)))


def measure_recall(server: Server, documents: list[Row], variant_count: int, seed: int) -> None:
    generator = VariantGenerator(seed)
    rows = [replace(row, iban=f"XX{zlib.crc32(row.vendor.encode())}") for row in documents]
    kinds, planted = list(generator.get_kinds().items()), []
    for number, source in enumerate(generator.random.sample([row for row in rows if row.amount > 0], variant_count)):
        label, (plant_rows, expected_flags) = kinds[number % len(kinds)]
        rows += plant_rows(source)
        planted.append((label, len(rows) - 1, expected_flags))
    flags = simulate_rows(server, rows)
    print_heading("Planted variants", "flagged", "of", "%")
    for kind in (*dict(kinds), "All"):
        print_share(
            kind, [bool(flags[index] & expected) for label, index, expected in planted if kind in (label, "All")]
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection", description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument(
        "columns", nargs=4, metavar="HEADER", help="the headers of the date, vendor, document and amount"
    )
    parser.add_argument("--variants", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    documents = read_documents(options.ledger, options.columns)
    with tempfile.TemporaryDirectory() as directory:
        server = Server(Path(directory))
        server.apply(SETUP)
        measure_precision(server, documents)
        measure_recall(server, documents, options.variants, options.seed)


if __name__ == "__main__":
    main()
