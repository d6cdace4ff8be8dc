"""`human`, `gate` and `ask`."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack, cast, overload

from sayso import runs
from sayso.changes import ChangeHandler
from sayso.client import AsyncClient, Client, Driver, create_driver
from sayso.errors import ConfigurationError, InvalidValue
from sayso.execution import derive_key, find_proposal, resolve_action, submit_proposal
from sayso.naming import gated_functions, get_default_action
from sayso.options import GateSpec, compute_options, get_parameter_defaults, merge_options, unwrap_gates
from sayso.outcome import Outcome
from sayso.serialization import to_json_data
from sayso.tool import Tool
from sayso.transport import run_blocking

T = TypeVar("T")
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Checkpoint(TypedDict):
    version: int | str
    state: Any


class Options(TypedDict, total=False):
    """A proposal's optional fields, and the options for waiting on it."""

    key: str | None
    run: str | None
    reason: str | None
    confidence: float | None
    requested_by: str | None
    priority: Literal["low", "normal", "high", "urgent"] | None
    description: str | None
    review: bool | None
    allowed_decisions: Sequence[str] | None
    accepts_changes: bool | None
    on_changes: ChangeHandler | None
    attachments: Sequence[str | Path | dict[str, Any]] | None
    labels: Mapping[str, str] | None
    context: Mapping[str, Any] | None
    checkpoint: Checkpoint | None
    resume: bool | None
    queue: str | None
    wait: bool | float
    client: Client | AsyncClient | None


class ToolOptions(Options, total=False):
    action: str | None
    lookup: Callable[[str], Any] | None
    compare_state: bool | None


def check_option_names(options: Collection[str], valid_names: Collection[str]) -> None:
    for name in options:
        if name not in valid_names:
            raise TypeError(f"{name!r} is not an option: use one of {', '.join(sorted(valid_names))}.")


async def _call_with_approval(
    blocking: bool,
    function: Callable[..., Any] | Tool,
    arguments: Mapping[str, Any] | None,
    options: dict[str, Any],
    local: Mapping[str, Any] | None = None,
) -> Outcome[Any]:
    check_option_names(options, ToolOptions.__optional_keys__)
    if not (isinstance(function, Tool) or callable(function)):
        raise InvalidValue(f"Pass the function to run, not {function!r}; `Client.propose` takes an action's name.")
    arguments, local = {} if arguments is None else arguments, local or {}
    gate_local = _select_local_arguments(function, arguments)
    tool = _build_tool(function, options, {**local, **gate_local})
    non_local = {name: arguments[name] for name in arguments if name not in gate_local} if gate_local else arguments
    serialized = tool.serialize_arguments(non_local)
    gate_options = tool.compute_gate_options(tool.load_arguments(serialized)) if tool.gates else {}
    merged = merge_options(options, gate_options)
    driver = create_driver(merged.pop("client", None), blocking=blocking)
    if options.get("key") is None and (gate_local or gate_options.keys() & {"key", "run"}):
        # Release 0.1.0 ignored the gate's `key`, `run` and `local` here. A call that it proposed keeps its key.
        with suppress(ConfigurationError, InvalidValue):
            legacy_tool = _build_tool(function, options, local)
            legacy_arguments = legacy_tool.serialize_arguments(arguments)
            if await _has_derived_proposal(driver, legacy_tool, legacy_arguments, options.get("run")):
                tool, serialized = legacy_tool, legacy_arguments
                merged |= {"key": None, "run": options.get("run")}
    outcome = await _submit_call(driver, tool, serialized, merged)
    outcome.raise_tool_error()
    return outcome


def _select_local_arguments(function: Callable[..., Any] | Tool, arguments: object) -> dict[str, Any]:
    """Return the values, from `arguments` or from the defaults, of the `local` parameters of `function`'s gates."""
    if isinstance(function, Tool) or not isinstance(arguments, Mapping):
        return {}
    function, gates = unwrap_gates(function)
    if not (local_names := {name for gate in gates for name in gate.local_names}):
        return {}
    values = get_parameter_defaults(function) | {**arguments}
    return {name: value for name, value in values.items() if name in local_names}


def _build_tool(function: Callable[..., Any] | Tool, options: Mapping[str, Any], local: Mapping[str, Any]) -> Tool:
    if isinstance(function, Tool):
        return replace(function, lookup=options.get("lookup") or function.lookup)
    return Tool.from_function(function, action=options.get("action"), lookup=options.get("lookup"), local=local)


async def _has_derived_proposal(driver: Driver, tool: Tool, arguments: dict[str, Any], run: str | None) -> bool:
    """Return whether the first key that the run derives for this call has a proposal."""
    uncounted_scope = replace(runs.get_run_scope(run), allocated_keys=set(), incomplete_keys=set())
    key = derive_key(uncounted_scope, tool, {"action": tool.name, "arguments": arguments})
    return await find_proposal(driver, key=key) is not None


async def _submit_call(driver: Driver, tool: Tool, arguments: dict[str, Any], options: dict[str, Any]) -> Outcome[Any]:
    """Apply the options that concern `tool`, and submit its call with the others."""
    options.pop("lookup", None)
    if action := options.pop("action", None):
        tool = replace(tool, name=action, has_default_name=False)
    if not options.pop("compare_state", True):
        tool = replace(tool, bound_state=None)
    if (action := await resolve_action(driver, tool)) != tool.name:
        tool, options["review"] = replace(tool, name=action), True
    subject = {"action": tool.name, "arguments": arguments}
    return await submit_proposal(driver, tool, subject, _qualify_key_option(options))


