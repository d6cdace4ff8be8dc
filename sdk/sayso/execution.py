"""The proposal life cycle: propose, wait, claim, execute, send the receipt. The driver makes it sync or async."""

import math
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from sayso import naming, results, runs
from sayso.api import JsonObject
from sayso.changes import ChangeHandler, ChangeRequest, has_change_request, run_change_handler
from sayso.client import Driver, logger
from sayso.errors import ApiError, InvalidValue, KeyConflict, NotDone, Paused, SaysoError, Unreachable
from sayso.outcome import Outcome
from sayso.renewal import keep_claim_renewed
from sayso.serialization import restore_number_types, to_json_data
from sayso.tool import Tool

LONG_POLL_SECONDS = 50
"""Below the 60 s idle timeout of many proxies."""
RECEIPT_TIMEOUT_SECONDS = 900
OPEN_STATES = frozenset({"pending", "held", "approved", "executing"})


def is_awaiting_decision(proposal: JsonObject) -> bool:
    return proposal["state"] in ("pending", "held") or bool(proposal["reserved_by"])


def _must_pause(proposal: JsonObject) -> bool:
    return proposal["state"] in OPEN_STATES and not proposal["claimed"] and not has_change_request(proposal)


async def find_proposal(driver: Driver, **filters: str) -> JsonObject | None:
    """Return the agent's newest proposal that matches `filters`, or None."""
    return next(iter((await driver.proposals(**filters, limit="1"))["results"]), None)


async def resolve_action(driver: Driver, tool: Tool) -> str:
    """Return the action that `tool` is proposed as; raise ConfigurationError if two functions have that default name.

    Release 0.1.0 named a method without its class. An agent that has used that name keeps it, since the policy,
    the totals and the paused proposals are all under it.
    """
    if not (tool.has_default_name and tool.function):
        return tool.name
    account, short_name = driver.account, tool.unqualified_name
    naming.reserve_action(tool.name, tool.function, account.proposed_functions)
    if short_name != tool.name and tool.name not in account.method_actions:
        keeps_short_name = (
            await find_proposal(driver, action=short_name)
            and not await find_proposal(driver, action=tool.name)
            and not naming.find_conflict(short_name, tool.function, account.proposed_functions)
        )
        if keeps_short_name:
            logger.warning(
                "%s is proposed as %r, which this agent has used before. Another function may share that action, so "
                "every call is reviewed until you pass action=%r, or action=%r for a separate policy.",
                *(tool.name, short_name, short_name, tool.name),
            )
        account.method_actions[tool.name] = short_name if keeps_short_name else tool.name
    return account.method_actions.get(tool.name, tool.name)


async def create_proposal(
    driver: Driver, tool: Tool | None, fields: JsonObject, *, keep_existing: bool = False
) -> JsonObject:
    """Create a proposal, declaring `tool` unless this process has already done so.

    With `keep_existing`, a key that was used with other arguments returns that proposal instead of raising.
    """
    declaration = (tool.description, tool.schema, tool.hints) if tool else None
    if tool and driver.account.declarations.get(tool.name) != declaration:
        fields = {**fields, "declare": tool.build_declaration() or None}
    if tool and runs.keys_lost.get():
        fields = {**fields, "review": True}
    if tool and not fields.get("requested_by"):
        fields = {**fields, "requested_by": runs.current_requester.get()}
    if tenant := runs.current_tenant.get():
        fields = {**fields, "labels": {**fields.get("labels", {}), runs.TENANT_LABEL: tenant}}
    try:
        proposal = await driver.propose(**fields)
    except ApiError as error:
        if not (keep_existing and error.code == "key_reused" and error.proposal):
            raise
        logger.warning("The arguments of %r were changed after it was proposed; the change is ignored.", fields["key"])
        return error.proposal
    if tool:
        driver.account.declarations[tool.name] = declaration
    return proposal


