"""Create and change users, their groups and their passwords."""

from collections.abc import Iterable

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import Group
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import IntegerField
from django.utils import timezone
from django.utils.crypto import get_random_string
from django.utils.translation import gettext as _

from agents.api_keys import revoke_key
from agents.models import POLICY_ADMINS, User
from approvals.configuration.guards import get_or_create_groups, guard_configuration_change, record_permission_event
from approvals.services.notifications import notify_auditors
from approvals.user_matching import find_user_by_username
from audit.log import Actor, record_event
from audit.models import Event
from common.db.statements import Param, PreparedQuery, insert_rows
from common.exceptions import ForbiddenError

_USER_GROUPS_QUERY = PreparedQuery(lambda: Group.objects.filter(user=Param("user", IntegerField)))


def save_user(
    *,
    actor: Actor,
    username: str,
    name: str | None = None,
    email: str | None = None,
    aliases: Iterable[str] | None = None,
    active: bool | None = None,
    groups: Iterable[str] | None = None,
) -> User:
    """Create or update the user `username`. A field that is None is unchanged. A new user has no usable password."""
    with guard_configuration_change(actor) as admin:
        user = find_user_by_username(username) or User(username=username, is_staff=True)
        before, previous_names = _get_audited_fields(user), user.get_names()
        if name is not None and name != user.get_full_name():
            user.first_name, user.last_name = name, ""
        user.email = user.email if email is None else email
        user.aliases = user.aliases if aliases is None else list(aliases)
        user.is_active = user.is_active if active is None else active
        changed_fields = [key for key, value in _get_audited_fields(user).items() if value != before[key]]
        if not user.pk:
            user.set_unusable_password()
            user.save()
            record_user_event("person.created", user=user, actor=actor)
        elif changed_fields:
            require_can_change_user(admin, user)
            if user == admin and not user.is_active:
                raise ForbiddenError(_("You cannot deactivate yourself: ask another policy admin."))
            _retain_removed_names(user, previous_names)
            user.save(update_fields=["first_name", "last_name", "email", "aliases", "retained_names", "is_active"])
            event = record_user_event("person.changed", user=user, actor=actor, changed=changed_fields)
            if "active" in changed_fields:  # This grants or revokes all of the user's permissions.
                notify_auditors(event=event)
                if not user.is_active:
                    _revoke_access(user, actor)
        if groups is not None:
            set_groups(actor=actor, user=user, groups=groups)
        return user


def _retain_removed_names(user: User, previous_names: Iterable[str]) -> None:
    """Keep each of `previous_names` that `user` no longer has as a bar on the proposals created until now."""
    now = timezone.now()
    for name in sorted(set(previous_names) - set(user.get_names())):
        if user.retained_names.get(name, now) is not None:
            user.retained_names[name] = now


def retain_address(*, actor: Actor, username: str, address: str) -> None:
    """Bar the user from every proposal that names `address`, without identifying them by it in rules or at sign-in."""
    with guard_configuration_change(actor):
        user = User.objects.get(username=username)
        if address not in user.get_permanently_retained_names():
            user.retained_names[address] = None
            user.save(update_fields=["retained_names"])
            record_user_event("person.changed", user=user, actor=actor, changed=["other_addresses"])


def set_groups(*, actor: Actor, user: User, groups: Iterable[str]) -> None:
    """Replace the groups of `user` with `groups`."""
    with guard_configuration_change(actor) as admin:
        before, after = set(_USER_GROUPS_QUERY.fetch_objects(user=user.pk)), get_or_create_groups(groups)
        if before == after:
            return
        require_can_change_user(admin, user)
        if user == admin and not user.is_superuser and POLICY_ADMINS not in {group.name for group in after}:
            raise ForbiddenError(_("You cannot give up your own role: ask another policy admin."))
        if removed_groups := before - after:
            user.groups.remove(*removed_groups)
        insert_rows([User.groups.through(user_id=user.pk, group_id=group.pk) for group in after - before])
        user.__dict__.pop("group_names", None)
        for event_name, changed_groups in (("member.removed", before - after), ("member.added", after - before)):
            for name in sorted(group.name for group in changed_groups):
                record_permission_event(event_name, actor=actor, subject=user.username, facts={"group": name})


@transaction.atomic
def set_password(*, actor: Actor, user: User, password: str) -> None:
    user.set_password(password)
    user.save(update_fields=["password"])
    record_user_event("person.changed", user=user, actor=actor, changed=["password"])


def generate_password(*, actor: Actor, user: User) -> str:
    """Set and return a random password for `user` that is easy to type: no capitals or look-alike characters."""
    password = "-".join(get_random_string(5, "abcdefghjkmnpqrstuvwxyz23456789") for _group in range(4))
    set_password(actor=actor, user=user, password=password)
    return password


def record_user_event(name: str, *, user: User, actor: Actor, changed: Iterable[str] = ()) -> Event:
    facts = {"id": user.pk, "active": user.is_active, "superuser": user.is_superuser, "changed": list(changed)}
    return record_event(name, actor=actor, subject=user.username, facts=facts, body=_get_audited_fields(user))


def _get_audited_fields(user: User) -> dict[str, object]:
    return {
        "name": user.get_full_name(),
        "email": user.email,
        "aliases": user.aliases,
        "other_addresses": user.get_permanently_retained_names(),
        "active": user.is_active,
    }


def require_can_change_user(admin: User | None, user: User) -> None:
    if admin and user.is_superuser and not admin.is_superuser:
        raise ForbiddenError(_("Only a superuser can change a superuser."))


def _revoke_access(user: User, actor: Actor) -> None:
    """Revoke the keys and sessions of `user`, so that reactivation cannot revive a stolen key or cookie."""
    for key in user.keys.filter(revoked_at=None):
        revoke_key(key=key, actor=actor)
    delete_user_sessions(user)


def delete_user_sessions(user: User) -> None:
    sessions = Session.objects.filter(expire_date__gt=timezone.now())
    session_keys = [session.pk for session in sessions if session.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=session_keys).delete()
