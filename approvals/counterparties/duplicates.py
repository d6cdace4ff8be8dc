"""Find the earlier payment that a line duplicates, or may duplicate."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from approvals import digests
from approvals.counterparties import references
from approvals.models import DuplicateDismissal, Flag, PaymentLine
from approvals.policy.values import normalize_name

MISSING_REFERENCE_WINDOW = timedelta(days=60)
NO_REFERENCES_WINDOW = timedelta(days=7)


@dataclass
class DuplicateFinder:
    line: PaymentLine
    candidates: Sequence[PaymentLine]
    action_reference_key: str  # The digest that a line which 0.1.0 erased has for the same reference.
    is_run_line: bool

    def find_flag(self) -> Flag | None:
        """Return the strongest flag that a candidate raises, unless a reviewer dismissed that pair."""
        flags = [_build_flag(self.line, name, other) for other in self.candidates if (name := self._classify(other))]
        return next(iter(exclude_dismissed(self.line, sorted(flags, key=lambda flag: flag.name))), None)

    def _classify(self, other: PaymentLine) -> str | None:
        line, is_twin = self.line, self._is_twin(other)
        if line.is_credit != other.is_credit:  # A credit note may follow its invoice, but must not be paid as one.
            is_credit_paid = other.is_credit and is_twin and line.reference_key == other.reference_key
            return "possible_duplicate" if is_credit_paid else None
        if self._has_same_reference(other):
            return "duplicate"
        return "possible_duplicate" if is_twin and self._has_variant_reference(other) else None

    def _is_twin(self, other: PaymentLine) -> bool:
        own_values = self.line.counterparty_id, self.line.magnitude
        return None not in own_values and own_values == (other.counterparty_id, other.magnitude)

    def _has_same_reference(self, other: PaymentLine) -> bool:
        line = self.line
        if other.reference_key and other.reference_key in (line.reference_key, self.action_reference_key):
            return True
        if not line.reference or normalize_name(line.reference) != normalize_name(other.reference):
            return False
        return other.magnitude == line.magnitude or references.is_repunctuated(line.reference, other.reference)

    def _has_variant_reference(self, other: PaymentLine) -> bool:
        line, age = self.line, abs(self.line.counted_at - other.counted_at)
        if not (line.reference_key or other.reference_key):
            # The arguments of two single payments of one action tell them apart, and `history` compares those.
            is_comparable = other.action == line.action and not (
                other.import_key or other.run_magnitude or self.is_run_line
            )
            return age < NO_REFERENCES_WINDOW and not is_comparable
        if not (line.reference_key and other.reference_key):
            return age < MISSING_REFERENCE_WINDOW
        if not (line.reference and other.reference):
            return line.variant_key == other.variant_key
        if references.are_different_periods(line.reference, other.reference):
            return False
        is_typo = references.is_mistyped(line.reference, other.reference) and not self._continues_series
        return is_typo or references.is_affixed(line.reference, other.reference)

    @cached_property
    def _continues_series(self) -> bool:
        twin_references = [other.reference for other in self.candidates if self._is_twin(other)]
        return references.continues_series(self.line.reference, twin_references)


def exclude_dismissed(line: PaymentLine, flags: Sequence[Flag]) -> list[Flag]:
    keys = [compute_pair_key(line, flag) for flag in flags]
    dismissed = set(DuplicateDismissal.objects.filter(key__in=keys).values_list("key", flat=True)) if keys else ()
    return [flag for key, flag in zip(keys, flags, strict=True) if key not in dismissed]


def compute_pair_key(line: PaymentLine, flag: Flag) -> str:
    """Return a digest of the content of `line` and the identity of the earlier payment in `flag`.

    The same payment, sent again under a new key, has the same digest; but it is still a duplicate of its first copy.
    """
    content = line.name_key, line.reference_key, line.magnitude, line.currency, line.account_key
    return digests.compute_keyed_digest("pair", content, flag.earlier, flag.earlier_line, flag.imported)


def _build_flag(line: PaymentLine, name: str, earlier: PaymentLine) -> Flag:
    if earlier.import_key:
        return Flag(name, line=line.index, imported=earlier.import_key)
    return Flag(name, str(earlier.proposal_id), line=line.index, earlier_line=earlier.index)
