"""Maintain the keys by which `history` recognizes a repeat of a call whose outcome is or was unknown."""

from typing import Any

from django.utils import timezone

from approvals import digests
from approvals.models import Proposal, UnknownOutcomeKey
from approvals.policy.schema import Action
from approvals.services import revisions, routing
from approvals.services.history import SAME_ARGUMENTS_WINDOW
from approvals.services.match_keys import compute_repeat_keys


def record_unknown_outcome(proposal: Proposal) -> None:
    """Store the keys of a locked `proposal` whose outcome has just become unknown."""
    _store_keys(proposal, routing.get_current_action(proposal))
    UnknownOutcomeKey.objects.filter(proposal=proposal).update(expires_at=None)


def expire_repeated_keys(repeat: Proposal) -> None:
    """Schedule the expiry of the keys that match `repeat`, a proposal that was reviewed as a duplicate and succeeded.

    Otherwise one timeout would send a recurring call to review for ever.
    """
    keys = compute_repeat_keys(routing.get_current_action(repeat), repeat.arguments)
    matching = UnknownOutcomeKey.objects.filter(key__in=keys, expires_at=None).exclude(proposal=repeat)
    if reference := max(keys.values()):
        matching = matching.filter(reference__in=["", reference])
    # Skipping a row that a concurrent transaction is updating avoids a deadlock, and costs at most another review.
    unlocked_ids = list(matching.select_for_update(skip_locked=True).values_list("id", flat=True))
    UnknownOutcomeKey.objects.filter(id__in=unlocked_ids).update(expires_at=timezone.now() + SAME_ARGUMENTS_WINDOW)


def rekey_unknown_outcomes(action: Action) -> None:
    """Add the keys that a changed `action` gives its unknown outcomes. Existing keys stay, for renamed arguments."""
    proposal_ids = UnknownOutcomeKey.objects.values("proposal_id")
    for proposal in Proposal.objects.filter(id__in=proposal_ids, action=action.name, erased_at=None).iterator():
        _store_keys(proposal, action)


def compute_stored_keys(proposal: Proposal, action: Action, argument_sets: list[dict[str, Any]]) -> dict[str, str]:
    """Return the keys to store for `proposal`, each with its reference digest. A data migration calls this too.

    For an erased proposal, the digests that outlive erasure replace `argument_sets`.
    """
    if not proposal.erased_at:
        return dict(item for arguments in argument_sets for item in compute_repeat_keys(action, arguments).items())
    keys = {proposal.first_key: ""}
    if proposal.counterparty_key and proposal.amount is not None:
        key = digests.compute_payment_key(action.name, proposal.counterparty_key, proposal.currency, proposal.amount)
        keys[key] = "" if proposal.match_key in (None, proposal.first_key) else proposal.match_key
    return keys


def _store_keys(proposal: Proposal, action: Action) -> None:
    attempted = proposal.revisions.filter(number__in=[attempt.revision for attempt in proposal.attempts])
    attempted_arguments = [revision.arguments for revision in attempted]
    argument_sets = [revisions.get_agent_arguments(proposal), *attempted_arguments, proposal.arguments]
    keys = compute_stored_keys(proposal, action, argument_sets)
    UnknownOutcomeKey.objects.bulk_create(
        [UnknownOutcomeKey(key=key, reference=reference, proposal=proposal) for key, reference in keys.items()],
        update_conflicts=True,
        unique_fields=["key", "proposal"],
        update_fields=["reference"],
    )
