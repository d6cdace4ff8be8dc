"""Evaluate a `total` or `count` condition, once for each group of its scope to which the proposal adds."""

from decimal import Decimal
from typing import NamedTuple

from approvals.policy.facts import AggregateWindow, PolicyFacts
from approvals.policy.groups import ARGUMENT_PREFIX, COST_CENTRE_SCOPE, MISSING_GROUP
from approvals.policy.matching import COMPARISON_FUNCTIONS
from approvals.policy.schema import Budget, Condition
from approvals.policy.values import EvaluationError
from sayso.logformat import EXACT_CONTEXT


class Measurement(NamedTuple):
    """One group's total, in the currency of `window`, or its count."""

    window: AggregateWindow
    prior: Decimal
    own: Decimal
    threshold: Decimal

    @property
    def value(self) -> Decimal:
        return EXACT_CONTEXT.add(self.prior, self.own)


def list_cost_centre_conditions(budget: Budget) -> list[Condition]:
    return [condition.model_copy(update={"per": COST_CENTRE_SCOPE}) for condition in budget.conditions]


def measure_group(condition: Condition, facts: PolicyFacts, group: str) -> Measurement:
    """Return what `condition` compares for `group`. Raise EvaluationError if that is indeterminate."""
    if condition.field == "total" and facts.amount is None:
        raise facts.amount_error or EvaluationError("missing")
    if group == MISSING_GROUP:
        if condition.per and condition.per.startswith(ARGUMENT_PREFIX):
            raise EvaluationError("no_argument", condition.per.removeprefix(ARGUMENT_PREFIX))
        raise EvaluationError(f"no_{condition.per}")
    own, threshold, currency = Decimal(1), condition.value, ""
    if condition.op == "is set":
        threshold = Decimal(0)
    elif condition.field == "total":
        share = facts.get_shares(condition.per)[group]
        own, threshold = facts.rates.convert_for_limit(share, facts.currency, condition.value)
        currency = facts.rates.select_limit_currency(facts.currency, condition.value) or ""
    assert condition.within
    window = AggregateWindow(condition.field, condition.within, condition.per, condition.across, group, currency)
    return Measurement(window, facts.prior_aggregates.get(window, Decimal(0)), own, threshold)


def match_group(condition: Condition, facts: PolicyFacts, group: str) -> Measurement | None:
    """Return the measurement of `group` if it satisfies `condition`."""
    measurement = measure_group(condition, facts, group)
    if condition.op == "is set":
        return None if condition.value is False else measurement
    if measurement.window in facts.incomplete_windows and measurement.value <= measurement.threshold:
        raise EvaluationError("earlier_unreadable")  # The unreadable amount could exceed the threshold.
    return measurement if COMPARISON_FUNCTIONS[condition.op](measurement.value, measurement.threshold) else None


def match_aggregate(condition: Condition, facts: PolicyFacts, *, every_part: bool = False) -> Measurement | None:
    """Return the first group that satisfies `condition`. With `every_part`, raise EvaluationError unless all do."""
    results, errors = [], []
    for group in facts.get_shares(condition.per):
        try:
            results.append(match_group(condition, facts, group))
        except EvaluationError as error:
            errors.append(error)
    match = next(filter(None, results), None)
    if errors and (every_part or not match):
        raise errors[0]
    if every_part and match and not all(results):
        raise EvaluationError("partial_match")
    return match
