"""Encoding of a tool's result for its receipt. A record that cannot restore the result has a marker."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from sayso import exactjson
from sayso.serialization import to_json_data

NOT_RECORDED = "result_not_recorded"
"""Marks a value that is missing from the record. Its value is the reason."""
TYPE_NOT_RECORDED = "type_not_recorded"
"""Marks a result whose JSON form is recorded, but would be read back as another type. Its value is the reason."""

_REPR = re.compile(r"""b'.*'|b".*"|bytearray\(b.*\)|<.* at 0x[0-9a-fA-F]+>""")
"""What release 0.1.0 recorded for bytes and for plain objects."""


def convert_result(result: object) -> object:
    """Return `result` as JSON data, with a marker in place of each value that has no JSON form."""
    return to_json_data(result, "result", lossy=lambda error: {NOT_RECORDED: str(error)})


def build_record(result: object, load_result: Callable[[object], object]) -> object:
    """Return the receipt's data for `result`, marked unless `load_result` restores an equal value from it."""
    data = convert_result(result)
    if _find_marker(data) or _is_equal(result, load_result(exactjson.loads(exactjson.encode(data)))):
        return data
    reason = f"The return type hint does not restore this {type(result).__name__} from JSON: add or correct the hint."
    return {TYPE_NOT_RECORDED: reason, "value": data}


def get_recorded_data(record: object) -> object:
    """Return the JSON form of the result in `record`, whether or not its type was recorded."""
    return record.get("value") if isinstance(record, dict) and TYPE_NOT_RECORDED in record else record


def explain_missing_result(record: object, *, detect_repr: bool) -> str | None:
    """Return why `record` cannot restore the result, or None if it can. `detect_repr` also rejects a `repr`."""
    if isinstance(record, dict) and TYPE_NOT_RECORDED in record:
        return str(record[TYPE_NOT_RECORDED])
    return _find_marker(record, detect_repr=detect_repr)


def _find_marker(data: object, *, detect_repr: bool = False) -> str | None:
    if isinstance(data, str):
        return "Only its repr() was recorded." if detect_repr and _REPR.fullmatch(data) else None
    if isinstance(data, dict) and NOT_RECORDED in data:
        return str(data[NOT_RECORDED])
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return next(filter(None, (_find_marker(item, detect_repr=detect_repr) for item in items)), None)


def _is_equal(original: Any, restored: object) -> bool:
    """Compare two values. JSON has one kind of sequence and one kind of fraction, so those count as equal."""
    if isinstance(original, Mapping) and isinstance(restored, Mapping):
        return original.keys() == restored.keys() and all(_is_equal(original[key], restored[key]) for key in original)
    if type(original) in (list, tuple) and isinstance(restored, list | tuple):
        return len(original) == len(restored) and all(map(_is_equal, original, restored))
    if isinstance(original, float) and isinstance(restored, Decimal):
        return original == float(restored)
    return bool(original == restored)
