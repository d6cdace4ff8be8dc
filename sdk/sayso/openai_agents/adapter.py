"""Gating an agent's tools, and pausing and resuming its run."""

import asyncio
import inspect
import json
import weakref
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeVar, Unpack

from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunContextWrapper,
    Runner,
    RunResult,
    RunState,
    Tool,
    ToolApprovalItem,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from sayso import exactjson, runs
from sayso.adapter_support.change_requests import REPLY_TOOL_DESCRIPTION, REPLY_TOOL_NAME, REPLY_TOOL_SCHEMA
from sayso.adapter_support.context import build_tool_entry
from sayso.adapter_support.gate import GateOptions, ModelCall, ModelReply, ToolCallGate, enter_exempt_tool
from sayso.adapter_support.keys import KeyAllocator
from sayso.adapter_support.resumption import ResumeOptions, register_handler
from sayso.api import JsonObject
from sayso.errors import CannotResume, ConfigurationError
from sayso.openai_agents import internals
from sayso.serialization import to_json_data
from sayso.worker import Worker

AgentT = TypeVar("AgentT", bound=Agent[Any])

CHECKPOINT_VERSION = "openai-agents"
_GATED_ATTRIBUTE = "sayso_gated"
_REPLY_ATTRIBUTE = "sayso_reply_tool"


def gate_agent(agent: AgentT, **options: Unpack[GateOptions]) -> AgentT:
    """Send every tool call of `agent`, of its handoffs and of its sub-agents to Sayso. They are changed in place.

    A tool with `needs_approval` is reviewed whatever policy allows.
    """
    internals.check_compatibility()
    _install_gate(agent, ToolCallGate(options, version=CHECKPOINT_VERSION), agent, set())
    return agent


async def run_or_pause(agent: Agent[Any], input: Any, **options: Any) -> RunResult:
    """Call `Runner.run` on an agent gated with `wait=False`. Raise `Paused` once the run's state is stored."""
    return await _run_until_paused(agent, input, _RunRecord(), options)


def run_or_pause_sync(agent: Agent[Any], input: Any, **options: Any) -> RunResult:
    """Run `run_or_pause` without an event loop."""
    return asyncio.run(run_or_pause(agent, input, **options))


def resume_with(worker: Worker, agent: Agent[Any], **settings: Unpack[ResumeOptions]) -> None:
    """Make `worker` resume the runs that `agent` paused. `options` are for `Runner.run`, such as `context`."""
    gate = _get_gate(agent)

    async def resume_run(state: JsonObject, options: JsonObject) -> RunResult:
        await gate.pause(state["waiting"], state)
        saved = await RunState.from_string(agent, state["run"], context_override=options.pop("context", None))
        allocators = {scope_id: KeyAllocator.from_dict(allocator) for scope_id, allocator in state["ledgers"].items()}
        return await _run_until_paused(agent, saved, _RunRecord(allocators, unkeyed_calls=state["keyless"]), options)

    register_handler(worker, resume_run, {"version": gate.version, **settings}, version=CHECKPOINT_VERSION)


@dataclass
class _RunRecord:
    """The adapter's state for one run. The dicts are keyed by scope id: "" for the run, or a sub-agent's call."""

    allocators: dict[str, KeyAllocator] = field(default_factory=dict)
    messages: dict[str, list[Any]] = field(default_factory=dict)
    agents: dict[str, Agent[Any]] = field(default_factory=dict)
    calls: dict[str, list[Any]] = field(default_factory=dict)
    pending_calls: list[list[JsonObject]] = field(default_factory=list)
    interrupted: set[tuple[str | None, str | None]] = field(default_factory=set)
    """The id and name of each call that the SDK interrupted at Sayso's request."""
    unkeyed_calls: list[str] = field(default_factory=list)
    """Hashes of calls made before Sayso saw the run. Their keys are lost, so a repeat needs a review."""


