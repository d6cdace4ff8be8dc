"""Converts MCP tool calls to proposals, and their outcomes to tool results."""

import asyncio
from typing import Any

from sayso import exactjson
from sayso.adapter_support import change_requests
from sayso.api import JsonObject
from sayso.client import Driver, create_driver, logger
from sayso.errors import Paused, SaysoError
from sayso.execution import submit_proposal
from sayso.mcp.pending_calls import POSSIBLE_REPEAT_SUFFIX, PendingCallStore
from sayso.mcp.relay import INTERNAL_ERROR, INVALID_PARAMS, Relay, build_error
from sayso.outcome import Outcome
from sayso.serialization import to_json_data
from sayso.tool import Tool

INPUT_TIMEOUT_SECONDS = 600
_RETRY_MESSAGE = "Make exactly the same call again later to learn its outcome; it will run at most once."
_CONTINUATION_FIELDS = ("inputResponses", "requestState")
_REPLY_TOOL = {
    "name": change_requests.REPLY_TOOL_NAME,
    "description": change_requests.REPLY_TOOL_DESCRIPTION,
    "inputSchema": change_requests.REPLY_TOOL_SCHEMA,
}


def _select_params(params: JsonObject, *names: str) -> JsonObject:
    return {name: params[name] for name in names if name in params}


def _build_result(text: str, *, is_error: bool = True) -> JsonObject:
    # An error by default: a plain text success would break a tool that has an output schema.
    return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error, "resultType": "complete"}}


class _ProxiedCall:
    """One call from its proposal to its outcome. It may span several requests, if the tool asks for input."""

    def __init__(self, relay: Relay, definition: JsonObject, params: JsonObject) -> None:
        self.arguments = params.get("arguments") or {}
        self.continuation: JsonObject | None = None
        self._relay = relay
        self.definition = definition
        self._meta = _select_params(params, "_meta")
        self.started = False
        self.response: JsonObject = {}
        self.input_request: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self.inputs: asyncio.Queue[JsonObject] = asyncio.Queue()
        self.task: asyncio.Task[Outcome[Any] | BaseException]

    async def run(self, arguments: JsonObject) -> JsonObject:
        self.started = True
        extra_params = self._meta
        while True:
            params = {"name": self.definition["name"], "arguments": arguments, **extra_params}
            self.response = await self._relay.send_request("tools/call", params)
            if self.response.get("result", {}).get("resultType") != "input_required":
                return self._extract_result(self.response)
            self.input_request.set_result(self.response)
            try:
                extra_params = await asyncio.wait_for(self.inputs.get(), INPUT_TIMEOUT_SECONDS)
            except TimeoutError:
                raise RuntimeError("The tool asked the client for input, and none came.") from None

    def _extract_result(self, response: JsonObject) -> JsonObject:
        # No error proves that the tool did not run: servers also send "invalid params" when its output is invalid,
        # a tool can pass on any code from a service that it calls, and `readOnlyHint` is only a hint.
        if "error" in response:
            raise RuntimeError(response["error"].get("message"))
        result: JsonObject = response["result"]
        if not isinstance(result.get("content"), list):
            raise RuntimeError("The MCP server answered with something other than a finished tool result.")
        if result.get("isError"):
            raise RuntimeError(" ".join(part.get("text", "") for part in result["content"]))
        return result


