"""Set users' managers and save cost centres."""

from collections.abc import Sequence
from typing import Any

from django.utils.translation import gettext as _

from agents.models import User
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.dump import dump_cost_centre, dump_model
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError, IssuePath
from approvals.configuration.guards import guard_configuration_change, record_permission_event
from approvals.configuration.organisation_checks import iter_cost_centre_references
from approvals.configuration.schema import CostCentreEntry, UserEntry
from approvals.configuration.users import require_can_change_user
from approvals.cost_centres import find_cost_centre_by_code, get_cost_centre_key
from approvals.models import CostCentre
from approvals.policy import versions
from approvals.user_matching import find_user_by_username
from audit.log import Actor
from common.db.statements import update_row
from common.exceptions import ConflictError

_MANAGER_FIELD = User._meta.get_field("manager")


def set_managers(*, actor: Actor, entries: Sequence[UserEntry]) -> None:
    """Set the manager of each of `entries` that has the key. Every user must have been saved."""
    with guard_configuration_change(actor) as admin:
        issues: list[ConfigurationIssue] = []
        changed_users: dict[int, User] = {}  # By index in `entries`.
        for index, entry in enumerate(entries):
            if "manager" not in entry.model_fields_set:
                continue
            manager = find_user_by_username(entry.manager) if entry.manager else None
            if entry.manager and not manager:
                message = _("The manager of %(entry)s is “%(name)s”, but there is no person with that username.")
                issues.append(_build_issue(("users", index, "manager"), message, entry.username, entry.manager))
            elif (user := find_user_by_username(entry.username)) and user.manager_id != (manager and manager.pk):
                require_can_change_user(admin, user)
                user.manager = manager
                update_row(user, [_MANAGER_FIELD])
                changed_users[index] = user
                facts = {"manager": manager and manager.username, "removed": not manager}
                record_permission_event("person.manager_changed", actor=actor, subject=user.username, facts=facts)
        if issues := issues or _find_cycles(changed_users):
            raise InvalidConfigurationError(*issues)


def _find_cycles(changed_users: dict[int, User]) -> list[ConfigurationIssue]:
    """Return one issue for each management cycle through `changed_users`, which are keyed by entry index."""
    if not changed_users:
        return []
    managers = dict(User.objects.filter(manager__isnull=False).values_list("username", "manager__username"))
    indexes = {user.username: index for index, user in changed_users.items()}
    issues, visited = [], set()
    for username in indexes:
        chain = []
        while username in managers and username not in visited:
            visited.add(username)
            chain.append(username)
            username = managers[username]
        if username in chain:
            cycle = chain[chain.index(username) :]
            index = next((indexes[name] for name in cycle if name in indexes), indexes[chain[0]])
            message = _("The line of managers goes in a circle: %s.") % " → ".join([*cycle, username])
            issues.append(ConfigurationIssue(("users", index, "manager"), message))
    return issues


def save_cost_centres(*, actor: Actor, entries: Sequence[CostCentreEntry]) -> None:
    """Create or update the cost centre of each of `entries`. A key that an entry omits is unchanged."""
    with guard_configuration_change(actor):
        issues = []
        for index, entry in enumerate(entries):
            fields = entry.get_explicit_fields()
            del fields["code"]
            if entry.budget:
                fields["budget"] = dump_model(entry.budget)
            if entry.owner:
                fields["owner"] = find_user_by_username(entry.owner)
            if entry.owner and not fields["owner"]:
                message = _("The owner of %(entry)s is “%(name)s”, but there is no person with that username.")
                issues.append(_build_issue(("cost_centres", index, "owner"), message, entry.code, entry.owner))
            else:
                _save_cost_centre(actor, entry.code, fields)
        if issues:
            raise InvalidConfigurationError(*issues)


def _save_cost_centre(actor: Actor, code: str, fields: dict[str, Any]) -> None:
    stored = find_cost_centre_by_code(code)
    cost_centre = stored or CostCentre(code=code, key=get_cost_centre_key(code))
    before = dump_cost_centre(stored) if stored else {}
    for name, value in fields.items():
        setattr(cost_centre, name, value)
    after = dump_cost_centre(cost_centre)
    if changed_keys := [key for key in before | after if before.get(key) != after.get(key)]:
        cost_centre.save(force_insert=not stored)
        facts = {"owner": after.get("owner"), "budget": cost_centre.budget, "changed": changed_keys if stored else []}
        event_name = "cost_centre.changed" if stored else "cost_centre.created"
        record_permission_event(event_name, actor=actor, subject=cost_centre.code, facts=facts)


@register_operation("remove_cost_centre")
def remove_cost_centre(*, actor: Actor, code: str) -> None:
    with guard_configuration_change(actor):
        key = get_cost_centre_key(code)
        rule_names = {
            f"{action.name} ({rule_name})"
            for action in versions.get_current_version().policy.actions
            for _path, rule_name, other_code in iter_cost_centre_references(action)
            if get_cost_centre_key(other_code) == key
        }
        if rule_names:
            raise ConflictError(_("It cannot be removed while these name it: %s.") % ", ".join(sorted(rule_names)))
        if CostCentre.objects.filter(key=key).delete()[0]:
            record_permission_event("cost_centre.removed", actor=actor, subject=code, facts={})


def _build_issue(path: IssuePath, message: str, entry_name: str, name: str) -> ConfigurationIssue:
    return ConfigurationIssue(path, message % {"entry": entry_name, "name": name})
