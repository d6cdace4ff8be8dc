"""Describe the differences between two configurations, and merge concurrent edits of one entry."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from django.utils.translation import gettext as _

from approvals.configuration.counterparties_keys import strip_digest
from approvals.configuration.counterparties_snapshots import SNAPSHOT_SECTION, diff_records, get_record_name
from approvals.configuration.dump import EntriesByName, EntryData
from approvals.configuration.schema import SECTION_KEY_FIELDS, SINGLE_ENTRY_SECTIONS
from approvals.notifications.chat import describe_channel
from approvals.policy.descriptions import describe_amounts, describe_budget, describe_rate, describe_rule
from approvals.policy.schema import Action, Budget
from approvals.policy.values import MISSING, iter_differences
from sayso import exactjson

SET_VALUED_KEYS = ("groups", "aliases", "deciders", "viewers", "delegates", "holidays")


@dataclass(frozen=True)
class FieldDifference:
    key: str
    before: str  # Empty if the key was absent.
    after: str


@dataclass(frozen=True)
class EntryChange:
    sign: str  # + added, - removed, ~ changed
    subject: str
    differences: list[FieldDifference]

    def __str__(self) -> str:
        lines = [f"{self.sign} {self.subject}"]
        for difference in self.differences:
            sides = (("-", difference.before), ("+", difference.after))
            lines += [f"    {sign} {difference.key}: {text}" for sign, text in sides if text]
        return "\n".join(lines)


def format_entry_label(section: str, name: str) -> str:
    if section in SINGLE_ENTRY_SECTIONS:
        return _("the calendar") if section == "calendar" else _("exchange rates")
    if section in ("counterparties", SNAPSHOT_SECTION):
        return _("counterparty %s") % strip_digest(name)
    labels = {"users": _("person %s"), "agents": _("agent %s"), "queues": _("queue %s"), "actions": _("action %s")}
    labels["cost_centres"] = _("cost centre %s")
    return labels[section] % name


def diff_sections(before: dict[str, EntriesByName], after: dict[str, EntriesByName]) -> list[EntryChange]:
    changes = []
    for section, entries in after.items():
        for name in before[section] | entries:
            old, new = before[section].get(name, {}), entries.get(name, {})
            differences = list(_diff_entry(section, old, new))
            if differences or bool(old) != bool(new):
                sign = "~" if old and new else "+" if new else "-"
                entry_name = get_record_name(new or old) if section == SNAPSHOT_SECTION else name
                changes.append(EntryChange(sign, format_entry_label(section, entry_name), differences))
    return changes


def diff_values(before: object, after: object) -> list[FieldDifference]:
    return [
        FieldDifference(".".join(path), _format_value(old), _format_value(new))
        for path, old, new in iter_differences(before, after)
    ]


def merge_entries(original: EntryData, edited: EntryData, current: EntryData) -> tuple[EntryData, list[str]]:
    """Apply the changes from `original` to `edited` onto `current`. Return the result and the conflicting keys.

    A conflicting key keeps its value in `edited`.
    """
    entries = (original, edited, current)
    merged, conflicts = {}, []
    for key in edited | current:
        base, ours, theirs = (entry.get(key, MISSING) for entry in entries)
        if _is_equal(ours, base) or _is_equal(ours, theirs):
            merged[key] = theirs
        elif _is_equal(theirs, base):
            merged[key] = ours
        elif key in SET_VALUED_KEYS:
            base, ours, theirs = (entry.get(key, []) for entry in entries)
            items = dict.fromkeys(theirs + ours)
            merged[key] = [item for item in items if item not in base or (item in ours and item in theirs)]
        elif key == "rules":
            rules, rule_conflicts = merge_entries(*map(_index_rules_by_name, entries))
            merged[key] = list(rules.values())
            conflicts += rule_conflicts
        else:
            merged[key] = ours
            conflicts.append(key)
    return {key: value for key, value in merged.items() if value is not MISSING}, conflicts


def _is_equal(first: object, second: object) -> bool:
    return not any(iter_differences(first, second))


def _index_rules_by_name(entry: EntryData) -> EntriesByName:
    return {rule["name"]: rule for rule in entry.get("rules", ())}


def _diff_entry(section: str, old: EntryData, new: EntryData) -> Iterator[FieldDifference]:
    if section == SNAPSHOT_SECTION:
        yield from (FieldDifference(*texts) for texts in diff_records(old, new))
        return
    for key in old | new:
        before, after = old.get(key, MISSING), new.get(key, MISSING)
        if key == "active" and old and new:  # The default is omitted from a dump.
            before, after = old.get(key, True), new.get(key, True)
        if key == "rules":
            yield from _diff_rules(old, new)
        elif key == "rates":
            yield from _diff_rates(old, new)
        elif key == "schema" and MISSING not in (before, after):
            if differences := diff_values({key: before}, {key: after}):
                yield from differences
            elif exactjson.dumps(before) != exactjson.dumps(after):  # Only the order of its keys changed.
                yield FieldDifference(key, _format_value(before), _format_value(after))
        elif key != SECTION_KEY_FIELDS.get(section) and not _is_equal(before, after):
            yield FieldDifference(key, _format_field_value(key, before), _format_field_value(key, after))


def _diff_rules(old: EntryData, new: EntryData) -> Iterator[FieldDifference]:
    before, after = _index_rules_by_name(old), _index_rules_by_name(new)
    if changed_names := [name for name in before | after if not _is_equal(before.get(name), after.get(name))]:
        old_texts, new_texts = _describe_rules(old), _describe_rules(new)
        for name in changed_names:
            yield FieldDifference(_("Rule “%s”") % name, old_texts.get(name, ""), new_texts.get(name, ""))
    # The order of rules is the order of their steps.
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield FieldDifference(_("Order of rules"), ", ".join(before), ", ".join(after))


def _diff_rates(old: EntryData, new: EntryData) -> Iterator[FieldDifference]:
    before, after = (
        {code: describe_rate(code, rate, entry["base"]) for code, rate in entry.get("rates", {}).items()}
        for entry in (old, new)
    )
    for code in before | after:
        if before.get(code) != after.get(code):
            yield FieldDifference(code, before.get(code, ""), after.get(code, ""))


def _describe_rules(entry: EntryData) -> dict[str, str]:
    if not entry:
        return {}
    action = Action.model_validate(entry)
    return {rule.name: describe_rule(rule, action) + (f" ({rule.note})" if rule.note else "") for rule in action.rules}


def _format_field_value(key: str, value: Any) -> str:
    if value is MISSING:
        return ""
    if key == "channels":
        return ", ".join(map(describe_channel, value))
    if key == "aliases" or key.endswith("accounts"):
        return ", ".join(map(strip_digest, value))
    if key == "webhook":
        return f"{urlsplit(value).scheme}://{urlsplit(value).hostname}/…"
    if key == "schema":
        return ", ".join(value.get("properties", ())) or _format_value(value)
    if key in ("limit", "reauthenticate_above"):
        return describe_amounts(value)
    if key == "budget":
        return describe_budget(Budget.model_validate(value))
    return ", ".join(value) or "[]" if isinstance(value, list) else _format_value(value)


def _format_value(value: object) -> str:
    return "" if value is MISSING else value if isinstance(value, str) and value else exactjson.dumps(value)
