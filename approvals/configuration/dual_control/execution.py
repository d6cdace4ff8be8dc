"""Run an operation, and measure its effect on the configuration."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Max

from agents.models import User
from approvals.configuration import counterparties_snapshots as snapshots
from approvals.configuration.dual_control.classification import Sections, needs_second_person, select_changed_entries
from approvals.configuration.dual_control.operations import Operation
from approvals.configuration.dump import dump_sections
from approvals.configuration.guards import authorize_admin_writes
from approvals.digests import compute_keyed_digest
from approvals.policy import versions
from audit.event_types import describe_event
from audit.log import Actor
from audit.models import Event

# The events that a tightening or rewording records, each with the section in which its difference must appear.
_SECTIONS_BY_EVENT = {
    "policy.changed": "actions",
    "agent.changed": "agents",
    "person.changed": "users",
    "key.revoked": "users",
}


@dataclass(frozen=True)
class Execution:
    result: Any
    before: Sections  # Only the entries that changed.
    after: Sections
    base_version: int | None  # The policy version that it replaced, if it replaced one.
    event_descriptions: list[str]
    has_undumped_effect: bool  # It wrote something that `before` and `after` do not account for.
    digest: str

    def needs_second_person(self, author: User) -> bool:
        return self.has_undumped_effect or needs_second_person(author, self.before, self.after)


def run_operation(operation: Operation, call: dict[str, Any], actor: Actor) -> Any:
    with authorize_admin_writes(actor):
        return operation.function(actor=actor, **operation.decode_call(call))


def execute_operation(operation: Operation, call: dict[str, Any], actor: Actor) -> Execution:
    """Run `operation` in the caller's transaction, which the caller commits or rolls back."""
    old_version, old_sections, parameters = versions.lock_policy(), dump_sections(), operation.decode_call(call)
    state = operation.get_state(**parameters) if operation.get_state else None
    scope = operation.get_scope(**parameters) if operation.get_scope else snapshots.CounterpartyScope()
    if scope.name_keys:
        versions.block_proposal_writes()  # A payment changes records too.
    old_records = old_sections[snapshots.SNAPSHOT_SECTION] = snapshots.snapshot_records(scope.name_keys)
    last_event_id = Event.objects.aggregate(last=Max("id", default=0))["last"]
    result = run_operation(operation, call, actor)
    new_version = versions.get_current_version()
    new_records = snapshots.snapshot_records({*scope.name_keys, *snapshots.collect_name_keys(old_records)})
    before, after = select_changed_entries(old_sections, dump_sections() | {snapshots.SNAPSHOT_SECTION: new_records})
    snapshots.add_iban_checks(after.get(snapshots.SNAPSHOT_SECTION, {}), scope.accounts)
    events = list(Event.objects.filter(id__gt=last_event_id, actor=actor.name, via=actor.via).order_by("id"))
    old_policy, new_policy = (version.policy.to_dict() | {"actions": ()} for version in (old_version, new_version))
    has_other_event = any(_SECTIONS_BY_EVENT.get(event.name) not in after for event in events)
    base_version = old_version.number if new_version.number != old_version.number else None
    return Execution(
        result=result,
        before=before,
        after=after,
        base_version=base_version,
        event_descriptions=list(map(describe_event, events)),
        has_undumped_effect=has_other_event or old_policy != new_policy,
        digest=compute_keyed_digest("change", operation.name, call, state, base_version, before, after),
    )
