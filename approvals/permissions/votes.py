"""Check whether a queue can reach a quorum, and whether a vote is still authorized."""

from collections.abc import Iterable

from approvals import user_matching
from approvals.models import Decision, Proposal
from approvals.permissions.grants import STEP_GRANT_QUERY, USER_PARAM, select_queue_deciders
from approvals.permissions.separation import get_barred_reason, get_voter_ids
from approvals.permissions.users import UserPermissions
from approvals.policy.schema import Action
from common.db.statements import Param, PreparedQuery

MAX_DECIDERS_CHECKED = 50  # A queue with this many deciders is assumed to reach any quorum, without loading them all.
_LIMITED_DECIDERS_QUERY = PreparedQuery(lambda: select_queue_deciders(Param("queue"))[:MAX_DECIDERS_CHECKED])
_DECIDER_QUERY = PreparedQuery(lambda: select_queue_deciders(Param("queue")).filter(id=USER_PARAM))


def has_enough_deciders(
    vote_count: int, queue: str, proposal: Proposal, action: Action, excluded_user_ids: Iterable[int] = ()
) -> bool:
    deciders = _LIMITED_DECIDERS_QUERY.fetch_objects(queue=queue)
    excluded_ids = get_voter_ids(proposal).union(excluded_user_ids)
    for user in deciders:
        vote_count -= user.pk not in excluded_ids and not get_barred_reason(user, proposal, action)
        if vote_count <= 0:
            return True
    return len(deciders) == MAX_DECIDERS_CHECKED


def is_vote_still_authorized(vote: Decision, proposal: Proposal, action: Action, assignee: str = "") -> bool:
    """Return whether the voter still has the permission that `vote` used: that of `assignee`, or else of its queue."""
    principal_id = vote.on_behalf_of_id or vote.by_id
    if not assignee:
        principal = _DECIDER_QUERY.fetch_first(queue=vote.queue_name, user=principal_id)
    elif STEP_GRANT_QUERY.fetch_rows(user=principal_id, id=proposal.id):
        principal = user_matching.find_user_by_username(assignee)
    else:
        principal = None
    if not principal or get_barred_reason(principal, proposal, action):
        return False
    if not vote.on_behalf_of_id:
        return True
    is_delegate = UserPermissions(vote.by).is_delegate(vote.queue_name, assignee)
    return is_delegate and not get_barred_reason(vote.by, proposal, action)
