from decimal import Decimal

import pytest
from django.http import HttpResponse, QueryDict
from django.template.loader import render_to_string
from django.utils import translation
from hypothesis import given, settings
from hypothesis import strategies as st

from approvals.admin.proposals.value_form import ValueForm
from approvals.policy.json_schemas import iter_schema_errors
from approvals.policy.schema import Action
from sayso import exactjson
from tests.support.admin_pages import HtmlPage

PAY_ACTION = Action(name="pay", amount="amount", fixed_currency="CNY")


def submit_form(value, inputs=None, schema=None, action=None):
    """Render the form for `value`, apply `inputs` by field path, and bind the data that a browser would submit."""
    options = {"schema": schema, "value": value, "label": "Arguments", "action": action}
    context = {"node": ValueForm(**options).root, "is_root": True}
    fields = render_to_string("admin/approvals/proposal/form_node.html", context)
    data = QueryDict(mutable=True)
    for name, values in HtmlPage(None, HttpResponse(f"<form>{fields}</form>")).forms[0]["values"].items():
        data.setlist(name, values)
    for name, text in (inputs or {}).items():
        data.setlist(f"value.{name}", text if isinstance(text, list) else [text])
    form = ValueForm(data, **options)
    form.is_valid()
    return form


def submit_and_dump(*args, **options):
    form = submit_form(*args, **options)
    assert not form.errors
    return exactjson.dumps(form.value)


def build_object_schema(**fields):
    return {"type": "object", "properties": fields}


TEXTS = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\r\n\0 .~"), max_size=8)
NUMBERS = st.integers() | st.decimals(allow_nan=False, allow_infinity=False, places=3)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(TEXTS, JSON_VALUES, max_size=4))
def test_unmodified_form_returns_original_value(arguments):
    assert submit_and_dump(arguments) == exactjson.dumps(arguments)


def test_schema_violating_values_are_preserved():
    schema = build_object_schema(
        day={"type": "string", "format": "date"},
        state={"enum": ["open", "closed"]},
        tags={"type": "array", "items": {"enum": ["a", "b"]}},
        count={"type": "integer"},
        absent={"type": "boolean"},
        nested=build_object_schema(flag={"type": "boolean"}),
    )
    arguments = {"tags": ["b", "z", "b"], "day": "next Monday", "state": "OPEN", "count": "3", "extra": None}
    assert submit_and_dump(arguments, schema=schema) == exactjson.dumps(arguments)


@pytest.mark.parametrize("text", ["8000", "8,000", " 8 000 ", "８，０００", "8,000.00", "８０００。００"])
def test_number_input_accepts_grouped_and_full_width_digits(text):
    assert submit_and_dump({"amount": 8500}, {"amount": text}, action=PAY_ACTION) == '{"amount":8000}'


@pytest.mark.parametrize("text", ["8,00", "8.000,00", "1.200", "0,500", "80 00", "abc", "NaN", "1e999999", "10²"])
def test_ambiguous_number_is_rejected_and_quoted(text):
    assert text in submit_form({"amount": 8500}, {"amount": text}, action=PAY_ACTION).errors["value.amount"][0]


@pytest.mark.parametrize(
    ("before", "after"), [("8500.00", '"8000.50"'), (Decimal("8500.00"), "8000.50"), (8500, "8000.50")]
)
def test_edited_amount_keeps_json_type(before, after):
    assert submit_and_dump({"amount": before}, {"amount": "8,000.50"}, action=PAY_ACTION) == f'{{"amount":{after}}}'


def test_digits_in_text_field_stay_string():
    assert submit_and_dump({"account": "1"}, {"account": "0062220212345678901"}) == '{"account":"0062220212345678901"}'


@pytest.mark.parametrize(
    ("text", "stored"),
    [("8,000.00", "8000.00"), ("８０００", "8000"), ("007", "007"), ("6222 0202", "6222 0202"), ("1,2", "1,2")],
)
def test_numeric_string_is_normalized_without_action_config(text, stored):
    assert submit_form({"amount": "8500"}, {"amount": text}).value == {"amount": stored}


