"""The editor's forms for an action's settings, its standard approval limits and a trial proposal."""

import re
from decimal import Decimal
from functools import partial
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.forms import CharField
from django.utils.functional import lazy
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from approvals.admin.configuration import fields
from approvals.admin.configuration.entries import remove_blank_values
from approvals.admin.fields import parse_json_input, parse_number_input
from approvals.admin.policy.rule_forms import SCOPE_CHOICES, FormRow, RowForm, build_datalist_input, build_scope_row
from approvals.configuration.edits import EntryData
from approvals.currencies import MINOR_UNITS
from approvals.policy.descriptions import describe_duration
from approvals.policy.schema import Action
from sayso import exactjson

RISK_CHOICES = {
    "irreversible": _("Irreversible: ask a person"),
    "costly": _("Costly: pass within a budget, then ask a person"),
    "traceable": _("Traceable: pass, and tell people afterwards"),
    "harmless": _("Harmless: pass"),
    "": _("Not classified yet: ask a person"),
}
DECISION_CHOICES = {"approve": _("Approve"), "edit": _("Edit"), "take_over": _("Take over")}
LIST_FIELDS = ("counterparty", "free_edit", "sensitive")
DURATION_FIELDS = ("timeout", "valid_for", "receipt_within", "retain_for")
COLLAPSED_FIELDS = ("decisions", "free_edit", "sensitive", *DURATION_FIELDS, "undone_by", "schema")


def _build_text_field(
    label: StrOrPromise, help_text: StrOrPromise = "", field_class: type[CharField] = CharField, **options: Any
) -> CharField:
    return field_class(label=label, help_text=help_text, required=False, **options)


_build_path_field = partial(_build_text_field, widget=build_datalist_input("arguments"))
_build_paths_field = partial(_build_path_field, field_class=fields.NameListField)
_build_queue_field = partial(_build_text_field, widget=build_datalist_input("queues"))
_build_amounts_field = partial(_build_text_field, field_class=fields.CurrencyAmountsField)
_build_duration_field = partial(_build_text_field, field_class=fields.DurationField)


def _build_timeout_field(name: str, label: StrOrPromise, help_text: StrOrPromise) -> CharField:
    """Return the field for the action's setting `name`. Its default is a placeholder, so it is never saved."""
    widget = forms.TextInput({"placeholder": lazy(describe_duration, str)(Action.model_fields[name].default)})
    return _build_text_field(label, help_text, fields.TimeoutField, widget=widget)


