"""Find the users who can be chosen as a delegate or as an added approver."""

from collections.abc import Collection

from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Lower
from django.utils.translation import gettext as _

from agents.models import AUDITORS, User
from approvals import user_matching
from approvals.models import Queue
from approvals.permissions.grants import (
    DECIDE_PERMISSION,
    DELEGATE_PERMISSION,
    get_granted_groups,
    select_approvers,
    select_grant_holders,
    select_queue_grants,
)
from common.db.statements import PreparedQuery
from common.exceptions import InvalidInputError


def _select_default_delegation_queues() -> QuerySet:
    """Select the names of the queues without a delegate grant, which accept the deciders of any queue as delegates."""
    restricted_queues = select_queue_grants([DELEGATE_PERMISSION], "content_object_id")
    return Queue.objects.exclude(name__in=restricted_queues).values_list("name")


DEFAULT_DELEGATION_QUEUES_QUERY = PreparedQuery(_select_default_delegation_queues)


def select_delegates(queue_names: Collection[str], step_queue_names: Collection[str] = ()) -> QuerySet[User]:
    """Select the delegates of `queue_names`, and those of the assigned steps in `step_queue_names`, by username."""
    all_names = {*queue_names, *step_queue_names}
    users = select_grant_holders(DECIDE_PERMISSION, DELEGATE_PERMISSION, content_object_id__in=all_names)
    default_names = {name for (name,) in DEFAULT_DELEGATION_QUEUES_QUERY.fetch_rows()}
    if default_names & all_names:
        users |= select_grant_holders(DECIDE_PERMISSION)
    if default_names.intersection(step_queue_names):
        users |= select_approvers()
    return users.filter(is_staff=True).order_by("username")


def select_addable_approvers(queue_names: Collection[str]) -> QuerySet[User]:
    """Select the users who can be added as an approver of a proposal in `queue_names`, which discloses it to them.

    If any of these queues names its delegates, they are the auditors and the holders of a grant on the queues.
    """
    users = User.objects.filter(is_active=True, is_staff=True)
    if set(queue_names) <= {name for (name,) in DEFAULT_DELEGATION_QUEUES_QUERY.fetch_rows()}:
        return users
    holder_ids = select_queue_grants(None, "user__id", content_object_id__in=queue_names)
    return users.filter(Q(id__in=holder_ids) | Q(id__in=User.objects.filter(groups__name=AUDITORS).values("id")))


def describe_delegate_refusal(user: User, queue_name: str) -> str:
    """Return the message that `user` is not a delegate of `queue_name`, and who is."""
    if groups := ", ".join(sorted(group.name for group in get_granted_groups(queue_name, DELEGATE_PERMISSION))):
        message = _(
            "%(user)s may not stand in for the queue “%(queue)s”. Only its deciders and members of %(groups)s may."
        )
    else:
        message = _("%(user)s may not stand in for the queue “%(queue)s”. Only people who decide in some queue may.")
    return message % {"user": user, "queue": queue_name, "groups": groups}


def find_user_by_name_or_email(name: str) -> User | None:
    """Return the user whose username is `name`, or else the only user with that e-mail address, or None."""
    if not (name := name.strip()):
        return None
    if user := user_matching.find_user_by_username(name):
        return user
    users = User.objects.alias(address=Lower("email")).filter(address=Lower(Value(name)))[:2]
    return users[0] if len(users) == 1 else None


def require_colleague(user: User, name: str, *, field: str) -> User:
    """Return the active user other than `user` whose username or address is `name`, or raise InvalidInputError."""
    colleague = find_user_by_name_or_email(name)
    if not colleague or not (colleague.is_active and colleague.is_staff) or colleague.pk == user.pk:
        raise InvalidInputError(_("There is no active colleague named “%s”.") % name, field=field)
    return colleague
