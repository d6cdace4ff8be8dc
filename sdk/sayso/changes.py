"""A user's change request, and the agent's response to it: a reply or a revision."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sayso import exactjson
from sayso.api import JsonObject
from sayso.client import Driver
from sayso.errors import ApiError, InvalidValue
from sayso.serialization import to_json_data
from sayso.tool import Tool


@dataclass(frozen=True)
class ChangeRequest:
    """The open request of the user `by`. `arguments` are the proposal's current ones, as the tool's types."""

    number: int
    by: str
    comment: str
    arguments: dict[str, Any]
    proposal: JsonObject = field(repr=False)

    @classmethod
    def from_proposal(cls, proposal: JsonObject, arguments: dict[str, Any]) -> "ChangeRequest":
        request = proposal["change_request"]
        return cls(request["number"], request["by"], request["comment"], arguments, proposal)


@dataclass(frozen=True)
class Revision:
    """A response that merges `changes` into the proposal's arguments. `comment` is the reply that goes with it."""

    changes: Mapping[str, Any]
    comment: str | None = None


ChangeHandler = Callable[[ChangeRequest], str | Revision | Awaitable[str | Revision]]


def has_change_request(proposal: JsonObject) -> bool:
    return bool(proposal.get("change_request"))


def has_arguments(proposal: JsonObject, arguments: object) -> bool:
    """Return whether the JSON data `arguments` equals the arguments of `proposal`, whatever its number types."""
    return bool(exactjson.loads(exactjson.encode(arguments)) == proposal["arguments"])


async def run_change_handler(
    driver: Driver, handler: ChangeHandler, request: ChangeRequest, tool: Tool | None
) -> JsonObject:
    """Send the response that `handler` returns for `request`, and return the updated proposal."""
    proposal, response = request.proposal, await driver.call_function(handler, request)
    if isinstance(response, Revision):
        if not isinstance(response.changes, Mapping):
            raise InvalidValue(f"Revision.changes is {response.changes!r}: pass a dict of argument names and values.")
        merged = {**proposal["arguments"], **response.changes}
        arguments = tool.serialize_arguments(merged) if tool else to_json_data(merged, "arguments")
        if not has_arguments(proposal, arguments):  # An identical revision would void the votes for nothing.
            fields = {"revision": proposal["revision"], "arguments": arguments, "comment": response.comment}
            return await _send_response(driver.revise(proposal["id"], request=request.number, **fields))
        response = response.comment
    if not (isinstance(response, str) and response.strip()):
        raise InvalidValue("on_changes must return a non-blank reply, or a Revision that changes an argument.")
    return await _send_response(driver.reply(proposal["id"], request=request.number, comment=response))


async def _send_response(request: Awaitable[JsonObject]) -> JsonObject:
    """Return the proposal, also after a conflict: a user or another process may have closed the request first."""
    try:
        return await request
    except ApiError as error:
        if error.status != 409 or error.proposal is None:
            raise
        return error.proposal
