"""Form fields for single JSON values. A field that is submitted unmodified cleans to its exact original value."""

import contextlib
import re
from datetime import date
from decimal import Decimal
from json import JSONDecodeError
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from approvals.admin.schema_nodes import SchemaNode, get_json_type
from approvals.formatting import escape_invisible
from approvals.policy.values import MISSING, EvaluationError, parse_number
from common.api.parsers import parse_json
from common.exceptions import ServiceError
from sayso import exactjson

# Both of the admin's languages group thousands with commas, so a user's 8,000 is unambiguous, unlike an agent's.
GROUPED_NUMBER_PATTERN = re.compile(r"[-+－＋−]?[1-9１-９]\d{0,2}([,，]\d{3})+([.．]\d+)?")
PLAIN_NUMBER_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
# Grouped or full-width, and not a code with leading zeros.
FORMATTED_NUMBER_PATTERN = re.compile(r"(?![0０]\d).*[, ，０-９].*")
MAX_SINGLE_LINE_LENGTH = 70
MAX_RADIO_CHOICES = 6


def parse_number_input(text: str, *, is_money: bool = False) -> Decimal:
    normalized = text.strip().replace("。", ".")  # A Chinese input method's decimal point.
    if GROUPED_NUMBER_PATTERN.fullmatch(normalized):
        normalized = re.sub("[,，]", "", normalized)
    try:
        return parse_number(normalized, allow_three_decimals=not is_money)
    except EvaluationError as error:
        if error.code == "ambiguous":
            message = _("“%(typed)s” could mean thousands or decimals. Write it like 1200 or 1.20.")
        else:
            message = _("“%(typed)s” is not a clear number. Write it like 8000 or 8,000.50.")
        raise ValidationError(message, params={"typed": text}) from None


def parse_json_input(text: str) -> object:
    try:
        return parse_json(text)
    except ServiceError as error:
        if isinstance(cause := error.__context__, JSONDecodeError):
            message = _("This JSON cannot be used. Look at line %(line)s, character %(column)s.")
            raise ValidationError(message, params={"line": cause.lineno, "column": cause.colno}) from None
        raise ValidationError(_("This JSON cannot be used. %(cause)s"), params={"cause": error.detail}) from None


def normalize_newlines(text: str) -> str:
    """Convert line breaks to LF: browsers submit every one as CRLF."""
    return re.sub(r"\r\n?", "\n", text)


