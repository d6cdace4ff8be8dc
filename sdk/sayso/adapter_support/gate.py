"""Converts a model's tool call to a proposal, and its outcome to the reply for the model."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from sayso import exactjson, runs
from sayso.adapter_support import change_requests
from sayso.adapter_support.context import ContextOption, select_context
from sayso.adapter_support.keys import KeyAllocator
from sayso.api import JsonObject
from sayso.changes import has_change_request
from sayso.client import AsyncClient, Client, Driver, create_driver, logger
from sayso.errors import ApiError, ConfigurationError, InvalidValue, NotDone, Paused
from sayso.execution import create_proposal, is_awaiting_decision, submit_proposal
from sayso.gating import check_option_names
from sayso.outcome import Outcome
from sayso.results import convert_result
from sayso.serialization import to_json_data
from sayso.tool import Tool
from sayso.transport import run_blocking

MAX_DESCRIPTION_LENGTH = 20_000


class GateOptions(TypedDict, total=False):
    exempt: Collection[str]
    review: Collection[str]
    questions: Collection[str]
    accepts_changes: bool
    wait: bool
    version: int | str
    context: ContextOption
    requested_by: str | Callable[[Any], str | None] | None
    priority: Literal["low", "normal", "high", "urgent"] | None
    lookups: Mapping[str, Callable[[str], Any]]
    client: Client | AsyncClient | None


@dataclass
class ModelCall:
    """A tool call that a model made. `validate` raises if the arguments are invalid for the tool."""

    name: str
    arguments: object
    key: str
    allocator: KeyAllocator
    source: object
    """The framework's own context, for options that are functions."""
    context: Callable[[], JsonObject]
    validate: Callable[[JsonObject], object]
    description: str | None = None
    schema: JsonObject | None = None
    fields: JsonObject = field(default_factory=dict)


@dataclass
class ModelReply:
    """The reply for the model: `text`, unless the tool `ran` in this call and its own `value` can be returned."""

    text: str
    done: bool = False
    ran: bool = False
    value: Any = None
    note: str = ""
    """Text to append to `value` if a user edited the call."""
    error: Exception | None = None
    """The exception that the tool raised in this call, for the framework's usual error handling."""
    replayed: Outcome[Any] | None = None
    """The outcome, if the tool succeeded earlier."""


def format_result(result: object) -> str:
    return result if isinstance(result, str) else exactjson.dumps(to_json_data(result, "result", lossy=True))


@contextmanager
def enter_exempt_tool(allocator: KeyAllocator, key: str, requested_by: str | None) -> Iterator[None]:
    """Enter an exempt tool's scope, so that its sub-agents and gated functions get the same keys on a replay."""
    scope = runs.Scope(allocator.run, runs.get_scope().proposal_id, step=key)
    allocator.set_completed(key, done=False)
    with runs.enter_scope(scope), runs.enter_requester(requested_by):
        yield
    allocator.set_completed(key, done=not scope.incomplete_keys)


