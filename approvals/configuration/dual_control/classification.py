"""Recognise the differences that only tighten or only reword. Every other difference needs a second person."""

from collections.abc import Iterable

from agents.models import User
from approvals.configuration.dual_control.reach import AuthorReach, is_approver, select_covered_users
from approvals.configuration.dump import EntriesByName, EntryData
from approvals.policy.schema import DEFAULT_QUEUE, Rule
from sayso import exactjson

Sections = dict[str, EntriesByName]

_ACTION_WORDING_KEYS = ("if_wrong", "if_rejected")


def select_changed_entries(before: Sections, after: Sections) -> tuple[Sections, Sections]:
    """Return `before` and `after` with only the entries that differ. Both results have the same sections."""
    changed: tuple[Sections, Sections] = ({}, {})
    for section in before | after:
        old, new = before.get(section, {}), after.get(section, {})
        if names := [name for name in old | new if not _is_identical(old.get(name), new.get(name))]:
            for result, entries in zip(changed, (old, new), strict=True):
                result[section] = {name: entries[name] for name in names if name in entries}
    return changed


def needs_second_person(author: User, before: Sections, after: Sections) -> bool:
    """Return whether any difference between `before` and `after` is not known to be tightening or wording."""
    before, after = select_changed_entries(before, after)
    reach = AuthorReach(author)
    return not all(
        _is_tightening_or_wording(reach, section, before[section].get(name), after[section].get(name))
        for section in after
        for name in before[section] | after[section]
    )


def _is_tightening_or_wording(reach: AuthorReach, section: str, old: EntryData | None, new: EntryData | None) -> bool:
    if section == "actions" and new:
        return _has_only_wording_and_added_controls(reach, old or {"name": new["name"]}, new)
    if section in ("agents", "users") and old and new and new == old | {"active": False}:
        return section == "agents" or not _could_reroute_steps(reach, User.objects.get(username=new["username"]))
    return False


def _has_only_wording_and_added_controls(reach: AuthorReach, old: EntryData, new: EntryData) -> bool:
    # The inbox and the notices state a payment in `summary` or, without one, after `title`. Either could misstate it.
    ignored_keys = (*_ACTION_WORDING_KEYS, "rules", *(["title"] if "summary" in new else []))
    old_rules, new_rules = ([_omit_keys(rule, ["note"]) for rule in entry.get("rules", ())] for entry in (old, new))
    old_names = {rule["name"] for rule in old_rules}
    added_rules = [Rule.model_validate(rule) for rule in new_rules if rule["name"] not in old_names]
    return (
        _is_identical(_omit_keys(old, ignored_keys), _omit_keys(new, ignored_keys))
        and _is_identical(old_rules, [rule for rule in new_rules if rule["name"] in old_names])
        and not any(rule.is_loosening for rule in added_rules)
        # The author's own review would replace a hold's undo window, and the cap on what passes without a person.
        and not any(reach.includes_step_of_rule(rule, new.get("queue", DEFAULT_QUEUE)) for rule in added_rules)
    )


def _could_reroute_steps(reach: AuthorReach, user: User) -> bool:
    """Return whether deactivating `user` moves steps up a reporting line, or could bring one to the author."""
    return is_approver(user) or any(map(reach.includes_steps_left_by, [user, *select_covered_users(user)]))


def _omit_keys(entry: EntryData, keys: Iterable[str]) -> EntryData:
    return {key: value for key, value in entry.items() if key not in keys}


def _is_identical(first: object, second: object) -> bool:
    """Compare as JSON, since `==` takes True for 1."""
    return exactjson.dumps(first) == exactjson.dumps(second)
