"""Find payments that pass a threshold of the rules only because they are made in parts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from approvals.counterparties import queries
from approvals.models import Flag, PaymentLine
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Action, Policy
from approvals.policy.thresholds import Threshold, find_highest_figure, list_thresholds
from common.db.fields import MAGNITUDE_DECIMAL_PLACES

SPLIT_WINDOW = timedelta(days=7)
UNREVIEWED_LIMIT_FACTOR = 5
INITIAL_ROW_LIMIT, ROW_LIMIT_FACTOR = 100, 4

RecentPayment = tuple[str, int | None, int | None]  # Its currency, `magnitude` and `run_magnitude`.


def find_splits(
    policy: Policy, action: Action, facts: PolicyFacts, lines: Sequence[tuple[PaymentLine, Mapping[str, object]]]
) -> list[Flag]:
    """Return a flag for each counterparty that is paid in parts. `lines` pairs each line with its query parameters."""
    if not (thresholds := list_thresholds(action, facts)):
        return []
    get_ceiling = partial(find_highest_figure, policy, action, facts)
    groups = defaultdict(list)
    for line, params in lines:
        if line.counterparty_id and line.amount:
            groups[line.counterparty_id, line.is_credit].append((line, params))
    flags = []
    for (line, params), *others in groups.values():
        amount = sum((abs(other.amount or Decimal(0)) for other, _params in others), abs(line.amount or Decimal(0)))
        if flag := _find_split(amount, thresholds, get_ceiling, params):
            flags.append(replace(flag, line=line.index))
    return flags


def _find_split(
    amount: Decimal, thresholds: Sequence[Threshold], get_ceiling: Callable[[], Decimal], params: Mapping[str, object]
) -> Flag | None:
    """Return the flag for `amount`. Every total above `get_ceiling()` has the same route."""
    for threshold in (threshold for threshold in reversed(thresholds) if amount * 2 >= threshold.amount):
        for payments, is_complete in _iter_recent_payments(params):
            if _has_other_part(payments, threshold):
                total = amount + _add_rows(((currency, own) for currency, own, _run in payments), threshold)
                if threshold.is_crossed_by(total) and (is_complete or total > get_ceiling()):
                    return Flag("split", threshold=threshold.amount, total=total, is_minimum=not is_complete)
    if limit := next((threshold for threshold in thresholds if threshold.is_allow_limit), None):
        total = amount + _add_rows(queries.UNREVIEWED_TOTALS.fetch_rows(**params), limit)
        if total > limit.amount * UNREVIEWED_LIMIT_FACTOR:
            return Flag("split", threshold=limit.amount, total=total)
    return None


def _iter_recent_payments(params: Mapping[str, object]) -> Iterator[tuple[list[RecentPayment], bool]]:
    """Yield ever more of the window's latest payments, each time with whether they are all of them."""
    limit, is_complete = INITIAL_ROW_LIMIT, False
    while not is_complete:
        payments = queries.prepare_recent_payments(limit).fetch_rows(**params)
        is_complete, limit = len(payments) < limit, limit * ROW_LIMIT_FACTOR
        yield payments, is_complete


def _has_other_part(payments: list[RecentPayment], threshold: Threshold) -> bool:
    """Return whether one of `payments` is at least half of `threshold`, and did not cross it alone."""
    parts = (_convert_magnitude(run or own or 0, currency, threshold) for currency, own, run in payments)
    return any(threshold.amount / 2 <= part <= threshold.amount for part in parts)


def _add_rows(rows: Iterable[tuple[str, float | None]], threshold: Threshold) -> Decimal:
    """Return the sum of the (currency, magnitude) `rows`, in the currency of `threshold`."""
    totals: Counter[str] = Counter()
    for currency, magnitude in rows:
        totals[currency] += round(magnitude or 0)
    return sum((_convert_magnitude(total, currency, threshold) for currency, total in totals.items()), Decimal(0))


def _convert_magnitude(magnitude: int, currency: str, threshold: Threshold) -> Decimal:
    return threshold.convert_amount(Decimal(magnitude).scaleb(-MAGNITUDE_DECIMAL_PLACES), currency)
