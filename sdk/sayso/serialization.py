"""Conversion of Python values to and from JSON data, with errors that name the path of the invalid value."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

from sayso import exactjson
from sayso.errors import InvalidValue

_STRING_ENCODED_TYPES = (date, time, timedelta, UUID, PurePath, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
_MAX_DEPTH = 100


def to_json_data(
    value: Any, path: str, *, convert: bool = True, lossy: bool | Callable[[InvalidValue], Any] = False, depth: int = 0
) -> Any:
    """Return a copy of `value` as JSON data, or raise InvalidValue naming `path`.

    `convert=False` accepts only JSON data, for values that no type hint will restore.
    `lossy=True` replaces a value that has no JSON form with its `ascii()`, for values that must not fail the call.
    If `lossy` is a function, it takes the error and returns the replacement.
    """

    def convert_item(item: object, item_path: str) -> Any:
        return to_json_data(item, item_path, convert=convert, lossy=lossy, depth=depth + 1)

    try:
        if depth > _MAX_DEPTH:
            raise InvalidValue(f"{path[:80]}… contains itself or is nested too deeply: send a flatter value.")
        if value is None or type(value) in (bool, int):
            return value
        if type(value) is str:
            return _validate_text(value, path)
        if type(value) in (float, Decimal):
            if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
                raise InvalidValue(f"{path} is {value}, which JSON cannot hold: send a finite number.")
            return value
        if isinstance(value, Mapping):
            members = {}
            for name, item in value.items():
                key = _convert_key(convert_item(name, f"a key of {path}"), path, convert)
                members[key] = convert_item(item, f"{path}.{name}")
            if len(members) < len(value):
                raise InvalidValue(f"{path} has two keys that read the same as text: use text for keys.")
            return members
        if isinstance(value, list | tuple):
            return [convert_item(item, f"{path}[{index}]") for index, item in enumerate(value)]
        if not convert:
            raise InvalidValue(f"{path} is a {type(value).__name__}: use only dicts, lists, text, numbers and None.")
        if isinstance(value, set | frozenset):
            # Set order differs between processes, which must send the same arguments under the same key.
            return sorted(convert_item(list(value), path), key=exactjson.encode)
        return convert_item(_convert_object(value, path), path)
    except InvalidValue as error:
        if not lossy or depth > _MAX_DEPTH:
            raise
        return lossy(error) if callable(lossy) else ascii(value)


def _validate_text(text: str, path: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidValue(f"{path} holds half of a surrogate pair: send valid Unicode.") from None
    return text


def _convert_key(name: object, path: str, convert: bool) -> str:
    if isinstance(name, str):
        return name
    if convert and isinstance(name, int | float | Decimal):
        return exactjson.dumps(name)
    raise InvalidValue(f"{path} has the key {name!r}: use text for keys.")


def _convert_object(value: object, path: str) -> object:
    import pydantic

    if isinstance(value, Enum):
        return value.value
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, round_trip=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, (*_STRING_ENCODED_TYPES, pydantic.AnyUrl)):
        value_type: Any = type(value) if isinstance(value, pydantic.AnyUrl) else Any
        return pydantic.TypeAdapter(value_type).dump_python(value, mode="json")
    for base in (str, int, float, Decimal):
        if isinstance(value, base):
            return base(value)
    raise InvalidValue(f"{path} is a {type(value).__name__}, which has no JSON form: send plain data instead.")


def restore_number_types(value: Any, sent: object) -> Any:
    """Copy the JSON data `value`, giving each number the type (float or `Decimal`) that it has in `sent`."""
    if isinstance(value, dict):
        members = sent if isinstance(sent, dict) else {}
        return {name: restore_number_types(item, members.get(name)) for name, item in value.items()}
    if isinstance(value, list):
        items = sent if isinstance(sent, list) and sent else [None]
        return [restore_number_types(item, items[min(index, len(items) - 1)]) for index, item in enumerate(value)]
    if type(value) in (int, Decimal):
        if isinstance(sent, Decimal):
            return Decimal(value)
        # An edit may have more digits than a float holds; such a number stays a `Decimal`.
        if isinstance(sent, float) and Decimal(repr(float(Decimal(value)))) == value:
            return float(value)
    return value