def _qualify_key_option(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with the tenant's prefix on `key`. An invalid key is left for the server to refuse."""
    key = to_json_data(options.get("key"), "key")
    return {**options, "key": runs.qualify_key(key)} if isinstance(key, str) and key.strip() else options


@overload
async def human(
    function: Callable[..., Awaitable[T]], arguments: Mapping[str, Any] | None = None, **options: Unpack[ToolOptions]
) -> Outcome[T]: ...
@overload
async def human(
    function: Callable[..., T] | Tool, arguments: Mapping[str, Any] | None = None, **options: Unpack[ToolOptions]
) -> Outcome[T]: ...
async def human(function: Any, arguments: Any = None, **options: Any) -> Outcome[Any]:
    """Propose `function`, wait, claim, call it with the approved arguments and send the receipt.

    Called again with the same key, it returns the recorded outcome and calls nothing.
    """
    return await _call_with_approval(False, function, arguments, options)


def human_sync(
    function: Callable[..., T] | Tool, arguments: Mapping[str, Any] | None = None, **options: Unpack[ToolOptions]
) -> Outcome[T]:
    """Run `human` without an event loop."""
    return run_blocking(_call_with_approval(True, function, arguments, dict(options)))


async def _ask_question(blocking: bool, question: str, answer_schema: Any, options: dict[str, Any]) -> Any:
    check_option_names(options, Options.__optional_keys__)
    converter = None
    if answer_schema is not None and not isinstance(answer_schema, Mapping):
        from sayso.signatures import TypeConverter

        converter = TypeConverter(answer_schema)
        answer_schema = converter.build_schema()
    subject = {"question": question, "answer_schema": to_json_data(answer_schema, "answer_schema")}
    driver = create_driver(options.pop("client", None), blocking=blocking)
    outcome = await submit_proposal(driver, None, subject, _qualify_key_option(options))
    return converter.load(outcome.unwrap(), "answer") if converter else outcome.unwrap()


@overload
async def ask(question: str, answer_schema: type[T], **options: Unpack[Options]) -> T: ...
@overload
async def ask(question: str, answer_schema: Any = None, **options: Unpack[Options]) -> Any: ...
async def ask(question: str, answer_schema: Any = None, **options: Any) -> Any:
    """Return a user's answer, valid for `answer_schema` (JSON Schema or a Python type), or raise `Refused`."""
    return await _ask_question(False, question, answer_schema, options)


@overload
def ask_sync(question: str, answer_schema: type[T], **options: Unpack[Options]) -> T: ...
@overload
def ask_sync(question: str, answer_schema: Any = None, **options: Unpack[Options]) -> Any: ...
def ask_sync(question: str, answer_schema: Any = None, **options: Any) -> Any:
    """Run `ask` without an event loop."""
    return run_blocking(_ask_question(True, question, answer_schema, options))


@overload
def gate(function: FunctionT, /, *, local: Collection[str] = (), **options: Any) -> FunctionT: ...
@overload
def gate(*, local: Collection[str] = (), **options: Any) -> Callable[[FunctionT], FunctionT]: ...
def gate(function: Any = None, /, *, local: Collection[str] = (), **options: Any) -> Any:
    """Make every call of a function a proposal. The call returns the result or raises `Refused`.

    It takes the options of `human`; each but `lookup` and `on_changes` may be a function of the arguments.
    `local` names parameters that are passed on but not proposed, such as a database session.
    """
    check_option_names(options, ToolOptions.__optional_keys__)
    if function is None:
        return lambda function: _wrap_function(function, local, options)
    if not callable(function):
        raise ConfigurationError(f"@gate takes only keywords: write @gate(action={function!r}).")
    return _wrap_function(function, local, options)


def _wrap_function(function: FunctionT, local: Collection[str], options: dict[str, Any]) -> FunctionT:
    signature = inspect.signature(function)
    local_names = {local} if isinstance(local, str) else set(local)
    for name in local_names - set(signature.parameters):
        raise ConfigurationError(f"`local` names {name!r}, which is not a parameter of {function!r}.")
    local_names |= {"self", "cls"} & set(list(signature.parameters)[:1])
    rest = next((name for name, item in signature.parameters.items() if item.kind is item.VAR_KEYWORD), "")

    # BoundState reads this closure when another function wraps the gated one, so stored labels depend on its names.
    async def call(blocking: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        bound = signature.bind(*args, **kwargs)
        arguments = {name: value for name, value in bound.arguments.items() if name != rest and name not in local_names}
        extra = bound.arguments.get(rest, {})
        bound.apply_defaults()
        values = {name: value for name, value in bound.arguments.items() if name != rest} | extra
        call_options = compute_options(options, values)
        local_arguments = {name: values[name] for name in local_names}
        outcome = await _call_with_approval(blocking, function, arguments | extra, call_options, local_arguments)
        return outcome.unwrap()

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(False, args, kwargs)

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        return run_blocking(call(True, args, kwargs))

    wrapper: Any = wraps(function)(call_async if inspect.iscoroutinefunction(function) else call_sync)
    wrapper.sayso_gate = GateSpec(function, options, frozenset(local_names))
    has_action = options.get("action") or hasattr(function, "sayso_gate")  # An inner gate has registered it.
    if not has_action and (action := get_default_action(function)):
        gated_functions.add(action, wrapper)
    return cast(FunctionT, wrapper)
