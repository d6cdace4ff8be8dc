"""The worker, which resumes paused calls in another process. Pulled and webhook resumptions share one code path."""

import math
import os
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from sayso import exactjson, runs
from sayso.api import JsonObject
from sayso.changes import ChangeHandler, has_change_request
from sayso.client import AsyncClient, Client, Driver, create_driver, logger
from sayso.errors import CannotResume, ConfigurationError, InvalidSignature, Paused, Refused, SaysoError
from sayso.execution import LONG_POLL_SECONDS, ExecutionAttempt, is_awaiting_decision, resolve_action
from sayso.outcome import Outcome
from sayso.tool import Tool
from sayso.transport import run_blocking

ToolT = TypeVar("ToolT", bound=Callable[..., Any] | Tool)
HandlerT = TypeVar("HandlerT", bound=Callable[[Any, Outcome[Any]], Any])

OTHER_CLAIMANT_TIMEOUT_SECONDS = 5
SHUTDOWN_TIMEOUT_SECONDS = 30


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str | None = None) -> JsonObject:
    """Verify a webhook and return its `{type, timestamp, data}`. `secret` defaults to SAYSO_WEBHOOK_SECRET."""
    from standardwebhooks import Webhook, WebhookVerificationError

    secret = (secret or os.environ.get("SAYSO_WEBHOOK_SECRET", "")).strip()
    try:
        webhook = Webhook(secret)
    except Exception:
        raise ConfigurationError("Set SAYSO_WEBHOOK_SECRET to what `sayso secret --agent NAME` prints.") from None
    try:
        webhook.verify(body, dict(headers), json_parse=False)
    except WebhookVerificationError as error:
        raise InvalidSignature(f"Webhook verification failed: {error}.") from None
    return exactjson.loads(body)


