"""Find rules that can never determine an outcome."""

from decimal import Decimal
from itertools import product

from approvals.policy.evaluation import OUTCOMES_BY_STRICTNESS
from approvals.policy.matching import COMPARISON_FUNCTIONS
from approvals.policy.schema import Action, Condition, Rule


def is_ineffective(rule: Rule, action: Action) -> bool:
    """Return whether `rule` notifies or holds only proposals that the action's default sends to review."""
    if rule.then not in ("notify", "hold") or rule.overrides_risk or not action.is_reviewed_by_default:
        return False
    return not any(
        other.is_loosening
        and OUTCOMES_BY_STRICTNESS.index(other.then) <= OUTCOMES_BY_STRICTNESS.index(rule.then)
        and not any(_are_exclusive(first, second) for first, second in product(rule.when, other.when))
        for other in action.rules
    )


def _are_exclusive(first: Condition, second: Condition) -> bool:
    """Return True if no single value satisfies both conditions, and False if one might."""
    if any(getattr(first, name) != getattr(second, name) for name in ("field", "within", "per", "across")):
        return False
    if first.op == second.op == "is set":
        return first.value != second.value
    are_comparisons = {first.op, second.op} <= COMPARISON_FUNCTIONS.keys()
    if are_comparisons and isinstance(first.value, dict):
        return all(
            code in first.value and _are_ranges_disjoint(first.op, first.value[code], second.op, bound)
            for code, bound in second.value.items()
        )
    if are_comparisons and {type(first.value), type(second.value)} <= {int, Decimal}:
        return _are_ranges_disjoint(first.op, first.value, second.op, second.value)
    for positive, other in ((first, second), (second, first)):
        if positive.op in ("==", "in") and other.op in ("==", "in", "!=", "not in"):
            values, other_values = set(positive.operands), set(other.operands)
            return values.isdisjoint(other_values) if other.op in ("==", "in") else values <= other_values
    return False


def _are_ranges_disjoint(first_op: str, first_bound: Decimal, second_op: str, second_bound: Decimal) -> bool:
    low, high = sorted([Decimal(first_bound), Decimal(second_bound)])
    samples = (low - 1, low, (low + high) / 2, high, high + 1)
    compare_first, compare_second = COMPARISON_FUNCTIONS[first_op], COMPARISON_FUNCTIONS[second_op]
    return not any(compare_first(sample, first_bound) and compare_second(sample, second_bound) for sample in samples)