async def submit_proposal(
    driver: Driver, tool: Tool | None, subject: JsonObject, options: Mapping[str, Any], *, keep_existing: bool = False
) -> Outcome[Any]:
    """Propose `subject` (an action with its arguments, or a question) and return its outcome."""
    scope, options = runs.get_scope(), {name: value for name, value in options.items() if value is not None}
    fields = {"run": scope.run, **scope.defaults, **options, **subject}
    wait = fields.pop("wait", True)
    if not isinstance(wait, int | float) or not wait >= 0:
        raise InvalidValue(f"wait is {wait!r}: pass True, False or a number of seconds.")
    if (on_changes := fields.pop("on_changes", None)) is not None:
        if not callable(on_changes):
            raise InvalidValue(f"on_changes is {on_changes!r}: pass a function that takes a ChangeRequest.")
        fields.setdefault("accepts_changes", True)
    attempt = ExecutionAttempt(driver, tool, sent_arguments=subject.get("arguments"), on_changes=on_changes)
    if "key" in fields:
        return await attempt.submit_call(fields, wait, keep_existing)
    scope = runs.get_run_scope(fields["run"])
    key = derive_key(scope, tool, subject)
    outcome = None
    try:
        outcome = await attempt.submit_call({**fields, "key": key}, wait)
        return outcome
    finally:
        if outcome is None or not outcome.done:
            scope.release_key(key)


def derive_key(scope: runs.Scope, tool: Tool | None, subject: JsonObject) -> str:
    """Allocate the next key for `subject` in `scope`. A method's key does not include its class."""
    if tool is None:
        return scope.allocate_key("question", subject)
    return scope.allocate_key(tool.unqualified_name, {**subject, "action": tool.unqualified_name})


