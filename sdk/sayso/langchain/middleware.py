"""The middleware for `create_agent`."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Container, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired, TypeGuard, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, InterruptOnConfig, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr, ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage, convert_to_openai_messages
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command
from pydantic import BaseModel

from sayso import runs
from sayso.adapter_support.change_requests import REPLY_TOOL_DESCRIPTION, REPLY_TOOL_NAME
from sayso.adapter_support.gate import MAX_DESCRIPTION_LENGTH, GateOptions, ModelCall, ToolCallGate, enter_exempt_tool
from sayso.adapter_support.keys import KeyAllocator, get_run_name
from sayso.api import JsonObject
from sayso.errors import ConfigurationError, NotDone
from sayso.langchain.replay import get_content, get_updated_messages, is_structured, record_result, restore_result
from sayso.langchain.subagents import guard_subagents
from sayso.langchain.threads import CHECKPOINT_VERSION, convert_pause_to_interrupt, get_thread_id, get_thread_state
from sayso.langchain.tool_wrappers import RunOnceTool, takes_one_string, wrap_in_scope
from sayso.transport import run_blocking

ToolResult = ToolMessage | Command[Any]
AsyncHandler = Callable[[ToolCallRequest], Awaitable[ToolResult]]

_DECISIONS = {"approve": "approve", "edit": "edit", "reject": "reject", "respond": "take_over"}
_MAX_COMPLETED_KEYS = 10_000
_COMPLETED_MARKER = "sayso_done"
_CONTINUATION_MARKER = "sayso_continuation"


class _State(AgentState[Any]):
    sayso_ledger: NotRequired[Annotated[JsonObject, PrivateStateAttr]]
    sayso_offer: NotRequired[Annotated[JsonObject, PrivateStateAttr]]
    """The model, system prompt and tools of the latest turn that made calls."""


class _ToolReportedError(Exception):
    pass


class HumanInTheLoopMiddleware(AgentMiddleware[_State, Any, Any]):
    """Sends every tool call to Sayso, whose policy allows it, denies it or sends it for review.

    In `interrupt_on`, True or a configuration requires a review whatever policy allows, and False exempts the tool.
    `interrupt_mode` and `edit_notice` are accepted, as LangChain's own middleware takes them, and have no effect.
    """

    state_schema = _State

    def __init__(
        self,
        interrupt_on: Mapping[str, bool | InterruptOnConfig] | None = None,
        *,
        description_prefix: str | None = None,
        interrupt_mode: str | None = None,
        edit_notice: str | None = None,
        **options: Unpack[GateOptions],
    ) -> None:
        self._gate = ToolCallGate(options, version=CHECKPOINT_VERSION)
        self._prefix = description_prefix
        # A completed call's message is marked, but other middleware may replace or drop it before the next turn.
        self._completed_keys: OrderedDict[str, None] = OrderedDict()
        self._reviews: dict[str, Mapping[str, Any]] = {}
        if not isinstance(interrupt_on, Mapping | None):
            raise ConfigurationError(f"interrupt_on is {interrupt_on!r}: pass a dict, such as {{'send_email': True}}.")
        for name, setting in (interrupt_on or {}).items():
            if setting is False:
                self._gate.exempt.add(name)
                continue
            self._reviews[name] = review = _parse_review(name, setting)
            if set(review["allowed_decisions"]) - {"reject"} == {"respond"} and "when" not in review:
                self._gate.questions.add(name)
        self._gate.check_not_exempt(self._reviews)
        if self._gate.accepts_changes:
            self.tools = [_build_reply_tool(self._gate)]

    @property
    def name(self) -> str:
        return "Sayso"

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> JsonObject:
        prompts = [message.content for message in state["messages"] if isinstance(message, HumanMessage)]
        return {"sayso_ledger": KeyAllocator.create(get_thread_id(), [get_thread_id(), *prompts]).to_dict()}

    async def abefore_agent(self, state: _State, runtime: Runtime[Any]) -> JsonObject:
        return self.before_agent(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        return _attach_turn_state(request, handler(request), self._completed_keys)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        return _attach_turn_state(request, await handler(request), self._completed_keys)

    def after_model(self, state: _State, runtime: Runtime[Any]) -> JsonObject | None:
        return run_blocking(self._start_turn(state, runtime, blocking=True))

    async def aafter_model(self, state: _State, runtime: Runtime[Any]) -> JsonObject | None:
        return await self._start_turn(state, runtime, blocking=False)

    async def _start_turn(self, state: _State, runtime: Runtime[Any], *, blocking: bool) -> JsonObject | None:
        turn = _Turn(state, self._completed_keys)
        if not turn.calls:
            return None
        await self._gate.send_turn_replies([(call["name"], call["args"]) for call in turn.calls], blocking=blocking)
        # Pause here and not around the tool, where middleware that catches exceptions would swallow the interrupt.
        if (gate := self._gate).can_pause:
            thread = get_thread_state()
            requests = (_build_request(call, state, runtime) for call in turn.pending_calls if turn.is_valid_call(call))
            calls = [self._build_call(turn, item) for item in requests if item.tool_call["name"] not in gate.exempt]
            with convert_pause_to_interrupt():
                await gate.pause(await gate.propose_calls(calls, blocking=blocking), thread, blocking=blocking)
        return {"sayso_ledger": turn.to_dict()}

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        async def handle(request: ToolCallRequest) -> ToolResult:
            return handler(request)

        return run_blocking(self._process_call(request, handle, blocking=True))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> ToolResult:
        return await self._process_call(request, handler, blocking=False)

    async def _process_call(self, request: ToolCallRequest, handler: AsyncHandler, *, blocking: bool) -> ToolResult:
        turn = _Turn(request.state)
        key = turn.get_key(request.tool_call)
        self._completed_keys.pop(key, None)
        with guard_subagents(request, self._gate.exempt):
            result = await self._get_result(turn, request, handler, blocking=blocking)
        if turn.allocator.completions.get(key):
            self._completed_keys[key] = None
            if len(self._completed_keys) > _MAX_COMPLETED_KEYS:
                self._completed_keys.popitem(last=False)
            marker: JsonObject = {_COMPLETED_MARKER: key}
        elif continuation := turn.allocator.continuations.get(key):
            marker = {_CONTINUATION_MARKER: {key: continuation}}
        else:
            return result
        return _update_messages(result, lambda message: {"response_metadata": message.response_metadata | marker})

    async def _get_result(
        self, turn: "_Turn", request: ToolCallRequest, handler: AsyncHandler, *, blocking: bool
    ) -> ToolResult:
        tool_call = request.tool_call
        if tool_call["name"] in self._gate.exempt:
            requested_by = self._gate.get_requester(request.runtime)
            scope = partial(enter_exempt_tool, turn.allocator, turn.get_key(tool_call), requested_by)
            with scope():  # Also around the tool itself, since inner middleware may retry it or hide its exception.
                scoped = request.override(tool=wrap_in_scope(scope, request.tool)) if request.tool else request
                return await handler(scoped)
        if request.tool is None and tool_call["name"] not in turn.tools:
            names = ", ".join(turn.tools)
            return _build_message(tool_call, f"There is no tool named {tool_call['name']}. Use one of: {names}.")

        async def execute(arguments: JsonObject) -> ToolResult:
            run_once = RunOnceTool(request.tool, arguments) if request.tool else None
            approved = request.override(tool_call={**tool_call, "args": dict(arguments)})
            result = await handler(approved.override(tool=run_once.tool) if run_once else approved)
            if run_once and isinstance(run_once.error, NotDone):
                raise run_once.error
            if (run_once and run_once.error) or (isinstance(result, ToolMessage) and result.status == "error"):
                raise _ToolReportedError(get_content(result))
            return result

        call = self._build_call(turn, request)
        reply = await self._gate.process_call(call, execute, record=record_result, blocking=blocking)
        if isinstance(reply.error, _ToolReportedError):
            return _build_message(tool_call, f"{reply.error}\n\n{reply.text}")
        if reply.error:
            raise reply.error
        if reply.replayed and is_structured(reply.replayed.proposal["result"]):
            reply.value = restore_result(reply.replayed.result, tool_call)
        elif not reply.ran:
            return _build_message(tool_call, reply.text, done=reply.done)
        return _update_messages(reply.value, partial(_append_note, reply.note)) if reply.note else reply.value

    def _build_call(self, turn: "_Turn", request: ToolCallRequest) -> ModelCall:
        tool_call, fields = request.tool_call, {}
        review = self._reviews.get(tool_call["name"])
        if review and ("when" not in review or review["when"](request)):
            description = review.get("description", self._prefix)
            if callable(description):
                description = description(tool_call, request.state, get_runtime())
            fields = {
                "review": True,
                "description": description[:MAX_DESCRIPTION_LENGTH] if description else None,
                "allowed_decisions": sorted({_DECISIONS[decision] for decision in review["allowed_decisions"]}),
            }
        definition = turn.tools.get(tool_call["name"], {})
        return ModelCall(
            name=tool_call["name"],
            arguments=tool_call["args"],
            key=turn.get_key(tool_call),
            allocator=turn.allocator,
            source=request.runtime,
            context=turn.build_context,
            validate=lambda arguments: _validate_arguments(request.tool, arguments),
            description=definition.get("description"),
            schema=definition.get("parameters"),
            fields=fields,
        )


class _Turn:
    """The model's latest calls and their keys. It depends only on the graph state, so every replay gets the same."""

    def __init__(self, state: Mapping[str, Any], completed_keys: Container[str] = ()) -> None:
        self._messages = messages = state["messages"]
        self._model_request = state.get("sayso_offer") or {"model": None, "system": None, "tools": [], "unfit": []}
        self.tools = {tool["function"]["name"]: tool["function"] for tool in self._model_request["tools"]}
        ai_indexes = (index for index in reversed(range(len(messages))) if isinstance(messages[index], AIMessage))
        index = next(ai_indexes, None)
        latest: AIMessage = AIMessage("") if index is None else messages[index]
        self._id, self.calls = latest.id, latest.tool_calls
        answered_ids = {message.tool_call_id for message in messages[index:] if isinstance(message, ToolMessage)}
        self.pending_calls = [call for call in self.calls if call["id"] not in answered_ids]
        if saved := state.get("sayso_ledger"):
            self.allocator = KeyAllocator.from_dict(saved)
            history = messages if saved.get("message") == self._id else messages[:index]
            self._mark_completed(saved.get("keys", []), history, completed_keys)
        else:  # The thread started before the middleware was added.
            seed = runs.hash_json(get_thread_id(), self._id)
            self.allocator = KeyAllocator(get_run_name(get_thread_id()) or seed, seed)
        if saved and saved.get("message") != self._id:
            self.allocator.start_turn()
        self.allocator.assign_continuations((call["id"], call["name"], call["args"]) for call in self.calls)
        self._keys = [[call["id"], self.get_key(call), self.is_valid_call(call)] for call in self.calls]

    def _mark_completed(self, keys: list[list[Any]], messages: list[object], completed_keys: Container[str]) -> None:
        """Record which calls completed. A call with no evidence of completion, as after a crash, is incomplete."""
        results = [message for message in messages if isinstance(message, ToolMessage)]
        statuses = {message.tool_call_id: message.status for message in results}
        marked_keys = {item.response_metadata.get(_COMPLETED_MARKER) for item in results if item.status != "error"}
        completions, reported_continuations = self.allocator.completions, {}
        for message in results:  # The latest for each key wins.
            reported_continuations.update(message.response_metadata.get(_CONTINUATION_MARKER, {}))
        for call_id, key, is_valid in keys:
            has_evidence = completions.get(key) or key in marked_keys or key in completed_keys
            if (completed := has_evidence and statuses.get(call_id) != "error") or is_valid:
                completions[key] = completed
            if continuation := reported_continuations.get(key):
                self.allocator.continuations[key] = continuation

    def get_key(self, tool_call: ToolCall) -> str:
        # Use the model's original call, regardless of changes by other middleware.
        matches = [call for call in self.calls if (call["id"], call["name"]) == (tool_call["id"], tool_call["name"])]
        call = matches[0] if len(matches) == 1 else tool_call
        return self.allocator.get_key(call["id"], call["name"], call["args"])

    def is_valid_call(self, call: ToolCall) -> bool:
        return call["name"] in self.tools and [call["id"], call["name"]] not in map(list, self._model_request["unfit"])

    def to_dict(self) -> JsonObject:
        return {**self.allocator.to_dict(), "message": self._id, "keys": self._keys}

    def build_context(self) -> JsonObject:
        system = [{"role": "system", "content": self._model_request["system"]}] if self._model_request["system"] else []
        # Text only: media would exceed the size limit, and a provider's own blocks may have no OpenAI equivalent.
        history = [message.model_copy(update={"content": message.text}) for message in self._messages]
        messages = [*system, *convert_to_openai_messages(history)]
        return {"messages": messages, "model": self._model_request["model"], "tools": self._model_request["tools"]}