_pausable_record: ContextVar[_RunRecord | None] = ContextVar("sayso_run_record", default=None)
_records: dict[int, _RunRecord] = {}


def _get_record(context: RunContextWrapper[Any]) -> _RunRecord:
    if record := _pausable_record.get():
        return record
    # A run has no id, and its hooks and tools get different contexts, but all of them share one `usage` object.
    if id(context.usage) not in _records:
        _records[id(context.usage)] = _RunRecord()
        weakref.finalize(context.usage, _records.pop, id(context.usage))
    return _records[id(context.usage)]


def _get_scope_id() -> str:
    return runs.get_scope().enclosing_id or ""


async def _run_until_paused(agent: Agent[Any], input: Any, record: _RunRecord, options: JsonObject) -> RunResult:
    gate = _get_gate(agent)
    while True:
        with runs.set_variable(_pausable_record, record):
            result = await Runner.run(agent, input, **options)
        interruptions = [item for item in result.interruptions if _is_sayso_interruption(item, record)]
        if not interruptions:
            return result
        input = result.to_state()
        for item in interruptions:
            input.approve(item)  # This only lets the call reach its claim.
        pending_calls, record.pending_calls = [call for calls in record.pending_calls for call in calls], []
        allocators = {scope_id: allocator.to_dict() for scope_id, allocator in record.allocators.items()}
        state = {"run": input.to_string(), "ledgers": allocators, "waiting": pending_calls}
        await gate.pause(pending_calls, {**state, "keyless": record.unkeyed_calls})


def _is_sayso_interruption(item: ToolApprovalItem, record: _RunRecord) -> bool:
    """Return whether Sayso caused `item`. The caller decides any other, such as a hosted tool's, which has no claim."""
    hooks, call = item.agent.hooks, item.raw_item
    if not isinstance(hooks, _Hooks) or not isinstance(call, ResponseFunctionToolCall):
        return False
    if hooks.gate.waits or item.qualified_name in hooks.gate.exempt:
        return False
    # The SDK interrupts a call with unparsable arguments without calling `needs_approval`.
    is_unparsable = not call.arguments.strip() or not isinstance(_parse_arguments(call.arguments), dict)
    return is_unparsable or (call.call_id, call.name) in record.interrupted


def _get_gate(agent: Agent[Any]) -> ToolCallGate:
    if not isinstance(agent.hooks, _Hooks):
        raise ConfigurationError(f"The agent {agent.name} is not gated: pass it to gate_agent first.")
    return agent.hooks.gate


def _install_gate(agent: Agent[Any], gate: ToolCallGate, root: Agent[Any], visited_ids: set[int]) -> None:
    if id(agent) in visited_ids:
        return
    visited_ids.add(id(agent))
    if not isinstance(agent.hooks, _Hooks):
        agent.hooks = _Hooks(gate, root, agent.hooks)
    elif agent is root or agent.hooks.root is root:
        agent.hooks = _Hooks(gate, root, agent.hooks.wrapped)
    gate, root = agent.hooks.gate, agent.hooks.root  # A sub-agent that was gated on its own keeps its settings.

    async def get_mcp_tools(context: RunContextWrapper[Any]) -> list[Tool]:
        return [_wrap_tool(tool, gate) for tool in await type(agent).get_mcp_tools(agent, context)]

    tools = [tool for tool in agent.tools if _REPLY_ATTRIBUTE not in vars(_get_wrapped_tool(tool))]
    if gate.accepts_changes:
        tools.append(_build_reply_tool(gate))
    agent.tools = [_wrap_tool(tool, gate) for tool in tools]
    vars(agent)["get_mcp_tools"] = get_mcp_tools
    for tool in agent.tools:
        if subagent := internals.get_subagent(tool):
            _install_gate(subagent, gate, root, visited_ids)
    for handoff in agent.handoffs:
        if target := internals.get_handoff_target(handoff):
            _install_gate(target, gate, root, visited_ids)
        elif isinstance(handoff, Handoff) and handoff.tool_name not in gate.exempt:
            raise ConfigurationError(
                f"The handoff {handoff.tool_name} does not expose its agent: gate it, and list the handoff in `exempt`."
            )


