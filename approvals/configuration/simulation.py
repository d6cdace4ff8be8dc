"""Evaluate a draft policy on past proposals or on a hypothetical one. Nothing is stored."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

from django.db import transaction

from agents.models import Agent
from approvals import user_matching
from approvals.models import Decision, Proposal, Revision, State
from approvals.policy import versions
from approvals.policy.evaluation import EvaluationResult, evaluate_action
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Action, Policy, PolicyOutcome, ReviewStep
from approvals.services import approvers, routing
from approvals.services.reindexing import has_argument_mapping_changed, needs_new_entries, reindex_proposals
from approvals.services.total_entries import reindex_entries

MAX_PROPOSALS = 5000
MAX_REINDEXED_PROPOSALS = 500  # Lower, because these rows stay locked during the replay.
MAX_SECONDS = 5


@dataclass(frozen=True)
class ReplayedProposal:
    proposal: Proposal
    before: str
    after: PolicyOutcome
    steps: tuple[ReviewStep, ...]  # Under the draft.
    objection: str  # "rejected" or "edited", if a user did that.

    @property
    def change_kind(self) -> str:
        """Return the category under which the change from `before` to `after` is counted."""
        if self.after == self.before:
            return "rerouted"
        if self.after in ("review", "deny"):
            return self.after
        if self.before in ("hold", "review", "deny"):
            return "passed"
        return "held" if self.after == "hold" else "told"


@dataclass
class ReplayResult:
    replayed_count: int = 0
    is_complete: bool = True  # False if there are older proposals than those replayed.
    changed: list[ReplayedProposal] = field(default_factory=list)

    def count_changes(self, kind: str, objection: str | None = None) -> int:
        return sum(change.change_kind == kind and objection in (None, change.objection) for change in self.changed)

    def summarize_counts(self) -> dict[str, Any]:
        """Return the counts as JSON data, which identifies no proposal."""
        return {
            "replayed_count": self.replayed_count,
            "is_complete": self.is_complete,
            "counts": dict(Counter(change.change_kind for change in self.changed)),
            "objections": {key: self.count_changes("passed", key) for key in ("rejected", "edited")},
        }


def replay_action(action: Action) -> ReplayResult:
    """Evaluate `action` on its latest proposals as first submitted, each against the history that preceded it."""
    current = versions.get_current_version().policy
    is_remapped = has_argument_mapping_changed(current.get_action(action.name), action)
    with _reindex_temporarily(action, reindex_columns=is_remapped) as is_reindexed:
        return _replay_proposals(action, MAX_REINDEXED_PROPOSALS if is_reindexed else MAX_PROPOSALS)


@contextmanager
def _reindex_temporarily(action: Action, *, reindex_columns: bool = False) -> Iterator[bool]:
    """Store what totals and duplicates need under the draft `action`, then roll back. Yield whether any was needed."""
    current = versions.get_current_version().policy
    # Not validated, since the draft may name queues that do not exist yet.
    draft = Policy.model_construct(actions=tuple((current.actions_by_name | {action.name: action}).values()))
    names = {action.name, *(name for condition in action.conditions for name in condition.across)}
    stale_names = [name for name in sorted(names) if needs_new_entries(current, draft, name)]
    if not (reindex_columns or stale_names):
        yield False
        return
    with transaction.atomic():
        if reindex_columns:
            reindex_proposals(action, MAX_REINDEXED_PROPOSALS)
        for name in stale_names:
            reindex_entries(draft, draft.get_action(name), MAX_PROPOSALS)
        yield True
        transaction.set_rollback(True)


def _replay_proposals(action: Action, limit: int) -> ReplayResult:
    history = Proposal.objects.filter(action=action.name, erased_at=None, compensates=None).select_related("requester")
    proposals = list(history.order_by("-counted_at").defer("checkpoint_json", "result_json")[: limit + 1])
    edited_ids = [proposal.id for proposal in proposals if proposal.revision > 1]
    first_revisions = Revision.objects.filter(proposal__in=edited_ids, number=1).defer("context_json")
    first_revisions_by_id = {revision.proposal_id: revision for revision in first_revisions}
    rejected_ids = [proposal.id for proposal in proposals if proposal.state == State.REJECTED]
    rejections = Decision.objects.filter(proposal__in=rejected_ids, type="reject")
    user_rejected_ids = set(rejections.values_list("proposal", flat=True))
    result, deadline = ReplayResult(), time.monotonic() + MAX_SECONDS
    for proposal in proposals[:limit]:
        if time.monotonic() > deadline:
            break
        result.replayed_count += 1
        if any(reason["code"] == "same_rejection" for reason in proposal.reasons):
            continue  # No policy changes that.
        objection = "rejected" if proposal.id in user_rejected_ids else "edited" if proposal.edited else ""
        facts = _load_initial_facts(proposal, action, first_revisions_by_id.get(proposal.id))
        evaluation = evaluate_action(action, facts)
        steps = [(step.name, step.quorum) for step in evaluation.steps]
        is_rerouted = steps and steps != [(step.name, step.quorum) for step in approvers.get_policy_steps(proposal)]
        if evaluation.outcome != proposal.outcome or is_rerouted:
            replayed = ReplayedProposal(proposal, proposal.outcome, evaluation.outcome, evaluation.steps, objection)
            result.changed.append(replayed)
    result.is_complete = result.replayed_count == len(proposals)
    return result


def simulate_proposal(
    policy: Policy,
    name: str,
    arguments: dict[str, Any],
    *,
    agent: str,
    earlier: Decimal | None = None,
    attachment_count: int | None = None,
    day: date | None = None,
    **fields: Any,
) -> tuple[EvaluationResult, Proposal]:
    """Evaluate a hypothetical call on `day` or today, with `earlier` added to each total. Nothing is stored."""
    action = policy.get_action(name)
    proposal = Proposal(agent=Agent.objects.filter(pk=agent).first() or Agent(name=agent), action=name, **fields)
    proposal.arguments, proposal.cached_decisions = arguments, []
    proposal.requester = user_matching.identify_user(proposal.requested_by)
    with _reindex_temporarily(action):
        facts = _load_facts(proposal, action, arguments)
    facts.attachment_count = attachment_count or 0
    if day:
        facts.is_working_day = policy.calendar.is_working_day(day)
    for window in facts.prior_aggregates:
        if earlier and window.field == "total":
            facts.prior_aggregates[window] += facts.rates.convert_amount(earlier, facts.currency, window.currency) or 0
    evaluation = evaluate_action(action, facts)
    proposal.reasons = evaluation.reasons
    if evaluation.steps:
        routing.set_steps(proposal, policy, evaluation.steps)
    routing.escalate_over_limit_steps(proposal, policy)
    return evaluation, proposal


def _load_initial_facts(proposal: Proposal, action: Action, first_revision: Revision | None) -> PolicyFacts:
    """Return the facts of `proposal` as it was first submitted. `first_revision` is None if it has no other."""
    facts = _load_facts(proposal, action, first_revision.arguments if first_revision else None)
    if first_revision:
        facts.attachment_count = len(first_revision.attachments)
    if first_revision and action.has_working_day_condition:
        facts.is_working_day = versions.get_current_version().policy.calendar.is_working_day_at(proposal.created_at)
    return facts


def _load_facts(proposal: Proposal, action: Action, arguments: dict[str, Any] | None) -> PolicyFacts:
    aggregates = routing.build_history_aggregates(proposal, action, arguments)
    aggregates.facts.required_review_before = False
    routing.set_derived_fields(aggregates)
    aggregates.load_history(keep_position=True)
    return aggregates.facts
