"""Query the grants on queues and proposals, and the users who hold them."""

import uuid
from collections import defaultdict
from collections.abc import Sequence

from django.contrib.auth.models import Group
from django.db import models
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from agents.models import User
from approvals.models import CostCentre, Proposal
from approvals.models.grants import HandOver, ProposalGrant, QueueGroupGrant, QueueUserGrant
from common.db.statements import Param, PreparedQuery

DECIDE_PERMISSION = "decide_queue"
DELEGATE_PERMISSION = "delegate_queue"  # Makes its holder eligible for a hand-over or delegation; grants no access.
STEP_PERMISSION = "decide_step"  # On a proposal: lets its holder view it, and decide the step that is assigned to them.
USER_PARAM = Param("user", models.BigIntegerField)


def select_queue_grants(permissions: Sequence[str] | None, *columns: str, **filters: object) -> QuerySet:
    """Select `columns` of the user and group grants that match `filters` and are of `permissions` (None for any).

    Every check of a user's queue permissions is built on this query. In `columns` and `filters`, `user` is the
    holder of a user grant, or each member of the group of a group grant.
    """
    if permissions is not None:
        filters["permission__codename__in"] = permissions

    def resolve_group_path(path: str) -> str:
        return f"group__{path}" if path.startswith("user__") else path

    group_grants = QueueGroupGrant.objects.filter(**{resolve_group_path(key): value for key, value in filters.items()})
    user_rows = QueueUserGrant.objects.filter(**filters).values_list(*columns)
    return group_grants.values_list(*map(resolve_group_path, columns)).union(user_rows, all=True)


def select_grant_holders(*permissions: str, **filters: object) -> QuerySet[User]:
    return User.objects.filter(is_active=True, id__in=select_queue_grants(permissions, "user__id", **filters))


def select_queue_deciders(queue_name: str | Param) -> QuerySet[User]:
    return select_grant_holders(DECIDE_PERMISSION, content_object_id=queue_name)


def select_approvers() -> QuerySet[User]:
    """Select the active users who are someone's manager or own a cost centre."""
    is_manager = Exists(User.objects.filter(manager=OuterRef("id"), is_active=True))
    return User.objects.filter(is_manager | Exists(CostCentre.objects.filter(owner=OuterRef("id"))), is_active=True)


def select_step_grants(user: User | Param) -> QuerySet[ProposalGrant]:
    user_id = user.pk if isinstance(user, User) else user
    return ProposalGrant.objects.filter(user__id=user_id, user__is_active=True, permission__codename=STEP_PERMISSION)


STEP_GRANT_QUERY = PreparedQuery(
    lambda: select_step_grants(USER_PARAM).filter(content_object_id=Param("id", models.UUIDField)).values_list("id")
)


def get_deciders(queue_name: str) -> list[User]:
    return list(select_queue_deciders(queue_name))


def select_deciders_and_approvers() -> QuerySet[User]:
    """Select the active users who decide in some queue, are a manager or own a cost centre."""
    return select_grant_holders(DECIDE_PERMISSION) | select_approvers()


def select_decide_grant_holder_ids() -> QuerySet:
    """Select the ids of the users, active or not, who hold a decide grant."""
    return select_queue_grants([DECIDE_PERMISSION], "user__id", user__id__isnull=False)


def get_decider_ids_by_queue() -> defaultdict[str, set[int]]:
    """Return the ids of each queue's active deciders."""
    decider_ids = defaultdict(set)
    for queue, pk in select_queue_grants([DECIDE_PERMISSION], "content_object_id", "user__id", user__is_active=True):
        decider_ids[queue].add(pk)
    return decider_ids


def get_decide_grants(user: User) -> set[tuple[int, str]]:
    """Return (holder id, queue) for the decide grants of `user` and of each current or future delegator of `user`."""
    delegators = User.objects.filter(absences__deputy=user, absences__ends_at__gt=timezone.now(), is_active=True)
    holder_ids = [user.pk, *delegators.values_list("id", flat=True)]
    return set(select_queue_grants([DECIDE_PERMISSION], "user__id", "content_object_id", user__id__in=holder_ids))


def get_group_grants() -> list[tuple[str, str, str]]:
    """Return every group grant as (group name, permission codename, queue name), sorted."""
    return sorted(QueueGroupGrant.objects.values_list("group__name", "permission__codename", "content_object"))


def get_granted_groups(queue_name: str, permission: str) -> set[Group]:
    grants = QueueGroupGrant.objects.filter(content_object_id=queue_name, permission__codename=permission)
    return set(Group.objects.filter(pk__in=grants.values("group")))


def select_hand_overs(proposal: Proposal) -> QuerySet[HandOver]:
    hand_overs = HandOver.objects.filter(grant__content_object=proposal)
    return hand_overs.select_related("giver", "grant__user").order_by("id")


def get_hand_over_holders() -> defaultdict[uuid.UUID, list[User]]:
    """Map the id of each proposal that awaits a user to the users to whom it was handed over."""
    holders = defaultdict(list)
    grants = ProposalGrant.objects.filter(content_object__inbox_rank__isnull=False, hand_over__isnull=False)
    for grant in grants.select_related("user"):
        holders[grant.content_object_id].append(grant.user)
    return holders
