"""Warnings about a configuration that is valid but probably unintended."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from agents.models import Agent, User
from approvals.configuration import observed_actions
from approvals.configuration.errors import ConfigurationIssue, IssuePath, format_suggestion
from approvals.currencies import MINOR_UNITS
from approvals.formatting import format_money
from approvals.models import Proposal, Queue, State
from approvals.permissions import get_decider_ids_by_queue
from approvals.policy.reachability import is_ineffective
from approvals.policy.schema import Action, Condition, Policy, QueuePolicy, ReviewStep
from approvals.policy.summaries import PLACEHOLDER_PATTERN
from approvals.policy.values import MISSING, iter_values_at

PathAndMessage = tuple[IssuePath, str]


class ConfigurationLinter:
    """Check `policy` and its queues. The path of each warning starts with its section and the entry's name."""

    def __init__(self, policy: Policy, new_queues: Iterable[QueuePolicy] = ()) -> None:
        """Treat each of `new_queues`, which do not exist yet, as decided by the group of the same name."""
        self.policy = policy
        self.decider_ids_by_queue = get_decider_ids_by_queue()
        for queue in new_queues:
            members = User.objects.filter(groups__name__iexact=queue.name, is_active=True)
            self.decider_ids_by_queue[queue.name] = set(members.values_list("id", flat=True))

    def check_all(self) -> list[ConfigurationIssue]:
        action_warnings = [warning for action in self.policy.actions for warning in self.check_action(action)]
        return [*self.check_queues(), *action_warnings]

    def check_queues(self) -> list[ConfigurationIssue]:
        names = Queue.objects.order_by("name").values_list("name", flat=True)
        return [warning for name in names for warning in self.check_queue(self.policy.get_queue(name))]

    def check_queue(self, queue: QueuePolicy) -> list[ConfigurationIssue]:
        warnings: list[PathAndMessage] = [(("limit",), message) for message in _check_currencies(queue.limit)]
        if not self.decider_ids_by_queue[queue.name] and self._is_queue_used(queue.name):
            warnings.append(((), _("Nobody decides in this queue.")))
        if queue.limit and not queue.escalates_to:
            warnings.append((("limit",), _("It escalates nowhere, so nobody can approve what exceeds its limit.")))
        return [ConfigurationIssue(("queues", queue.name, *path), message) for path, message in warnings]

    def check_action(self, action: Action) -> list[ConfigurationIssue]:
        warnings = [
            *self._check_action_names(action),
            *_check_argument_paths(action),
            *self._check_rules(action),
            *self._check_quorums(action),
            *_check_shadowed_limits(action),
        ]
        unique_warnings = dict.fromkeys(warnings)
        return [ConfigurationIssue(("actions", action.name, *path), message) for path, message in unique_warnings]

    @cached_property
    def observed_actions(self) -> set[str]:
        return observed_actions.get_observed_actions()

    def _is_queue_used(self, queue: str) -> bool:
        return (
            any(queue in action.queues and _can_require_review(action) for action in self.policy.actions)
            or any(other.escalates_to == queue for other in self.policy.queues)
            or Proposal.objects.filter(queue=queue, state=State.PENDING, inbox_rank__isnull=False).exists()
        )

    def _check_action_names(self, action: Action) -> Iterator[PathAndMessage]:
        is_compensation = any(other.undone_by == action.name for other in self.policy.actions)
        # Before any agent has called, no action has occurred, so this warning would be noise.
        if self.observed_actions and action.name not in self.observed_actions and not is_compensation:
            unclassified = self.observed_actions - self.policy.actions_by_name.keys()
            suggestion = format_suggestion(action.name, unclassified)
            yield (), _("No agent has ever proposed or declared this action.") + suggestion
        references: list[tuple[IssuePath, str]] = [(("undone_by",), action.undone_by)] if action.undone_by else []
        for index, rule in enumerate(action.rules):
            references += [(("rules", index), other) for condition in rule.when for other in condition.across]
        known_actions = self.observed_actions | self.policy.actions_by_name.keys()
        for path, name in references:
            if name not in known_actions:
                yield path, _("There is no action named “%s”.") % name + format_suggestion(name, known_actions)

    def _check_rules(self, action: Action) -> Iterator[PathAndMessage]:
        if action.budget:
            yield from ((("budget",), message) for message in _check_currencies(action.budget.model_extra))
        if action.retain_for and action.retain_for.days < 1:
            yield ("retain_for",), _("Content is erased within a day of closing. The unit m is minutes, not months.")
        never_blocks = (
            action.rules and not action.budget and all(rule.then in ("allow", "notify") for rule in action.rules)
        )
        if action.risk in ("harmless", "traceable") and never_blocks:
            yield ("risk",), _("Every call passes, whatever its rules say. To review the rest, make it irreversible.")
        for index, rule in enumerate(action.rules):
            if is_ineffective(rule, action):
                message = _(
                    "Rule “%s” cannot take effect: whatever it matches is reviewed by default. "
                    "To use it in place of that review, mark it as replacing the default (overrides_risk: true)."
                )
                yield ("rules", index), message % rule.name
            for message in (message for condition in rule.when for message in _check_operands(condition)):
                yield ("rules", index), _("Rule “%(rule)s”: %(message)s") % {"rule": rule.name, "message": message}

    def _check_quorums(self, action: Action) -> Iterator[PathAndMessage]:
        """Yield each shortage of deciders once, at the first rule that has it."""
        paths_by_message: dict[str, IssuePath] = {}
        for index, rule in enumerate(action.rules):
            for message in self._iter_decider_shortages(tuple(step for step in rule.steps if step.queue)):
                paths_by_message.setdefault(message, ("rules", index, "steps"))
        return ((path, message) for message, path in paths_by_message.items())

    def _iter_decider_shortages(self, steps: tuple[ReviewStep, ...]) -> Iterator[str]:
        understaffed_steps = [step for step in steps if len(self.decider_ids_by_queue[step.queue]) < step.quorum]
        for step in understaffed_steps:
            decider_count = len(self.decider_ids_by_queue[step.queue])
            if step.quorum > 1:  # `check_queue` reports a queue with no deciders.
                yield ngettext(
                    "A quorum of %(quorum)d cannot be reached in %(queue)s, which has %(have)d decider.",
                    "A quorum of %(quorum)d cannot be reached in %(queue)s, which has %(have)d deciders.",
                    decider_count,
                ) % {**dict(step), "have": decider_count}
        user_ids = {user_id for step in steps for user_id in self.decider_ids_by_queue[step.queue]}
        if not understaffed_steps and len(user_ids) < (total_quorum := sum(step.quorum for step in steps)):
            message = _("One person counts once, so its steps need a quorum of %(needed)d people. There are %(have)d.")
            yield message % {"needed": total_quorum, "have": len(user_ids)}


