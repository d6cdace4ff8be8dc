"""Hand one proposal over to a colleague, and withdraw that. A user has at most one hand-over on a proposal."""

import uuid
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from guardian.shortcuts import assign_perm

from agents.models import User
from approvals import permissions
from approvals.models import Decision, HandOver, Proposal
from approvals.policy.schema import Action
from approvals.services import presence, routing
from approvals.services.locking import LockedProposal, lock_proposal_for_caller, require_transition
from approvals.services.persistence import record_proposal_event, save_proposal
from common.exceptions import ConflictError, ForbiddenError, InvalidInputError


class Withdrawal(NamedTuple):
    recipient_names: list[str]
    voided_votes: list[Decision]


def hand_over_proposal(
    *, by: User, via: str = "api", proposal_id: uuid.UUID | str, to: str, comment: str = ""
) -> Proposal:
    """Let the user `to` decide for `by`. This replaces any earlier hand-over of the proposal by `by`."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        authorize_hand_over(locked)
        recipient = _get_valid_recipient(locked, to)
        facts: dict[str, Any] = {"to": recipient.username, "queue": proposal.queue_id}
        facts |= presence.require_hand_over_presence(locked, via)
        for replaced in permissions.select_hand_overs(proposal).filter(giver=by).exclude(grant__user=recipient):
            replaced_facts = {**_delete_hand_over(replaced), "revision": proposal.revision, "replaced": True}
            record_proposal_event(
                "proposal.hand_over_withdrawn", proposal, actor=by.as_actor(via), facts=replaced_facts
            )
        if not proposal.assignee and proposal.queue_id in permissions.UserPermissions(recipient).own_deciding_queues:
            facts["own_right"] = True
        grant: Any = assign_perm("approvals.decide_proposal", recipient, proposal)
        HandOver.objects.filter(grant=grant).delete()
        HandOver.objects.create(grant=grant, giver=by, queue_name=proposal.queue_id)
        save_proposal(proposal, "handed_over", actor=by.as_actor(via), facts=facts, body={"comment": comment})
    return proposal


def withdraw_hand_over(*, by: User, via: str, proposal_id: uuid.UUID | str) -> Withdrawal:
    """Revoke the hand-over by `by`, and void any vote that its recipient cast on behalf of `by`."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal = locked.proposal
        require_transition(proposal, proposal.approve)
        hand_overs = list(permissions.select_hand_overs(proposal).filter(giver=by))  # Release 0.1.0 allowed several.
        if not hand_overs:
            raise ConflictError(_("You have no hand-over of this proposal to withdraw."), proposal=proposal)
        withdrawal = Withdrawal([hand_over.grant.user.username for hand_over in hand_overs], [])
        for hand_over in hand_overs:
            if vote := find_delegated_vote(proposal, hand_over):
                withdrawal.voided_votes.append(vote)
                routing.void_votes(proposal, [vote])
                routing.advance_proposal(proposal, locked.version.policy)
            save_proposal(proposal, "hand_over_withdrawn", actor=by.as_actor(via), facts=_delete_hand_over(hand_over))
    return withdrawal


def _delete_hand_over(hand_over: HandOver) -> dict[str, Any]:
    """Delete `hand_over` with its grant, and return the facts for the event."""
    facts = {"to": hand_over.grant.user.username, "queue": hand_over.queue_name}
    hand_over.grant.delete()
    return facts


def find_delegated_vote(proposal: Proposal, hand_over: HandOver) -> Decision | None:
    """Return the vote that the recipient of `hand_over` cast on behalf of its giver, or None."""
    user_ids = (hand_over.grant.user_id, hand_over.giver_id)
    return next((vote for vote in proposal.votes if (vote.by_id, vote.on_behalf_of_id) == user_ids), None)


def authorize_hand_over(locked: LockedProposal) -> None:
    """Raise ServiceError unless the caller may hand the proposal over."""
    proposal = locked.proposal
    require_transition(proposal, proposal.approve)
    authority = locked.permissions.require_decision_authority(proposal, locked.action)
    if authority.on_behalf_of:
        raise ForbiddenError(_("You stand in for %s, so you cannot pass it on.") % authority.on_behalf_of)
    if authority.user.pk in permissions.get_voter_ids(proposal):
        raise ConflictError(_("Your approval is already counted."), code="already_voted", proposal=proposal)


def select_candidates(by: User, proposal: Proposal) -> QuerySet[User]:
    """Select the users to whom `by` may hand `proposal` over, unless `get_refusal_reason` refuses them."""
    return permissions.select_delegates([proposal.queue_id]).exclude(pk=by.pk)


def get_refusal_reason(user: User, proposal: Proposal, action: Action) -> str:
    """Return why `user` cannot receive a hand-over of `proposal`, or an empty string. Makes no query for `user`."""
    if permissions.get_barred_reason(user, proposal, action) or user.pk in permissions.get_voter_ids(proposal):
        return _("%s has a part in this proposal already, and may not decide it.") % user
    return ""


def _get_valid_recipient(locked: LockedProposal, name: str) -> User:
    proposal, giver = locked.proposal, locked.permissions.user
    recipient = permissions.require_colleague(giver, name, field="to")
    if reason := get_refusal_reason(recipient, proposal, locked.action):
        raise InvalidInputError(reason, field="to")
    if proposal.queue_id not in permissions.UserPermissions(recipient).delegate_queues:
        raise InvalidInputError(permissions.describe_delegate_refusal(recipient, proposal.queue_id), field="to")
    # A user has one grant on a proposal, so a second giver would cancel the hand-over of the first.
    hand_overs = permissions.select_hand_overs(proposal).filter(grant__user=recipient, queue_name=proposal.queue_id)
    if (other := hand_overs.exclude(giver=giver).first()) and _can_still_vote(other.giver, proposal):
        detail = _("%(giver)s has already handed it over to %(user)s, and one person counts once.")
        raise InvalidInputError(detail % {"giver": other.giver, "user": recipient}, field="to")
    return recipient


def _can_still_vote(user: User, proposal: Proposal) -> bool:
    return permissions.get_inbox_proposals(user).filter(id=proposal.id).exists()
