import uuid

from django.utils.translation import gettext as _

from agents.models import User
from approvals.models import Note, Proposal
from approvals.services.locking import lock_proposal_for_caller, require_not_erased
from approvals.services.persistence import save_proposal
from common.exceptions import InvalidInputError


def add_note(*, by: User, via: str, proposal_id: uuid.UUID | str, text: str) -> Proposal:
    """Add an internal note. Any user who may view the proposal may do so."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        require_not_erased(locked.proposal)
        if not (text := text.strip()):
            raise InvalidInputError(_("The note is empty."), field="text")
        Note.objects.create(proposal=locked.proposal, by_name=by.username, text=text)
        save_proposal(locked.proposal, "noted", actor=by.as_actor(via), body={"comment": text})
    return locked.proposal