def build_textarea(text: str, *, min_rows: int = 2, is_code: bool = False) -> forms.Textarea:
    rows = sum(len(line) // MAX_SINGLE_LINE_LENGTH + 1 for line in text.split("\n")) + 1
    attrs = {"class": "mono", "spellcheck": "false"} if is_code else {}
    return forms.Textarea({"rows": min(max(rows, min_rows), 18), **attrs})


class ValueField(forms.Field):
    """The field for a string, and the base class of the other value fields."""

    is_amount = False  # Whether the value is the action's amount.

    def __init__(self, node: SchemaNode, value: Any, *, is_required: bool, is_root: bool = False) -> None:
        self.schema_node, self.value, self.is_required, self.is_root = node, value, is_required, is_root
        self.is_absent = value is MISSING or value is None
        initial = "" if self.is_absent else self.format_value(value)
        super().__init__(required=False, initial=initial, widget=self.build_widget(initial))

    def format_value(self, value: Any) -> Any:
        return value

    def build_widget(self, initial: str) -> forms.Widget:
        is_long = (
            len(initial) > MAX_SINGLE_LINE_LENGTH
            or "\n" in normalize_newlines(initial)
            or (self.is_root and not self.schema_node.get_keyword("format"))
        )
        return build_textarea(initial, min_rows=3) if is_long else forms.TextInput()

    def parse_input(self, data: Any) -> object:
        if PLAIN_NUMBER_PATTERN.fullmatch(self.initial) and FORMATTED_NUMBER_PATTERN.fullmatch(data.strip()):
            # The original is a plain numeric string, perhaps an undeclared amount, so the tool expects that format.
            with contextlib.suppress(ValidationError):
                return f"{parse_number_input(data):f}"
        if not isinstance(self.widget, forms.Textarea):
            return data.strip()
        return data.replace("\n", "\r\n") if "\r\n" in self.initial else data

    def is_modified(self, data: Any) -> bool:
        return data is not None and normalize_newlines(data) != normalize_newlines(self.initial)

    def get_empty_value(self) -> object:
        if "null" in self.schema_node.types:
            return None
        is_text = type(self) is ValueField and isinstance(self.value, str)
        return "" if is_text and (self.is_required or not self.schema_node.types) else MISSING

    def clean(self, value: object) -> object:
        if not self.is_modified(value):
            return self.value
        if isinstance(value, str):
            return self.parse_input(normalize_newlines(value)) if value.strip() else self.get_empty_value()
        return self.parse_input(value)


class NumberValueField(ValueField):
    def format_value(self, value: Any) -> str:
        return str(value)

    def build_widget(self, initial: str) -> forms.Widget:
        return forms.TextInput({"inputmode": "decimal", "class": "figure", "autocomplete": "off"})

    def parse_input(self, data: str) -> object:
        number = parse_number_input(data, is_money=self.is_amount)
        if isinstance(self.value, str) or self.schema_node.types - {"null"} == {"string"}:
            return f"{number:f}"
        expects_integer = isinstance(self.value, int) or "integer" in self.schema_node.types
        return int(number) if expects_integer and number == number.to_integral_value() else number


class DateValueField(ValueField):
    def build_widget(self, initial: str) -> forms.Widget:
        return forms.DateInput({"type": "date"})

    @staticmethod
    def can_represent(value: str) -> bool:
        """Return whether `value` is an ISO date: a browser clears a date input that holds anything else."""
        try:
            return date.fromisoformat(value).isoformat() == value
        except ValueError:
            return False


class ChoiceValueField(ValueField):
    def format_value(self, value: Any) -> Any:
        return exactjson.dumps(value)

    def build_choices(self, node: SchemaNode, current_values: list[object]) -> dict[str, str]:
        choices = node.choices or [(True, ""), (False, "")]
        options: dict[str, str] = {}
        for value, title in [*choices, *((value, "") for value in current_values)]:
            if value is not None:
                label = (_("Yes") if value else _("No")) if isinstance(value, bool) else str(value)
                options.setdefault(exactjson.dumps(value), escape_invisible(f"{title} ({label})" if title else label))
        return options

    def build_widget(self, initial: str) -> forms.Widget:
        options = self.build_choices(self.schema_node, [] if self.is_absent else [self.value])
        if self.is_root and len(options) <= MAX_RADIO_CHOICES:
            return forms.RadioSelect(choices=list(options.items()))
        is_optional = self.schema_node.subschemas and not self.is_required
        can_be_unset = self.is_absent or is_optional or "null" in self.schema_node.types
        return forms.Select(choices=[*([("", _("Not set"))] if can_be_unset else []), *options.items()])

    def parse_input(self, data: Any) -> object:
        return parse_json_input(data)


class MultipleChoiceValueField(ChoiceValueField):
    def format_value(self, value: Any) -> Any:
        return [exactjson.dumps(item) for item in value]

    def build_widget(self, initial: str) -> forms.Widget:
        options = self.build_choices(self.schema_node.item, [] if self.is_absent else self.value)
        return forms.CheckboxSelectMultiple(choices=list(options.items()))

    def is_modified(self, data: Any) -> bool:
        return set(data or ()) != set(self.initial) - {"null"}

    def parse_input(self, data: Any) -> object:
        retained = [item for item in self.initial if item in data]
        return [parse_json_input(item) for item in [*retained, *(item for item in data if item not in retained)]]


class ListValueField(ValueField):
    """The field for a list of single-line strings or of numbers, with one item per line."""

    @staticmethod
    def can_represent(node: SchemaNode, items: list[object]) -> bool:
        if {get_json_type(item) for item in items} - {"number"}:
            return all(isinstance(item, str) and item and item == item.strip() and item.isprintable() for item in items)
        return bool(items) or node.item.get_display_type() in ("string", "number")

    def format_value(self, value: Any) -> str:
        return "\n".join(map(str, value))

    def build_widget(self, initial: str) -> forms.Widget:
        return build_textarea(initial)

    def get_empty_value(self) -> object:
        return self.value if self.is_absent else []

    def parse_input(self, data: str) -> object:
        lines = [line.strip() for line in data.split("\n") if line.strip()]
        first = self.value[0] if self.initial else MISSING
        if self.schema_node.item.get_display_type(first) != "number":
            return lines
        return [NumberValueField(self.schema_node.item, first, is_required=True).parse_input(line) for line in lines]


class JSONValueField(ValueField):
    def format_value(self, value: Any) -> str:
        return exactjson.dumps_indented(value)

    def build_widget(self, initial: str) -> forms.Widget:
        return build_textarea(initial, is_code=True)

    def parse_input(self, data: str) -> object:
        return parse_json_input(data)


def select_field_class(node: SchemaNode, value: object, *, is_amount: bool) -> type[ValueField]:
    json_type = node.get_display_type(value)
    items = value if isinstance(value, list) else []
    if json_type not in ("array", "object") and (node.choices or json_type == "boolean"):
        return ChoiceValueField
    if isinstance(value, str) and "\0" in value:
        return JSONValueField  # HTML cannot contain NUL, but JSON can escape it.
    if json_type == "number" or (json_type == "string" and (is_amount or _is_decimal_text(node, value))):
        return ValueField if re.search(r"[\r\n]", str(value)) else NumberValueField
    if json_type == "string":
        is_representable = not isinstance(value, str) or DateValueField.can_represent(value)
        return DateValueField if node.get_keyword("format") == "date" and is_representable else ValueField
    if json_type == "array" and node.item.choices:
        return MultipleChoiceValueField
    if json_type == "array" and ListValueField.can_represent(node, items):
        return ListValueField
    return JSONValueField if json_type or node.types - {"null"} else ValueField


def _is_decimal_text(node: SchemaNode, value: object) -> bool:
    return "number" in node.types and isinstance(value, str) and bool(PLAIN_NUMBER_PATTERN.fullmatch(value))
