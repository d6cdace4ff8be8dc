"""Set a queue's grants and notification channels. Its limit and escalation belong to the policy."""

from collections.abc import Iterable, Sequence

from guardian.shortcuts import assign_perm, remove_perm

from approvals.configuration.guards import get_or_create_groups, guard_configuration_change, record_permission_event
from approvals.models import Queue
from approvals.notifications.chat import describe_channel
from approvals.permissions import get_granted_groups
from audit.log import Actor

ACCESS_LEVELS_BY_KEY = {"deciders": "decide", "viewers": "view", "delegates": "delegate"}


def set_grants(*, actor: Actor, queue: Queue, access_level: str, groups: Iterable[str]) -> None:
    """Grant `access_level`, a value of `ACCESS_LEVELS_BY_KEY`, on `queue` to exactly `groups`."""
    permission = f"{access_level}_queue"
    with guard_configuration_change(actor):
        before, after = get_granted_groups(queue.name, permission), get_or_create_groups(groups)
        changes = (("grant.removed", remove_perm, before - after), ("grant.added", assign_perm, after - before))
        for event_name, update_grant, changed_groups in changes:
            for group in sorted(changed_groups, key=str):
                update_grant(permission, group, queue)
                facts = {"right": access_level, "group": group.name}
                record_permission_event(event_name, actor=actor, subject=queue.name, facts=facts)


def set_channels(*, actor: Actor, queue: Queue, channels: Sequence[str]) -> None:
    with guard_configuration_change(actor):
        queue.refresh_from_db()
        if (urls := list(dict.fromkeys(channels))) != queue.channels:
            queue.channels = urls
            queue.save()
            labels = list(map(describe_channel, urls))
            record_permission_event("queue.changed", actor=actor, subject=queue.name, facts={"channels": labels})
