"""Reindex and reroute existing proposals after a change of the policy or of grants."""

from collections.abc import Iterable
from functools import partial

from django.db import transaction
from django.db.models import Min, Q

from approvals.counterparties import lines
from approvals.models import LIVE_FILTER, Proposal, RejectionKey, State
from approvals.policy import versions
from approvals.policy.schema import Action, Policy
from approvals.services import deadlines, revisions, routing
from approvals.services.exchange_rates import record_former_rates
from approvals.services.match_keys import RUN_KEY_PREFIX, MatchKeys
from approvals.services.persistence import POLICY_ACTOR, build_routing_facts, save_proposal, update_proposals
from approvals.services.total_entries import get_entry_scopes, reindex_entries
from approvals.services.unknown_outcomes import rekey_unknown_outcomes
from audit.masking.mask import Mask
from common.db.fields import compute_magnitude

_MAPPING_FIELDS = (
    "amount",
    "amount_in",
    "exponents",
    "currency",
    "fixed_currency",
    "counterparty",
    "reference",
    "account",
)
BATCH_SIZE = 500


def handle_policy_published(*, before: Policy, after: Policy, **_: object) -> None:
    for action in after.actions:
        if has_argument_mapping_changed(before.get_action(action.name), action):
            reindex_proposals(action)
        elif action.name not in before.actions_by_name:  # It may have had another mapping before it was removed.
            _reindex_rejection_keys(action)
        if _has_sensitive_counterparty(action) and not _has_sensitive_counterparty(before.get_action(action.name)):
            lines.mask_names(action.name)
    for name in before.actions_by_name | after.actions_by_name:
        old_action, new_action = before.get_action(name), after.get_action(name)
        if has_argument_mapping_changed(old_action, new_action) or old_action.free_edit != new_action.free_edit:
            rekey_unknown_outcomes(new_action)
    for name in after.actions_by_name | after.aggregate_conditions_by_action:
        if needs_new_entries(before, after, name):
            reindex_entries(after, after.get_action(name))
    record_former_rates(before, after)
    transaction.on_commit(reroute_pending_proposals, robust=True)


def _has_sensitive_counterparty(action: Action) -> bool:
    return any(map(Mask(action.sensitive, []).is_sensitive_path, action.counterparty))


def has_argument_mapping_changed(before: Action, after: Action) -> bool:
    return any(getattr(before, name) != getattr(after, name) for name in _MAPPING_FIELDS)


def needs_new_entries(before: Policy, after: Policy, name: str) -> bool:
    """Return whether the total entries that `before` stored for the action `name` do not suffice for `after`."""
    old_action, new_action = before.get_action(name), after.get_action(name)
    if not (scopes := set(get_entry_scopes(after, new_action))):
        return False
    is_remapped = (
        has_argument_mapping_changed(old_action, new_action) or old_action.cost_centre != new_action.cost_centre
    )
    return is_remapped or not scopes <= set(get_entry_scopes(before, old_action))


def reindex_proposals(action: Action, limit: int | None = None) -> None:
    """Recompute the keys and amounts of `action`'s proposals, so that totals and flags include the older ones."""
    _reindex_rejection_keys(action, limit)
    may_count = LIVE_FILTER | ~Q(attempts=())  # A late receipt can revive any proposal that was claimed.
    live = Proposal.objects.filter(may_count, action=action.name, erased_at=None).order_by("-id")
    ids = live[:limit].list_ids()
    for start in range(0, len(ids), BATCH_SIZE):
        for proposal in live.filter(id__in=ids[start : start + BATCH_SIZE]).select_for_update():
            history = routing.build_history_aggregates(proposal, action)
            facts = history.facts
            if proposal.state == State.PENDING:
                routing.set_derived_fields(history)
            else:  # The values that the deciders reviewed must not change.
                if proposal.amount is None:
                    routing.set_amount_fields(history)
                elif facts.amount is not None and facts.currency == proposal.currency:
                    # Either mapping may be the wrong one, so totals use the larger amount.
                    proposal.magnitude = max(compute_magnitude(proposal.amount), compute_magnitude(facts.gross_amount))
                history.keys.set_lookup_keys()
            proposal.unsaved_lines = history.lines
            proposal.has_unconfirmed_account |= any(line.account_key for line in history.lines)
            proposal.save_changed_fields()
            lines.save_lines(proposal, keep_missing=True)


def _reindex_rejection_keys(action: Action, limit: int | None = None) -> None:
    """Add keys under the new mapping, dated like the rejection. Old keys stay, for a merely renamed argument."""
    rejections = RejectionKey.objects.filter(proposal__action=action.name, proposal__erased_at=None)
    rejections = rejections.exclude(key__startswith=RUN_KEY_PREFIX)
    rejection_dates = list(rejections.values_list("proposal_id").annotate(Min("at")).order_by("-proposal_id")[:limit])
    stored_keys = set(rejections.values_list("proposal_id", "key"))
    for start in range(0, len(rejection_dates), BATCH_SIZE):
        rejected_at = dict(rejection_dates[start : start + BATCH_SIZE])
        keys = {
            (proposal.id, key)
            for proposal in Proposal.objects.filter(id__in=rejected_at)
            for arguments in (proposal.arguments, revisions.get_agent_arguments(proposal))
            for key in MatchKeys.from_proposal(proposal, action, arguments).similarity_keys
        }
        RejectionKey.objects.bulk_create(
            RejectionKey(proposal_id=id, key=key, at=rejected_at[id]) for id, key in keys - stored_keys
        )


def reroute_pending_proposals(reduced_queues: Iterable[str] = ()) -> None:
    """Retry stuck proposals, and escalate those over a new limit or short of deciders in `reduced_queues`.

    Call this after the change has committed.
    """
    deadlines.reroute_resolutions()
    policy = versions.get_current_version().policy
    is_affected = ~Q(stuck="") | Q(queue__in=reduced_queues)
    for queue in policy.queues:
        if queue.limit:
            within_limit = [
                Q(currency=code, magnitude__lte=compute_magnitude(limit)) for code, limit in queue.limit.items()
            ]
            is_affected |= Q(queue=queue.name, match_key__isnull=False) & ~Q(*within_limit, _connector=Q.OR)
    proposal_ids = Proposal.objects.filter(is_affected, state=State.PENDING, assignee=None).list_ids()
    update_proposals(proposal_ids, partial(_reroute_proposal, policy=policy), lambda row: row.state == State.PENDING)


def _reroute_proposal(proposal: Proposal, policy: Policy) -> None:
    previous_queue, previous_stuck, previous_steps = proposal.queue_id, proposal.stuck, proposal.steps
    routing.advance_proposal(proposal, policy)
    facts = build_routing_facts(proposal)
    if proposal.queue_id != previous_queue:
        save_proposal(proposal, "escalated", actor=POLICY_ACTOR, facts={**facts, "left": previous_queue})
    elif proposal.policy_steps and proposal.steps != previous_steps:
        save_proposal(proposal, "reassigned", actor=POLICY_ACTOR, facts=facts)
    elif proposal.stuck != previous_stuck:
        save_proposal(proposal, "stuck" if proposal.stuck else "unstuck", actor=POLICY_ACTOR, facts=facts)
