"""Evaluate an action's rules, without queries. The strictest outcome wins; an indeterminate condition fails closed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain, islice
from typing import Any

from approvals.policy.aggregates import Measurement, list_cost_centre_conditions, match_aggregate, match_group
from approvals.policy.conditions import evaluate_condition
from approvals.policy.durations import Timeout, get_nominal_length
from approvals.policy.facts import PolicyFacts
from approvals.policy.groups import ARGUMENT_PREFIX
from approvals.policy.payments import MAX_LINES
from approvals.policy.schema import APPROVER_STEP_PREFIX, Action, Condition, PolicyOutcome, ReviewStep, Rule
from approvals.policy.values import EvaluationError

OUTCOMES_BY_STRICTNESS: list[PolicyOutcome] = ["allow", "notify", "hold", "review", "deny"]

# A denial is final. These evaluation errors are not defects of the proposal, so it is reviewed instead.
REVIEWABLE_ERROR_CODES = {"earlier_unreadable", "substitution", "too_many_parts"}
MAX_COST_CENTRE_REASONS = 10  # Of one kind, for a payment run.

Reason = dict[str, Any]


@dataclass(frozen=True)
class EvaluationResult:
    outcome: PolicyOutcome
    steps: tuple[ReviewStep, ...]
    hold_for: Timeout | None
    rules: tuple[str, ...]  # Every rule that applied.
    reasons: tuple[Reason, ...]  # What produced the outcome; see `reasons.describe_reason`.
    steps_from_rules: bool  # False if the review is only the action's fallback.
    required_steps: tuple[ReviewStep, ...] = ()  # `steps`, without one that only an earlier review adds.


@dataclass(frozen=True)
class OutcomeCandidate:
    outcome: PolicyOutcome
    reason: Reason
    rule: Rule | None = None

    @property
    def is_certain(self) -> bool:
        return not self.reason.get("doubts")


def evaluate_action(action: Action, facts: PolicyFacts) -> EvaluationResult:
    defaults, matches = _match_rules(action, facts)
    forced_reviews = _get_forced_reviews(action, facts)
    matches += _route_splits(action, facts)
    candidates = [*defaults, *matches, *forced_reviews]
    if facts.amount_error and facts.amount_error.code == "too_many_parts":  # The remaining lines would run unchecked.
        candidates.append(OutcomeCandidate("deny", {"code": "too_many_lines", "limit": MAX_LINES}))
    if facts.has_blocked_counterparty:
        candidates.append(OutcomeCandidate("deny", {"code": "blocked_counterparty"}))
    if facts.required_review_before:
        candidates.append(OutcomeCandidate("review", {"code": "needed_person"}))
    outcome = max((candidate.outcome for candidate in candidates), key=OUTCOMES_BY_STRICTNESS.index)
    applied_matches = [match for match in matches if match.outcome == outcome or match.is_certain]
    reasons = [item.reason for item in candidates if item.outcome == outcome or not item.is_certain]
    hold_durations = [match.rule.hold_for for match in matches if match.rule and match.rule.hold_for]
    required_steps: tuple[ReviewStep, ...] = ()
    if outcome == "review":
        required_steps = _merge_steps(action, [*defaults, *forced_reviews, *matches])
        required_steps = required_steps or (_get_default_review_step(action, facts),)
    return EvaluationResult(
        outcome=outcome,
        steps=_add_earlier_review_step(action, facts, matches, required_steps),
        hold_for=max(hold_durations, key=get_nominal_length, default=None),
        rules=tuple(dict.fromkeys(match.rule.name for match in applied_matches if match.rule)),
        reasons=tuple(reason for index, reason in enumerate(reasons) if reason not in reasons[:index]),
        steps_from_rules=any(match.rule and match.outcome == "review" for match in matches),
        required_steps=required_steps,
    )


def route_amount(action: Action, facts: PolicyFacts, amount: Decimal) -> tuple[int, dict[str, int]]:
    """Return the strictness of the rules' outcome, and each step's quorum, if the call were for `amount`."""
    candidates = [*chain(*_match_rules(action, replace(facts, routed_amount=amount)))]
    strictness = max(OUTCOMES_BY_STRICTNESS.index(candidate.outcome) for candidate in candidates)
    steps = _merge_steps(action, candidates) if OUTCOMES_BY_STRICTNESS[strictness] == "review" else ()
    return strictness, {step.name: step.quorum for step in steps}


def get_amount_above(threshold: Decimal) -> Decimal:
    return threshold + Decimal("0.000001")


def _match_rules(action: Action, facts: PolicyFacts) -> tuple[list[OutcomeCandidate], list[OutcomeCandidate]]:
    """Return the risk class's outcome, unless a rule replaces it, and the rules that match."""
    matches = [match for rule in action.rules if (match := _evaluate_rule(rule, facts))]
    # Only a loosening rule that certainly matches replaces the risk class, so adding another rule removes no control.
    is_overridden = any(match.rule and match.rule.is_loosening and match.is_certain for match in matches)
    return [] if is_overridden else [_get_risk_default(action)], matches


