"""JSON Schema validation, configured so that a schema can neither fetch a resource nor backtrack in a pattern."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from sayso import exactjson

# Translated messages for the errors that are common in forms. Other errors keep the validator's English message.
ERROR_MESSAGES = {
    "minimum": gettext_noop("%(value)s is less than the minimum of %(rule)s"),
    "maximum": gettext_noop("%(value)s is more than the maximum of %(rule)s"),
    "exclusiveMinimum": gettext_noop("%(value)s is not more than %(rule)s"),
    "exclusiveMaximum": gettext_noop("%(value)s is not less than %(rule)s"),
    "multipleOf": gettext_noop("%(value)s is not a multiple of %(rule)s"),
    "minLength": gettext_noop("%(value)s is too short: the least is %(rule)s characters"),
    "maxLength": gettext_noop("%(value)s is too long: the most is %(rule)s characters"),
    "minItems": gettext_noop("%(value)s has too few items: the least is %(rule)s"),
    "maxItems": gettext_noop("%(value)s has too many items: the most is %(rule)s"),
    "pattern": gettext_noop("%(value)s does not match the pattern %(rule)s"),
    "format": gettext_noop("%(value)s is not a valid %(rule)s"),
    "type": gettext_noop("%(value)s is not of type %(rule)s"),
    "enum": gettext_noop("%(value)s is not one of %(rule)s"),
}


@lru_cache(maxsize=1024)
def _compile_validator(schema_json: str) -> jsonschema_rs.Validator:
    schema, linear_patterns = exactjson.loads(schema_json), jsonschema_rs.RegexOptions()
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=True, pattern_options=linear_patterns)


def check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return `schema`. Raise ValueError if it cannot be compiled."""
    try:
        _compile_validator(exactjson.dumps(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = getattr(error, "message", error)
        raise ValueError(_("This is not a usable JSON Schema: %s") % cause) from None
    return schema


def iter_schema_errors(schema: dict[str, Any], value: Any) -> Iterator[tuple[str, str]]:
    """Yield (dotted path, message) for each violation of `schema` by `value`."""
    for error in _compile_validator(exactjson.dumps(schema)).iter_errors(value):
        error = _unwrap_nullable_error(error)
        path = list(error.instance_path)
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
            path.append(error.kind.property)
        yield ".".join(map(str, path)), _format_error(error)[:300]


def _unwrap_nullable_error(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Return, for a nullable field, the error of its non-null alternative, or else `error` itself."""
    if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):
        return error
    non_null_errors = [first for first, *_rest in error.kind.context if first.kind.as_dict() != {"types": ["null"]}]
    return _unwrap_nullable_error(non_null_errors[0]) if len(non_null_errors) == 1 else error


def _format_error(error: jsonschema_rs.ValidationError) -> str:
    if error.kind.name not in ERROR_MESSAGES:
        return error.message
    (constraint,) = error.kind.as_dict().values()
    constraint_text = ", ".join(map(_format_value, constraint if isinstance(constraint, list) else [constraint]))
    return _(ERROR_MESSAGES[error.kind.name]) % {"value": _format_value(error.instance), "rule": constraint_text}


def _format_value(value: object) -> str:
    text = exactjson.dumps(value)
    return text if len(text) <= 200 else f"{text[:200]}…"
