"""Separation of duties: who is barred from a proposal or has voted on it, in Python and in SQL."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Q
from django.utils.translation import gettext as _

from agents.models import Agent, User
from approvals import names, user_matching
from approvals.models import Decision, Proposal, State
from approvals.policy.schema import Action


def get_barred_reason(user: User, proposal: Proposal, action: Action) -> str:
    """Return why separation of duties bars `user` from deciding `proposal`, or an empty string if it does not."""
    if action.self_approval:
        return ""
    roles = user_matching.get_named_roles(user, proposal, action)
    if user.pk == proposal.requester_id or names.REQUESTER in roles:
        return _("The agent is acting for you, so someone else must decide.")
    if not action.amount and proposal.amount is None:
        return ""
    if user.pk == proposal.owner_id:
        return _("You own this agent, so someone else must decide on its money.")
    if any(decision.makes and user.pk in decision.user_ids for decision in proposal.cached_decisions):
        return _("You changed more than a checker may, so someone else must approve it.")
    if names.COUNTERPARTY in roles:
        return _("You are the counterparty, so someone else must decide.")
    return ""


def is_assignee_eligible(username: str, proposal: Proposal, action: Action) -> bool:
    user = user_matching.find_user_by_username(username)
    return bool(user and user.is_active and not get_barred_reason(user, proposal, action))


def get_voter_ids(proposal: Proposal) -> set[int]:
    return {user_id for vote in proposal.votes for user_id in vote.user_ids}


def build_voted_or_barred_filter(user: User, actions: Sequence[Action]) -> Q:
    """Return the SQL form of `get_voter_ids` and `get_barred_reason` for `user`. A property test compares the two."""
    decisions = Decision.objects.filter(Q(by=user) | Q(on_behalf_of=user), proposal=OuterRef("id"))
    voted = Q(Exists(decisions.filter(void=False).exclude(step="")), state=State.PENDING)
    barred_if_money = (
        Q(agent__in=list(Agent.objects.filter(owner=user).values_list("name", flat=True)))
        | user_matching.build_role_filter(user, names.COUNTERPARTY)
        | Q(Exists(decisions.filter(makes=True)))
    )
    is_money = Q(action__in=[action.name for action in actions if action.amount]) | Q(amount__isnull=False)
    barred = Q(requester=user) | user_matching.build_role_filter(user, names.REQUESTER) | (is_money & barred_if_money)
    barred &= ~Q(action__in=[action.name for action in actions if action.self_approval])
    return voted | barred
