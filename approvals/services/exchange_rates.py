"""Select the exchange rate at which a proposal is compared with limits, and convert earlier spending."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from django.db import models

from approvals.models import ExchangeRate, FormerRate, Proposal
from approvals.policy.rates import RateTable
from approvals.policy.schema import Policy
from approvals.services.total_queries import Subtotal
from common.db.statements import Param, PreparedQuery
from sayso.logformat import EXACT_CONTEXT

_FORMER_RATES_QUERY = PreparedQuery(
    lambda: FormerRate.objects.filter(
        base=Param("base"), replaced_at__gt=Param("since", models.DateTimeField)
    ).values_list("currency", "rate")
)


def get_proposal_rates(proposal: Proposal, policy: Policy) -> RateTable:
    """Return the rates of `policy` that apply to `proposal`, without a query.

    They apply if they had not expired when it was proposed, so an expiry does not undo an approval. Its recorded rate
    is a minimum, so a new rate cannot bring it under a limit.
    """
    table, recorded = policy.get_rates(proposal.counted_at), proposal.exchange_rate
    if recorded and recorded.base == table.base and recorded.rate > table.rates.get(recorded.currency, recorded.rate):
        return RateTable(table.base, {**table.rates, recorded.currency: recorded.rate})
    return table


def select_exchange_rate(proposal: Proposal, rates: RateTable) -> ExchangeRate | None:
    """Return the rate in `rates` for the currency of `proposal`, or else its recorded rate for that currency."""
    if rate := rates.rates.get(proposal.currency):
        return ExchangeRate(proposal.currency, rates.base, rate)
    recorded = proposal.exchange_rate
    return recorded if recorded and recorded.currency == proposal.currency else None


def record_former_rates(before: Policy, after: Policy) -> None:
    """Store each rate of `before` that `after` changes or drops."""
    if old := before.exchange_rates:
        new_rates = after.exchange_rates.rates if after.exchange_rates and after.exchange_rates.base == old.base else {}
        FormerRate.objects.bulk_create(
            FormerRate(base=old.base, currency=code, rate=rate)
            for code, rate in old.rates.items()
            if new_rates.get(code) != rate
        )


@dataclass
class Total:
    amount: Decimal = Decimal(0)
    is_incomplete: bool = False  # It omits an unreadable amount.
    unconverted: dict[str, Decimal] = field(default_factory=dict)  # What it omits for lack of a rate, by currency.


@dataclass
class SpendingConverter:
    """Adds up spending since `since`, in such a way that no new rate lowers what it has counted for."""

    policy: Policy
    rates: RateTable
    since: datetime

    def add_subtotals(self, subtotals: Iterable[Subtotal], currency: str) -> Total:
        total = Total()
        for subtotal in subtotals:
            amount = subtotal.amount if subtotal.currency in (currency, "") else self._convert(subtotal, currency)
            if amount is not None:
                total.amount = EXACT_CONTEXT.add(total.amount, amount)
                total.is_incomplete |= bool(subtotal.unreadable_count)
            elif subtotal.amount:
                total.unconverted[subtotal.currency] = total.unconverted.get(subtotal.currency, 0) + subtotal.amount
        return total

    def _convert(self, subtotal: Subtotal, target: str) -> Decimal | None:
        """Convert at the recorded rate, which outlives an expiry; or else at the period's least favourable rates."""
        if not self.policy.exchange_rates:
            return None
        base, source, recorded = self.policy.exchange_rates.base, subtotal.currency, subtotal.exchange_rate
        rates = {}
        if recorded and recorded.base == base:
            rates[source] = recorded.rate
        elif source != base and source in self._period_rates:
            rates[source] = max(self._period_rates[source])
        if target != base and target in self._period_rates:
            rates[target] = min(self._period_rates[target])
        return RateTable(base, rates).convert_amount(subtotal.amount, source, target)

    @cached_property
    def _period_rates(self) -> dict[str, list[Decimal]]:
        """Return the valid rates and those that were replaced in the period; or nothing, if no rate is valid."""
        rates = {code: [rate] for code, rate in self.rates.rates.items()}
        for code, rate in _FORMER_RATES_QUERY.fetch_rows(base=self.rates.base, since=self.since) if rates else ():
            rates.setdefault(code, []).append(rate)
        return rates