def test_edited_text_keeps_line_ending_style():
    inputs = {"unix": "a\r\nc", "windows": "a\r\nc"}
    assert submit_and_dump({"unix": "a\nb", "windows": "a\r\nb"}, inputs) == '{"unix":"a\\nc","windows":"a\\r\\nc"}'


def test_cleared_field_becomes_missing_null_or_empty_by_schema():
    text = {"type": "string"}
    schema = build_object_schema(optional=text, required=text, nullable={"anyOf": [text, {"type": "null"}]})
    before = {"optional": "x", "required": "x", "nullable": "x"}
    after = submit_and_dump(before, dict.fromkeys(before, ""), {**schema, "required": ["required"]})
    assert after == '{"required":"","nullable":null}'


def test_unset_fields_take_type_from_schema():
    schema = build_object_schema(
        title={"type": "string"},
        draft={"type": "boolean"},
        page={"type": "integer"},
        level={"$ref": "#/$defs/Level"},
        ids={"type": "array", "items": {"type": "number"}},
        events={"type": "array", "items": {"enum": ["push", "pull"]}},
        inputs={"type": "object"},
    ) | {"$defs": {"Level": {"enum": [1, 2]}}}
    inputs = {
        "draft": "false",
        "page": "2.0",
        "level": "2",
        "ids": "1\r\n\r\n2",
        "events": ['"pull"'],
        "inputs": '{"a":1}',
    }
    expected = '{"title":"t","draft":false,"page":2,"level":2,"ids":[1,2],"events":["pull"],"inputs":{"a":1}}'
    assert submit_and_dump({"title": "t"}, inputs, schema) == expected


def test_list_items_can_be_changed_removed_and_added_without_schema():
    lines = [{"sku": "A", "quantity": 1}, {"sku": "B", "quantity": 2}]
    inputs = {"lines.0~remove": "on", "lines.1.quantity": "5", "lines.2.sku": "C", "lines.2.quantity": "7"}
    assert submit_and_dump({"lines": lines}, inputs) == '{"lines":[{"sku":"B","quantity":5},{"sku":"C","quantity":7}]}'


def test_dotted_key_is_not_parsed_as_path():
    assert submit_and_dump({"a.b": "1", "a": {"b": "2"}}, {"a.b": "3"}) == '{"a.b":"1","a":{"b":"3"}}'


def test_recursive_schema_and_long_list_have_bounded_field_count():
    recursive_schema = build_object_schema(**{name: {"$ref": "#"} for name in "abcdefgh"}) | {"anyOf": [{"$ref": "#"}]}
    for form in (
        submit_form({"x": 1}, schema=recursive_schema),
        submit_form({"rows": [{"n": index} for index in range(6000)]}),
    ):
        assert len(form.fields) < 400
        assert form.value == form.root.value


def test_json_syntax_error_reports_position():
    assert "line 2, character 6" in submit_form({"free": {}}, {"free": '{\n"a": }'}).errors["value.free"][0]


@pytest.mark.parametrize(
    ("schema", "value", "english", "chinese"),
    [
        ({"maximum": 100}, 101, "101 is more than the maximum of 100", "101 大于上限 100"),
        ({"anyOf": [{"minimum": 1}, {"type": "null"}]}, 0, "0 is less than the minimum of 1", "0 小于下限 1"),
        ({"enum": ["a", 1]}, "b", '"b" is not one of "a", 1', '"b" 不在可选值 "a", 1 之中'),
    ],
)
def test_schema_errors_are_translated(schema, value, english, chinese):
    assert list(iter_schema_errors(schema, value)) == [("", english)]
    with translation.override("zh-hans"):
        assert list(iter_schema_errors(schema, value)) == [("", chinese)]
