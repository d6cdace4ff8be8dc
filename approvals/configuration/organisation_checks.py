"""Validate aliases and references to cost centres."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.utils.translation import gettext as _

from agents.models import User
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError, IssuePath, format_suggestion
from approvals.configuration.schema import UserEntry
from approvals.cost_centres import find_cost_centre_by_code
from approvals.models import CostCentre
from approvals.policy.schema import Action
from approvals.policy.values import normalize_name

AliasHolders = defaultdict[str, set[str]]  # Lowercase usernames by normalized alias.


@contextmanager
def forbid_duplicate_aliases(entries: Sequence[UserEntry]) -> Iterator[None]:
    """Raise InvalidConfigurationError if the block, which saves `entries`, gives a user another user's alias."""
    if not any(entry.aliases for entry in entries):
        yield
        return
    before = _load_alias_holders()
    yield
    after, issues = _load_alias_holders(), []
    for index, entry in enumerate(entries):
        for alias in entry.aliases:
            key, username = normalize_name(alias), entry.username.lower()
            if username not in before[key] and (others := after[key] - {username}):
                message = _("The alias “%(alias)s” of %(entry)s is also an alias of %(other)s.")
                values = {"alias": alias, "entry": entry.username, "other": min(others)}
                issues.append(ConfigurationIssue(("users", index, "aliases"), message % values))
    if issues:
        raise InvalidConfigurationError(*issues)


def _load_alias_holders() -> AliasHolders:
    holders: AliasHolders = defaultdict(set)
    for username, aliases in User.objects.values_list("username", "aliases"):
        for alias in aliases:
            holders[normalize_name(alias)].add(username.lower())
    return holders


def iter_cost_centre_references(action: Action) -> Iterator[tuple[IssuePath, str, str]]:
    """Yield (path in `action`, rule name, code) for each code with which a rule compares the cost centre."""
    for rule_index, rule in enumerate(action.rules if action.cost_centre else ()):
        for index, condition in enumerate(rule.when):
            if condition.field == f"arguments.{action.cost_centre}" and condition.op in ("==", "!=", "in", "not in"):
                for code in condition.operands:
                    yield ("rules", rule_index, "when", index, "value"), rule.name, str(code)


def require_known_cost_centres(actions: Sequence[Action]) -> None:
    """Raise InvalidConfigurationError if a rule of `actions` names a cost centre that does not exist."""
    issues = []
    for index, action in enumerate(actions):
        for path, rule_name, code in iter_cost_centre_references(action):
            if not find_cost_centre_by_code(code):
                message = _("The rule “%(rule)s” names the cost centre “%(code)s”, which does not exist.")
                suggestion = format_suggestion(code, CostCentre.objects.values_list("code", flat=True))
                text = message % {"rule": rule_name, "code": code} + suggestion
                issues.append(ConfigurationIssue(("actions", index, *path), text))
    if issues:
        raise InvalidConfigurationError(*issues)