def _can_require_review(action: Action) -> bool:
    return (
        action.risk != "harmless"
        or bool(action.budget)
        or any(rule.then in ("hold", "review") for rule in action.rules)
    )


def _check_shadowed_limits(action: Action) -> Iterator[PathAndMessage]:
    """Warn of an allow rule whose limit exceeds a total's. The total includes the proposal, so it is the real limit."""
    simple_rules = [(index, rule, rule.when[0]) for index, rule in enumerate(action.rules) if len(rule.when) == 1]
    for (index, rule, limit), (_index, total_rule, total) in product(simple_rules, repeat=2):
        allows_up_to_limit = rule.then == "allow" and limit.field == "amount" and limit.op in ("<", "<=")
        if allows_up_to_limit and total_rule.then == "review" and total.field == "total" and total.op in (">", ">="):
            for code in sorted(limit.value.keys() & total.value.keys()):
                if total.value[code] < limit.value[code]:
                    message = _("Rule “%(rule)s” passes nothing above %(amount)s, since “%(other)s” stops that.")
                    amount = format_money(total.value[code], code)
                    yield ("rules", index), message % {"rule": rule.name, "amount": amount, "other": total_rule.name}


def _check_argument_paths(action: Action) -> Iterator[PathAndMessage]:
    """Warn of each unknown argument path in `action`. A misspelt path never matches, so its rule has no effect."""
    references: list[tuple[IssuePath, str]] = []
    for key in ("amount", "currency", "reference", "cost_centre", "counterparty", "free_edit", "sensitive"):
        value = getattr(action, key) or ()
        references += [((key,), path) for path in ([value] if isinstance(value, str) else value)]
    placeholders = [path.strip() for path in PLACEHOLDER_PATTERN.findall(action.summary)]
    references += [(("summary",), path) for path in placeholders if path != "amount"]
    for index, rule in enumerate(action.rules):
        operands = [name for condition in rule.when for name in (condition.field, condition.per or "")]
        fields = [name for name in operands if name.startswith("arguments.")]
        references += [(("rules", index), field.removeprefix("arguments.")) for field in fields]
    if action.budget and action.budget.per and action.budget.per.startswith("arguments."):
        references.append((("budget",), action.budget.per.removeprefix("arguments.")))
    if not references:
        return
    schemas, samples = observed_actions.get_action_schemas(action), observed_actions.get_recent_arguments(action.name)
    for issue_path, path in references:
        sample_values = (value for arguments in samples for value in iter_values_at(arguments, path))
        if schemas and all(observed_actions.is_path_absent_from_schema(schema, path) for schema in schemas):
            message = _("Its schema has no argument “%s”.") % path
        elif not schemas and samples and all(value is MISSING for value in sample_values):
            message = _("The argument “%s” occurs in none of its latest proposals.") % path
        else:
            continue
        yield issue_path, message + format_suggestion(path, observed_actions.get_known_argument_paths(action))


def _check_operands(condition: Condition) -> Iterator[str]:
    if condition.field in ("amount", "total"):
        yield from _check_currencies(condition.value)
    if condition.field == "agent" and condition.op in ("==", "!=", "in", "not in"):
        agent_names = list(Agent.objects.values_list("name", flat=True))
        for name in map(str, condition.operands):
            if name not in agent_names:
                yield _("There is no agent named “%s”.") % name + format_suggestion(name, agent_names)


def _check_currencies(codes: Iterable[str] | None) -> list[str]:
    message = _("“%s” is not an ISO currency code. It matches only an agent that sends exactly that.")
    return [message % code for code in codes or () if code not in MINOR_UNITS]
