"""An action being edited. Its state is held only in the form data, so each button is a round trip."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from django.core.exceptions import ValidationError
from django.http import QueryDict

from approvals.admin.configuration import fields
from approvals.admin.policy.action_forms import ActionForm, LimitsForm
from approvals.admin.policy.rule_forms import ConditionForm, FormRow, RuleForm, StepForm
from approvals.configuration.dump import dump_model
from approvals.configuration.edits import EntryData
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError, IssuePath, validate_model
from approvals.policy.descriptions import describe_rule
from approvals.policy.schema import DEFAULT_QUEUE, Action, Rule

_RULE_FIELD_PATTERN = re.compile(r"rule(\d{1,4})-(?:(when|steps)(\d{1,4})-)?(\w+)")
_BUTTON_PATTERN = re.compile(r"(add|remove|up):rule(?:(\d{1,4})(?:-(when|steps)(\d{0,4}))?)?")
# The names under which the limits form of 0.1.0 stored its rules on totals, in each language.
_SPLIT_RULE_NAMES = frozenset(["split payments", "large in parts", "拆分付款", "拆分的大额"])


class ActionDraft:
    def __init__(self, name: str, action_row: FormRow, rule_rows: list[FormRow]) -> None:
        self.name, self.action_row, self.rule_rows = name, action_row, rule_rows

    @classmethod
    def from_entry(cls, entry: EntryData) -> Self:
        rule_rows = [RuleForm.build_row(rule) for rule in entry.get("rules", ())]
        return cls(entry["name"], ActionForm.build_row(entry), rule_rows)

    @classmethod
    def from_post_data(cls, name: str, data: QueryDict) -> Self:
        rules: dict[int, FormRow] = {}
        for key, value in data.items():
            if (match := _RULE_FIELD_PATTERN.fullmatch(key)) and match[4] not in ("when", "steps"):
                rule = rules.setdefault(int(match[1]), {"when": {}, "steps": {}})
                (rule[match[2]].setdefault(int(match[3]), {}) if match[2] else rule)[match[4]] = value
        for rule in rules.values():
            rule.update(when=_sort_by_index(rule["when"]), steps=_sort_by_index(rule["steps"]))
        return cls(name, data.dict() | {"decisions": data.getlist("decisions")}, _sort_by_index(rules))

    def handle_button(self, button: str) -> None:
        """Add, remove or move the row that `button` names, such as "remove:rule2-when0"."""
        if not (match := _BUTTON_PATTERN.fullmatch(button)):
            return
        verb, rule_index, part, part_index = match.groups()
        index = int((part_index if part else rule_index) or 0)
        with suppress(IndexError):
            rows = self.rule_rows[int(rule_index)][part] if part else self.rule_rows
            if verb == "remove":
                del rows[index]
            elif verb == "up":
                rows.insert(max(index - 1, 0), rows.pop(index))
            elif part:
                # A rule's first step defaults to the action's queue, which the rule used until now.
                initial = {"queue": self.action_row.get("queue", "")} if part == "steps" and not rows else {}
                rows.append((ConditionForm if part == "when" else StepForm).DEFAULT_ROW | initial)
            else:
                rows.append(RuleForm.build_default_row([row.get("name", "") for row in rows]))

    def apply_limits(self, limits: LimitsForm) -> None:
        """Add the rules of `limits`, replacing those of the same name and any free limit that would bypass them.

        Also remove the split rules that the form used to generate: the `split` flag follows the new limits instead.
        """
        new_rows = {rule["name"]: RuleForm.build_row(rule) for rule in limits.build_rules()}
        kept_rows = [
            row
            for row in self.rule_rows
            if row.get("name") in new_rows or not (_is_free_limit(row) or _is_generated_split_rule(row))
        ]
        self.rule_rows = [new_rows.pop(row.get("name"), row) for row in kept_rows] + list(new_rows.values())
        self.action_row |= {"risk": "irreversible", "queue": limits.cleaned_data["first"]}

    @property
    def currency(self) -> str:
        """The draft's currency, or "" if it names none or several."""
        if fixed := self.action_row.get("fixed_currency", "").strip():
            return fixed.upper()
        currencies: set[str] = set()
        for condition in (condition for rule in self.rule_rows for condition in rule["when"]):
            if condition.get("field") in ("amount", "total"):
                with suppress(ValidationError):
                    currencies |= fields.parse_amounts_input(condition.get("value", "")).keys()
        return currencies.pop() if len(currencies) == 1 else ""

    @cached_property
    def form(self) -> ActionForm:
        return ActionForm(self.action_row, currency=self.currency)

    @cached_property
    def rules(self) -> list[RuleForm]:
        currency = self.currency
        return [RuleForm(row, f"rule{index}", currency) for index, row in enumerate(self.rule_rows)]

    @cached_property
    def action(self) -> Action | None:
        """The validated action, or None if the forms have errors. Each valid rule gets its description either way."""
        rules = [self._validate_rule(index, form) for index, form in enumerate(self.rules)]
        if not self.form.is_valid() or None in rules:
            return None
        try:
            return validate_model(Action, {"name": self.name, **self.form.build_entry(), "rules": rules})
        except InvalidConfigurationError as error:
            self.add_errors(error.issues)
            return None

    @property
    def entry(self) -> EntryData:
        assert self.action
        return dump_model(self.action)

    def add_errors(self, issues: Iterable[ConfigurationIssue], path_prefix: IssuePath = ()) -> None:
        """Add each of `issues` to the form field at its path, which is relative to `path_prefix`."""
        for issue in issues:
            form: Any = self.form
            path = [*path_prefix, *issue.path]
            while len(path) > 1 and path[0] in ("rules", "when", "steps"):
                form = getattr(self if path[0] == "rules" else form, str(path[0]))[path[1]]
                del path[:2]
            form.add_error(path[0] if path and path[0] in form.fields else None, issue.message)

    def _validate_rule(self, index: int, form: RuleForm) -> Rule | None:
        if [subform for subform in form.active_forms if not subform.is_valid()]:
            return None
        try:
            rule = validate_model(Rule, form.build_entry())
        except InvalidConfigurationError as error:
            self.add_errors(error.issues, ("rules", index))
            return None
        queue = self.action_row.get("queue", "").strip()
        form.description = describe_rule(rule, Action.model_construct(name=self.name, queue=queue or DEFAULT_QUEUE))
        return rule


def _is_free_limit(rule: FormRow) -> bool:
    comparisons = [(condition.get("field"), condition.get("op")) for condition in rule["when"]]
    return rule.get("then") == "allow" and comparisons in ([("amount", "<=")], [("amount", "<")])


def _is_generated_split_rule(rule: FormRow) -> bool:
    shapes = [(row.get("field"), row.get("per"), row.get("op"), row.get("across", "")) for row in rule["when"]]
    is_total_review = rule.get("then") == "review" and shapes == [("total", "counterparty", ">", "")]
    return is_total_review and rule.get("name") in _SPLIT_RULE_NAMES


def _sort_by_index(rows: dict[int, FormRow]) -> list[FormRow]:
    return [rows[index] for index in sorted(rows)]
