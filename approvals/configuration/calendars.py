"""Read and save the `calendar` section as one entry."""

from approvals.configuration.apply import apply_configuration
from approvals.configuration.diff import merge_entries
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.dump import EntryData
from approvals.configuration.edits import EditConflictError, get_entry
from approvals.configuration.errors import validate_model
from approvals.configuration.guards import guard_configuration_change
from approvals.configuration.schema import Configuration
from audit.log import Actor


def get_calendar_entry() -> EntryData:
    return get_entry("calendar", "")


@register_operation("save_calendar")
def save_calendar(*, actor: Actor, original: EntryData, edited: EntryData) -> None:
    """Apply the changes from `original` to `edited`. Raise EditConflictError if another admin changed the region."""
    with guard_configuration_change(actor):
        current = get_calendar_entry()
        merged, conflicts = merge_entries(*map(_join_region, (original, edited, current)))
        merged = merged.pop("region") | merged
        if conflicts:
            raise EditConflictError("calendar", original, current, merged)
        apply_configuration(configuration=validate_model(Configuration, {"calendar": merged}), actor=actor)


def _join_region(entry: EntryData) -> EntryData:
    """Return `entry` with its country and subdivision under one key, since they cannot be merged separately."""
    region = {key: entry[key] for key in ("country", "subdivision") if key in entry}
    return {"region": region, "holidays": entry.get("holidays", [])}
