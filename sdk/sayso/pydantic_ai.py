"""Gating for Pydantic AI agents."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Self, Unpack

from pydantic import ValidationError
from pydantic_ai import (
    Agent,
    AgentRunResult,
    ApprovalRequired,
    CallToolsNode,
    ModelRetry,
    RunContext,
    ToolFailed,
    ToolReturn,
    UserPromptNode,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RetryPromptPart,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from sayso import exactjson, runs
from sayso.adapter_support.change_requests import REPLY_TOOL_DESCRIPTION, REPLY_TOOL_NAME
from sayso.adapter_support.context import build_tool_entry
from sayso.adapter_support.gate import GateOptions, ModelCall, ToolCallGate, enter_exempt_tool
from sayso.adapter_support.keys import KeyAllocator
from sayso.adapter_support.resumption import ResumeOptions, register_handler
from sayso.api import JsonObject
from sayso.errors import NotDone
from sayso.serialization import to_json_data
from sayso.worker import Worker

__all__ = ["Approvals", "resume_with"]

CHECKPOINT_VERSION = "pydantic-ai"
_METADATA_KEY = "sayso"


class Approvals(AbstractCapability[Any]):
    """Sends every tool call to Sayso, whose policy allows it, denies it or sends it for review.

    A tool with `requires_approval=True` is reviewed whatever policy allows.
    """

    def __init__(self, **options: Unpack[GateOptions]) -> None:
        self._gate = ToolCallGate(options, version=CHECKPOINT_VERSION)
        self._allocator: KeyAllocator | None = None
        self._restored_allocator: KeyAllocator | None = None
        self._tools: dict[str, ToolsetTool[Any]] = {}
        self._source: RunContext[Any] | None = None
        """In a sub-agent, the context of the agent that the options were written for, whose `deps` may differ."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # No hook comes between the approval and the tool.

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        instance = copy(self)
        instance._allocator = instance._restored_allocator = None  # A sub-agent gets a copy of its caller's instance.
        return instance

    def _copy_for_subagent(self, ctx: RunContext[Any]) -> Self:
        inherited = copy(self)
        inherited._source = self._source or ctx
        return inherited

    def get_toolset(self) -> AbstractToolset[Any] | None:
        if not self._gate.accepts_changes:
            return None

        async def send_reply(request_id: str, reply: str) -> str:
            return await self._gate.send_reply({"request_id": request_id, "reply": reply})

        toolset = FunctionToolset[Any]()
        toolset.add_function(send_reply, name=REPLY_TOOL_NAME, description=REPLY_TOOL_DESCRIPTION)
        return toolset

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GatedToolset(toolset, self)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: object, response: ModelResponse
    ) -> ModelResponse:
        if self._allocator is None:
            prompts = [item["content"] for item in _iter_chat_messages(ctx.messages) if item["role"] == "user"]
            self._allocator = self._restored_allocator or KeyAllocator.create(ctx.conversation_id, prompts)
        self._allocator.start_turn()
        if not response.tool_calls:
            return response
        calls = [(part.tool_call_id, part.tool_name, _parse_arguments(part)) for part in response.tool_calls]
        self._allocator.assign_continuations(calls)
        for call in calls:
            self._allocator.get_key(*call)
        await self._gate.send_turn_replies((name, arguments) for _call_id, name, arguments in calls)
        # The allocator is stored in the history, so a run that is resumed from it twice gets the same keys.
        return replace(response, metadata={**(response.metadata or {}), _METADATA_KEY: self._allocator.to_dict()})

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, UserPromptNode) and node.user_prompt is None:
            # Read now, before a prompt can be merged with the tool results.
            self._restored_allocator = _restore_allocator(ctx.messages)
        if not isinstance(node, CallToolsNode) or not node.model_response.tool_calls:
            return node
        response = node.model_response
        if self._allocator is None:
            seed = runs.hash_json(response.run_id, response.timestamp)
            saved = (response.metadata or {}).get(_METADATA_KEY)
            run_name = ctx.conversation_id or seed
            self._allocator = KeyAllocator.from_dict(saved) if saved else KeyAllocator(run_name, seed)
        # A sub-agent's history does not include its caller's, so a sub-agent waits instead of pausing.
        if self._gate.can_pause and not runs.get_scope().enclosing_id:
            calls = [self._build_call(ctx, part) for part in response.tool_calls if self._is_gated(part.tool_name)]
            if pending_calls := await self._gate.propose_calls(calls):
                history = ModelMessagesTypeAdapter.dump_json(ctx.messages).decode()
                await self._gate.pause(pending_calls, {"messages": history})
        return node

    def _is_gated(self, name: str) -> bool:
        tool = self._tools.get(name)
        return tool is not None and tool.tool_def.kind != "external" and name not in self._gate.exempt

    def _build_call(self, ctx: RunContext[Any], part: ToolCallPart) -> ModelCall:
        assert self._allocator
        arguments = _parse_arguments(part)
        tool, tools = self._tools[part.tool_name], [item.tool_def for item in self._tools.values()]
        return ModelCall(
            name=part.tool_name,
            arguments=arguments,
            key=self._allocator.get_key(part.tool_call_id, part.tool_name, arguments),
            allocator=self._allocator,
            source=self._source or ctx,
            context=lambda: {
                "messages": list(_iter_chat_messages(ctx.messages)),
                "model": ctx.model.model_name,
                "tools": [build_tool_entry(item.name, item.description, item.parameters_json_schema) for item in tools],
            },
            validate=lambda arguments: _validate_arguments(ctx, tool, arguments),
            description=tool.tool_def.description,
            schema=tool.tool_def.parameters_json_schema,
            fields={"review": True} if tool.tool_def.kind == "unapproved" else {},
        )


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    approvals: Approvals

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = self.approvals._tools = await super().get_tools(ctx)
        return tools | {
            name: replace(tool, tool_def=replace(tool.tool_def, kind="function"))
            for name, tool in tools.items()
            if tool.tool_def.kind == "unapproved" and self.approvals._is_gated(name)
        }

    async def call_tool(self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        response = next((item for item in reversed(ctx.messages) if isinstance(item, ModelResponse)), ModelResponse([]))
        try:
            with runs.set_variable(_caller_approvals, self.approvals._copy_for_subagent(ctx)):
                return await self._process_call(name, tool_args, ctx, tool, response.tool_calls)
        finally:
            if allocator := self.approvals._allocator:  # For a run that is resumed from its history after this turn.
                response.metadata = {**(response.metadata or {}), _METADATA_KEY: allocator.to_dict()}

    async def _process_call(
        self, name: str, tool_args: JsonObject, ctx: RunContext[Any], tool: ToolsetTool[Any], parts: list[ToolCallPart]
    ) -> Any:
        part = next((part for part in parts if (part.tool_call_id, part.tool_name) == (ctx.tool_call_id, name)), None)
        # There is no matching part if, for example, model-written code makes the call.
        part = part or ToolCallPart(name, to_json_data(tool_args, "arguments", lossy=True), ctx.tool_call_id or "")
        gate, call = self.approvals._gate, self.approvals._build_call(ctx, part)
        if name in gate.exempt:
            with enter_exempt_tool(call.allocator, call.key, gate.get_requester(call.source)):
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        call.arguments = _merge_hook_changes(ctx, tool, call.arguments, tool_args)

        async def execute(arguments: JsonObject) -> Any:
            approved = replace(ctx, tool_call_approved=runs.get_scope().human_approved or ctx.tool_call_approved)
            validated = _validate_arguments(ctx, tool, arguments)
            try:
                await _run_args_validator(approved, tool, validated)
                return await self.wrapped.call_tool(name, validated, approved, tool)
            except ApprovalRequired:
                raise NotDone(f"{name} wants a person's approval, but policy passed it: list it in `review`.") from None

        reply = await gate.process_call(call, execute, record=_get_return_value)
        if reply.error:
            raise reply.error
        if not reply.done:
            raise ToolFailed(reply.text)
        return _append_note(reply.value, reply.note) if reply.ran else reply.text


_caller_approvals: ContextVar[Approvals | None] = ContextVar("sayso_caller", default=None)


def _inherit_approvals(iter_method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `iter_method` so that an agent inside a gated tool inherits `Approvals`, unless it has its own."""

    @wraps(iter_method)
    def iter_with_approvals(agent: Agent[Any, Any], *arguments: Any, **options: Any) -> Any:
        if caller := _caller_approvals.get():
            capabilities = list(options.get("capabilities") or ())
            flattened: list[Any] = []
            for capability in (agent.effective_root_capability, *capabilities):
                if isinstance(capability, AbstractCapability):
                    capability.apply(flattened.append)
            if not any(isinstance(capability, Approvals) for capability in flattened):
                options["capabilities"] = [*capabilities, caller]
        return iter_method(agent, *arguments, **options)

    return iter_with_approvals


# Pydantic AI passes nothing from a run to those that its tools start, and every run begins in `iter`.
Agent.iter = _inherit_approvals(Agent.iter)  # type: ignore[method-assign]


def resume_with(worker: Worker, agent: AbstractAgent[Any, Any], **settings: Unpack[ResumeOptions]) -> None:
    """Make `worker` resume the runs that `agent` paused. `options` are for `agent.run`, such as `deps`."""

    async def resume_run(state: JsonObject, options: JsonObject) -> AgentRunResult[Any]:
        return await agent.run(message_history=ModelMessagesTypeAdapter.validate_json(state["messages"]), **options)

    register_handler(worker, resume_run, settings, version=CHECKPOINT_VERSION)


def _restore_allocator(messages: Sequence[ModelMessage]) -> KeyAllocator | None:
    """Return the allocator stored in `messages` since the last user prompt, or None."""
    saved = run_id = None
    for message in messages:
        # A tool's `content` or enqueued message is also a UserPromptPart, but does not start a run.
        starts_run = message.run_id is None or message.run_id != run_id
        has_tool_results = any(isinstance(part, ToolReturnPart | RetryPromptPart) for part in message.parts)
        if isinstance(message, ModelResponse):
            saved = (message.metadata or {}).get(_METADATA_KEY, saved)
        elif starts_run and not has_tool_results and any(isinstance(part, UserPromptPart) for part in message.parts):
            saved = None
        run_id = message.run_id
    return KeyAllocator.from_dict(saved) if saved else None


def _parse_arguments(part: ToolCallPart) -> object:
    with suppress(ValueError):
        return exactjson.loads(part.args_as_json_str() or "{}")
    return part.args


def _validate_arguments(ctx: RunContext[Any], tool: ToolsetTool[Any], arguments: object) -> JsonObject:
    return tool.args_validator.validate_json(exactjson.dumps(arguments), context=ctx.validation_context)


async def _run_args_validator(ctx: RunContext[Any], tool: ToolsetTool[Any], validated: JsonObject) -> None:
    """Run the tool's own `args_validator`, which has not yet seen a user's edit."""
    try:
        if tool.args_validator_func and inspect.isawaitable(result := tool.args_validator_func(ctx, **validated)):
            await result
    except (ModelRetry, ToolFailed, ValidationError) as error:
        raise NotDone(str(error)) from error


def _merge_hook_changes(ctx: RunContext[Any], tool: ToolsetTool[Any], model_arguments: Any, current: JsonObject) -> Any:
    """Return `model_arguments`, in the form of the tool's schema, with the changes that hooks made in `current`."""
    try:
        unchanged = _validate_arguments(ctx, tool, model_arguments)
    except ValidationError:
        return current
    changed = {name: value for name, value in current.items() if name not in unchanged or unchanged[name] != value}
    schema = tool.tool_def.parameters_json_schema
    if len(current) == 1 and changed and not changed.keys() <= schema["properties"].keys():
        # The only parameter is a model or dataclass, whose fields are the tool's schema.
        return to_json_data(next(iter(changed.values())), "arguments")
    retained = {name: value for name, value in model_arguments.items() if name in current or name not in unchanged}
    return retained | changed


def _get_return_value(result: object) -> object:
    return result.return_value if isinstance(result, ToolReturn) else result


def _append_note(result: object, note: str) -> object:
    if not note:
        return result
    if isinstance(result, ToolReturn):
        return replace(result, return_value=_append_note(result.return_value, note))
    return f"{result}\n\n{note}" if isinstance(result, str) else [result, note]


def _format_tool_call(part: ToolCallPart) -> JsonObject:
    function = {"name": part.tool_name, "arguments": part.args_as_json_str()}
    return {"id": part.tool_call_id, "type": "function", "function": function}


def _iter_chat_messages(messages: Sequence[ModelMessage]) -> Iterator[JsonObject]:
    """Yield `messages` in OpenAI's chat format, as text only."""
    if instructions := next(filter(None, (getattr(item, "instructions", None) for item in reversed(messages))), None):
        yield {"role": "system", "content": instructions}
    for message in messages:
        if isinstance(message, ModelResponse):
            calls = [_format_tool_call(part) for part in message.tool_calls]
            yield {"role": "assistant", "content": message.text or "", **({"tool_calls": calls} if calls else {})}
            continue
        for part in message.parts:
            if isinstance(part, SystemPromptPart):
                yield {"role": "system", "content": part.content}
            elif isinstance(part, UserPromptPart):
                pieces = [part.content] if isinstance(part.content, str) else part.content
                yield {"role": "user", "content": "\n".join(piece for piece in pieces if isinstance(piece, str))}
            elif isinstance(part, ToolReturnPart):
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.model_response_str()}
            elif isinstance(part, RetryPromptPart) and part.tool_name:
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.model_response()}
