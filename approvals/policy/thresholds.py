"""The amounts above which an action's rules become stricter for one call. Split detection watches these."""

from dataclasses import dataclass
from decimal import Decimal

from approvals.policy.evaluation import OUTCOMES_BY_STRICTNESS, get_amount_above, route_amount
from approvals.policy.facts import PolicyFacts
from approvals.policy.rates import RateTable
from approvals.policy.schema import ORDERING_OPERATORS, Action, Policy

_REVIEW_STRICTNESS = OUTCOMES_BY_STRICTNESS.index("review")


@dataclass(frozen=True)
class Threshold:
    amount: Decimal
    currency: str  # The call's.
    rates: RateTable
    amounts_by_currency: dict[str, Decimal]
    is_exclusive: bool  # The stricter rule begins at `amount` itself.
    is_allow_limit: bool  # The call passes without a person, and would not above it.

    def is_crossed_by(self, total: Decimal) -> bool:
        return total >= self.amount if self.is_exclusive else total > self.amount

    def convert_amount(self, amount: Decimal, currency: str) -> Decimal:
        """Return `amount` in the call's currency: at its rate, as the same share of the threshold, or at face value."""
        if (converted := self.rates.convert_amount(amount, currency, self.currency)) is not None:
            return converted
        other_threshold = self.amounts_by_currency.get(currency)
        return amount * self.amount / other_threshold if other_threshold else amount


def list_thresholds(action: Action, facts: PolicyFacts) -> list[Threshold]:
    """Return, in ascending order, each threshold above which the call would be routed more strictly."""
    if facts.amount is None:
        return []
    conditions = [
        (condition, amount)
        for condition in action.conditions
        if condition.field == "amount" and condition.op in ORDERING_OPERATORS
        if (amount := _convert_figure(condition.value, facts)) is not None and amount >= facts.gross_amount
    ]
    if not conditions:
        return []
    own_strictness, own_steps = route_amount(action, facts, facts.gross_amount)
    if facts.required_review_before and not facts.was_split:  # Lowering a reviewed amount evades no review.
        own_strictness, own_steps = max(own_strictness, _REVIEW_STRICTNESS), {action.queue: 1, **own_steps}
    thresholds = []
    for condition, amount in conditions:
        is_exclusive = condition.op in ("<", ">=")
        strictness, steps = route_amount(action, facts, get_amount_above(amount))
        is_rerouted = any(quorum > own_steps.get(step, 0) for step, quorum in steps.items())
        if strictness > own_strictness or is_rerouted:
            is_allow_limit = own_strictness < _REVIEW_STRICTNESS <= strictness
            thresholds.append(
                Threshold(amount, facts.currency, facts.rates, condition.value, is_exclusive, is_allow_limit)
            )
    return sorted(thresholds, key=lambda threshold: threshold.amount)


def find_highest_figure(policy: Policy, action: Action, facts: PolicyFacts) -> Decimal:
    """Return the highest figure on which the call's route can depend, in its currency."""
    figures = [
        condition.value for condition in action.conditions if condition.field == "amount" and condition.op != "is set"
    ]
    figures += [limit for queue in policy.queues for limit in (queue.limit, queue.reauthenticate_above) if limit]
    return max(_convert_figure(figure, facts) or Decimal(0) for figure in figures)


def _convert_figure(figure: dict[str, Decimal], facts: PolicyFacts) -> Decimal | None:
    """Return the value in `figure` that applies to the call, in the call's currency."""
    code = facts.rates.select_limit_currency(facts.currency, figure)
    return facts.rates.convert_amount(figure[code], code, facts.currency) if code else None
