"""Conditions on a value that may have several parts: a list, a `*` path, recipients or chained commands.

A loosening rule needs every part to satisfy its condition, and a tightening rule any part.
"""

import re
from collections.abc import Iterator, Sequence

from approvals.policy import splitting
from approvals.policy.facts import PolicyFacts
from approvals.policy.locations import URL_PATTERN
from approvals.policy.matching import COMPARISON_FUNCTIONS, DOMAIN_PATTERN, MatchResult, match_value
from approvals.policy.schema import LOCATION_OPERATORS, ORDERING_OPERATORS, Condition
from approvals.policy.values import MISSING, EvaluationError, is_set, iter_values_at, parse_number

MAX_PARTS = 1000  # Of one string. It bounds the time that a condition can take.
NEGATED_OPERATORS = ("!=", "not in")
_ADDRESS_FRAGMENT = re.compile(r"[^\s:/@]*@[^\s:/@]*")

PartResult = MatchResult | EvaluationError


def evaluate_argument(condition: Condition, facts: PolicyFacts, *, every_part: bool) -> bool:
    """Evaluate a condition on `arguments.PATH`. Raise EvaluationError if it is indeterminate.

    With `every_part`, a partial match is indeterminate too: the rule then tightens, but does not loosen.
    """
    path = condition.field.removeprefix("arguments.")
    values = list(iter_values_at(facts.arguments, path))
    results: list[PartResult]
    if condition.op == "is set":
        results = [MatchResult.from_results(is_set(value) == (condition.value is not False) for value in values)]
    else:
        is_name = path in facts.name_paths
        results = [
            result
            for value in _flatten_lists(values)
            for result in _match_parts(condition, value, is_name=is_name, every_part=every_part)
        ]
    if all(result is MatchResult.FULL for result in results):
        return True
    has_match = MatchResult.FULL in results or MatchResult.PARTIAL in results
    if has_match and not every_part:
        return True
    if error := next((result for result in results if isinstance(result, EvaluationError)), None):
        raise error
    if has_match:
        raise EvaluationError("partial_match")
    return False


def evaluate_names(condition: Condition, names: Sequence[str]) -> bool:
    """Evaluate a condition on one agent or user, of whom `names` are alternative names."""
    if not names:
        raise EvaluationError("missing")
    result = _select_best_result([_match_operands(condition, name) for name in names])
    if result is MatchResult.PARTIAL:
        raise EvaluationError("partial_match")
    if isinstance(result, EvaluationError):
        raise result
    return (result is MatchResult.FULL) != (condition.op in NEGATED_OPERATORS)


def _flatten_lists(values: list[object]) -> Iterator[object]:
    for value in values:
        yield from _flatten_lists(value or [MISSING]) if isinstance(value, list) else [value]


def _match_parts(condition: Condition, value: object, *, is_name: bool, every_part: bool) -> list[PartResult]:
    """Return the result for each part of `value`, and an EvaluationError if the parts may be incomplete."""
    whole_result = _match_operands(condition, value)
    is_negated = condition.op in NEGATED_OPERATORS
    # An operand that spells out the whole value, separators included, is meant as one part.
    is_exact = whole_result is MatchResult.FULL and condition.op in ("==", "in", *NEGATED_OPERATORS)
    if is_exact or not isinstance(value, str) or condition.op in ORDERING_OPERATORS:
        split, results = splitting.SplitResult([]), [whole_result]
    else:
        split = _split_text(condition, value, is_name=is_name)
        if len(split.parts) > MAX_PARTS:
            is_substring_test = condition.op == "contains" and not every_part
            return [whole_result if is_substring_test else EvaluationError("too_many_parts", MAX_PARTS)]
        results = [whole_result if part == value else _match_operands(condition, part) for part in split.parts]
        is_text_test = condition.op not in LOCATION_OPERATORS
        if is_text_test and whole_result is not MatchResult.NONE and set(results) == {MatchResult.NONE}:
            # The operand spans several parts.
            results = [whole_result if isinstance(whole_result, EvaluationError) else MatchResult.PARTIAL]
    if is_negated:
        results = [result if isinstance(result, EvaluationError) else result.negate() for result in results]
    if every_part and not split.is_safe and any(result is not MatchResult.NONE for result in results):
        results.append(EvaluationError("unsafe_split"))
    # `contains` is usually a search in prose, where a backtick or a dollar sign substitutes nothing.
    if not every_part and split.has_substitution and (condition.op != "contains" or _is_command(condition)):
        results.append(EvaluationError("substitution"))
    return results


def _split_text(condition: Condition, text: str, *, is_name: bool) -> splitting.SplitResult:
    """Split `text` by what the operator, the operands and the argument's name say that it is."""
    operands = [operand for operand in condition.operands if isinstance(operand, str)]
    suffix = splitting.get_name_suffix(condition.field)
    is_url = URL_PATTERN.match(text) and not re.search(r"\s[;&|]", text) and not _is_command(condition)
    if is_url or condition.op in ("path under", "host in"):
        return splitting.split_locations(text)
    tests_address = "@" in text and any(
        _ADDRESS_FRAGMENT.fullmatch(operand) or DOMAIN_PATTERN.fullmatch(operand) for operand in operands
    )
    if condition.op == "email domain in" or tests_address or (suffix in splitting.RECIPIENT_NAMES and not is_name):
        return splitting.split_recipients(text)
    if not operands or is_name:
        return splitting.SplitResult([text])
    if suffix in splitting.NON_COMMAND_NAMES:
        return splitting.split_locations(text) if text.startswith("/") else splitting.SplitResult([text])
    return splitting.split_commands(text)


def _is_command(condition: Condition) -> bool:
    return splitting.get_name_suffix(condition.field) in splitting.COMMAND_NAMES


def _match_operands(condition: Condition, value: object) -> PartResult:
    """Return how well one part matches any operand of `condition`, before negation."""
    return _select_best_result([_match_operand(condition.op, value, operand) for operand in condition.operands])


def _match_operand(op: str, value: object, operand: object) -> PartResult:
    if not is_set(value):
        return EvaluationError("missing")
    try:
        if op in ORDERING_OPERATORS:
            return MatchResult.from_results([COMPARISON_FUNCTIONS[op](parse_number(value), operand)])
        return match_value(op, value, operand)
    except EvaluationError as error:
        return error


def _select_best_result(results: list[PartResult]) -> PartResult:
    """Return the result for a set of alternatives, of which one must match."""
    errors = [result for result in results if isinstance(result, EvaluationError)]
    ranking = (MatchResult.FULL, MatchResult.PARTIAL, *errors, MatchResult.NONE)
    return next(result for result in ranking if result in results)