@dataclass
class ExecutionAttempt:
    """One claimant's attempt to execute one proposal. With no `tool` it only waits."""

    driver: Driver
    tool: Tool | None
    sent_arguments: JsonObject | None = None
    on_changes: ChangeHandler | None = None
    claimant: str = field(default_factory=lambda: uuid4().hex)

    async def submit_call(self, fields: JsonObject, wait: bool | float, keep_existing: bool = False) -> Outcome[Any]:
        if not wait:
            fields.setdefault("resume", True)
        if "attachments" in fields:
            fields["attachments"] = [await self._get_attachment_id(item) for item in fields["attachments"]]
        if self.tool and self.tool.bound_state and (state_labels := self.tool.bound_state.build_labels()):
            fields["labels"] = {**fields.get("labels", {}), **state_labels}
            # Proposing would replace the checkpoint of the call that has this key.
            if "checkpoint" in fields and (existing := await find_proposal(self.driver, key=fields["key"])):
                self._check_bound_state(existing)
        request_fields = {**fields, "claimant": self.claimant} if self.tool else fields
        proposal = await create_proposal(self.driver, self.tool, request_fields, keep_existing=keep_existing)
        if not proposal["claimed"]:
            self._check_bound_state(proposal, fields.get("labels"))
        pause_at = math.inf if wait is True else time.monotonic() + wait
        # Another claimant usually finishes quickly, so only a numeric `wait` limits the wait for it.
        stop_at = pause_at if wait else math.inf
        proposal = await self.wait_for_claim(proposal, pause_at, stop_at)
        if _must_pause(proposal) and not proposal["resume"] and fields.get("resume", True):
            # A decision or a change request from before this request has no resumption, so it is handled here.
            proposal = await self.driver.propose(**{**request_fields, "resume": True})
            proposal = await self.wait_for_claim(proposal, pause_at, stop_at)
        if _must_pause(proposal):
            raise Paused(proposal)
        return await self.complete_proposal(proposal)

    def _check_bound_state(self, proposal: JsonObject, sent_labels: JsonObject | None = None) -> None:
        """Raise KeyConflict if `proposal` was made with other unproposed values than the tool has."""
        if not (self.tool and self.tool.bound_state) or proposal.get("labels") == sent_labels:
            return
        if path := self.tool.bound_state.find_difference(proposal):
            raise KeyConflict(
                f"The key {proposal['key']!r} belongs to a call of {self.tool.name} with a different `{path}` "
                f"({proposal['url']}), so this call did not run. If it is another tenant's call, use "
                "`with sayso.run(name, tenant=…)`; if it is the same call, pass compare_state=False."
            )

    async def _get_attachment_id(self, attachment: str | Path | JsonObject) -> str:
        if isinstance(attachment, Path):
            content = await self.driver.call_function(attachment.read_bytes)
            attachment = await self.driver.upload(attachment.name, content)
        return attachment if isinstance(attachment, str) else attachment["id"]

    async def wait_for_claim(self, proposal: JsonObject, pause_at: float, stop_at: float = math.inf) -> JsonObject:
        """Return `proposal` once this attempt has claimed it, it is closed, or a deadline has passed.

        `pause_at` is the deadline for a user's decision, and `stop_at` the deadline for another claimant.
        A change request goes to `on_changes`; without that handler it ends the wait.
        """
        is_logged = False
        while proposal["state"] in OPEN_STATES and not proposal["claimed"]:
            if has_change_request(proposal):
                if self.on_changes is None:
                    break
                proposal = await self.respond_to_change_request(proposal)
                continue
            started_at = time.monotonic()
            remaining = (pause_at if is_awaiting_decision(proposal) else stop_at) - started_at
            should_stop = self.tool is None if proposal["state"] == "approved" else remaining <= 0
            if should_stop:
                break
            if is_awaiting_decision(proposal) and not is_logged:
                # WARNING is the lowest level that Python shows by default, and a silent wait looks like a hang.
                logger.warning("Waiting for a person to decide %r: %s", proposal["key"], proposal["url"])
                is_logged = True
            previous = proposal
            proposal = await self._poll_proposal(proposal, remaining)
            if proposal == previous:
                await self.driver.throttle_poll(started_at)
        return proposal

    async def respond_to_change_request(self, proposal: JsonObject) -> JsonObject:
        assert self.on_changes
        request = ChangeRequest.from_proposal(proposal, self._load_arguments(proposal))
        return await run_change_handler(self.driver, self.on_changes, request, self.tool)

    async def _poll_proposal(self, proposal: JsonObject, remaining: float) -> JsonObject:
        seconds = round(max(min(remaining, LONG_POLL_SECONDS), 0.001), 3)
        # The proposal is stored, so requests are retried for the rest of the wait.
        driver = self.driver.with_retry_timeout(max(remaining, self.driver.retry_for))
        if proposal["state"] == "executing" and not is_awaiting_decision(proposal):
            return await driver.get(proposal["id"], wait=seconds, until="finished")
        # Never long-poll a claim: the server could grant it to a process that has died, and the approval would be lost.
        if self.tool is None or is_awaiting_decision(proposal):
            return await driver.get(proposal["id"], wait=seconds)
        try:
            return await driver.claim(proposal["id"], claimant=self.claimant)
        except ApiError as error:
            if error.status != 409 or error.proposal is None:
                raise
            return {**error.proposal, "claimed": False}

    async def complete_proposal(self, proposal: JsonObject) -> Outcome[Any]:
        unknown_urls = runs.nested_unknown_urls.get(set())
        unknown_urls.add(proposal["url"])  # Added first, in case this task is cancelled.
        if self.tool and proposal["claimed"] and proposal["state"] == "executing":
            outcome = await self._execute_tool(self.tool, proposal)
        else:
            outcome = self._build_outcome(await self._resolve_unknown(proposal))
        if outcome.state != "unknown":
            unknown_urls.discard(proposal["url"])
        return outcome

    async def _execute_tool(self, tool: Tool, proposal: JsonObject) -> Outcome[Any]:
        try:
            result = await self._call_tool(tool, proposal)
        except NotDone as error:
            updated = await self._send_receipt(proposal, "failed", {"error": str(error)}, RECEIPT_TIMEOUT_SECONDS)
            return replace(self._build_outcome(updated), ran=True, error=error)
        except Exception as error:
            updated = await self._send_receipt(proposal, "unknown", _serialize_error(error), self.driver.retry_for)
            return replace(self._build_outcome(await self._resolve_unknown(updated)), ran=True, error=error)
        except BaseException as interruption:
            if not isinstance(interruption, GeneratorExit):
                await self._send_receipt(proposal, "unknown", _serialize_error(interruption), 0)
            raise
        updated = await self._send_receipt(proposal, "succeeded", result, RECEIPT_TIMEOUT_SECONDS)
        return Outcome(updated["state"], self._load_arguments(updated), result, updated["message"], updated, ran=True)

    async def _call_tool(self, tool: Tool, proposal: JsonObject) -> Any:
        # The arguments come only from the claim, so that changes to the caller's copy cannot reach the tool.
        approved = restore_number_types(proposal["arguments"], self.sent_arguments)
        if proposal["compensates"] and "result" in approved:
            approved["result"] = results.get_recorded_data(approved["result"])
        try:
            arguments = tool.load_arguments(approved)
        except Exception as error:
            raise NotDone(f"The approved arguments do not fit {tool.name}: {error}") from error
        human_approved = any(item["type"] in ("approve", "edit") and not item["void"] for item in proposal["decisions"])
        _check_gates(tool, proposal, arguments, human_approved=human_approved)
        with (
            runs.enter_tenant(proposal),
            runs.enter_requester(proposal.get("requested_by")),
            tool.bound_state.track_mutations() if tool.bound_state else nullcontext(),
            keep_claim_renewed(self.driver, proposal["id"], self.claimant, interval=float(proposal["renew_every"])),
            runs.enter_scope(runs.Scope(proposal["run"] or None, proposal["id"], human_approved=human_approved)),
        ):
            return await self.driver.call_function(tool.call, arguments)

    async def _send_receipt(self, proposal: JsonObject, outcome: str, result: object, timeout: float) -> JsonObject:
        """Send the receipt, retrying for `timeout` seconds. An error here must not look like a failure of the tool."""
        driver = self.driver.with_retry_timeout(timeout)
        receipt = {"claimant": self.claimant, "outcome": outcome}
        try:
            try:
                return await driver.receipt(proposal["id"], **receipt, result=self._build_record(outcome, result))
            except Exception as error:
                if isinstance(error, Unreachable):
                    raise
                return await driver.receipt(proposal["id"], **receipt, result={results.NOT_RECORDED: str(error)})
        except SaysoError as error:
            logger.error("%r ended as %s, but its receipt was not recorded: %s", proposal["key"], outcome, error)
            message = f"The action ran and its outcome is: {outcome}. It is not on record yet. Do not repeat it."
            return {**proposal, "state": outcome, "message": message}

    async def _resolve_unknown(self, proposal: JsonObject) -> JsonObject:
        if proposal["state"] != "unknown" or not (self.tool and self.tool.lookup):
            return proposal
        try:
            lookup_result = await self.driver.call_function(self.tool.lookup, proposal["id"])
            if lookup_result is None:
                return proposal
            outcome, result = "succeeded", results.convert_result(lookup_result)
        except NotDone as error:
            outcome, result = "failed", {"error": str(error)}
        except Exception:
            logger.exception("The lookup for %r failed; its state stays unknown.", proposal["key"])
            return proposal
        try:
            return await self.driver.resolve(proposal["id"], outcome=outcome, result=result, comment="Looked up.")
        except ApiError as error:
            if error.proposal is None:
                raise
            return error.proposal

    def _build_record(self, outcome: str, result: object) -> object:
        if self.tool and outcome == "succeeded":
            return results.build_record(result, self.tool.load_result)
        return to_json_data(result, "result", lossy=True)

    def _load_arguments(self, proposal: JsonObject) -> JsonObject:
        arguments: JsonObject = restore_number_types(proposal["arguments"] or {}, self.sent_arguments)
        with suppress(Exception):
            return self.tool.load_arguments(arguments) if self.tool else arguments
        return arguments

    def _build_outcome(self, proposal: JsonObject) -> Outcome[Any]:
        state, result, missing_result = proposal["state"], proposal["result"], None
        if proposal["erased"] and state in ("succeeded", "taken_over", "answered"):
            missing_result = "It has been erased."
        elif state in ("succeeded", "rolled_back"):
            detect_repr = bool(self.tool and self.tool.signature and not self.tool.signature.returns_text)
            missing_result = results.explain_missing_result(result, detect_repr=detect_repr)
        if self.tool and not missing_result and state in ("succeeded", "taken_over"):
            result = self.tool.load_result(result)
        arguments = self._load_arguments(proposal)
        return Outcome(state, arguments, result, proposal["message"], proposal, missing_result=missing_result)


def _check_gates(tool: Tool, proposal: JsonObject, arguments: JsonObject, *, human_approved: bool) -> None:
    """Raise NotDone if `proposal` was approved on looser terms than the tool's gates set."""
    try:
        options = tool.compute_gate_options(arguments, names={"review", "allowed_decisions"})
    except Exception as error:
        raise NotDone(f"The @gate options of {tool.name} could not be computed: {error}") from error
    if options.get("review") and not human_approved:
        raise NotDone(f"{tool.name} has @gate(review=True), but no person approved this proposal: reopen it.")
    if proposal["edited"] and "edit" not in options.get("allowed_decisions", ["edit"]):
        raise NotDone(f"A person edited this proposal, but the allowed_decisions of {tool.name} exclude 'edit'.")


def _serialize_error(error: BaseException) -> JsonObject:
    return {"error": f"{type(error).__name__}: {error}"[:2000]}
