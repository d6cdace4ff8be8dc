"""Record that a user viewed a proposal's masked values."""

import uuid

from agents.models import User
from approvals.services.locking import lock_proposal_for_caller, require_not_erased
from approvals.services.persistence import record_proposal_event


def record_reveal(*, by: User, via: str, proposal_id: uuid.UUID | str) -> None:
    """Record `proposal.revealed`. Raise NotFoundError if `by` may not see the proposal."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        require_not_erased(proposal)
        facts = {"revision": proposal.revision, "policy_version": proposal.policy_version}
        compensation_facts = {"compensates": proposal.compensates_id} if proposal.compensates_id else {}
        # Not `save_proposal`: reading a proposal must not restart its retention period.
        record_proposal_event("proposal.revealed", proposal, actor=by.as_actor(via), facts=facts | compensation_facts)