def _attach_turn_state(
    request: ModelRequest[Any], response: ModelResponse[Any], completed_keys: Container[str]
) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
    calls = [call for message in response.result if isinstance(message, AIMessage) for call in message.tool_calls]
    if not calls:
        return response
    tools = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
    invalid_calls = []
    for call in calls:
        try:
            _validate_arguments(tools.get(call["name"]), call["args"])
        except Exception:  # A tool's own validator may raise anything.
            invalid_calls.append([call["id"], call["name"]])
    model = request.model
    model_request = {
        "model": str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__),
        "system": request.system_prompt,
        "tools": [convert_to_openai_tool(tool) for tool in tools.values()],
        "unfit": invalid_calls,
    }
    # The previous turn is also recorded here, because other middleware can jump past `after_model`.
    update = {"sayso_offer": model_request, "sayso_ledger": _Turn(request.state, completed_keys).to_dict()}
    return ExtendedModelResponse(response, Command(update=update))


def _build_reply_tool(gate: ToolCallGate) -> BaseTool:
    def send_reply(request_id: str, reply: str) -> str:
        return run_blocking(gate.send_reply({"request_id": request_id, "reply": reply}, blocking=True))

    async def send_reply_async(request_id: str, reply: str) -> str:
        return await gate.send_reply({"request_id": request_id, "reply": reply})

    return StructuredTool.from_function(send_reply, send_reply_async, REPLY_TOOL_NAME, REPLY_TOOL_DESCRIPTION)