class Worker:
    """Runs approved `tools`, then passes each checkpoint to the handler for its version.

    A tool runs at most once. A handler runs at least once, so what it does must be gated or safe to repeat.
    `on_changes` responds to the change requests that neither a tool's gate nor a handler accepts.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        *,
        client: Client | AsyncClient | None = None,
        secret: str | None = None,
        on_changes: ChangeHandler | None = None,
    ) -> None:
        self._on_changes = on_changes
        self._versions_accepting_changes: set[int | str | None] = set()
        self._client = client
        self._secret = secret
        self._tools: dict[str, Tool] = {}
        self._handlers: dict[int | str | None, Callable[[Any, Outcome[Any]], Any]] = {}
        for tool in tools:
            self.tool(tool)

    def tool(self, function: ToolT) -> ToolT:
        """Register an action's function. A compensation takes the original's `proposal, arguments, result`."""
        tool = function if isinstance(function, Tool) else Tool.from_function(function)
        if any(callable(gate.options.get("action")) for gate in tool.gates):
            raise ConfigurationError(f"The @gate of {tool.name} computes its action: register a `Tool` for each one.")
        if tool.name in self._tools:
            raise ConfigurationError(f"This worker already has a tool for {tool.name}: register each action once.")
        self._tools[tool.name] = tool
        return function

    def resumes(self, version: int | str | None, *, accepts_changes: bool = False) -> Callable[[HandlerT], HandlerT]:
        """Register `handler(state, outcome)` for checkpoints of this version; None is for proposals without one.

        With `accepts_changes` it is also called with a `pending` outcome that has a `change_request`.
        """
        if callable(version):
            raise ConfigurationError("Name the checkpoint's version: @worker.resumes(1).")

        def register(handler: HandlerT) -> HandlerT:
            if version in self._handlers:
                raise ConfigurationError(f"This worker already has a handler for checkpoint version {version!r}.")
            self._handlers[version] = handler
            if accepts_changes:
                self._versions_accepting_changes.add(version)
            return handler

        return register

    def receive(self, body: bytes | str, headers: Mapping[str, str]) -> Outcome[Any] | None:
        """Verify and handle a webhook. Respond with 2xx if this returns; after an error the server redelivers it."""
        proposal_id = verify_webhook(body, headers, self._secret)["data"]["id"]
        return run_blocking(self._resume_proposal(create_driver(self._client, blocking=True), proposal_id))

    async def receive_async(self, body: bytes | str, headers: Mapping[str, str]) -> Outcome[Any] | None:
        proposal_id = verify_webhook(body, headers, self._secret)["data"]["id"]
        return await self._resume_proposal(create_driver(self._client, blocking=False), proposal_id)

    def drain(self, *, wait: float = 0) -> list[Outcome[Any]]:
        """Handle the pending resumptions, waiting up to `wait` seconds for the first. An error is raised at the end."""
        driver = create_driver(self._client, blocking=True)
        outcomes, errors, seen_ids = [], [], set[str]()
        started_at = time.monotonic()
        # One at a time, so that no lease expires while an earlier resumption is being handled.
        while resumptions := run_blocking(driver.pull(wait=0 if seen_ids else wait, limit=1))["results"]:
            if resumptions[0]["id"] in seen_ids:
                break
            seen_ids.add(resumptions[0]["id"])
            try:
                outcomes.append(run_blocking(self._handle_resumption(driver, resumptions[0])))
            except Exception as error:
                errors.append(error)
        if wait and not seen_ids:
            run_blocking(driver.throttle_poll(started_at))
        if errors:
            raise errors[0]
        return [outcome for outcome in outcomes if outcome is not None]

    def run(self, *, concurrency: int = 8) -> None:
        """Run `serve` until Ctrl-C or SIGTERM."""
        import asyncio

        async def serve_until_signalled() -> None:
            serve_task = asyncio.create_task(self.serve(concurrency=concurrency))
            with suppress(RuntimeError):  # Windows, and threads other than the main one, have no such handlers.
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serve_task.cancel)
            with suppress(asyncio.CancelledError):
                await serve_task

        asyncio.run(serve_until_signalled())

    async def serve(self, *, concurrency: int = 8) -> None:
        """Pull resumptions, on one long poll for all paused proposals, until cancelled."""
        import asyncio

        driver = create_driver(self._client, blocking=False)
        tasks: dict[str, asyncio.Task[None]] = {}

        async def run_handler(resumption: JsonObject) -> None:
            try:
                with suppress(Exception):  # It is logged, and redelivered when its lease expires.
                    await self._handle_resumption(driver, resumption)
            finally:
                del tasks[resumption["id"]]

        poll_driver, wait = driver, 0  # The first pull fails on a wrong URL; later ones are retried indefinitely.
        try:
            while True:
                if len(tasks) >= concurrency:
                    await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
                started_at = time.monotonic()
                resumptions = (await poll_driver.pull(wait=wait, limit=concurrency - len(tasks)))["results"]
                for resumption in resumptions:
                    if resumption["id"] not in tasks:  # Otherwise its handler has outlasted the lease.
                        tasks[resumption["id"]] = asyncio.create_task(run_handler(resumption))
                if wait and not resumptions:
                    await driver.throttle_poll(started_at)
                poll_driver, wait = driver.with_retry_timeout(math.inf), LONG_POLL_SECONDS
        finally:
            if tasks:
                await asyncio.wait(tasks.values(), timeout=SHUTDOWN_TIMEOUT_SECONDS)
            for task in tasks.values():
                task.cancel()

    async def _handle_resumption(self, driver: Driver, resumption: JsonObject) -> Outcome[Any] | None:
        proposal = resumption["proposal"]
        try:
            outcome = await self._resume_proposal(driver, proposal["id"])
            await driver.ack(resumption["id"])
        except Exception as error:
            with_trace = not isinstance(error, SaysoError)
            logger.error("Resuming %r failed, and will be retried: %s", proposal["key"], error, exc_info=with_trace)
            raise
        return outcome

    async def _find_tool(self, driver: Driver, proposal: JsonObject) -> Tool | None:
        """Return the tool for `proposal`; raise CannotResume if it would run the approval on another object."""
        action = proposal["action"]
        if tool := self._tools.get(action):
            await resolve_action(driver, tool)  # Raises if another function has the same default name.
            tools = [tool]
        else:
            methods = [tool for tool in self._tools.values() if tool.unqualified_name == action]
            tools = [tool for tool in methods if await resolve_action(driver, tool) == action]
        if len(tools) > 1:
            names = " and ".join(tool.name for tool in tools)
            raise CannotResume(f"{names} both match the action {action!r}: pass action={action!r} on one's @gate.")
        if not tools:
            return None
        bound_state = tools[0].bound_state
        if proposal["state"] == "approved" and bound_state and (path := bound_state.find_difference(proposal)):
            raise CannotResume(
                f"{proposal['key']!r} was proposed with a different `{path}` than this worker's {action} has: "
                "remove the tool, and run the original code again from a handler, with tenant=… on its run."
            )
        return tools[0]

    def _find_change_handler(self, tool: Tool | None, version: int | str | None) -> ChangeHandler | None:
        """Return the `on_changes` for a proposal, or None if it has none or the handler of `version` responds."""
        gate_handlers = (gate.options.get("on_changes") for gate in (tool.gates if tool else ()))
        default_handler = None if version in self._versions_accepting_changes else self._on_changes
        return next(filter(None, gate_handlers), default_handler)

    async def _resume_proposal(self, driver: Driver, proposal_id: str) -> Outcome[Any] | None:
        # A resumption may be days old, so the proposal's current state is fetched.
        proposal = await driver.get(proposal_id)
        if is_awaiting_decision(proposal) and not has_change_request(proposal):
            return None
        checkpoint = proposal["checkpoint"] or {"version": None, "state": None}
        version = checkpoint["version"]
        handler, tool = self._handlers.get(version), await self._find_tool(driver, proposal)
        if handler is None and proposal["checkpoint"]:
            raise CannotResume(
                f"{proposal['key']!r} has checkpoint version {version!r}: add a handler, @worker.resumes({version!r})."
            )
        if handler is None and tool is None and proposal["state"] == "approved":
            raise CannotResume(f"This worker has no function for {proposal['action']}: add one with @worker.tool.")
        attempt = ExecutionAttempt(driver, tool, on_changes=self._find_change_handler(tool, version))
        if has_change_request(proposal) and attempt.on_changes:
            with runs.enter_tenant(proposal):
                await attempt.respond_to_change_request(proposal)
            return None  # The decision, or the next request, has a resumption of its own.
        if has_change_request(proposal) and version not in self._versions_accepting_changes:
            raise CannotResume(f"{proposal['key']!r} has a change request: pass on_changes=… to this Worker.")
        has_request, stop_at = has_change_request(proposal), time.monotonic() + OTHER_CLAIMANT_TIMEOUT_SECONDS
        proposal = await attempt.wait_for_claim(proposal, pause_at=0, stop_at=stop_at)
        if is_awaiting_decision(proposal) and not has_request:
            return None
        if proposal["state"] == "executing" and not proposal["claimed"]:
            raise CannotResume(f"{proposal['key']!r} is still being run by another process.")
        outcome = await attempt.complete_proposal(proposal)
        if outcome.error:
            logger.error("%r ended as %s: %s", outcome.key, outcome.state, outcome.url, exc_info=outcome.error)
        if handler:
            try:
                with runs.enter_tenant(proposal):
                    await driver.call_function(handler, checkpoint["state"], outcome)
            except (Paused, Refused) as reason:  # The run has reached its next pause, or its end.
                logger.info("%s", reason)
        return outcome