class ActionForm(RowForm):
    risk = forms.ChoiceField(label=_("The default"), choices=RISK_CHOICES, required=False, widget=forms.RadioSelect)
    budget = _build_amounts_field(_("Budget"), _("Optional, like USD 50; CNY 400. Beyond it, a person is asked."))
    budget_count = forms.IntegerField(label=_("Most calls"), required=False, min_value=1)
    budget_within = _build_text_field(
        _("Period"), _("A calendar month, quarter or year, or a time such as 7 days."), fields.PeriodField
    )
    budget_per = forms.ChoiceField(label=_("Counted"), required=False, choices=SCOPE_CHOICES)
    budget_per_path = _build_path_field(_("Which argument"))
    queue = _build_queue_field(_("Queue"), _("Who is asked first. A new name makes a new queue."))

    amount = _build_path_field(_("Argument with the amount"), _("Such as “amount”. Leave it empty if no money moves."))
    amount_in = forms.ChoiceField(
        label=_("The agent sends it in"),
        choices={"major": _("whole units, such as 12.50"), "minor": _("minor units, such as 1250 cents")},
    )
    exponents = _build_amounts_field(
        _("Decimal places of the minor unit"),
        _("Only where your payment provider differs from ISO 4217, like MGA 0; ISK 2."),
    )
    currency = _build_path_field(_("Argument with the currency"), _("Such as “currency”."))
    fixed_currency = _build_text_field(_("Or always this currency"), _("A code, such as CNY."))
    counterparty = _build_paths_field(
        _("Argument with the counterparty"), _("Who is paid, such as “employee”. Separate several with commas.")
    )
    reference = _build_path_field(
        _("Argument with the reference"), _("Such as “invoice”. Duplicates are caught by it.")
    )
    cost_centre = _build_path_field(
        _("Argument with the cost centre"), _("Such as “cost_centre”. A rule can then ask its owner.")
    )
    account = _build_path_field(
        _("Argument with the bank account"),
        _("If empty: iban, account, account_number or bank_account. A changed account is caught by it."),
    )
    ignore_account = forms.BooleanField(label=_("Do not check bank accounts"), required=False)

    title = _build_text_field(_("Title"))
    summary = _build_text_field(_("Sentence"), _("Arguments go in braces: Pay {amount} to {employee}."))
    if_wrong = _build_text_field(_("What happens if it is wrong"), widget=forms.Textarea({"rows": 2}))
    if_rejected = _build_text_field(_("What happens if it is rejected"), widget=forms.Textarea({"rows": 2}))

    decisions = forms.MultipleChoiceField(
        label=_("Besides rejecting, a person may"),
        choices=DECISION_CHOICES,
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    self_approval = forms.BooleanField(
        label=_("People may decide their own requests"),
        required=False,
        help_text=_("This turns separation of duties off for the action."),
    )
    free_edit = _build_paths_field(_("Free to edit"), _("Changing these needs no second approver."))
    sensitive = _build_paths_field(_("Sensitive"), _("These are masked on pages, in notifications and in exports."))
    timeout = _build_timeout_field("timeout", _("Time to decide"), _("In each queue. Then it escalates or expires."))
    valid_for = _build_timeout_field(
        "valid_for", _("An approval lasts"), _("“5 working days” skips weekends and holidays; “5 days” does not.")
    )
    receipt_within = _build_timeout_field(
        "receipt_within", _("Time for the receipt"), _("Then the outcome is unknown.")
    )
    retain_for = _build_duration_field(_("Erase its content after"), _("Leave it empty to keep it."))
    undone_by = _build_text_field(
        _("Undone by"), _("The action that rolls this one back."), widget=build_datalist_input("actions")
    )
    schema = _build_text_field(
        _("JSON Schema"),
        _("Optional. Arguments that do not fit it are refused."),
        widget=forms.Textarea({"rows": 8, "class": "mono", "spellcheck": "false"}),
    )

    @staticmethod
    def build_row(entry: EntryData) -> FormRow:
        settings = exactjson.loads(exactjson.dumps(Action(name="blank").model_dump(by_alias=True))) | entry
        budget = dict(settings["budget"] or {})
        return {
            **{key: value for key, value in settings.items() if value is not None},
            **{key: fields.format_value_input(settings[key], as_string=True) for key in LIST_FIELDS},
            **{key: fields.format_duration_input(entry.get(key)) for key in DURATION_FIELDS},
            "budget_within": fields.format_period_input(budget.pop("within", "1d")),
            **build_scope_row(budget.pop("per", None), "budget_per"),
            "budget_count": budget.pop("count", ""),
            "budget": fields.format_amounts_input(budget),
            "risk": settings["risk"] or "",
            "account": settings["account"] or "",
            "ignore_account": "on" if settings["account"] is False else "",
            "exponents": fields.format_amounts_input(settings["exponents"]),
            "decisions": [name for name in settings["decisions"] if name in DECISION_CHOICES],
            "schema": "" if settings["schema"] is None else exactjson.dumps_indented(settings["schema"]),
        }

    @property
    def has_collapsed_errors(self) -> bool:
        return not self.errors.keys().isdisjoint(COLLAPSED_FIELDS)

    def clean_amount(self) -> str:
        if re.fullmatch(r"([A-Z]{3} )?[\d,.]+", path := self.cleaned_data["amount"]):
            raise ValidationError(_("This is for the name of an argument, such as “amount”. Limits go below."))
        return path

    def clean_currency(self) -> str:
        if (path := self.cleaned_data["currency"]) in MINOR_UNITS:
            raise ValidationError(_("This is for the name of an argument. A currency's code goes in the next field."))
        return path

    def clean_schema(self) -> object:
        return parse_json_input(text) if (text := self.cleaned_data["schema"]) else None

    def clean(self) -> None:
        if self.cleaned_data.get("ignore_account") and self.cleaned_data.get("account"):
            self.add_error("account", _("Leave this empty, or untick “Do not check bank accounts”."))
        if self.cleaned_data.get("amount_in") != "minor":
            self.ignore_fields("exponents")
        if self.cleaned_data.get("budget") or self.cleaned_data.get("budget_count"):
            self.require_fields("budget_within")
        else:
            self.ignore_fields("budget_within", "budget_per")
        self.merge_scope_fields("budget_per")

    def build_entry(self) -> EntryData:
        cleaned = dict(self.cleaned_data)
        budget = remove_blank_values({"count": cleaned.pop("budget_count", None), **cleaned.pop("budget", {})})
        window = {"within": cleaned.pop("budget_within", ""), "per": cleaned.pop("budget_per", "") or None}
        if cleaned.pop("ignore_account"):
            cleaned["account"] = False
        decisions = [name for name in Action(name="blank").decisions if name in (*cleaned["decisions"], "reject")]
        cleaned |= {"decisions": decisions, "budget": budget and {**window, **budget}}
        return remove_blank_values(cleaned)


class LimitsForm(RowForm):
    """Generate the rules that most payment actions need from one or two thresholds."""

    free = _build_amounts_field(_("Let it pass up to"), _("With the currency, like CNY 5,000."))
    first = _build_queue_field(_("Above that, ask one person in"))
    large = _build_amounts_field(_("And above"), _("Optional, like CNY 50,000."))
    quorum = forms.IntegerField(label=_("Also ask this many people"), min_value=1, required=False)
    second = _build_queue_field(_("In the queue"))

    @staticmethod
    def build_default_row() -> FormRow:
        return {"first": "managers", "second": "controllers", "quorum": "2"}

    @property
    def has_amounts(self) -> bool:
        return any(self.row.get(name, "").strip() for name in ("free", "large"))

    def clean_free(self) -> dict[str, Decimal]:
        if len(free := self.cleaned_data["free"]) == 1:
            large_field: Any = self.fields["large"]
            [large_field.default_currency] = free
        return free

    def clean(self) -> None:
        cleaned = self.cleaned_data
        self.require_fields("free", "first", *["quorum", "second"] * bool(cleaned.get("large")))
        if self.errors or not cleaned["large"]:
            return
        if cleaned["first"] == cleaned["second"]:
            self.add_error("second", _("Name another queue than the first."))
        free, large = cleaned["free"], cleaned["large"]
        if free.keys() != large.keys() or any(large[code] <= free[code] for code in free):
            self.add_error("large", _("Give a higher figure than the first, in the same currencies."))

    def build_rules(self) -> list[EntryData]:
        cleaned = self.cleaned_data
        steps = [{"queue": cleaned["first"]}, {"queue": cleaned["second"], "quorum": cleaned["quorum"]}]

        def build_rule(name: str, op: str, limit: str, **outcome: object) -> EntryData:
            return {"name": name, "when": [{"field": "amount", "op": op, "value": cleaned[limit]}], **outcome}

        rules = [build_rule(gettext("small"), "<=", "free", then="allow")]
        if cleaned["large"]:
            rules.append(build_rule(gettext("large"), ">", "large", then="review", steps=steps))
        return rules


class TrialForm(RowForm):
    """A trial proposal, with a field for each input that `action` evaluates."""

    def __init__(self, row: FormRow, action: Action, currency: str) -> None:
        operands = {name for condition in action.conditions for name in (condition.field, condition.per or "")}
        rule_paths = sorted(field.removeprefix("arguments.") for field in operands if field.startswith("arguments."))
        rule_paths = [action.cost_centre or "", *rule_paths]
        paths = filter(None, [action.amount, action.currency, *action.counterparty, action.reference, *rule_paths])
        operands |= {"requester"} if action.approvers else set()
        self.action, self.paths = action, list(dict.fromkeys(paths))
        sample = {action.currency: currency} | dict.fromkeys(action.counterparty, gettext("Example"))
        submitted = {key: text for key, text in row.items() if text}
        super().__init__({f"argument.{path}": value for path, value in sample.items()} | submitted, "try")
        self.fields.update({f"argument.{path}": _build_text_field(path) for path in self.paths})
        optional_fields = {
            "earlier": (_("Already proposed in the period"), {"total"}),
            "confidence": (_("The agent's confidence"), {"confidence"}),
            "requested_by": (_("Requester"), {"requested_by", "requester"}),
            "agent": (_("Agent"), {"agent"}),
            "run": (_("Run"), {"run"}),
        }
        for name, (label, used_by) in optional_fields.items():
            if used_by & operands:
                self.fields[name] = _build_text_field(label)
        if "attachments" in operands:
            self.fields["attachment_count"] = forms.IntegerField(label=_("Attachments"), required=False, min_value=0)
        if "working_day" in operands:
            self.fields["day"] = fields.DayField(label=_("Proposed on"), required=False)

    def clean_earlier(self) -> Decimal | None:
        return abs(parse_number_input(text, is_money=True)) if (text := self.cleaned_data["earlier"]) else None

    def clean_confidence(self) -> Decimal | None:
        return fields.parse_confidence_input(text) if (text := self.cleaned_data["confidence"]) else None

    def clean(self) -> None:
        self.arguments: dict[str, Any] = {}
        for path in self.paths:
            if text := self.cleaned_data.pop(f"argument.{path}", ""):
                try:
                    value = self._parse_amount(text) if path == self.action.amount else fields.parse_value_input(text)
                except ValidationError as error:
                    self.add_error(f"argument.{path}", error)
                    continue
                *parents, key = path.split(".")
                node = self.arguments
                for parent in parents:
                    node[parent] = node[parent] if isinstance(node.get(parent), dict) else {}
                    node = node[parent]
                node[key] = value

    def _parse_amount(self, text: str) -> Decimal:
        """Parse `text`, which is always in major units, into the units that the agent sends."""
        currency = self.action.fixed_currency or self.data.get(f"try-argument.{self.action.currency}", "")
        exponent = (MINOR_UNITS | self.action.exponents).get(currency.strip().upper(), 2)
        amount = parse_number_input(text, is_money=exponent < 3)
        return amount.scaleb(exponent if self.action.amount_in == "minor" else 0)
