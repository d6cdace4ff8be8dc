"""A proposal's `context`: the conversation, model and tools, for reviewers and evaluation sets."""

from collections.abc import Callable

from sayso import exactjson
from sayso.api import JsonObject
from sayso.serialization import to_json_data

ContextOption = bool | int | Callable[[JsonObject], JsonObject | None]

MAX_TEXT_LENGTH = 20_000
MAX_LIST_BYTES = 256_000
"""Applies to the messages and to the tools separately, so that a long conversation never fails a proposal."""


def build_tool_entry(name: str, description: str | None, schema: JsonObject) -> JsonObject:
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": schema}}


def select_context(option: ContextOption, build_context: Callable[[], JsonObject]) -> JsonObject | None:
    if option is False:
        return None
    context = build_context()
    if callable(option):
        return _limit_size(option(context) or {}) or None
    if option is not True:
        context["messages"] = context["messages"][-option:] if option else []
    return _limit_size(context)


def _limit_size(context: JsonObject) -> JsonObject:
    limited = dict(context)
    if isinstance(messages := context.get("messages"), list):
        limited["messages"] = _take_within_limit(messages[::-1])[::-1]
    if isinstance(tools := context.get("tools"), list):
        limited["tools"] = _take_within_limit(tools)
    return limited


def _take_within_limit(items: list[object]) -> list[object]:
    selected, remaining_bytes = [], MAX_LIST_BYTES
    for item in items:
        encoded = exactjson.encode(data := to_json_data(item, "context", lossy=True))
        if len(encoded) > MAX_TEXT_LENGTH:
            encoded = exactjson.encode(data := _truncate_strings(data))
        if (remaining_bytes := remaining_bytes - len(encoded)) < 0:
            break
        selected.append(data)
    return selected


def _truncate_strings(value: object) -> object:
    if isinstance(value, dict):
        return {name: _truncate_strings(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_truncate_strings(item) for item in value]
    if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH:
        return f"{value[:MAX_TEXT_LENGTH]}… ({len(value) - MAX_TEXT_LENGTH:,} more characters)"
    return value
