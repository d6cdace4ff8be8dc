"""Parsing an agent's conversation from the OpenAI Chat Completions, OpenAI Responses or LangChain format."""

from dataclasses import dataclass, field
from typing import Any

from audit.payloads import parse_embedded_json
from sayso import exactjson

ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["assistant", "ai", "model"], "assistant"),
    **dict.fromkeys(["tool", "function", "function_call_output"], "tool"),
}


@dataclass
class ConversationToolCall:
    id: str
    name: str
    arguments: dict[str, object]


@dataclass
class ConversationMessage:
    role: str
    content: str
    tool_calls: list[ConversationToolCall] = field(default_factory=list)
    tool_call_id: str = ""  # The id of the call whose result this is.


def get_preceding_messages(messages: object, action: str) -> list[ConversationMessage]:
    """Return `messages` up to the turn that proposed the call of `action`, which would leak the expected output."""
    history = [_parse_message(item) for item in (messages if isinstance(messages, list) else [messages]) if item]
    answered_ids = {message.tool_call_id for message in history}
    for index, message in enumerate(history):
        if any(call.name == action and call.id not in answered_ids for call in message.tool_calls):
            del history[index:]
            break
    while history and history[-1].role == "assistant":
        history.pop()
    return history


def _parse_message(message: object) -> ConversationMessage:
    if not isinstance(message, dict):
        return ConversationMessage("user", _extract_text(message))
    kind = str(message.get("role") or message.get("type"))
    if kind == "function_call":
        return ConversationMessage("assistant", "", [_parse_tool_call(message)])
    tool_calls = message.get("tool_calls")
    text = _extract_text(message.get("content", message.get("output", "" if tool_calls else message)))
    items = tool_calls if isinstance(tool_calls, list) else []
    calls = [_parse_tool_call(item) for item in items if isinstance(item, dict)]
    call_id = str(message.get("tool_call_id") or message.get("call_id") or "")
    return ConversationMessage(ROLES.get(kind, "user"), text, calls, call_id)


def _parse_tool_call(call: dict[str, Any]) -> ConversationToolCall:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = function.get("arguments", function.get("args", {}))
    if isinstance(arguments, str):
        arguments = parse_embedded_json(arguments)
    return ConversationToolCall(
        str(call.get("call_id") or call.get("id") or ""),
        str(function.get("name") or call.get("function") or ""),
        arguments if isinstance(arguments, dict) else {"input": arguments},
    )


def _extract_text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(_extract_text(part.get("text", part) if isinstance(part, dict) else part) for part in content)
    return content if isinstance(content, str) else "" if content is None else exactjson.dumps(content)
