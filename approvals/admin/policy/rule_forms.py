"""The forms of a rule, its conditions and its review steps."""

from decimal import Decimal
from itertools import count
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from approvals.admin.configuration import fields
from approvals.admin.configuration.entries import remove_blank_values
from approvals.admin.fields import parse_number_input
from approvals.configuration.edits import EntryData
from approvals.policy.descriptions import APPROVER_LABELS, OPERATOR_LABELS, SCOPE_LABELS, format_percentage
from approvals.policy.schema import LOCATION_OPERATORS, ORDERING_OPERATORS, TEXT_OPERATORS

FormRow = dict[str, Any]  # Raw input by field name, without the form's prefix.

FIELD_CHOICES = {
    "": _("Choose…"),
    "amount": _("the amount"),
    "total": _("the total"),
    "count": _("the number of proposals"),
    "new": _("the counterparty is new"),
    "known": _("the counterparty is known"),
    "working_day": _("it is proposed on a working day"),
    "non_working_day": _("it is proposed on a non-working day"),
    "attachments": _("the number of attachments"),
    "confidence": _("the agent's confidence"),
    "agent": _("the agent"),
    "requested_by": _("the requester"),
    "argument": _("the argument…"),
}
BOOLEAN_CHOICES = {  # The condition's field and value for each choice that takes no operator.
    "new": ("new_counterparty", True),
    "known": ("new_counterparty", False),
    "working_day": ("working_day", True),
    "non_working_day": ("working_day", False),
}
OUTCOME_CHOICES = {
    "review": _("ask people"),
    "allow": _("let it pass"),
    "notify": _("let it pass and tell people afterwards"),
    "hold": _("hold it, so that a person can stop it"),
    "deny": _("refuse it"),
}
SCOPE_CHOICES = {"": _("for everyone together"), **SCOPE_LABELS, "arguments": _("for the same argument…")}
NOT_SET_OPERATOR = "is not set"


def build_datalist_input(datalist_id: str) -> forms.TextInput:
    return forms.TextInput({"list": datalist_id, "autocomplete": "off"})


def build_scope_row(per: str | None, name: str) -> FormRow:
    """Return the input of the choice field `name` and of the field `<name>_path` for the scope `per`."""
    root, _dot, path = (per or "").partition(".")
    return {name: root, f"{name}_path": path}


class RowForm(forms.Form):
    """A form that is always bound to `row`. Subclasses ignore the fields that the row's choices hide."""

    use_required_attribute = False

    def __init__(self, row: FormRow, prefix: str = "", currency: str = "") -> None:
        data = {f"{prefix}-{key}" if prefix else key: value for key, value in row.items()}
        super().__init__(data, prefix=prefix or None, label_suffix="")
        self.row, self.default_currency = row, currency
        for field in self.fields.values():
            if isinstance(field, fields.CurrencyAmountsField):
                field.default_currency = currency

    def ignore_fields(self, *names: str) -> None:
        for name in names:
            self.errors.pop(name, None)
            self.cleaned_data.pop(name, None)

    def require_fields(self, *names: str) -> None:
        for name in names:
            if name not in self.errors and not self.cleaned_data.get(name):
                self.add_error(name, self.fields[name].error_messages["required"])

    def merge_scope_fields(self, name: str) -> None:
        """Merge the cleaned value of the field `<name>_path` into that of the scope field `name`."""
        if self.cleaned_data.get(name) == "arguments":
            self.require_fields(f"{name}_path")
            self.cleaned_data[name] += f".{self.cleaned_data.pop(f'{name}_path', '')}"
        else:
            self.ignore_fields(f"{name}_path")


