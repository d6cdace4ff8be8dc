"""What a proposal's history says about it, stored with the proposal."""

from collections.abc import Iterable
from decimal import Decimal

import msgspec

DUPLICATE_FLAGS = ("duplicate", "possible_duplicate")


class Flag(msgspec.Struct, frozen=True):
    # One of DUPLICATE_FLAGS, or account_changed, shared_account, split, repeat, restored or new_counterparty.
    name: str
    earlier: str | None = None  # The id of the proposal that caused it; in a payment run, possibly its own.
    line: int = 0  # The index of the line that raised it.
    earlier_line: int = 0
    imported: str | None = None  # The `import_key` of the payment that caused it.
    counterparty: str | None = None  # The id of the other counterparty of a shared account.
    threshold: Decimal | None = None  # What a split crosses, in the proposal's currency.
    total: Decimal | None = None  # Of a split's parts.
    is_minimum: bool = False  # `total` is already above every limit, and omits older parts.

    @property
    def is_warning(self) -> bool:
        """Return whether an approver must look at the proposal on its own, and give a comment."""
        return self.name != "new_counterparty"


def has_new_warning(flags: Iterable[Flag], reviewed_flags: Iterable[Flag]) -> bool:
    reviewed = {(flag.name, flag.line, flag.imported) for flag in reviewed_flags}
    return any(flag.is_warning and (flag.name, flag.line, flag.imported) not in reviewed for flag in flags)
