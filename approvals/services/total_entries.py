"""Build the entries by which totals per argument and per cost centre find a proposal or an imported payment."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from django.db.models import Q

from approvals import digests
from approvals.cost_centres import get_cost_centre_key
from approvals.counterparties.lines import save_entries
from approvals.formatting import format_single_line
from approvals.models import LIVE_FILTER, PaymentLine, Proposal, TotalEntry
from approvals.policy.groups import (
    ARGUMENT_PREFIX,
    COST_CENTRE_SCOPE,
    MISSING_GROUP,
    Group,
    get_scope_path,
    iter_texts,
    read_groups,
)
from approvals.policy.payments import add_amounts, compute_gross_amount
from approvals.policy.schema import Action, Policy
from approvals.policy.values import normalize_name
from audit.masking.mask import PLACEHOLDER, Mask
from common.db.fields import compute_magnitude

BATCH_SIZE = 500


def get_entry_scopes(policy: Policy, action: Action) -> list[str]:
    """Return the scopes in which calls of `action`, which may be a draft, need entries under `policy`."""
    counting = [condition for _owner, condition in policy.aggregate_conditions_by_action.get(action.name, ())]
    scopes = {condition.per or "" for condition in (*action.conditions, *counting)}
    cost_centre_scopes = [COST_CENTRE_SCOPE] if action.cost_centre and action.amount else []
    return [*cost_centre_scopes, *sorted(scope for scope in scopes if scope.startswith(ARGUMENT_PREFIX))]


def compute_entry_key(scope: str, value: str) -> str:
    return digests.compute_keyed_digest("total", scope, value)


def read_scope_groups(action: Action, arguments: dict[str, Any], scope: str) -> dict[str, Group]:
    normalize = get_cost_centre_key if scope == COST_CENTRE_SCOPE else normalize_name
    return read_groups(action, arguments, get_scope_path(action, scope), normalize)


def has_same_groups(policy: Policy, action: Action, before: dict[str, Any], after: dict[str, Any]) -> bool:
    """Return whether each line has the same cost centre and arguments that totals are per, `before` and `after`."""

    def list_members(arguments: dict[str, Any], scope: str) -> dict[str, list[tuple[int, ...]]]:
        groups = read_scope_groups(action, arguments, scope)
        return {value: [payment.indexes for payment in group.payments] for value, group in groups.items()}

    return all(list_members(before, scope) == list_members(after, scope) for scope in get_entry_scopes(policy, action))


def build_entries(
    action: Action, arguments: dict[str, Any], scope: str, groups: dict[str, Group], mask: Mask
) -> dict[str, TotalEntry]:
    """Return an unsaved entry for each of `groups`, without a query."""
    masked = mask.mask_arguments(arguments) if mask.has_secrets else arguments
    visible_texts = set(iter_texts(masked, get_scope_path(action, scope)))
    entries = {}
    for value, group in groups.items():
        entry = entries[value] = TotalEntry(scope=scope, key=compute_entry_key(scope, value), action=action.name)
        entry.is_missing = value == MISSING_GROUP
        if not entry.is_missing:
            entry.label = format_single_line(group.text) if group.text in visible_texts else PLACEHOLDER
        _amount, entry.currency, error = add_amounts(group.payments)
        entry.magnitude = None if error else compute_magnitude(compute_gross_amount(group.payments))
    return entries


def build_imported_entries(policy: Policy, action: Action, lines: Collection[PaymentLine]) -> Iterator[TotalEntry]:
    """Yield the unsaved entries of the imported `lines` of `action`. An import must store them with the lines."""
    scopes = get_entry_scopes(policy, action)
    for line in lines if scopes else ():
        for entry in _build_stored_entries(action, line.arguments or {}, scopes, line):
            entry.import_key, entry.counted_at = line.import_key, line.counted_at
            yield entry


def reindex_entries(policy: Policy, action: Action, limit: int | None = None) -> None:
    """Rebuild the entries of the latest `limit` proposals of `action`, and of its imported payments.

    Erased proposals keep theirs, as do those that lack the argument: the agent may have renamed it.
    """
    if not (scopes := get_entry_scopes(policy, action)):
        return
    may_count = LIVE_FILTER | ~Q(attempts=())  # A late receipt can revive any proposal that was claimed.
    proposals = Proposal.objects.filter(may_count, action=action.name, erased_at=None).order_by("-id")
    ids = proposals[:limit].list_ids()
    for start in range(0, len(ids), BATCH_SIZE):
        batch = Proposal.objects.filter(id__in=ids[start : start + BATCH_SIZE]).defer("checkpoint_json", "result_json")
        entries_by_proposal = {}
        for proposal in batch.select_for_update():
            own_scopes = exclude_compensated_scopes(proposal, scopes)
            entries_by_proposal[proposal] = _build_stored_entries(action, proposal.arguments, own_scopes, proposal)
        save_entries(entries_by_proposal, keep_missing=True)
    _reindex_imported_entries(policy, action, limit)


def exclude_compensated_scopes(proposal: Proposal, scopes: list[str]) -> list[str]:
    """Drop the cost centre for a compensation: it frees what its original spent, and must not spend that again."""
    return [scope for scope in scopes if not (proposal.compensates_id and scope == COST_CENTRE_SCOPE)]


def _reindex_imported_entries(policy: Policy, action: Action, limit: int | None) -> None:
    imported = PaymentLine.objects.filter(import_key__isnull=False, action=action.name).order_by("-counted_at")
    stored = TotalEntry.objects.filter(import_key__isnull=False, action=action.name)
    stored_ids: dict[tuple[str | None, str], list[int]] = {}
    for entry_id, import_key, scope in stored.values_list("id", "import_key", "scope"):
        stored_ids.setdefault((import_key, scope), []).append(entry_id)
    lines = imported[:limit].iterator(BATCH_SIZE)
    while batch := list(islice(lines, BATCH_SIZE)):
        entries = build_imported_entries(policy, action, batch)
        new = [entry for entry in entries if not (entry.is_missing and (entry.import_key, entry.scope) in stored_ids)]
        replaced_ids = [id for entry in new for id in stored_ids.get((entry.import_key, entry.scope), ())]
        TotalEntry.objects.filter(id__in=replaced_ids).delete()
        TotalEntry.objects.bulk_create(new, BATCH_SIZE)


def _build_stored_entries(
    action: Action, arguments: dict[str, Any], scopes: list[str], payment: Proposal | PaymentLine
) -> list[TotalEntry]:
    """Return the entries of `payment`. They have its stored amount, unless its lines divide it readably."""
    mask = Mask(action.sensitive, [arguments])
    result: list[TotalEntry] = []
    for scope in scopes:
        entries = build_entries(action, arguments, scope, read_scope_groups(action, arguments, scope), mask).values()
        for entry in entries:
            if payment.magnitude is not None and (len(entries) == 1 or entry.magnitude is None):
                entry.magnitude, entry.currency = payment.magnitude, payment.currency
        result += entries
    return result
