"""A change request as a model sees it: a tool result, a tool to reply with, and a later call that revises.

A model has no way to name a proposal in a tool's own arguments. So a call whose result was a change request leaves a
*continuation*, and the model's next call of that tool takes its key. A continuation is JSON data, saved with the run:
the tool's `name`, the digests of the call's `arguments`, the proposal's `id`, and the `revision` and `request` number
that the model was shown. Once the call has an outcome `request` is None, and only a repeat of the call takes the key.
"""

import re
from collections.abc import Mapping

from sayso import exactjson, runs
from sayso.api import JsonObject
from sayso.changes import has_arguments
from sayso.client import Driver
from sayso.errors import ApiError
from sayso.serialization import to_json_data

REPLY_TOOL_NAME = "reply_to_reviewer"
REPLY_TOOL_DESCRIPTION = (
    "Reply to a person who requested changes to one of your tool calls. `request_id` is in that call's result."
)
REPLY_TOOL_SCHEMA: JsonObject = {
    "type": "object",
    "properties": {"request_id": {"type": "string"}, "reply": {"type": "string"}},
    "required": ["request_id", "reply"],
    "additionalProperties": False,
}
MAX_ARGUMENTS_LENGTH = 2000
_REQUEST_ID = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/([1-9][0-9]{0,8})")


def hash_arguments(arguments: object) -> dict[str, str]:
    """Return a digest of each of `arguments`, so that calls can be compared without storing their values."""
    data = to_json_data(arguments, "arguments", lossy=True)
    return {name: runs.hash_json(value) for name, value in data.items()} if isinstance(data, dict) else {}


def build_continuation(name: str, arguments: object, proposal: JsonObject) -> JsonObject:
    """Return the continuation of a call of `name` with `arguments`, whose result is `proposal`."""
    request = proposal["change_request"]
    if request and not proposal["edited"]:  # If the call's arguments were refused as a revision, a repeat revises.
        arguments = proposal["arguments"]
    position = {"id": proposal["id"], "revision": proposal["revision"], "request": request and request["number"]}
    return {"name": name, "arguments": hash_arguments(arguments), **position}


def match_continuations(
    continuations: Mapping[str, JsonObject], calls: Mapping[str, tuple[str, object]]
) -> dict[str, str]:
    """Map the ids in `calls`, whose values are (name, arguments), to the keys of the `continuations` that they take.

    The pairs with the most equal arguments are matched first.
    """
    candidates = []
    for call_id, (name, arguments) in calls.items():
        digests = hash_arguments(arguments)
        for key, continuation in continuations.items():
            is_identical = digests == continuation["arguments"]
            if continuation["name"] == name and (is_identical or continuation["request"]):
                equal_count = len(digests.items() & continuation["arguments"].items())
                candidates.append(((not is_identical, -equal_count), call_id, key))
    keys: dict[str, str] = {}
    for _rank, call_id, key in sorted(candidates, key=lambda candidate: candidate[0]):
        if call_id not in keys and key not in keys.values():
            keys[call_id] = key
    return keys


async def revise_continued_call(driver: Driver, continuation: JsonObject | None, arguments: JsonObject) -> None:
    """Revise the proposal of `continuation` to `arguments`, if the model has changed them.

    The server refuses it after a revision, a request or a decision that the model has not seen.
    """
    if not (continuation and continuation["request"]) or hash_arguments(arguments) == continuation["arguments"]:
        return
    if has_arguments(await driver.get(continuation["id"]), arguments):
        return
    try:
        position = {"revision": continuation["revision"], "request": continuation["request"]}
        await driver.revise(continuation["id"], arguments=arguments, **position)
    except ApiError as error:
        if error.status != 409:
            raise


def describe_change_request(name: str, proposal: JsonObject) -> str:
    request = proposal["change_request"]
    return (
        f"Nothing has run. A person requested changes before deciding: “{request['comment']}”\n"
        f"The arguments that they see are: {_format_arguments(proposal)}\n\n"
        f'To answer them, call {REPLY_TOOL_NAME} with request_id "{proposal["id"]}/{request["number"]}". '
        f"Whether or not you answer, call {name} again: with changed arguments to revise this call, or with those "
        f"arguments to wait for the decision. Your next call of {name} replaces this one, so make no other before it."
    )


def describe_other_arguments(proposal: JsonObject, arguments: object) -> str:
    """Return a note if `proposal`, after a change request, has other arguments than the model's call; else "".

    An edit needs no note, because the proposal's `message` has the edited arguments.
    """
    was_requested = any(decision["type"] == "request_changes" for decision in proposal["decisions"])
    if not was_requested or proposal["edited"] or proposal["erased"] or has_arguments(proposal, arguments):
        return ""
    return (
        f"This concerns the arguments that the reviewers saw, not those of this call: {_format_arguments(proposal)}. "
        "Nothing ran with this call's arguments."
    )


def _format_arguments(proposal: JsonObject) -> str:
    text = exactjson.dumps(proposal["arguments"])
    return text if len(text) <= MAX_ARGUMENTS_LENGTH else proposal["summary"]


async def send_reply(driver: Driver, arguments: object) -> tuple[bool, str]:
    """Send the reply in the reply tool's `arguments`. Return whether it was recorded, and the text for the model."""
    values = arguments if isinstance(arguments, Mapping) else {}
    match, reply = _REQUEST_ID.fullmatch(str(values.get("request_id")).strip()), values.get("reply")
    if not (match and isinstance(reply, str)):
        return False, "The reply was not sent: pass the `request_id` from the tool's result, and `reply` as text."
    next_step = "If you have not yet called the tool again, do so now: it cannot run otherwise."
    try:
        await driver.reply(match[1], request=int(match[2]), comment=reply)
    except ApiError as error:
        if error.status not in (404, 409, 422):
            raise
        return False, f"The reply was not sent ({error}). {next_step}"
    return True, f"The reply was sent. {next_step}"
