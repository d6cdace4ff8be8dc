"""A callback that blocks a sub-agent's ungated tool calls. A sub-agent inherits callbacks, but not middleware."""

import inspect
import traceback
from collections.abc import Container
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook

from sayso import runs
from sayso.errors import ConfigurationError

_STEP_METADATA_KEY = "langgraph_checkpoint_ns"


class _SubagentGuard(BaseCallbackHandler):
    raise_error = run_inline = True

    def __init__(self, request: ToolCallRequest, exempt: Container[str]) -> None:
        self._caller, self._exempt = request.tool_call["name"], exempt
        self._requested_tools: set[str] = set()
        """The names of the tools that a nested model has requested, regardless of how they are then invoked."""
        caller_step = request.runtime.config["metadata"][_STEP_METADATA_KEY]
        self._allowed_steps: dict[str | None, object] = {None: "", caller_step: ""}
        """The graph steps in which a tool was allowed, each with the parent run id that its sibling calls share."""

    def on_llm_end(self, response: LLMResult, **details: Any) -> None:
        messages = (getattr(choice, "message", None) for choices in response.generations for choice in choices)
        self._requested_tools.update(call["name"] for item in messages for call in getattr(item, "tool_calls", ()))

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **details: Any) -> None:
        name, metadata, parent = serialized["name"], details.get("metadata") or {}, details.get("parent_run_id")
        step = metadata.get(_STEP_METADATA_KEY)
        is_nested_call = self._allowed_steps.get(step, parent) != parent
        # A graph that is resumed at its tools node runs calls for which `on_llm_end` was never invoked.
        is_dispatched = details.get("tool_call_id") is not None or metadata.get("langgraph_node") == "tools"
        if name in self._exempt or _has_own_gate(name):
            self._allowed_steps.setdefault(step, parent)
        elif name in self._requested_tools or (is_dispatched and not is_nested_call):
            raise ConfigurationError(
                f"A sub-agent called {name} inside {self._caller} with no gate, so it was not run: give that agent "
                f"Sayso's HumanInTheLoopMiddleware too, or list {name} in `exempt`."
            )


def _has_own_gate(name: str) -> bool:
    """Return whether the starting tool is a `@gate` function. A callback gets only `name`, which is not unique."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    tool = next((owner for owner in owners if isinstance(owner, BaseTool)), None)
    functions = [function for attribute in ("func", "coroutine") if (function := getattr(tool, attribute, None))]
    return bool(tool and tool.name == name and functions) and all(hasattr(item, "sayso_gate") for item in functions)


_guard: ContextVar[_SubagentGuard | None] = ContextVar("sayso_guard", default=None)
register_configure_hook(_guard, inheritable=False)  # So a sub-agent's own middleware replaces its caller's guard.


def guard_subagents(request: ToolCallRequest, exempt: Container[str]) -> AbstractContextManager[object]:
    """Block every tool call by a model other than `request`, those in `exempt` and `@gate` functions."""
    return runs.set_variable(_guard, _SubagentGuard(request, exempt))