class ToolCallGate:
    def __init__(self, options: GateOptions, *, version: str) -> None:
        check_option_names(options, GateOptions.__optional_keys__)
        self.options = options
        self.exempt, self.review = _get_tool_names(options, "exempt"), _get_tool_names(options, "review")
        self.questions = _get_tool_names(options, "questions")
        self.accepts_changes = options.get("accepts_changes", False)
        if not isinstance(self.accepts_changes, bool):
            raise ConfigurationError(f"accepts_changes is {self.accepts_changes!r}: pass True or False.")
        if self.accepts_changes:
            self.exempt.add(change_requests.REPLY_TOOL_NAME)
        self.check_not_exempt(())
        self.waits, self.version = options.get("wait", True), options.get("version", version)
        if not isinstance(self.waits, bool):
            raise ConfigurationError(f"wait is {self.waits!r}: pass True to wait in this process, or False to pause.")
        self._context = context = options.get("context", True)
        if not (callable(context) or (isinstance(context, int) and context >= 0)):
            raise ConfigurationError(f"context is {context!r}: pass False, a number of messages or a function.")

    def check_not_exempt(self, reviewed_names: Iterable[str]) -> None:
        for name in sorted(self.exempt & {*reviewed_names, *self.review, *self.questions}):
            raise ConfigurationError(f"{name} is both exempt and reviewed: list it once.")

    @property
    def can_pause(self) -> bool:
        """Return whether the run may pause: never inside a claimed tool, which cannot be run a second time."""
        return not self.waits and runs.get_scope().proposal_id is None

    def _create_driver(self, blocking: bool) -> Driver:
        return create_driver(self.options.get("client"), blocking=blocking)

    async def send_reply(self, arguments: object, *, blocking: bool = False) -> str:
        """Run the reply tool, and return its result."""
        _is_sent, text = await change_requests.send_reply(self._create_driver(blocking), arguments)
        return text

    async def send_turn_replies(self, calls: Iterable[tuple[str, object]], *, blocking: bool = False) -> None:
        """Send the replies among a turn's `calls`, as (name, arguments), before another of its calls waits or pauses.

        The reply tool repeats the request, which is idempotent, to report the result.
        """
        for name, arguments in calls if self.accepts_changes else ():
            if name == change_requests.REPLY_TOOL_NAME:
                await self.send_reply(arguments, blocking=blocking)

    async def _revise_call(self, call: ModelCall, subject: JsonObject, blocking: bool) -> None:
        if continuation := call.allocator.continuations.get(call.key):
            driver = self._create_driver(blocking)
            await change_requests.revise_continued_call(driver, continuation, subject["arguments"])

    async def propose_calls(self, calls: Iterable[ModelCall], *, blocking: bool = False) -> list[JsonObject]:
        """Propose a turn's `calls` before any runs. Return those that await a decision, in the form `pause` takes."""
        pending_calls = []
        for call in calls:
            try:
                subject = self._build_subject(call)
                await self._revise_call(call, subject, blocking)
                tool = self._build_tool(call, call.validate)  # Declared here, never claimed.
                fields = {**self._build_fields(call), **subject}
                proposal = await create_proposal(self._create_driver(blocking), tool, fields, keep_existing=True)
            except (_InvalidArguments, ApiError) as error:
                if not _is_argument_error(error):
                    raise
                continue  # The model gets the error when the call is executed.
            if _is_awaiting_user(proposal):
                if proposal.get("accepts_changes"):  # The server may have refused the call's arguments as a revision.
                    subject["arguments"] = proposal["arguments"]
                pending_calls.append({"key": call.key, **subject})
        return pending_calls

    async def pause(self, pending_calls: Iterable[JsonObject], state: JsonObject, *, blocking: bool = False) -> None:
        """Store `state` on the first undecided call and raise `Paused`; return if none of them awaits a user.

        Only one proposal at a time has the checkpoint, so that simultaneous decisions do not each resume the run.
        """
        checkpoint = {"version": self.version, "state": state}
        for call in pending_calls:
            proposal = await self._create_driver(blocking).propose(**call, checkpoint=checkpoint, resume=True)
            if _is_awaiting_user(proposal):
                logger.info("Paused until a person decides %r: %s", proposal["key"], proposal["url"])
                raise Paused(proposal)

    async def process_call(
        self,
        call: ModelCall,
        execute: Callable[[JsonObject], Awaitable[Any]],
        *,
        record: Callable[[Any], Any] = lambda value: value,
        blocking: bool = False,
    ) -> ModelReply:
        """Propose `call`, wait, claim, and `execute` the approved arguments. `record` selects the receipt's result."""
        value = None

        async def run(arguments: JsonObject) -> Any:
            nonlocal value
            try:
                call.validate(arguments)
            except Exception as error:
                raise NotDone(f"The approved arguments do not fit {call.name}: {error}") from error
            with runs.set_variable(runs.nested_unknown_urls, set[str]()) as unknown_urls:
                value = await execute(arguments)
            # If recorded as a success, the tool could be called again, and its nested calls would get new keys.
            if urls := ", ".join(unknown_urls):
                raise _PartlyUnknown(f"{format_result(record(value))}\n\nNot known to have happened: {urls}")
            return convert_result(record(value))

        tool = self._build_tool(call, (lambda arguments: run_blocking(run(arguments))) if blocking else run)
        try:
            subject, fields = self._build_subject(call), {**self._build_fields(call), "wait": True}
            call.allocator.set_completed(call.key, done=False)
            await self._revise_call(call, subject, blocking)
            outcome = await submit_proposal(self._create_driver(blocking), tool, subject, fields, keep_existing=True)
        except (_InvalidArguments, ApiError) as error:
            if not _is_argument_error(error):
                raise
            return ModelReply(f"Nothing ran, because the arguments are not valid. Correct them and call again. {error}")
        call.allocator.set_completed(call.key, done=outcome.done)
        reply = _build_reply(outcome, value)
        if outcome.proposal.get("accepts_changes"):
            _apply_change_request(call, subject["arguments"], outcome.proposal, reply)
        return reply

    def _build_tool(self, call: ModelCall, run: Callable[[JsonObject], Any]) -> Tool | None:
        if call.name in self.questions:
            return None
        description = (call.description or "")[:MAX_DESCRIPTION_LENGTH]
        return Tool(call.name, run, description, call.schema, lookup=self.options.get("lookups", {}).get(call.name))

    def _build_subject(self, call: ModelCall) -> JsonObject:
        try:
            if not isinstance(call.arguments, Mapping):
                raise InvalidValue("They must be a JSON object.")
            arguments = to_json_data(call.arguments, "arguments")
            call.validate(arguments)
        except Exception as error:
            raise _InvalidArguments(error) from error
        if call.name not in self.questions:
            return {"action": call.name, "arguments": arguments}
        lines = [(f"{name}: " if len(arguments) > 1 else "") + format_result(item) for name, item in arguments.items()]
        return {"question": ("\n".join(lines).strip() or call.description or call.name)[:MAX_DESCRIPTION_LENGTH]}

    def get_requester(self, source: object) -> str | None:
        """Return the `requested_by` option for a call, given the framework's context."""
        requested_by = self.options.get("requested_by")
        return requested_by(source) if callable(requested_by) else requested_by

    def _build_fields(self, call: ModelCall) -> JsonObject:
        return {
            "key": call.key,
            "run": call.allocator.run,
            "resume": False,  # Even for an agent with a webhook: only `pause` passes the run to a worker.
            "review": call.name in self.review or None,
            "accepts_changes": (self.accepts_changes and call.name not in self.questions) or None,
            "requested_by": self.get_requester(call.source),
            "priority": self.options.get("priority"),
            "context": select_context(self._context, call.context),
            **call.fields,
        }


