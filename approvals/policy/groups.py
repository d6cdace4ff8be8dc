"""Divide a call's amount among the values of an argument, for totals per argument and per cost centre."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from approvals.policy.payments import MAX_LINES, Payment, read_lines, resolve_path
from approvals.policy.schema import Action
from approvals.policy.values import is_set, iter_values_at
from sayso import exactjson
from sayso.logformat import EXACT_CONTEXT

COST_CENTRE_SCOPE = "cost_centre"
ARGUMENT_PREFIX = "arguments."
MISSING_GROUP = ""


@dataclass
class Group:
    text: str  # The first spelling of its value.
    payments: list[Payment] = field(default_factory=list)


def get_scope_path(action: Action, scope: str) -> str:
    return action.cost_centre or "" if scope == COST_CENTRE_SCOPE else scope.removeprefix(ARGUMENT_PREFIX)


def read_groups(
    action: Action, arguments: dict[str, Any], path: str, normalize: Callable[[str], str]
) -> dict[str, Group]:
    """Return the lines of the call by their normalized value at `path`, with MISSING_GROUP for those that have none.

    A line with several values belongs to each. With more than MAX_LINES values, the whole call has none.
    """
    lines = read_lines(action, arguments)
    groups: dict[str, Group] = {}
    shared_count = _count_shared_wildcards(path, action.amount or "")
    values_by_indexes: dict[tuple[int, ...], dict[str, str]] = {}
    for line in lines:
        if (indexes := line.indexes[:shared_count]) not in values_by_indexes:
            values = values_by_indexes[indexes] = {}
            for text in iter_texts(arguments, resolve_path(path, indexes)):
                values.setdefault(normalize(text), text)
        for value, text in values_by_indexes[indexes].items():
            groups.setdefault(value, Group(text)).payments.append(line)
        if len(groups) > MAX_LINES:
            return {MISSING_GROUP: Group("", list(lines))}
    return groups


def iter_texts(value: object, path: str) -> Iterator[str]:
    """Yield each value at `path`, and each item of a list there, as text. A missing value is an empty string."""
    for found in iter_values_at(value, path):
        for item in (found or [None]) if isinstance(found, list) else [found]:
            if isinstance(item, Decimal):  # So that 5.0 is 5.
                yield f"{item.normalize(EXACT_CONTEXT):f}" if abs(item.adjusted()) < 40 else str(item)
            elif isinstance(item, dict):
                yield exactjson.dumps(dict(sorted(item.items())))
            else:
                yield "" if not is_set(item) else item if isinstance(item, str) else exactjson.dumps(item)


def _count_shared_wildcards(path: str, amount_path: str) -> int:
    """Return how many `*` of `path` stand for the same lists as those of `amount_path`."""
    count = 0
    for segment, amount_segment in zip(path.split("."), amount_path.split("."), strict=False):
        if segment != amount_segment:
            break
        count += segment == "*"
    return count
