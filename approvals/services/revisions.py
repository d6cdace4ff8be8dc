"""Validate and set a proposal's arguments, and build its revisions."""

from collections.abc import Iterable
from typing import Any

from approvals import digests
from approvals.models import Attachment, Proposal, Revision
from approvals.policy.json_schemas import iter_schema_errors
from approvals.services import routing
from audit.masking.mask import Mask
from common.exceptions import InvalidInputError
from sayso import exactjson


def validate_against_schema(
    schema: dict[str, Any] | None, value: object, field: str, *, baseline: object = None, sensitive: Iterable[str] = ()
) -> None:
    """Raise InvalidInputError for the first schema error in `value` that `baseline` does not also have."""
    if not schema:
        return
    baseline_errors = set(iter_schema_errors(schema, baseline)) if baseline is not None else set()
    for path, message in iter_schema_errors(schema, value):
        if (path, message) not in baseline_errors:
            name = f"{field}.{path}" if path else field
            raise InvalidInputError(f"{name}: {Mask(sensitive, [value]).mask_excerpt(message)}", field=name)


def set_arguments(proposal: Proposal, arguments: dict[str, Any], attachments: list[Attachment] | None = None) -> None:
    proposal.arguments_json = exactjson.dumps(arguments)
    proposal.arguments = exactjson.loads(proposal.arguments_json)  # The same types as after a reload.
    if attachments is not None:
        proposal.attachments = tuple(attachment.to_dict() for attachment in attachments)
    proposal.digest = digests.compute_revision_digest(proposal.action, proposal.arguments_json, proposal.attachments)


def start_revision(proposal: Proposal, arguments: dict[str, Any], attachments: list[Attachment] | None = None) -> None:
    """Replace the arguments in a new revision, and void every vote, since none was cast on them."""
    proposal.revise()
    set_arguments(proposal, arguments, attachments)
    routing.void_votes(proposal, proposal.votes)


def build_revision(proposal: Proposal, *, by_name: str = "", context_json: str | None = None) -> Revision:
    return Revision(
        proposal_id=proposal.id,
        number=proposal.revision,
        arguments_json=proposal.arguments_json,
        attachments=proposal.attachments,
        digest=proposal.digest,
        context_json=context_json,
        by_name=by_name,
    )


def get_agent_arguments(proposal: Proposal) -> dict[str, Any]:
    """Return the arguments that the agent last sent, without users' edits."""
    if not proposal.edited:
        return proposal.arguments
    return proposal.revisions.filter(by_name="").latest("number").arguments