def _parse_review(name: str, setting: object) -> Mapping[str, Any]:
    if setting is True:
        return {"allowed_decisions": list(_DECISIONS)}
    if isinstance(setting, Mapping) and (allowed := setting.get("allowed_decisions")) and {*allowed} <= {*_DECISIONS}:
        return {name: value for name, value in setting.items() if value is not None}
    raise ConfigurationError(
        f"interrupt_on[{name!r}] must be True, False or a dict whose allowed_decisions are some of {list(_DECISIONS)}."
    )


def _is_model_class(schema: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(schema, type) and issubclass(schema, BaseModel)


def _validate_arguments(tool: BaseTool | None, arguments: JsonObject) -> None:
    if tool is None or takes_one_string(tool):
        return
    schema, full_schema = tool.tool_call_schema, tool.args_schema
    if _is_model_class(schema):
        # Only `args_schema` has the tool's validators, but it is unusable if it has fields that are yet to be injected.
        if _is_model_class(full_schema) and full_schema.model_fields.keys() == schema.model_fields.keys():
            schema = full_schema
        schema.model_validate(deepcopy(arguments))


def _build_request(call: ToolCall, state: _State, runtime: Runtime[Any]) -> ToolCallRequest:
    """Build the request that `when` receives before the tools run, as in LangChain's own middleware."""
    context, config = runtime.context, get_config()
    tool_runtime: Any = ToolRuntime(state, context, config, runtime.stream_writer, call["id"], runtime.store)
    return ToolCallRequest(tool_call=call, tool=None, state=state, runtime=tool_runtime)


def _build_message(call: ToolCall, text: str, *, done: bool = False) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="success" if done else "error")


def _append_note(note: str, message: ToolMessage) -> JsonObject:
    content, block = message.content, {"type": "text", "text": note}
    return {"content": f"{content}\n\n{note}" if isinstance(content, str) else [*content, block]}


def _update_messages(result: Any, changes: Callable[[ToolMessage], JsonObject]) -> Any:
    if isinstance(result, list):
        return [_update_messages(part, changes) for part in result]
    if isinstance(result, ToolMessage):
        return result.model_copy(update=changes(result))
    if messages := get_updated_messages(result):
        return replace(result, update={**result.update, "messages": _update_messages(messages, changes)})
    return result
