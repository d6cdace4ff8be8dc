"""Every use of the OpenAI Agents SDK's private API, and a compatibility check for it."""

from copy import copy
from typing import Any

from agents.tool import (
    ToolErrorFunction,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

import agents
from agents import Agent, FunctionTool, Handoff, RunContextWrapper
from sayso.errors import ConfigurationError


def get_subagent(tool: object) -> Agent[Any] | None:
    """Return the agent that `tool` was made from with `as_tool`, or None."""
    return tool._agent_instance if isinstance(tool, FunctionTool) else None


def get_handoff_target(handoff: Agent[Any] | Handoff[Any, Any]) -> Any:
    """Return the target agent of `handoff`, or None if the Handoff was constructed directly."""
    return (handoff._agent_ref and handoff._agent_ref()) if isinstance(handoff, Handoff) else handoff


def _prepare_arguments(tool: FunctionTool, arguments_json: str) -> Any:
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)  # Only a tool made from a function has a parser.
    return prepare and prepare(arguments_json, tool.name)


def validate_arguments(tool: FunctionTool, arguments_json: str) -> None:
    """Raise if `arguments_json` is invalid for `tool`."""
    if prepared := _prepare_arguments(tool, arguments_json):
        prepared.owner(arguments_json, tool.name)


def preserves_arguments(tool: FunctionTool, arguments_json: str) -> bool:
    """Return whether no default, conversion or validator changes `arguments_json` before `tool` receives it."""
    prepared = _prepare_arguments(tool, arguments_json)
    return not prepared or prepared.unchanged


def with_failure_handler(tool: FunctionTool, handler: ToolErrorFunction | None) -> FunctionTool:
    """Return a copy of `tool` that passes its exceptions to `handler`, or raises them if that is None."""
    return set_function_tool_failure_error_function(copy(tool), handler)


async def format_failure(tool: FunctionTool, context: RunContextWrapper[Any], error: Exception) -> str | None:
    """Return the SDK's message to the model for `error`, or None if `tool` is configured to raise."""
    return await maybe_invoke_function_tool_failure_error_function(function_tool=tool, context=context, error=error)


async def skip_output_validation(tool: FunctionTool, context: ToolContext[Any], text: str) -> None:
    """Mark `text` as the SDK's own failure message, the only output that is exempt from the output schema."""
    await format_failure(set_function_tool_failure_error_function(copy(tool)), context, Exception(text))


async def invoke_tool(tool: FunctionTool, context: ToolContext[Any], arguments_json: str) -> Any:
    """Invoke `tool`, enforcing its timeout."""
    return await invoke_function_tool(function_tool=tool, context=context, arguments=arguments_json)


def check_compatibility() -> None:
    """Raise ConfigurationError if a private attribute is gone: it could read as None and leave a sub-agent ungated."""

    def sample(number: int = 0) -> None: ...

    agent, tool = Agent[Any]("sample"), agents.function_tool(sample)
    try:
        validate_arguments(tool, "{}")
        checks = {
            "the agent of as_tool": get_subagent(agent.as_tool("sample", "")) is agent,
            "the agent of a handoff": get_handoff_target(agents.handoff(agent)) is agent,
            "a tool's parser": preserves_arguments(tool, '{"number": 1}') and not preserves_arguments(tool, "{}"),
        }
    except (AttributeError, TypeError) as error:
        checks = {f"a private attribute ({error})": False}
    if missing := [name for name, passed in checks.items() if not passed]:
        raise ConfigurationError(
            f"Sayso cannot gate openai-agents {agents.__version__}, where it does not find {' or '.join(missing)}: "
            "update Sayso, or install openai-agents 0.30."
        )