def _route_splits(action: Action, facts: PolicyFacts) -> list[OutcomeCandidate]:
    """Return what the rules require of each split's total. The flag is a suspicion, so a denial becomes a review."""
    amounts = {
        amount
        for flag in facts.flags
        if flag.total and flag.threshold
        for amount in (get_amount_above(flag.threshold), flag.total)
    }
    return [
        OutcomeCandidate(
            "review" if candidate.outcome == "deny" else candidate.outcome, {"code": "split"}, candidate.rule
        )
        for amount in sorted(amounts)
        for candidate in chain(*_match_rules(action, replace(facts, routed_amount=amount)))
        if candidate.outcome != "allow"
    ]


def _evaluate_rule(rule: Rule, facts: PolicyFacts) -> OutcomeCandidate | None:
    if (evidence := _evaluate_conditions(rule.when, facts, every_part=rule.is_loosening)) is None:
        return None
    error_codes = {error["why"] for error in evidence["doubts"]}
    is_reviewable = rule.then == "deny" and error_codes and error_codes <= REVIEWABLE_ERROR_CODES
    outcome: PolicyOutcome = "review" if is_reviewable else rule.then
    reason = {"code": "rule", "rule": rule.name, "then": outcome, "note": rule.note, **evidence}
    return OutcomeCandidate(outcome, reason, rule)


def _evaluate_conditions(
    conditions: Iterable[Condition], facts: PolicyFacts, *, every_part: bool = False, group: str = ""
) -> Reason | None:
    """Return None if one of `conditions` is false, or else the evaluation errors and the aggregates compared.

    With `group`, a total or a count is evaluated only for that group of its scope.
    """
    errors, aggregates = [], []
    for condition in conditions:
        try:
            if condition.within:
                match = (
                    match_group(condition, facts, group)
                    if group
                    else match_aggregate(condition, facts, every_part=every_part)
                )
                if not match:
                    return None
                if condition.op != "is set":
                    aggregates.append(_build_aggregate_evidence(match))
            elif not evaluate_condition(condition, facts, every_part=every_part):
                return None
        except EvaluationError as error:
            errors.append({"field": condition.field, "why": error.code, "value": error.value})
        except Exception as error:  # An internal error must fail closed too.
            errors.append({"field": condition.field, "why": "error", "value": type(error).__name__})
    return {"doubts": errors, "sums": aggregates}


def _build_aggregate_evidence(measurement: Measurement) -> Reason:
    return {"value": f"{measurement.value:f}", "currency": measurement.window.currency, "alone": not measurement.prior}


def _get_risk_default(action: Action) -> OutcomeCandidate:
    match action.risk:
        case "harmless":
            return OutcomeCandidate("allow", {"code": "harmless"})
        case "traceable":
            return OutcomeCandidate("notify", {"code": "traceable"})
        case "costly" if action.budget:
            return OutcomeCandidate("allow", {"code": "within_budget"})
        case "costly":
            return OutcomeCandidate("review", {"code": "no_budget"})
    return OutcomeCandidate("review", {"code": action.risk or "unclassified"})


