import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from approvals.ledgers.report import Workload, build_csv, count_workload
from approvals.ledgers.simulation import simulate_ledger
from approvals.management.ledgers import LedgerCommand
from sayso.progress import Progress


class Command(LedgerCommand):
    help = "Evaluate a ledger under the policy in force, as if every review were approved. Nothing is stored."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--output", "-o", metavar="FILE", help="a CSV file of every row; - for standard output")

    def handle(self, *, output: str | None, **options: Any) -> None:
        path = Path(output).expanduser() if output and output != "-" else None
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise CommandError(f"Cannot write {output}: name a file in a directory that exists.")
        if path and path.resolve() == Path(options["file"]).resolve():
            raise CommandError(f"--output would overwrite the ledger {output}. Name another file.")
        ledger = self.load_ledger(options)
        with Progress("Simulating", unit="rows") as progress:
            results = simulate_ledger(ledger=ledger, progress=progress)
        summary = "\n".join(_iter_workload_lines(count_workload(results)))
        if output == "-":
            sys.stdout.buffer.write(build_csv(results))
            self.stderr.write(summary, style_func=str)
            return
        self.stdout.write(summary)
        if path:
            try:
                path.write_bytes(build_csv(results))
            except OSError as error:
                raise CommandError(f"Cannot write {output}: {error.strerror}.") from None


def _iter_workload_lines(workload: Workload) -> Iterator[str]:
    yield f"Rows evaluated: {workload.row_count:,}. Nothing was stored."
    sections = {"Outcomes": workload.rows_by_outcome, "Queues": workload.rows_by_queue, "Flags": workload.rows_by_flag}
    for title, counts in sections.items():
        yield f"{title}:" if counts else f"{title}: none"
        for name, count in counts.items():
            decisions = f"  decisions: {workload.decisions_by_queue[name]:,}" if title == "Queues" else ""
            yield f"  {name:<24}{count:>8,}{count / workload.row_count:>8.1%}{decisions}"
