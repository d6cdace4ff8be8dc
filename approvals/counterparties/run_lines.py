"""Compare the lines of one payment run with each other, in memory."""

from collections import defaultdict
from collections.abc import Iterator

from approvals.counterparties.queries import MAX_CANDIDATES
from approvals.models import Flag, PaymentLine


class EarlierRunLines:
    """The lines that have been checked so far."""

    def __init__(self) -> None:
        self._by_invoice_key: dict[object, list[PaymentLine]] = defaultdict(list)
        self._accounts_by_counterparty: dict[str, set[str]] = defaultdict(set)
        self._counterparties_by_account: dict[str, set[str]] = defaultdict(set)

    def add_line(self, line: PaymentLine) -> None:
        for key in _list_invoice_keys(line):
            self._by_invoice_key[key].append(line)
        if line.counterparty_id and line.account_key:
            self._accounts_by_counterparty[line.counterparty_id].add(line.account_key)
            self._counterparties_by_account[line.account_key].add(line.counterparty_id)

    def list_candidates(self, line: PaymentLine) -> list[PaymentLine]:
        """Return the lines that may be the same invoice as `line`."""
        return [other for key in _list_invoice_keys(line) for other in self._by_invoice_key[key][-MAX_CANDIDATES:]]

    def iter_account_flags(self, line: PaymentLine) -> Iterator[Flag]:
        """Yield the flags of a `line` whose account is not known."""
        if not (line.counterparty_id and line.account_key):
            return
        if self._accounts_by_counterparty[line.counterparty_id] - {line.account_key}:
            yield Flag("account_changed", line=line.index)
        if other_ids := self._counterparties_by_account[line.account_key] - {line.counterparty_id}:
            yield Flag("shared_account", line=line.index, counterparty=min(other_ids))


def _list_invoice_keys(line: PaymentLine) -> list[tuple[object, ...]]:
    """Return a key for each pair of the line's counterparty, reference and amount."""
    counterparty, reference, amount = line.counterparty_id, line.lookup_key, line.amount
    return [
        pair for pair in [(counterparty, reference), (counterparty, amount), (reference, amount)] if None not in pair
    ]