def _get_forced_reviews(action: Action, facts: PolicyFacts) -> list[OutcomeCandidate]:
    """Return the reviews that are required regardless of the rules."""
    flags = {flag.name: flag for flag in reversed(facts.flags) if flag.is_warning and flag.name != "split"}
    reasons: list[Reason] = [{"code": flag.name, "earlier": flag.earlier} for flag in reversed(flags.values())]
    if error := facts.amount_error:
        reasons.append({"code": "unreadable_amount", "why": error.code, "value": error.value})
    for limit in action.budget.conditions if action.budget else ():
        if (evidence := _evaluate_conditions([limit], facts)) is not None:
            reasons.append({"code": "over_budget", **evidence})
    reasons += islice(_iter_cost_centre_excesses(facts), MAX_COST_CENTRE_REASONS)
    for code in facts.unknown_cost_centres[:MAX_COST_CENTRE_REASONS]:
        reasons.append({"code": "unknown_cost_centre", "value": code} if code else {"code": "no_cost_centre"})
    if action.amount and action.counterparty and not facts.counterparty:
        reasons.append({"code": "unattributed"})
    for scope in facts.unattributed_scopes:
        argument_reason = {"code": "unattributed_argument", "path": scope.removeprefix(ARGUMENT_PREFIX)}
        reasons.append({"code": "unattributed"} if scope == "counterparty" else argument_reason)
    if facts.asked_review:
        reasons.append({"code": "asked"})
    return [OutcomeCandidate("review", reason) for reason in reasons]


def _iter_cost_centre_excesses(facts: PolicyFacts) -> Iterator[Reason]:
    for group, (code, budget) in facts.cost_centre_budgets.items():
        for limit in list_cost_centre_conditions(budget):
            if (evidence := _evaluate_conditions([limit], facts, group=group)) is not None:
                yield {"code": "over_cost_centre_budget", "cost_centre": code, **evidence}


def _add_earlier_review_step(
    action: Action, facts: PolicyFacts, matches: list[OutcomeCandidate], steps: tuple[ReviewStep, ...]
) -> tuple[ReviewStep, ...]:
    """Return `steps`, after the step that reviews the call without any rule, if they lack one that it had before.

    Only an overriding review may replace that step, and never an added rule.
    """
    names, default_step = {step.name for step in steps}, _get_default_review_step(action, facts)
    if not (steps and facts.required_review_before) or default_step.name in names:
        return steps
    reviews = [match.rule for match in matches if match.rule and match.outcome == "review" and match.is_certain]
    if any(rule.is_loosening for rule in reviews) or names.issuperset(facts.earlier_step_names or [action.queue]):
        return steps
    return (default_step, *steps)


def _get_default_review_step(action: Action, facts: PolicyFacts) -> ReviewStep:
    """Return the step for a call that needs a person only because it did before: its first approver, or the queue."""
    first_name = next(iter(facts.earlier_step_names), "")
    if first_name.startswith(APPROVER_STEP_PREFIX):
        return ReviewStep.model_validate({"approver": first_name.removeprefix(APPROVER_STEP_PREFIX)})
    return ReviewStep(queue=action.queue)


def _merge_steps(action: Action, candidates: list[OutcomeCandidate]) -> tuple[ReviewStep, ...]:
    """Return the review steps of `candidates` in order, each queue once, with its highest quorum."""
    fallback = (ReviewStep(queue=action.queue),)
    steps_by_queue: dict[str, ReviewStep] = {}
    for candidate in candidates:
        if candidate.outcome == "review":
            for step in (candidate.rule and candidate.rule.steps) or fallback:
                if step.name not in steps_by_queue or step.quorum > steps_by_queue[step.name].quorum:
                    steps_by_queue[step.name] = step
    return tuple(steps_by_queue.values())
