"""The results of a simulation: the workload, and a CSV file with a line for each row of the ledger."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from approvals.ledgers.reading import LedgerRow
from approvals.policy.evaluation import OUTCOMES_BY_STRICTNESS
from audit.exports.text_formats import escape_cell

CSV_COLUMNS = (
    *("row", "outcome", "flags", "date", "counterparty", "amount", "currency", "reference"),
    *("earlier_row", "earlier_payment", "queues", "rules", "file_row"),
)


@dataclass(frozen=True, slots=True)
class RaisedFlag:
    name: str
    earlier_row: LedgerRow | None = None
    earlier_payment: str = ""  # If the earlier payment is a stored one: its proposal's id, or "imported".


@dataclass(frozen=True, slots=True)
class SimulatedRow:
    row: LedgerRow
    outcome: str
    flags: tuple[RaisedFlag, ...]
    steps: tuple[tuple[str, int], ...]  # The queue and quorum of each review step.
    rules: tuple[str, ...]


@dataclass(frozen=True)
class Workload:
    row_count: int
    rows_by_outcome: dict[str, int]
    rows_by_queue: dict[str, int]
    decisions_by_queue: dict[str, int]
    rows_by_flag: dict[str, int]


def count_workload(results: Sequence[SimulatedRow]) -> Workload:
    outcomes = Counter(result.outcome for result in results)
    queues = Counter(queue for result in results for queue in dict(result.steps))
    decisions: Counter[str] = Counter()
    for queue, quorum in (step for result in results for step in result.steps):
        decisions[queue] += quorum
    flags = Counter(flag.name for result in results for flag in result.flags)
    rows_by_outcome: dict[str, int] = {name: outcomes[name] for name in OUTCOMES_BY_STRICTNESS if outcomes[name]}
    return Workload(len(results), rows_by_outcome, dict(queues.most_common()), decisions, dict(flags.most_common()))


def build_csv(results: Sequence[SimulatedRow]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(CSV_COLUMNS)
    writer.writerows(map(_build_cells, results))
    return buffer.getvalue().encode("utf-8-sig")  # Without the byte order mark, Excel does not read UTF-8.


def _build_cells(result: SimulatedRow) -> list[object]:
    row, payment = result.row, result.row.payment
    return [
        row.index,
        result.outcome,
        "; ".join(flag.name for flag in result.flags),
        row.date.isoformat(),
        escape_cell(", ".join(filter(None, payment.counterparty))),
        "" if payment.amount is None else f"{payment.amount:f}",
        payment.currency,
        escape_cell(payment.reference),
        next((flag.earlier_row.index for flag in result.flags if flag.earlier_row), ""),
        next((flag.earlier_payment for flag in result.flags if flag.earlier_payment), ""),
        escape_cell("; ".join(queue for queue, _quorum in result.steps)),
        escape_cell("; ".join(result.rules)),
        row.number,
    ]
