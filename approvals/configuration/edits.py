"""Save one admin's edit of one entry without overwriting another admin's concurrent change."""

from django.utils.translation import gettext as _

from approvals.configuration import dump
from approvals.configuration.apply import apply_configuration, publish_policy
from approvals.configuration.diff import diff_sections, merge_entries
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.dump import EntryData
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError, validate_model
from approvals.configuration.guards import guard_configuration_change, record_permission_event
from approvals.configuration.queues import ACCESS_LEVELS_BY_KEY, set_channels, set_grants
from approvals.configuration.schema import SECTION_KEY_FIELDS, Configuration
from approvals.cost_centres import find_cost_centre_by_code
from approvals.models import OPEN_STATES, Proposal, Queue
from approvals.notifications.chat import describe_channel, validate_channel_url
from approvals.policy import versions
from approvals.policy.schema import DEFAULT_QUEUE
from approvals.user_matching import find_user_by_username
from audit.log import Actor
from common.exceptions import ConflictError


class EditConflictError(ConflictError):
    """Two admins changed the same key. `merged_entry` has all of this edit, and the other's remaining changes."""

    def __init__(self, section: str, original: EntryData, current: EntryData, merged: EntryData) -> None:
        super().__init__(_("Someone else changed this while you were editing, so nothing was saved yet."))
        self.current_entry, self.merged_entry = current, merged
        name = (current or original)[SECTION_KEY_FIELDS[section]] if section in SECTION_KEY_FIELDS else ""
        self.changes = diff_sections({section: {name: original}}, {section: {name: current}})


def get_entry(section: str, name: str) -> EntryData:
    """Return the current entry `name` of `section`, or an empty dict. Omit channels, which no page may contain."""
    if section == "users":
        user = find_user_by_username(name)
        return dump.dump_user(user) if user else {}
    if section == "cost_centres":
        cost_centre = find_cost_centre_by_code(name)
        return dump.dump_cost_centre(cost_centre) if cost_centre else {}
    entries = dump.dump_section(section, versions.get_current_version().policy)
    return {key: value for key, value in entries.get(name, {}).items() if key != "channels"}


def merge_with_current(section: str, *, original: EntryData, edited: EntryData) -> tuple[EntryData, EntryData]:
    """Return the current entry, and the same with the changes from `original` to `edited` applied."""
    key = SECTION_KEY_FIELDS[section]
    current = get_entry(section, edited[key])
    if current and not original and section != "actions":
        raise InvalidConfigurationError(ConfigurationIssue((section, 0, key), _("“%s” already exists.") % current[key]))
    if original and not current:
        raise EditConflictError(section, original, current, edited)
    merged, conflicts = merge_entries(original, edited, current)
    if conflicts:
        raise EditConflictError(section, original, current, merged)
    return current, merged


@register_operation("save_entry")
def save_entry(*, actor: Actor, section: str, original: EntryData, edited: EntryData, comment: str = "") -> None:
    with guard_configuration_change(actor):
        current, merged = merge_with_current(section, original=original, edited=edited)
        if section == "actions":
            configuration = build_action_configuration(merged)
        else:
            defaults = {key: True if key == "active" else None for key in current}
            configuration = validate_model(Configuration, {section: [defaults | merged]})
        apply_configuration(configuration=configuration, actor=actor, comment=comment)


@register_operation("save_exchange_rates")
def save_exchange_rates(*, actor: Actor, original: EntryData, edited: EntryData, comment: str = "") -> None:
    """Replace the exchange rates `original` with `edited`, or remove them if `edited` is empty."""
    with guard_configuration_change(actor):
        if (current := get_entry("exchange_rates", "")) != original:
            raise EditConflictError("exchange_rates", original, current, edited)
        configuration = validate_model(Configuration, {"exchange_rates": edited or None})
        apply_configuration(configuration=configuration, actor=actor, comment=comment)


def build_action_configuration(action: EntryData) -> Configuration:
    """Return a configuration with `action` and each new queue that it names, decided by a group of the same name."""
    queue_names = validate_model(Configuration, {"actions": [action]}).actions[0].queues
    new_names = sorted(queue_names - set(Queue.objects.values_list("name", flat=True)))
    queues = [{"name": name, "deciders": [name]} for name in new_names]
    return validate_model(Configuration, {"actions": [action], "queues": queues})


@register_operation("remove_action")
def remove_action(*, actor: Actor, name: str, original: EntryData, comment: str = "") -> None:
    with guard_configuration_change(actor):
        if (current := get_entry("actions", name)) != original:
            raise EditConflictError("actions", original, current, current)
        policy = versions.get_current_version().policy
        remaining = tuple(action for action in policy.actions if action.name != name)
        publish_policy(policy=policy.replace_sections(actions=remaining), actor=actor, comment=comment)


def get_queue_in_use_reason(queue: Queue) -> str:
    policy = versions.get_current_version().policy
    referrers = [action.name for action in policy.actions if queue.name in action.queues]
    referrers += [other.name for other in policy.queues if other.escalates_to == queue.name]
    if queue.name == DEFAULT_QUEUE:
        return _("Whatever has no other queue comes here, so it cannot be removed.")
    if referrers:
        return _("It cannot be removed while these name it: %s.") % ", ".join(referrers)
    # An open proposal may have this queue as a later step, or as its home.
    open_routes = Proposal.objects.filter(state__in=OPEN_STATES).values_list("home_queue", "steps")
    queue_names = (name for home, steps in open_routes for name in (home, *(step.queue for step in steps)))
    if queue.proposals.exists() or queue.name in queue_names:
        return _("Proposals refer to it, so it stays on record. Take its deciders away instead.")
    return ""


@register_operation("remove_queue")
def remove_queue(*, actor: Actor, queue: Queue) -> None:
    with guard_configuration_change(actor):
        if reason := get_queue_in_use_reason(queue):
            raise ConflictError(reason)
        for access_level in ACCESS_LEVELS_BY_KEY.values():
            set_grants(actor=actor, queue=queue, access_level=access_level, groups=())
        policy = versions.get_current_version().policy
        remaining = tuple(other for other in policy.queues if other.name != queue.name)
        publish_policy(policy=policy.replace_sections(queues=remaining), actor=actor)
        record_permission_event("queue.removed", actor=actor, subject=queue.name, facts={})
        queue.delete()


@register_operation("change_channels")
def change_channels(*, actor: Actor, queue: Queue, add: str = "", remove: str = "") -> None:
    """Add the channel with the URL `add`, and remove the one with the label `remove`: URLs are never displayed."""
    new_urls = [validate_channel_url(add)] if add else []
    with guard_configuration_change(actor):
        queue.refresh_from_db()
        remaining_urls = [channel for channel in queue.channels if describe_channel(channel) != remove]
        set_channels(actor=actor, queue=queue, channels=[*remaining_urls, *new_urls])
