"""Guard every configuration change: serialize it, audit it, and refuse one from the admin outside dual control."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from django.contrib.auth.models import Group
from django.db import transaction
from django.utils.translation import gettext as _

from agents.models import User
from approvals import permissions
from approvals.policy import versions
from approvals.services.notifications import notify_auditors
from approvals.services.reassignment import reassign_pending_proposals
from approvals.services.reindexing import reroute_pending_proposals
from audit.log import Actor, record_event
from common.db.statements import Param, PreparedQuery
from common.exceptions import ForbiddenError

_GROUP_QUERY = PreparedQuery(lambda: Group.objects.filter(name=Param("name")))
_active_change: ContextVar[tuple[Actor, User | None] | None] = ContextVar("active_change", default=None)
_authorized_actor: ContextVar[Actor | None] = ContextVar("authorized_actor", default=None)


class DualControlBypassError(RuntimeError):
    """A view wrote configuration outside a function that is decorated with `register_operation`."""


@contextmanager
def authorize_admin_writes(actor: Actor) -> Iterator[None]:
    """Let `actor` write configuration in the block. Only dual control calls this."""
    token = _authorized_actor.set(actor)
    try:
        yield
    finally:
        _authorized_actor.reset(token)


def are_admin_writes_authorized(actor: Actor) -> bool:
    return _authorized_actor.get() == actor


@contextmanager
def guard_configuration_change(actor: Actor) -> Iterator[User | None]:
    """Run the block as one configuration change. Yield the policy admin if `actor` uses the admin site, or else None.

    A command is not under dual control, since whoever runs it has access to the database.
    """
    if actor.via == "admin" and not are_admin_writes_authorized(actor):
        raise DualControlBypassError(f"A write by {actor.name!r} in the admin must be inside a registered operation.")
    if (outer := _active_change.get()) and outer[0] == actor:
        yield outer[1]  # The enclosing change is checked as a whole.
        return
    with transaction.atomic():
        versions.lock_policy()
        admin = require_policy_admin(actor) if actor.via == "admin" else None
        old_decider_ids = permissions.get_decider_ids_by_queue()
        token = _active_change.set((actor, admin))
        try:
            yield admin
        finally:
            _active_change.reset(token)
        if transaction.get_rollback():
            return
        transaction.on_commit(reassign_pending_proposals, robust=True)
        if (decider_ids := permissions.get_decider_ids_by_queue()) != old_decider_ids:
            reduced_queues = [
                name
                for name, old_ids in old_decider_ids.items()
                if old_ids - decider_ids[name] and len(decider_ids[name]) < permissions.MAX_DECIDERS_CHECKED
            ]
            transaction.on_commit(lambda: reroute_pending_proposals(reduced_queues), robust=True)


def require_policy_admin(actor: Actor) -> User:
    admin = User.objects.filter(username=actor.name, is_active=True).first()
    if not (admin and admin.is_policy_admin):
        raise ForbiddenError(_("Only a policy admin can change the set-up."))
    return admin


def record_permission_event(name: str, *, actor: Actor, subject: str, facts: Mapping[str, object]) -> None:
    notify_auditors(event=record_event(name, actor=actor, subject=subject, facts=facts))


def get_or_create_groups(names: Iterable[str]) -> set[Group]:
    """Return the groups with `names`, matched case-insensitively if there is no exact match. Create the others."""
    return {
        _GROUP_QUERY.fetch_first(name=name)
        or Group.objects.filter(name__iexact=name).first()
        or Group.objects.create(name=name)
        for name in names
    }