class ToolProxy:
    def __init__(self, relay: Relay, pending_calls: PendingCallStore, *, prefix: str, options: JsonObject) -> None:
        self._relay = relay
        self._pending_calls = pending_calls
        self._prefix = prefix
        self._options = {**options, "resume": False}
        self._driver: Driver = create_driver(self._options.pop("client"), blocking=False)
        self._accepts_changes, self._run = bool(options.get("accepts_changes")), options["run"]
        self._definitions: dict[str, JsonObject] = {}
        self._calls: dict[str, _ProxiedCall] = {}

    async def list_tools(self, params: JsonObject) -> JsonObject:
        response = await self._relay.send_request("tools/list", params)
        tools = response.get("result", {}).get("tools", [])
        changed = [tool for tool in tools if self._definitions.get(tool["name"]) != tool]
        self._definitions |= {tool["name"]: tool for tool in changed}
        self._relay.spawn_task(self._declare_tools(changed))
        if self._accepts_changes and _REPLY_TOOL["name"] in self._definitions:
            message = f"The server has its own tool {_REPLY_TOOL['name']}: run sayso mcp without --accept-changes."
            return build_error(INTERNAL_ERROR, message)
        if self._accepts_changes and "result" in response and not params.get("cursor"):
            return {"result": {**response["result"], "tools": [*tools, _REPLY_TOOL]}}
        return response

    async def _declare_tools(self, tools: list[JsonObject]) -> None:
        """Declare `tools`, so that a policy admin can classify them before the first call."""
        for definition in tools:
            tool = self._build_tool(definition, None)
            try:
                await self._driver.with_retry_timeout(0).declare(tool.name, **tool.build_declaration())
            except SaysoError as error:
                logger.warning("%s was not declared: %s", tool.name, error)
                return

    def _build_tool(self, definition: JsonObject, run: Any) -> Tool:
        action, description = self._prefix + definition["name"], definition.get("description") or ""
        return Tool(action, run, description, schema=definition.get("inputSchema"), hints=definition.get("annotations"))

    async def _find_definition(self, name: str, params: JsonObject) -> JsonObject | None:
        """Return the definition of the tool `name`, listing tools if needed: a client may use a list that it cached."""
        list_params = _select_params(params, "_meta")
        while name not in self._definitions:
            cursor = (await self.list_tools(list_params)).get("result", {}).get("nextCursor")
            if not cursor:
                break
            list_params["cursor"] = cursor
        return self._definitions.get(name)

    async def call_tool(self, params: JsonObject) -> JsonObject:
        name, arguments = params.get("name"), params.get("arguments") or {}
        if not isinstance(name, str) or not isinstance(arguments, dict):
            return build_error(INVALID_PARAMS, "A tool call needs a name, and its arguments as an object.")
        if self._accepts_changes and name == _REPLY_TOOL["name"]:
            return await self._send_reply(arguments)
        definition = await self._find_definition(name, params)
        if definition is None:
            return build_error(INVALID_PARAMS, f"Unknown tool: {name}")
        key = self._pending_calls.get_key(self._prefix + name, arguments, self._run if self._accepts_changes else None)
        call = self._calls.get(key)
        if call is None or call.task.done() or call.task.cancelling():
            call = self._calls[key] = _ProxiedCall(self._relay, definition, params)
            call.continuation = self._pending_calls.pop_continuation(key) if self._accepts_changes else None
            call.task = self._relay.spawn_task(self._submit_call(call, key, arguments))
        elif call.input_request.done() and _select_params(params, *_CONTINUATION_FIELDS):
            call.input_request = asyncio.get_running_loop().create_future()
            call.inputs.put_nowait(_select_params(params, "_meta", *_CONTINUATION_FIELDS))
        input_request: asyncio.Future[Any] = call.input_request
        try:
            await asyncio.wait([call.task, input_request], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # A tool that has started finishes and sends its receipt, so that a repeated call gets the result.
            if not call.started:
                call.task.cancel()
            raise
        if not call.task.done():
            return input_request.result()
        if self._calls.get(key) is call:
            del self._calls[key]
        return _build_result(_RETRY_MESSAGE) if call.task.cancelled() else self._build_response(call, definition, key)

    async def _send_reply(self, arguments: JsonObject) -> JsonObject:
        try:
            is_sent, text = await change_requests.send_reply(self._driver, arguments)
        except SaysoError as error:
            return _build_result(f"The reply was not sent. {error}")
        return _build_result(text, is_error=not is_sent)

    async def _submit_call(self, call: _ProxiedCall, key: str, arguments: JsonObject) -> Outcome[Any] | BaseException:
        tool = self._build_tool(call.definition, call.run)
        review = key.endswith(POSSIBLE_REPEAT_SUFFIX) or None
        try:
            subject: JsonObject = {"action": tool.name, "arguments": to_json_data(arguments, "arguments")}
            await change_requests.revise_continued_call(self._driver, call.continuation, subject["arguments"])
            call.continuation = None
            options = {**self._options, "key": key, "review": review}
            return await submit_proposal(self._driver, tool, subject, options, keep_existing=self._accepts_changes)
        except (Paused, SaysoError) as error:
            return error
        finally:
            if call.continuation:  # The revision was refused or not sent, so the next call is the revision.
                self._pending_calls.save_continuation(key, self._run, call.continuation)

    def _build_response(self, call: _ProxiedCall, definition: JsonObject, key: str) -> JsonObject:
        outcome = call.task.result()
        if isinstance(outcome, Paused):
            text = f"Pending: this call has not finished. It is waiting at {outcome.url}. {_RETRY_MESSAGE}"
            return _build_result(text)
        if isinstance(outcome, BaseException):
            return _build_result(f"This call did not run. {outcome}")
        if outcome.change_request:
            action = self._prefix + definition["name"]
            continuation = change_requests.build_continuation(action, call.arguments, outcome.proposal)
            self._pending_calls.save_continuation(key, self._run, continuation)
            return _build_result(change_requests.describe_change_request(definition["name"], outcome.proposal))
        if outcome.state != "unknown":  # Until that is resolved, the same call must not open a new proposal.
            self._pending_calls.delete_key(key)
        result = self._build_outcome_result(call, definition, outcome)["result"]
        if note := change_requests.describe_other_arguments(outcome.proposal, call.arguments):
            result["content"] = [*result["content"], {"type": "text", "text": note}]
        return {"result": result}

    def _build_outcome_result(self, call: _ProxiedCall, definition: JsonObject, outcome: Outcome[Any]) -> JsonObject:
        if outcome.missing_result:
            text = f"{outcome.message} Its result is not available. {outcome.missing_result}"
            return _build_result(text, is_error=not outcome.done or "outputSchema" in definition)
        result: Any = call.response.get("result") if outcome.ran else outcome.result
        is_tool_result = isinstance(result, dict) and isinstance(result.get("content"), list)
        if outcome.state == "succeeded" and is_tool_result:
            notes = [outcome.message] if outcome.edited else []
            if not outcome.ran:
                notes.append(f"This is the recorded result of the same call made at {outcome.proposal['created_at']}.")
            note_parts = [{"type": "text", "text": " ".join(notes)}] if notes else []
            return {"result": {**result, "content": [*result["content"], *note_parts]}}
        text = outcome.message if outcome.error is None else f"{outcome.error}\n{outcome.message}"
        if outcome.done and outcome.result is not None:
            text += f"\nResult: {exactjson.dumps(outcome.result)}"
        return _build_result(text, is_error=not outcome.done or "outputSchema" in definition)