class ConditionForm(RowForm):
    field = forms.ChoiceField(label=_("What"), choices=FIELD_CHOICES, required=False)
    path = forms.CharField(label=_("Argument"), required=False, widget=build_datalist_input("arguments"))
    within = fields.PeriodField(label=_("Period"), required=False)
    per = forms.ChoiceField(label=_("Counted"), required=False, choices=SCOPE_CHOICES)
    per_path = forms.CharField(label=_("Which argument"), required=False, widget=build_datalist_input("arguments"))
    across = fields.NameListField(label=_("With other actions"), required=False, widget=build_datalist_input("actions"))
    op = forms.ChoiceField(label=_("Test"), choices={**OPERATOR_LABELS, NOT_SET_OPERATOR: _("is not given")})
    value = forms.CharField(label=_("Value"), required=False)

    DEFAULT_ROW: FormRow = {"op": ">", "within": "7d"}

    @staticmethod
    def build_row(condition: EntryData) -> FormRow:
        field, op, value = condition["field"], condition["op"], condition.get("value")
        for choice, meaning in BOOLEAN_CHOICES.items():
            if meaning == (field, value == (op == "==")):
                return ConditionForm.DEFAULT_ROW | {"field": choice}
        root, _dot, path = field.partition(".")
        if op == "is set":
            op, value_text = NOT_SET_OPERATOR if value is False else op, ""
        elif field in ("amount", "total"):
            value_text = fields.format_amounts_input(value)
        elif field == "confidence":
            value_text = format_percentage(Decimal(condition["value"]))
        else:
            value_text = fields.format_value_input(value, as_string=_is_text_operand(field, op))
        return {
            "field": "argument" if path else root,
            "path": path,
            "within": fields.format_period_input(condition.get("within", "7d")),
            **build_scope_row(condition.get("per"), "per"),
            "across": fields.format_value_input(condition.get("across", []), as_string=True),
            "op": op,
            "value": value_text,
        }

    def clean(self) -> None:
        field, op = self.cleaned_data.get("field"), self.cleaned_data.get("op")
        self.require_fields("field")
        self.require_fields("path") if field == "argument" else self.ignore_fields("path")
        self.require_fields("within") if field in ("total", "count") else self.ignore_fields("within", "per", "across")
        self.merge_scope_fields("per")
        if not (field and op) or field in BOOLEAN_CHOICES or op in ("is set", NOT_SET_OPERATOR):
            self.ignore_fields("value")
        elif text := self.cleaned_data.get("value"):
            try:
                self.cleaned_data["value"] = self._parse_operand(field, op, text)
            except ValidationError as error:
                self.add_error("value", error)
        else:
            self.require_fields("value")

    def _parse_operand(self, field: str, op: str, text: str) -> object:
        if field in ("amount", "total"):
            return fields.parse_amounts_input(text, self.default_currency)
        if field == "confidence":
            return fields.parse_confidence_input(text)
        if field in ("count", "attachments") or op in ORDERING_OPERATORS:
            return parse_number_input(text)
        parse = fields.parse_list_input if op in ("in", "not in", *LOCATION_OPERATORS) else fields.parse_value_input
        return parse(text, as_string=_is_text_operand(field, op))

    def build_entry(self) -> EntryData:
        cleaned = dict(self.cleaned_data)
        if cleaned["field"] in BOOLEAN_CHOICES:
            field, value = BOOLEAN_CHOICES[cleaned["field"]]
            return {"field": field, "op": "==", "value": value}
        if path := cleaned.pop("path", ""):
            cleaned["field"] = f"arguments.{path}"
        if cleaned["op"] == NOT_SET_OPERATOR:
            cleaned |= {"op": "is set", "value": False}
        return remove_blank_values(cleaned) | {"value": cleaned.get("value")}


class StepForm(RowForm):
    approver = forms.ChoiceField(
        label=_("Ask"), required=False, choices={"": _("people in a queue"), **APPROVER_LABELS}
    )
    quorum = forms.IntegerField(label=_("How many people"), min_value=1)
    queue = forms.CharField(label=_("In the queue"), required=False, widget=build_datalist_input("queues"))

    DEFAULT_ROW: FormRow = {"quorum": "1"}

    def clean(self) -> None:
        if self.cleaned_data.get("approver"):
            self.ignore_fields("quorum", "queue")
        else:
            self.cleaned_data.pop("approver", None)
            self.require_fields("queue")


class RuleForm(RowForm):
    name = forms.CharField(label=_("Name of the rule"))
    then = forms.ChoiceField(label=_("What happens"), choices=OUTCOME_CHOICES)
    hold_for = fields.TimeoutField(label=_("For"), required=False)
    overrides_risk = forms.BooleanField(
        label=_("In place of the default below, even if that is stricter"), required=False
    )
    note = forms.CharField(label=_("Note on the card"), required=False)

    description = ""

    def __init__(self, row: FormRow, prefix: str, currency: str) -> None:
        super().__init__(row, prefix)
        self.when = [ConditionForm(data, f"{prefix}-when{index}", currency) for index, data in enumerate(row["when"])]
        self.steps = [StepForm(data, f"{prefix}-steps{index}") for index, data in enumerate(row["steps"])]

    @staticmethod
    def build_row(rule: EntryData) -> FormRow:
        return rule | {
            "hold_for": fields.format_duration_input(rule.get("for", "10m")),
            "when": [ConditionForm.build_row(condition) for condition in rule.get("when", ())],
            "steps": [StepForm.DEFAULT_ROW | step for step in rule.get("steps", ())],
        }

    @staticmethod
    def build_default_row(existing_names: list[str]) -> FormRow:
        name = next(name for number in count(1) if (name := gettext("rule %d") % number) not in existing_names)
        return RuleForm.build_row({"name": name, "then": "review"}) | {"when": [dict(ConditionForm.DEFAULT_ROW)]}

    def clean(self) -> None:
        self.require_fields("hold_for") if self.cleaned_data.get("then") == "hold" else self.ignore_fields("hold_for")
        if not self.cleaned_data.get("overrides_risk"):
            self.ignore_fields("overrides_risk")

    @property
    def active_forms(self) -> list[RowForm]:
        return [self, *self.when, *(self.steps if self.row.get("then") == "review" else ())]

    def build_entry(self) -> EntryData:
        cleaned = dict(self.cleaned_data)
        steps = [step.cleaned_data for step in self.steps] if cleaned["then"] == "review" else []
        conditions = [condition.build_entry() for condition in self.when]
        return remove_blank_values({"for": cleaned.pop("hold_for", ""), **cleaned, "when": conditions, "steps": steps})


def _is_text_operand(field: str, op: str) -> bool:
    return field in ("agent", "requested_by") or op in (*TEXT_OPERATORS, *LOCATION_OPERATORS)
