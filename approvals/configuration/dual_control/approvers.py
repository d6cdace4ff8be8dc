"""Determine whether dual control is in force, and who may approve an author's change."""

from dataclasses import dataclass

from django.db.models import Q

from agents.models import POLICY_ADMINS, ApiKey, User
from approvals import permissions
from audit.models import Event

_HAS_USED_ACCOUNT = Q(last_login__isnull=False) | Q(has_used_key=True)
_IS_POLICY_ADMIN = Q(is_superuser=True) | Q(groups__name=POLICY_ADMINS)


@dataclass(frozen=True)
class Approvers:
    users: list[User]
    are_deciders: bool = False  # False if they are policy admins.
    are_independent: bool = True


def is_dual_control_in_force(author: User) -> bool:
    """Return whether anyone but `author` has ever signed in or used a key. Accounts are never deleted."""
    return User.objects.filter(_HAS_USED_ACCOUNT).exclude(pk=author.pk).exists()


def find_approvers(author: User) -> Approvers:
    """Return the other policy admins or, if there is none, the deciders. Prefer accounts independent of `author`."""
    others = User.objects.filter(is_staff=True).exclude(pk=author.pk).order_by("username")
    admins = list(others.filter(_IS_POLICY_ADMIN).distinct())
    deciders = list(others.filter(pk__in=permissions.select_decide_grant_holder_ids()))
    origins = _get_account_origins()
    author_origin = origins.get(author.username, author.username)
    independent = {user for user in admins + deciders if origins.get(user.username, user.username) != author_origin}
    # An inactive account counts here, or `author` could deactivate colleagues until only their own accounts remain.
    eligible = independent or set(others.filter(_HAS_USED_ACCOUNT))
    for are_deciders, candidates in ((False, admins), (True, deciders)):
        if users := [user for user in candidates if user.is_active and user in eligible]:
            return Approvers(users, are_deciders, bool(independent))
    return Approvers([])


def _get_account_origins() -> dict[str, str]:
    """Map each account that an admin created without approval to the first account in its chain of creators.

    The creator chose its address and was shown its invitation link, so accounts of one origin may be one person. An
    account leaves the map when the operator invites it or the identity provider is linked to it, unless an older API
    key is unrevoked.
    """
    names = ("person.created", "person.invited", "person.linked")
    events = Event.objects.filter(subject__in=User.objects.values("username"), name__in=names).defer("body")
    creators: dict[str, str] = {}
    for event in events.order_by("id"):
        if event.name == "person.created":
            if event.via == "admin" and "approved_by" not in event.parsed_facts:
                creators[event.subject] = event.actor
        elif event.via != "admin" and event.subject in creators:
            older_keys = ApiKey.objects.filter(user__username=event.subject, revoked_at=None, created_at__lt=event.at)
            if not older_keys.exists():
                del creators[event.subject]
    origins: dict[str, str] = {}
    for username, creator in creators.items():  # In order of creation, so a creator precedes their accounts.
        origins[username] = origins.get(creator, creator)
    return origins
