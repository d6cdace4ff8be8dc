"""Build the payment lines of a ledger's rows, and find those that are already stored."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from approvals import digests
from approvals.counterparties import lines as payment_lines
from approvals.ledgers.reading import Ledger, LedgerRow, get_payment_time
from approvals.models import PaymentLine, State, TotalEntry
from approvals.policy.schema import Policy
from approvals.policy.values import normalize_name
from approvals.services import total_entries
from audit.masking.mask import Mask

BATCH_SIZE = 900  # Below SQLite's limit on parameters.
ProgressCallback = Callable[[int, int], object]


def ignore_progress(completed: int, total: int) -> None:
    pass


def iter_matching(queryset: QuerySet[Any, Any], field: str, values: Iterable[object]) -> Iterator[Any]:
    """Yield the rows of `queryset` whose `field` is one of `values`, of which there may be any number."""
    distinct = [value for value in set(values) if value is not None]
    for start in range(0, len(distinct), BATCH_SIZE):
        yield from queryset.filter(**{f"{field}__in": distinct[start : start + BATCH_SIZE]})


def build_ledger_lines(ledger: Ledger, progress: ProgressCallback = ignore_progress) -> list[PaymentLine]:
    """Return an unsaved line with an `import_key` for each row of `ledger`, without a query."""
    action, result = ledger.action, []
    occurrences: Counter[tuple[object, ...]] = Counter()
    for row in ledger.rows:
        mask = Mask(action.sensitive, [row.arguments])
        for line in payment_lines.build_lines(action, row.arguments, [row.payment], mask):
            identity = _get_identity(row, line)
            occurrences[identity] += 1  # Identical rows in one file are separate payments.
            line.import_key = digests.compute_keyed_digest("import", *identity, occurrences[identity])
            line.counted_at = get_payment_time(row.date)
            line.arguments = _get_stored_arguments(ledger, row, mask)
            result.append(line)
        progress(row.index, len(ledger.rows))
    return result


def build_ledger_entries(ledger: Ledger, lines: Sequence[PaymentLine], policy: Policy) -> list[TotalEntry]:
    """Return the unsaved total entries of all `lines` of `ledger`, from arguments that still have their account."""
    if not total_entries.get_entry_scopes(policy, ledger.action):
        return []
    complete_lines = [copy.copy(line) for line in lines]
    for line, row in zip(complete_lines, ledger.rows, strict=False):
        line.arguments = row.arguments
    return list(total_entries.build_imported_entries(policy, ledger.action, complete_lines))


def _get_stored_arguments(ledger: Ledger, row: LedgerRow, mask: Mask) -> dict[str, Any]:
    """Return the masked arguments of `row`, without its account or any column that the action does not name."""
    arguments = mask.mask_arguments(row.arguments) if mask.has_secrets else row.arguments
    arguments = {name: value for name, value in arguments.items() if name not in ledger.unlisted_headers}
    return _omit_path(arguments, row.payment.account_path.split("."))


def _omit_path(value: Any, segments: list[str]) -> Any:
    first, *rest = segments
    if isinstance(value, list) and rest:
        return [_omit_path(item, rest) for item in value]
    if not (isinstance(value, dict) and first in value):
        return value
    others = {name: item for name, item in value.items() if name != first}
    return others | {first: _omit_path(value[first], rest)} if rest else others


def _get_identity(row: LedgerRow, line: PaymentLine) -> tuple[object, ...]:
    """Return what identifies a payment in any export. A spreadsheet may drop the zeros around a number."""
    reference = normalize_name(row.payment.reference).lstrip("0")
    return line.action, row.date.isoformat(), line.name_key, line.magnitude, line.is_credit, line.currency, reference


def find_stored_copies(lines: Sequence[PaymentLine], *, only_paid: bool = False) -> dict[int, int]:
    """Map the position of each of `lines` that is already stored to the id of its copy.

    A copy is the same imported row, or else a live proposal's line with the same date, name, amount and reference.
    With `only_paid`, that proposal must have been paid: any other may yet be rejected or fail.
    """
    if not lines:
        return {}
    imported = PaymentLine.objects.values_list("import_key", "id")
    ids_by_key = dict(iter_matching(imported, "import_key", (line.import_key for line in lines)))
    times, margin = [line.counted_at for line in lines], timedelta(days=1)
    proposed = PaymentLine.objects.filter(
        proposal__action=lines[0].action,
        proposal__counted_at__range=(min(times) - margin, max(times) + margin),
        is_live=True,
        is_payment=True,
    )
    if only_paid:
        proposed = proposed.filter(proposal__state__in=[State.SUCCEEDED, State.TAKEN_OVER])
    ids_by_content = defaultdict(list)
    fields = ("name_key", "magnitude", "is_credit", "currency", "reference_key")
    for line_id, counted_at, *content in proposed.order_by("-counted_at").values_list("id", "counted_at", *fields):
        ids_by_content[_get_date(counted_at), *content].append(line_id)
    copies = {}
    for position, line in enumerate(lines):
        if line.import_key in ids_by_key:
            copies[position] = ids_by_key[line.import_key]
        elif ids := ids_by_content.get((line.counted_at.date(), *(getattr(line, name) for name in fields))):
            copies[position] = ids.pop()
    return copies


def _get_date(moment: datetime) -> date:
    return timezone.localdate(moment, timezone.get_default_timezone())
