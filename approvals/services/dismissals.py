"""Record a reviewer's finding that a flagged proposal is not a duplicate, so that the pair is not raised again."""

import uuid

from django.utils.translation import gettext as _

from agents.models import User
from approvals.counterparties.duplicates import compute_pair_key
from approvals.models import DUPLICATE_FLAGS, DuplicateDismissal, Proposal
from approvals.services import locking, routing
from approvals.services.persistence import record_proposal_event
from common.exceptions import ConflictError, ForbiddenError, InvalidInputError


def dismiss_duplicate(
    *, by: User, via: str, proposal_id: uuid.UUID | str, revision: int, line_index: int, comment: str
) -> Proposal:
    """Dismiss the duplicate flag of one line. The proposal keeps the flag, and still needs its decision."""
    with locking.lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        locking.require_transition(proposal, proposal.approve)
        locking.require_revision(proposal, revision)
        authority = locked.permissions.require_decision_authority(proposal, locked.action)
        if proposal.current_added_step:
            raise ForbiddenError(_("This proposal does not allow that kind of decision."), code="not_allowed")
        if (step := routing.get_current_step(proposal)) and routing.exceeds_authority(
            proposal, locked.version.policy, step
        ):
            raise ForbiddenError(_("It is over the limit of the queue “%s”.") % step.queue, code="over_limit")
        flag = next((flag for flag in proposal.flags if flag.name in DUPLICATE_FLAGS and flag.line == line_index), None)
        line = proposal.lines.filter(index=line_index).first()
        if not (flag and line):
            raise ConflictError(_("It is not flagged as a duplicate."), proposal=proposal)
        if not comment.strip():
            raise InvalidInputError(_("Say why it is not a duplicate."), field="comment")
        values = {"proposal": proposal, "index": line_index, "by_name": by.username}
        if DuplicateDismissal.objects.get_or_create(key=compute_pair_key(line, flag), defaults=values)[1]:
            facts = {**locking.build_authority_facts(authority), "revision": revision, "line": line_index}
            facts |= {"earlier": flag.earlier, "imported": flag.imported}
            body = {"comment": comment.strip()}
            record_proposal_event("proposal.not_duplicate", proposal, actor=by.as_actor(via), facts=facts, body=body)
    return proposal
