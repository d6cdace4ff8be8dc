"""Convert amounts between currencies, and compare an amount with a limit that has a figure per currency."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import ROUND_UP, Decimal

from approvals.policy.values import EvaluationError
from common.db.fields import MAGNITUDE_DECIMAL_PLACES
from sayso.logformat import EXACT_CONTEXT

_QUOTIENT_PRECISION = Decimal(1).scaleb(-MAGNITUDE_DECIMAL_PLACES)


@dataclass(frozen=True)
class RateTable:
    """Valid exchange rates. The default instance has none, so it compares only amounts of the same currency."""

    base: str = ""
    rates: Mapping[str, Decimal] = field(default_factory=dict)  # Units of `base` for one unit of each other currency.

    def get_rate(self, currency: str) -> Decimal | None:
        return Decimal(1) if currency and currency == self.base else self.rates.get(currency)

    def convert_amount(self, amount: Decimal, source: str, target: str) -> Decimal | None:
        """Return `amount` of the currency `source` in the currency `target`, or None if either has no rate.

        The result is exact if `target` is `source` or the base. Otherwise it is rounded away from zero.
        """
        if source == target:
            return amount
        source_rate, target_rate = self.get_rate(source), self.get_rate(target)
        if source_rate is None or target_rate is None:
            return None
        base_amount = EXACT_CONTEXT.multiply(amount, source_rate)
        if target == self.base:
            return base_amount
        return EXACT_CONTEXT.divide(base_amount, target_rate).quantize(_QUOTIENT_PRECISION, ROUND_UP, EXACT_CONTEXT)

    def select_limit_currency(self, currency: str, limit: Mapping[str, Decimal]) -> str | None:
        """Return the key of `limit` that applies to `currency`: itself, or else the base. None if neither does."""
        if currency in limit:
            return currency
        return self.base if currency in self.rates and self.base in limit else None

    def convert_for_limit(
        self, amount: Decimal, currency: str, limit: Mapping[str, Decimal]
    ) -> tuple[Decimal, Decimal]:
        """Return `abs(amount)` and the figure of `limit` that applies to it, both in the currency of that figure.

        Raise EvaluationError if no figure applies to `currency`.
        """
        target = self.select_limit_currency(currency, limit)
        if target is None or (converted := self.convert_amount(amount.copy_abs(), currency, target)) is None:
            raise EvaluationError("other_currency", currency)
        return converted, limit[target]

    def exceeds_limit(self, amount: Decimal | None, currency: str, limit: Mapping[str, Decimal]) -> bool:
        """Return whether `abs(amount)` is above `limit`. An amount that is None or not comparable exceeds it."""
        if amount is None or not self.select_limit_currency(currency, limit):
            return True
        converted, threshold = self.convert_for_limit(amount, currency, limit)
        return converted > threshold


NO_RATES = RateTable()