class _Hooks(AgentHooks[Any]):
    """Tracks a run's turns, blocks ungated tools and agents, and delegates to the agent's own hooks."""

    def __init__(self, gate: ToolCallGate, root: Agent[Any], wrapped: AgentHooks[Any] | None) -> None:
        self.gate, self.root, self.wrapped = gate, root, wrapped or AgentHooks()
        for name in dir(AgentHooks[Any]()):
            if name.startswith("on_") and name not in vars(_Hooks):
                setattr(self, name, getattr(self.wrapped, name))

    def _is_exempt(self, tool: Tool) -> bool:
        return getattr(tool, "qualified_name", tool.name) in self.gate.exempt

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        if not (_GATED_ATTRIBUTE in vars(tool) or self._is_exempt(tool)):
            raise ConfigurationError(
                f"{tool.name} is not gated, so it was not run: put it in the tools of {agent.name} before gate_agent, "
                "or list it in `exempt`."
            )
        await self.wrapped.on_tool_start(context, agent, tool)

    async def on_handoff(self, context: RunContextWrapper[Any], agent: Agent[Any], source: Agent[Any]) -> None:
        if not isinstance(agent.hooks, _Hooks):
            raise ConfigurationError(f"{agent.name} is not gated: gate it, or call gate_agent again on {source.name}.")
        await self.wrapped.on_handoff(context, agent, source)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        ungated_tools = [tool for tool in agent.tools if not (_get_wrapper(tool) or self._is_exempt(tool))]
        if ungated_tools or (agent.mcp_servers and "get_mcp_tools" not in vars(agent)):
            raise ConfigurationError(f"The agent {agent.name} was changed after it was gated: call gate_agent again.")
        record, scope_id = _get_record(context), _get_scope_id()
        if not self.gate.waits and not _pausable_record.get() and not scope_id:
            raise ConfigurationError("With wait=False, use sayso.openai_agents.run_or_pause in place of Runner.run.")
        if scope_id not in record.allocators:
            prompts = [item.get("content") for item in input_items if item.get("role") == "user"]
            record.allocators[scope_id] = KeyAllocator.create(None, prompts)
            current_items = takewhile(lambda item: item.get("role") != "user", reversed(input_items))
            calls = (item for item in current_items if item.get("type") == "function_call")
            record.unkeyed_calls += [_hash_call(item["name"], item["arguments"]) for item in calls]
        for key in record.allocators[scope_id].turn_keys.values():
            record.allocators.pop(key, None)  # A retried sub-agent restarts, and replays its earlier calls.
        record.allocators[scope_id].start_turn()
        system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        record.messages[scope_id], record.agents[scope_id] = [*system, *input_items], agent
        await self.wrapped.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        record, scope_id = _get_record(context), _get_scope_id()
        record.calls[scope_id] = items = [item for item in response.output if item.type == "function_call"]
        if self.gate.accepts_changes:
            calls = [(item.call_id, _get_qualified_name(item), _parse_arguments(item.arguments)) for item in items]
            record.allocators[scope_id].assign_continuations(calls, id_is_unique=True)
            await self.gate.send_turn_replies((name, arguments) for _call_id, name, arguments in calls)
        await self.wrapped.on_llm_end(context, agent, response)


def _get_wrapper(tool: Tool) -> "_GatedTool | None":
    owner = getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
    return owner if isinstance(owner, _GatedTool) else None


def _get_wrapped_tool(tool: Tool) -> Tool:
    wrapper = _get_wrapper(tool)
    return wrapper.wrapped if wrapper else tool


def _get_qualified_name(call: ResponseFunctionToolCall) -> str:
    return f"{call.namespace}.{call.name}" if call.namespace and call.namespace != call.name else call.name


