"""Authorization: the only package that reads guardian's grant tables. A superuser has no queue permission."""

from approvals.permissions.access import (
    can_act_on_proposal,
    get_deciding_queues,
    get_inbox_proposals,
    get_visible_proposal,
    get_visible_proposals,
    require_active_agent,
    require_view_permission,
)
from approvals.permissions.colleagues import (
    describe_delegate_refusal,
    find_user_by_name_or_email,
    require_colleague,
    select_addable_approvers,
    select_delegates,
)
from approvals.permissions.grants import (
    DECIDE_PERMISSION,
    DELEGATE_PERMISSION,
    STEP_PERMISSION,
    get_decide_grants,
    get_decider_ids_by_queue,
    get_deciders,
    get_granted_groups,
    get_group_grants,
    get_hand_over_holders,
    select_approvers,
    select_decide_grant_holder_ids,
    select_deciders_and_approvers,
    select_hand_overs,
)
from approvals.permissions.separation import get_barred_reason, get_voter_ids, is_assignee_eligible
from approvals.permissions.users import DecisionAuthority, UserPermissions, is_change_approver
from approvals.permissions.votes import MAX_DECIDERS_CHECKED, has_enough_deciders, is_vote_still_authorized

__all__ = [
    "DECIDE_PERMISSION",
    "DELEGATE_PERMISSION",
    "MAX_DECIDERS_CHECKED",
    "STEP_PERMISSION",
    "DecisionAuthority",
    "UserPermissions",
    "can_act_on_proposal",
    "describe_delegate_refusal",
    "find_user_by_name_or_email",
    "get_barred_reason",
    "get_decide_grants",
    "get_decider_ids_by_queue",
    "get_deciders",
    "get_deciding_queues",
    "get_granted_groups",
    "get_group_grants",
    "get_hand_over_holders",
    "get_inbox_proposals",
    "get_visible_proposal",
    "get_visible_proposals",
    "get_voter_ids",
    "has_enough_deciders",
    "is_assignee_eligible",
    "is_change_approver",
    "is_vote_still_authorized",
    "require_active_agent",
    "require_colleague",
    "require_view_permission",
    "select_addable_approvers",
    "select_approvers",
    "select_decide_grant_holder_ids",
    "select_deciders_and_approvers",
    "select_delegates",
    "select_hand_overs",
]