class _InvalidArguments(Exception):
    """The model's arguments are invalid for its tool. The model gets the error, and nothing is proposed."""


class _PartlyUnknown(Exception):
    """The tool returned, but a gated call inside it, such as a sub-agent's, is `unknown`."""


def _is_awaiting_user(proposal: JsonObject) -> bool:
    return is_awaiting_decision(proposal) and not has_change_request(proposal)


def _apply_change_request(call: ModelCall, arguments: JsonObject, proposal: JsonObject, reply: ModelReply) -> None:
    """Update the continuation of `call`, and tell the model in `reply` of a request or of other arguments."""
    is_open, continuations = has_change_request(proposal), call.allocator.continuations
    if is_open or call.key in continuations:
        continuations[call.key] = change_requests.build_continuation(call.name, arguments, proposal)
    if is_open:
        reply.text = change_requests.describe_change_request(call.name, proposal)
    elif note := change_requests.describe_other_arguments(proposal, arguments):
        reply.text, reply.note = f"{reply.text}\n\n{note}", note


def _is_argument_error(error: _InvalidArguments | ApiError) -> bool:
    return isinstance(error, _InvalidArguments) or (error.status == 422 and (error.field or "").startswith("arguments"))


def _get_tool_names(options: Mapping[str, Any], option: str) -> set[str]:
    value = options.get(option, ())
    is_list = isinstance(value, Iterable) and not isinstance(value, Mapping)
    if not is_list or not all(isinstance(name, str) for name in value):
        raise ConfigurationError(f"{option} is {value!r}: pass a list of tool names.")
    return {value} if isinstance(value, str) else set(value)


def _build_reply(outcome: Outcome[Any], value: object) -> ModelReply:
    if not outcome.done:
        if isinstance(outcome.error, NotDone | _PartlyUnknown):
            return ModelReply(f"{outcome.error}\n\n{outcome.message}")
        return ModelReply(outcome.message, error=outcome.error)
    if outcome.proposal["erased"]:
        return ModelReply(f"{outcome.message} Its result has been erased.", done=True)
    replayed = outcome if outcome.state == "succeeded" and not outcome.ran else None
    if outcome.missing_result:
        text = f"{outcome.message} Its result was not recorded. {outcome.missing_result}"
        return ModelReply(text, done=True, replayed=replayed)
    result = format_result(outcome.result)
    if outcome.state == "taken_over":
        return ModelReply(f"{result}\n\n{outcome.message}", done=True)
    note = outcome.message if outcome.edited else ""
    text = f"{result}\n\n{note}" if note else result
    ran = outcome.ran and not outcome.error
    return ModelReply(text, done=True, ran=ran, value=value, note=note, replayed=replayed)
