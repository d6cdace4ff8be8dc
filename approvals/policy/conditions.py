"""Evaluate one condition. An indeterminate condition raises EvaluationError."""

from decimal import Decimal

from approvals.policy.facts import AggregateWindow, PolicyFacts
from approvals.policy.matching import COMPARISON_FUNCTIONS
from approvals.policy.parts import evaluate_argument, evaluate_names
from approvals.policy.schema import Condition
from approvals.policy.values import EvaluationError, parse_number


def evaluate_condition(condition: Condition, facts: PolicyFacts, *, every_part: bool = False) -> bool:
    """Evaluate `condition`. With `every_part`, a value that satisfies it only in part raises EvaluationError."""
    if condition.field.startswith("arguments."):
        return evaluate_argument(condition, facts, every_part=every_part)
    if condition.op == "is set":
        return _is_present(condition, facts) == (condition.value is not False)
    match condition.field:
        case "amount" | "total":
            amount = compute_compared_value(condition, facts)
            if facts.currency not in condition.value:
                raise EvaluationError("other_currency", facts.currency)
            threshold = condition.value[facts.currency]
            is_incomplete = condition.within and AggregateWindow.from_condition(condition) in facts.incomplete_windows
            if is_incomplete and amount <= threshold:
                raise EvaluationError("earlier_unreadable")  # The unreadable amount could exceed the threshold.
            return COMPARISON_FUNCTIONS[condition.op](amount, threshold)
        case "count":
            return COMPARISON_FUNCTIONS[condition.op](compute_compared_value(condition, facts), condition.value)
        case "confidence":
            return COMPARISON_FUNCTIONS[condition.op](parse_number(facts.confidence), condition.value)
        case "new_counterparty":
            if not facts.counterparty:
                raise EvaluationError("no_counterparty")
            is_new = any(flag.name == "new_counterparty" for flag in facts.flags)
            return COMPARISON_FUNCTIONS[condition.op](is_new, condition.value)
        case "agent":
            return evaluate_names(condition, [facts.agent])
    result = evaluate_names(condition, facts.requested_by)
    if result != evaluate_names(condition, [*facts.requested_by, *facts.possible_requester_names]):
        raise EvaluationError("uncertain_requester", facts.requested_by[0])
    return result


def compute_compared_value(condition: Condition, facts: PolicyFacts) -> Decimal:
    """Return the amount, total or count that `condition` compares, including this proposal."""
    if condition.field == "count":
        own_value = Decimal(1)
    elif facts.amount is None:
        raise facts.amount_error or EvaluationError("missing")
    else:
        own_value = facts.gross_amount
    if condition.field == "amount":
        return facts.routed_amount or own_value
    if not facts.has_scope_value(condition.per):
        raise EvaluationError(f"no_{condition.per}")
    return own_value + facts.prior_aggregates.get(AggregateWindow.from_condition(condition), 0)


def _is_present(condition: Condition, facts: PolicyFacts) -> bool:
    match condition.field:
        case "amount" | "total" | "count":
            compute_compared_value(condition, facts)  # An unreadable amount is indeterminate, not absent.
            return True
        case "confidence":
            return facts.confidence is not None
    return bool(getattr(facts, condition.field))