def _build_reply_tool(gate: ToolCallGate) -> FunctionTool:
    async def send_reply(context: ToolContext[Any], arguments_json: str) -> str:
        return await gate.send_reply(_parse_arguments(arguments_json))

    tool = FunctionTool(REPLY_TOOL_NAME, REPLY_TOOL_DESCRIPTION, REPLY_TOOL_SCHEMA, send_reply)
    vars(tool)[_REPLY_ATTRIBUTE] = True  # Gating the agent again replaces it.
    return tool


def _wrap_tool(tool: Tool, gate: ToolCallGate) -> Tool:
    if isinstance(wrapped := _get_wrapped_tool(tool), FunctionTool):
        return _GatedTool(wrapped, gate).build_tool()
    if tool.name not in gate.exempt:
        raise ConfigurationError(f"{tool.name} is not a function tool, so it cannot be gated: list it in `exempt`.")
    return tool


class _GatedTool:
    def __init__(self, wrapped: FunctionTool, gate: ToolCallGate) -> None:
        self.wrapped, self._gate, self._name = wrapped, gate, wrapped.qualified_name
        self._exempt = self._name in gate.exempt
        is_reviewed = wrapped.needs_approval or self._name in gate.review
        # A sub-agent's own tools are gated, so delegating to it needs no approval.
        self._is_delegation = bool(internals.get_subagent(wrapped)) and not is_reviewed
        # By default the SDK converts an exception to text, which would be recorded as a success.
        self._raising_tool = internals.with_failure_handler(wrapped, None)
        self._raising_tool.timeout_behavior = "raise_exception"
        self._tracked_tool = internals.with_failure_handler(wrapped, self._on_failure)

    async def _on_failure(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        runs.get_scope().incomplete_keys.add(self._name)  # The tool raised, although the model gets text.
        return await internals.format_failure(self.wrapped, context, error)

    def build_tool(self) -> FunctionTool:
        tool = copy(self.wrapped)
        tool.on_invoke_tool = self.invoke
        vars(tool)[_GATED_ATTRIBUTE] = True  # The SDK may wrap `invoke` in a copy of the tool before it starts.
        if not (self._exempt or self._is_delegation):
            tool.timeout_seconds = None  # The timeout applies to the tool, not to the wait for a decision.
            tool.needs_approval = False if self._gate.waits else self._needs_approval
        return tool

    async def _needs_approval(self, context: RunContextWrapper[Any], parsed: JsonObject, call_id: str) -> bool:
        record, scope_id = _pausable_record.get(), _get_scope_id()
        if record is None or scope_id not in record.calls or not self._gate.can_pause:
            return False
        # `parsed` holds floats; the text has every digit that the model wrote.
        items = (item for item in record.calls[scope_id] if (item.call_id, item.name) == (call_id, self.wrapped.name))
        pending_calls: list[JsonObject] = []
        record.pending_calls.append(pending_calls)  # Before the await, to keep the model's order.
        call = await self._build_call(context, call_id, next(items).arguments)
        pending_calls += await self._gate.propose_calls([call])
        if pending_calls:
            record.interrupted.add((call_id, self.wrapped.name))
        return bool(pending_calls)

    async def invoke(self, context: ToolContext[Any], arguments_json: str) -> Any:
        if self._exempt and _get_scope_id() not in _get_record(context).allocators:
            # Approved and resumed through RunState. It needs its own scope, or a sub-agent would use the run's.
            allocator = KeyAllocator.create(None, [self._name, arguments_json])
            requested_by = self._gate.get_requester(context)
            with enter_exempt_tool(allocator, allocator.seed, requested_by), runs.set_variable(runs.keys_lost, True):
                return await self.wrapped.on_invoke_tool(context, arguments_json)
        call = await self._build_call(context, context.tool_call_id, arguments_json)
        skips_proposal = self._exempt or self._is_delegation
        can_pause = skips_proposal and internals.get_subagent(self.wrapped)
        with runs.set_variable(_pausable_record, _pausable_record.get() if can_pause else None):
            if skips_proposal:
                is_repeat = _hash_call(self.wrapped.name, arguments_json) in _get_record(context).unkeyed_calls
                scope = enter_exempt_tool(call.allocator, call.key, self._gate.get_requester(context))
                with scope, runs.set_variable(runs.keys_lost, runs.keys_lost.get() or is_repeat):
                    return await self._tracked_tool.on_invoke_tool(context, arguments_json)

            async def execute(arguments: JsonObject) -> Any:
                context.tool_arguments = approved = exactjson.dumps(arguments)
                return await internals.invoke_tool(self._raising_tool, context, approved)

            return await self._build_output(context, await self._gate.process_call(call, execute))

    async def _build_call(self, context: RunContextWrapper[Any], call_id: str, arguments_json: str) -> ModelCall:
        record, scope_id, tool = _get_record(context), _get_scope_id(), self.wrapped
        if scope_id not in record.allocators:
            raise CannotResume(
                f"Sayso did not see this run begin, so {self._name} might run twice: set the agent's hooks before "
                "gate_agent, and resume through resume_with."
            )
        arguments = _parse_arguments(arguments_json)
        review: Any = _hash_call(tool.name, arguments_json) in record.unkeyed_calls or tool.needs_approval
        if callable(review) and not self._exempt and isinstance(arguments, dict):
            # As in the SDK, a call is reviewed if `needs_approval` would see other arguments than the tool.
            normalized = arguments_json.strip() or "{}"
            is_changed = not internals.preserves_arguments(tool, normalized)
            review = is_changed or review(context, json.loads(normalized), call_id)
            review = await review if inspect.isawaitable(review) else review
        call_item = {"type": "function_call", "call_id": call_id, "name": self._name, "arguments": arguments_json}
        return ModelCall(
            name=self._name,
            arguments=arguments,
            key=record.allocators[scope_id].get_key(call_id, self._name, arguments, id_is_unique=True),
            allocator=record.allocators[scope_id],
            source=context,
            context=lambda: _build_context(record, scope_id, call_item),
            validate=lambda arguments: internals.validate_arguments(tool, exactjson.dumps(arguments)),
            description=tool.description,
            schema=tool.params_json_schema,
            fields={"review": True} if review else {},
        )

    async def _build_output(self, context: ToolContext[Any], reply: ModelReply) -> Any:
        if reply.ran and not reply.note:
            return reply.value
        parts = reply.value if isinstance(reply.value, list) else [reply.value]
        if reply.ran and any(isinstance(part, ToolOutputImage | ToolOutputFileContent) for part in parts):
            return [*parts, ToolOutputText(text=reply.note)]
        if reply.error:
            message = await internals.format_failure(self.wrapped, context, reply.error)
            if message is None:
                raise reply.error
            return f"{message}\n\n{reply.text}"
        if self.wrapped.output_json_schema:
            await internals.skip_output_validation(self.wrapped, context, reply.text)
        return reply.text


def _parse_arguments(arguments_json: str) -> object:
    with suppress(ValueError):
        return exactjson.loads(arguments_json.strip() or "{}")
    return arguments_json


def _hash_call(name: str, arguments_json: str) -> str:
    return runs.hash_json(name, to_json_data(_parse_arguments(arguments_json), "arguments", lossy=True))


def _build_context(record: _RunRecord, scope_id: str, call_item: JsonObject) -> JsonObject:
    agent = record.agents.get(scope_id)
    model = agent and agent.model
    tools = [tool for tool in (agent.tools if agent else ()) if isinstance(tool, FunctionTool)]
    return {
        "messages": [*record.messages.get(scope_id, ()), call_item],
        "model": model if isinstance(model, str | None) else str(getattr(model, "model", type(model).__name__)),
        "tools": [build_tool_entry(tool.qualified_name, tool.description, tool.params_json_schema) for tool in tools],
    }
