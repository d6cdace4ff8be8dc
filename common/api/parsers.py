"""A JSON parser that changes no value and rejects ambiguous input."""

import json
from decimal import Decimal
from typing import IO, Any

from django.conf import settings
from rest_framework.parsers import BaseParser

from common.exceptions import InvalidInputError, PayloadTooLargeError, ServiceError

MAX_EXPONENT = 1000
_DUPLICATE_KEY, _NOT_FINITE = object(), object()

JSONPath = tuple[str | int, ...]


class InvalidJSONError(ServiceError):
    code = "not_json"


class StrictJSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: object = None) -> Any:
        return parse_json(read_limited_body(stream, settings.SAYSO_MAX_BODY_BYTES))


def read_limited_body(stream: IO[bytes] | None, max_bytes: int) -> bytes:
    content = stream.read(max_bytes + 1) if stream else b""
    validate_body_size(len(content), max_bytes)
    return content


def validate_body_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise PayloadTooLargeError(f"The request body exceeds the limit of {max_bytes:,} bytes.")


def parse_json(text: str | bytes) -> Any:
    """Decode `text` with fractions as Decimal; raise a ServiceError that names the path of an invalid value."""
    try:
        value = json.loads(
            text, object_pairs_hook=_build_object, parse_float=Decimal, parse_constant=lambda _: _NOT_FINITE
        )
    except RecursionError:
        raise _build_nesting_error(()) from None
    except (ValueError, ArithmeticError) as error:
        raise InvalidJSONError(f"The request body is not valid JSON: {error}") from None
    _validate_json_value(value, ())
    return value


def build_field_error(error_class: type[ServiceError], path: JSONPath, message: str) -> ServiceError:
    field = ".".join(map(str, path))
    return error_class(f"{field or 'body'}: {message}", field=field)


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        members = {}
        for name, value in pairs:
            members[name] = _DUPLICATE_KEY if name in members else value
    return members


def _validate_json_value(value: Any, path: JSONPath) -> None:
    value_type = type(value)
    if value_type is dict or value_type is list:
        if len(path) >= settings.SAYSO_MAX_NESTING:
            raise _build_nesting_error(path[:2])
        for name, member in value.items() if value_type is dict else enumerate(value):
            if type(name) is str and not name.isascii():
                _validate_json_value(name, path)
            if type(member) is not int and not (type(member) is str and member.isascii()):
                _validate_json_value(member, (*path, name))
    elif value_type is str:
        try:
            value.encode()
        except UnicodeEncodeError:
            raise build_field_error(InvalidJSONError, path, "contains an unpaired surrogate.") from None
    elif value is _DUPLICATE_KEY:
        raise build_field_error(InvalidJSONError, path, "duplicate object key.")
    elif value is _NOT_FINITE:
        raise build_field_error(InvalidJSONError, path, "NaN and Infinity are not valid JSON.")
    elif value_type is Decimal and abs(value.adjusted()) > MAX_EXPONENT:
        raise build_field_error(InvalidInputError, path, f"exponent {value.adjusted()} is outside ±{MAX_EXPONENT}.")


def _build_nesting_error(path: JSONPath) -> ServiceError:
    return build_field_error(InvalidInputError, path, f"nesting exceeds {settings.SAYSO_MAX_NESTING} levels.")
