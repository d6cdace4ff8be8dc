"""Tool wrappers for inner middleware that rewrites or retries a call."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, Tool

from sayso import exactjson
from sayso.api import JsonObject
from sayso.errors import SaysoError


def takes_one_string(tool: BaseTool) -> bool:
    """Return whether `tool` is a `Tool(name, function, description)`, whose schema omits the model's argument name."""
    return isinstance(tool, Tool) and not tool.args_schema


def wrap_in_scope(scope: Callable[[], AbstractContextManager[None]], tool: BaseTool) -> BaseTool:
    """Return a copy of `tool` that enters a new `scope` on each invocation."""

    def invoke(*arguments: Any, **options: Any) -> Any:
        with scope():
            return tool.invoke(*arguments, **options)

    async def ainvoke(*arguments: Any, **options: Any) -> Any:
        with scope():
            return await tool.ainvoke(*arguments, **options)

    return tool.model_copy(update={"invoke": invoke, "ainvoke": ainvoke})


class RunOnceTool:
    """`self.tool` is a copy of `tool` that runs at most once, and only with the `approved` arguments."""

    def __init__(self, tool: BaseTool, approved: JsonObject) -> None:
        self._tool, self._approved = tool, approved
        self._started = False
        self._result: object = None
        self.error: Exception | None = None
        self.tool = tool.model_copy(update={"invoke": self._invoke, "ainvoke": self._ainvoke})

    def _build_call(self, call: JsonObject) -> JsonObject:
        if isinstance(self._tool.args_schema, dict) or takes_one_string(self._tool):
            # Such a tool expects the types of `json.loads`, but a fraction in an edit is a `Decimal`.
            return {**call, "args": json.loads(exactjson.dumps(self._approved))}
        model_arguments = self._tool.args  # The rest are injected: state, store, runtime.
        injected = {name: value for name, value in call["args"].items() if name not in model_arguments}
        approved = {name: value for name, value in self._approved.items() if name in model_arguments}
        return {**call, "args": injected | approved}

    def _start_once(self) -> bool:
        if self._started and self._result is None:
            raise self.error or SaysoError(f"{self._tool.name} has been started already, and runs at most once.")
        is_first, self._started = not self._started, True
        return is_first

    def _invoke(self, call: JsonObject, config: RunnableConfig | None = None, **options: Any) -> Any:
        if self._start_once():
            try:
                self._result = self._tool.invoke(self._build_call(call), config, **options)
            except Exception as error:
                self.error = error
                raise
        return self._result

    async def _ainvoke(self, call: JsonObject, config: RunnableConfig | None = None, **options: Any) -> Any:
        if self._start_once():
            try:
                self._result = await self._tool.ainvoke(self._build_call(call), config, **options)
            except Exception as error:
                self.error = error
                raise
        return self._result
