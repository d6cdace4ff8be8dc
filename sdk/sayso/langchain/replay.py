"""Records a tool's `artifact` or `Command` on its receipt, so that a replay leaves the graph in the same state."""

import json
from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.types import Command

from sayso import exactjson
from sayso.api import JsonObject
from sayso.results import NOT_RECORDED

_DETAILS_KEY = "langchain"


def get_updated_messages(result: object) -> list[object]:
    update = result.update if isinstance(result, Command) else None
    messages = update.get("messages") if isinstance(update, dict) else None
    return messages if isinstance(messages, list) else []


def get_content(result: object) -> object:
    """Return the content of the last ToolMessage in `result`, which is what the model reads."""
    parts = result if isinstance(result, list) else [result]
    items = [item for part in parts for item in (part, *get_updated_messages(part))]
    return next((item.content for item in reversed(items) if isinstance(item, ToolMessage)), None)


def record_result(result: object) -> object:
    """Return the content of `result` if it has nothing else; otherwise a dict with the rest, or with a marker."""
    content = get_content(result)
    if isinstance(result, ToolMessage) and result.artifact is None:
        return content
    details = _get_details(result)
    with suppress(TypeError, ValueError, RecursionError):
        if details is not None and json.loads(json.dumps(details, allow_nan=False)) == details:
            return {"content": content, _DETAILS_KEY: details}
    return {"content": content, _DETAILS_KEY: {NOT_RECORDED: "The tool's artifact or Command is not plain JSON data."}}


def _get_details(result: object) -> JsonObject | None:
    """Return what `result` holds besides its message's content, or None if `restore_result` cannot rebuild it."""
    if isinstance(result, ToolMessage):
        return {"artifact": result.artifact}
    if not (isinstance(result, Command) and isinstance(result.update, dict)):
        return None
    update = dict(result.update)
    match update.pop("messages", None):
        case [ToolMessage() as message]:
            goto = list(result.goto) if isinstance(result.goto, tuple) else result.goto
            command = {"graph": result.graph, "update": update, "resume": result.resume, "goto": goto}
            return {"artifact": message.artifact, "command": command}
    return None


def is_structured(record: object) -> bool:
    """Return whether `record` holds more than a message's content."""
    return isinstance(record, dict) and _DETAILS_KEY in record


def restore_result(record: Any, call: ToolCall) -> ToolMessage | Command[Any]:
    """Rebuild the result of `call` from a structured `record`."""
    record = json.loads(exactjson.dumps(record))  # Fractions were floats when the tool returned them.
    details = record[_DETAILS_KEY]
    message = ToolMessage(record["content"], artifact=details["artifact"], name=call["name"], tool_call_id=call["id"])
    if command := details.get("command"):
        return Command(**{**command, "update": {**command["update"], "messages": [message]}})
    return message
