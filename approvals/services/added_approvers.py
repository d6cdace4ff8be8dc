"""Add a named approver to one proposal, and remove them again.

An added step precedes the policy's steps. Its approver therefore votes first, and, since a user counts once, cannot
also vote at another step. The step has no fallback: only the approver's vote completes it.
"""

import uuid

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agents.models import User
from approvals import permissions
from approvals.models import Decision, Proposal, Step
from approvals.policy.decision_types import get_permitted_decision_types
from approvals.policy.schema import ADDED_STEP_PREFIX, Action
from approvals.services import locking, presence, routing
from approvals.services.locking import LockedProposal, lock_proposal_for_caller
from approvals.services.persistence import save_proposal
from common.exceptions import ConflictError, ForbiddenError, InvalidInputError


def add_approver(*, by: User, via: str, proposal_id: uuid.UUID | str, approver: str, comment: str = "") -> Proposal:
    """Add a step that only the user `approver` decides, and make it the current step."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        authority = authorize_addition(locked)
        username = _get_valid_approver(locked, authority, approver).username
        step = Step(
            name=ADDED_STEP_PREFIX + username,
            queue=proposal.queue_id,
            quorum=1,
            assignee=username,
            added_by=by.username,
            added_for=authority.on_behalf_of.username if authority.on_behalf_of else "",
        )
        index = len(proposal.added_steps)
        proposal.steps = (*proposal.steps[:index], step, *proposal.steps[index:])
        routing.advance_proposal(proposal, locked.version.policy)
        facts = {**locking.build_authority_facts(authority), "approver": username, "steps": proposal.steps}
        save_proposal(proposal, "approver_added", actor=by.as_actor(via), facts=facts, body={"comment": comment})
    return proposal


def remove_approver(*, by: User, via: str, proposal_id: uuid.UUID | str, approver: str) -> list[Decision]:
    """Remove the step that `by` added for the username `approver`, and return the votes that this voided."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        locking.require_transition(proposal, proposal.revise)
        step = next((step for step in proposal.added_steps if step.assignee == approver), None)
        if not step:
            raise ConflictError(_("“%s” is not an added approver of this proposal.") % approver, proposal=proposal)
        if not step.is_added_by(by.username):
            raise ForbiddenError(_("Only %s, who added this approver, can remove them.") % step.added_by)
        if not routing.count_missing_votes(proposal, step):
            raise ConflictError(_("%s has already approved it.") % approver, code="already_voted", proposal=proposal)
        presence_facts = presence.require_hand_over_presence(locked, via)
        proposal.steps = tuple(other for other in proposal.steps if other != step)
        voided_votes = []
        if not routing.get_current_step(proposal):  # A removal is no decision, so it must not approve the proposal.
            voided_votes = [vote for vote in proposal.votes if not vote.step.startswith(ADDED_STEP_PREFIX)][-1:]
            routing.void_votes(proposal, voided_votes)
        routing.advance_proposal(proposal, locked.version.policy)
        facts = {"approver": approver, "queue": step.queue, "steps": proposal.steps, **presence_facts}
        save_proposal(proposal, "approver_removed", actor=by.as_actor(via), facts=facts)
    return voided_votes


def authorize_addition(locked: LockedProposal) -> permissions.DecisionAuthority:
    """Return the authority with which the caller may add an approver, or raise ServiceError."""
    proposal = locked.proposal
    locking.require_transition(proposal, proposal.revise)
    authority = locked.permissions.require_decision_authority(proposal, locked.action)
    if proposal.is_configuration_change or "approve" not in get_permitted_decision_types(proposal, locked.action):
        raise ForbiddenError(_("No approver can be added to this kind of proposal."), code="not_allowed")
    if proposal.current_added_step:
        raise ForbiddenError(_("An added approver cannot add another."), code="not_allowed")
    return authority


def select_candidates(by: User, proposal: Proposal) -> QuerySet[User]:
    """Select the users whom `by` may add to `proposal`, unless `get_refusal_reason` refuses them."""
    return permissions.select_addable_approvers({proposal.queue_id, proposal.home_queue}).exclude(pk=by.pk)


def get_refusal_reason(user: User, proposal: Proposal, action: Action) -> str:
    """Return why `user` cannot be added to `proposal`, or an empty string. Makes no query for `user`."""
    if permissions.get_barred_reason(user, proposal, action):
        return _("%s has a part in this proposal already, and may not decide it.") % user
    if user.pk in permissions.get_voter_ids(proposal):
        return _("%s has already approved it.") % user
    if any(user.username in (step.assignee, step.overdue_assignee) for step in proposal.steps):
        return _("%s already has a step of this proposal.") % user
    return ""


def _get_valid_approver(locked: LockedProposal, authority: permissions.DecisionAuthority, name: str) -> User:
    proposal, action = locked.proposal, locked.action
    user = permissions.require_colleague(authority.user, name, field="approver")
    if reason := get_refusal_reason(user, proposal, action):
        raise InvalidInputError(reason, field="approver")
    if user.pk == authority.principal.pk:
        raise InvalidInputError(_("You stand in for %s, and the two of you count as one.") % user, field="approver")
    if not select_candidates(authority.user, proposal).filter(pk=user.pk).exists():
        detail = _("%s cannot be added: this queue allows only its delegates and people who can already see it.")
        raise InvalidInputError(detail % user, field="approver")
    for step in routing.get_open_steps(proposal):
        if routing.is_quorum_lost_without({user.pk}, proposal, action, step):
            detail = _("%(user)s is needed in the queue “%(queue)s”, and one person counts once.")
            raise InvalidInputError(detail % {"user": user, "queue": step.queue}, field="approver")
    return user
