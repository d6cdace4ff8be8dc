"""Apply the policy to a proposal: its outcome, steps and current queue. Changes are in memory; `persistence` saves."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from django.utils import timezone
from msgspec.structs import replace

from approvals import permissions, user_matching
from approvals.formatting import format_single_line
from approvals.masking import mask_new_reasons
from approvals.models import Decision, Proposal, Step
from approvals.policy.calendars import Calendar
from approvals.policy.durations import Timeout, WorkingDays
from approvals.policy.evaluation import EvaluationResult, Reason, evaluate_action
from approvals.policy.facts import PolicyFacts, get_counterparty_parts
from approvals.policy.schema import DEFAULT_QUEUE, Action, Policy, ReviewStep
from approvals.policy.summaries import build_summary, get_action_title
from approvals.policy.versions import VersionedPolicy, get_current_version
from approvals.services import approvers
from approvals.services.exchange_rates import get_proposal_rates
from approvals.services.history import HistoryAggregates
from common.db.fields import compute_magnitude


def get_current_action(proposal: Proposal) -> Action:
    return get_current_version().policy.get_action(proposal.action)


def build_history_aggregates(
    proposal: Proposal, action: Action, arguments: dict[str, Any] | None = None
) -> HistoryAggregates:
    """Collect the facts of `proposal` itself. `load_history` adds those from earlier proposals."""
    facts = PolicyFacts.from_arguments(
        action,
        proposal.arguments if arguments is None else arguments,
        agent=proposal.agent_id,
        run=proposal.run,
        **user_matching.get_requester_facts(proposal, action),
        confidence=proposal.confidence,
        attachment_count=len(proposal.attachments),
        asked_review=proposal.asked_review,
        required_review_before=bool(proposal.steps),
        earlier_step_names=tuple(step.name for step in approvers.get_policy_steps(proposal)),
        was_split="split" in proposal.flag_names,
    )
    return HistoryAggregates(proposal, action, facts)


def set_derived_fields(history: HistoryAggregates) -> None:
    """Set the fields of the proposal that its action derives from the arguments."""
    proposal, action, facts = history.proposal, history.action, history.facts
    set_amount_fields(history)
    mask, proposal.unsaved_lines = history.mask, history.lines
    arguments = mask.mask_arguments(facts.arguments) if mask.has_secrets and action.counterparty else facts.arguments
    proposal.counterparty = ", ".join(map(format_single_line, filter(None, get_counterparty_parts(action, arguments))))
    question = format_single_line(mask.mask_text(proposal.question), 300)
    proposal.summary = question if proposal.is_question else build_summary(action, facts, mask)
    if proposal.compensates and proposal.compensates.summary and not (action.summary or action.amount):
        original_summary = mask.mask_excerpt(proposal.compensates.summary)
        proposal.summary = f"{get_action_title(action)}: “{original_summary}”"  # Its own arguments are an id.
    history.keys.set_lookup_keys()


def set_amount_fields(history: HistoryAggregates) -> None:
    proposal, facts = history.proposal, history.facts
    proposal.amount, proposal.currency = facts.amount, facts.currency
    proposal.magnitude = None if facts.amount is None else compute_magnitude(facts.gross_amount)
    if not proposal.edited:
        proposal.proposed_amount = facts.amount


def evaluate_proposal(
    proposal: Proposal, version: VersionedPolicy, *, keep_position: bool = False, restart_review: bool = False
) -> tuple[EvaluationResult, HistoryAggregates]:
    """Evaluate new or changed arguments, and set the result on `proposal`.

    `restart_review` discards the policy's steps, but not the added ones.
    """
    history = build_history_aggregates(proposal, version.policy.get_action(proposal.action))
    if restart_review:
        history.facts.required_review_before, proposal.steps = True, proposal.added_steps
    set_derived_fields(history)
    history.load_history(keep_position=keep_position, version=version)
    evaluation = compute_result(history)
    apply_evaluation_result(proposal, version, evaluation, history, evaluation.steps)
    return evaluation, history


def compute_result(history: HistoryAggregates) -> EvaluationResult:
    """Return the policy's result; or a denial of a step in a run that is rolling back, or of a doubtful refund."""
    evaluation, proposal = evaluate_action(history.action, history.facts), history.proposal
    is_harmless = history.action.risk == "harmless" and evaluation.outcome == "allow"
    if history.is_run_rolling_back and not (is_harmless or proposal.is_question or proposal.compensates_id):
        return dataclasses.replace(evaluation, outcome="deny", steps=(), reasons=({"code": "run_rollback"},))
    if proposal.compensates and proposal.compensates.has_failure_alarm:  # There may be nothing to undo.
        return dataclasses.replace(evaluation, outcome="deny", steps=(), reasons=({"code": "original_failed"},))
    return evaluation


def apply_evaluation_result(
    proposal: Proposal,
    version: VersionedPolicy,
    evaluation: EvaluationResult,
    history: HistoryAggregates,
    steps: tuple[ReviewStep, ...],
) -> None:
    proposal.policy_version, proposal.outcome, proposal.rules = version.number, evaluation.outcome, evaluation.rules
    proposal.flags = history.facts.flags
    reasons = [reason for reason in evaluation.reasons if reason["code"] != "needed_person"] or list(evaluation.reasons)
    if proposal.is_question:
        reasons, steps = [{"code": "question"}], (ReviewStep(queue=proposal.home_queue),)
    else:
        proposal.home_queue = history.action.queue
    if proposal.compensates_id:
        other_reasons = [reason for reason in reasons if reason["code"] not in ("asked", "unclassified")]
        reasons = [{"code": "compensation"}, *other_reasons]
    if evaluation.outcome == "review":
        reasons += _set_route(proposal, version.policy, steps, recheck_votes=True)
        policy_steps = [step for step in proposal.steps if not step.added_by]
        if any(step.queue != (proposal.home_queue if step.approver else step.name) for step in policy_steps):
            reasons += [reason for reason in proposal.reasons if reason["code"].startswith("escalated")]
    proposal.reasons = mask_new_reasons(proposal, history.action, reasons)


def build_steps(proposal: Proposal, steps: Sequence[ReviewStep]) -> tuple[Step, ...]:
    """Return the policy's `steps`, each in the queue to which `proposal` has already escalated it."""
    escalated_to = {step.name: step.queue for step in proposal.steps}
    return tuple(
        Step(step.name, escalated_to.get(step.name, step.queue), step.quorum, step.approver or "") for step in steps
    )


def build_route(
    proposal: Proposal,
    policy: Policy,
    steps: Sequence[ReviewStep],
    *,
    recheck_votes: bool = False,
    directory: approvers.Directory | None = None,
) -> approvers.Route:
    """Return the added steps of `proposal`, followed by the policy's `steps` with their approvers resolved.

    An assignee has the limit of the action's queue. Above it, a step in that queue is appended, and escalates.
    """
    added_steps = tuple(  # A queue can be removed while the proposal is expired or failed.
        step if step.queue in (DEFAULT_QUEUE, *policy.queues_by_name) else replace(step, queue=proposal.home_queue)
        for step in proposal.added_steps
    )
    if not any(step.approver for step in steps):
        return approvers.Route(added_steps + build_steps(proposal, steps))
    action = policy.get_action(proposal.action)
    limit_step = ReviewStep(queue=action.queue)
    # Once someone has voted, the appended step stays: removing it could approve the proposal without a decision.
    limit_reasons = [reason for reason in proposal.reasons if reason["code"] == "approver_limit" and proposal.votes]
    kept_steps = [ReviewStep(queue=reason["queue"]) for reason in limit_reasons]
    kept_steps = [kept for kept in kept_steps if all(step.name != kept.name for step in steps)]
    resolver = approvers.ApproverResolver(proposal, action, recheck_votes=recheck_votes, directory=directory)
    resolved, reasons = resolver.resolve_steps(build_steps(proposal, [*steps, *kept_steps]))
    chain = policy.get_escalation_chain(action.queue)
    queue_steps = [step for step in resolved if not (step.assignee or step.overdue_assignee)]
    is_limit_enforced = any(step.queue in chain or step.name in chain for step in queue_steps)
    if not is_limit_enforced and is_over_limit(proposal, policy, action.queue):
        resolved += build_steps(proposal, [limit_step])
        limit_reasons.append({"code": "approver_limit", "queue": action.queue})
    return approvers.Route(added_steps + resolved, (*reasons, *limit_reasons))


def set_steps(proposal: Proposal, policy: Policy, steps: Sequence[ReviewStep], *, recheck_votes: bool = False) -> None:
    """Set the policy's `steps` on `proposal`, and replace its reasons about approvers."""
    other_reasons = [reason for reason in proposal.reasons if not reason["code"].startswith(approvers.REASON_PREFIX)]
    reasons = _set_route(proposal, policy, steps, recheck_votes=recheck_votes)
    proposal.reasons = (*other_reasons, *mask_new_reasons(proposal, policy.get_action(proposal.action), reasons))


def _set_route(proposal: Proposal, policy: Policy, steps: Sequence[ReviewStep], *, recheck_votes: bool) -> list[Reason]:
    """Set the steps of `proposal`, void the votes of replaced assignees, and return the route's reasons."""
    route = build_route(proposal, policy, steps, recheck_votes=recheck_votes)
    replaced_names = {step.name for step in proposal.steps if step.assignee and step not in route.steps}
    void_votes(proposal, [vote for vote in proposal.votes if vote.step in replaced_names])
    proposal.steps = route.steps
    proposal.policy_steps = tuple(step.to_dict() for step in steps) if any(step.approver for step in steps) else None
    return list(route.reasons)


def void_votes(proposal: Proposal, votes: list[Decision]) -> None:
    for vote in votes:
        vote.void = True
    proposal.newly_voided_votes = (*proposal.newly_voided_votes, *votes)


def count_missing_votes(proposal: Proposal, step: Step) -> int:
    return max(step.quorum - sum(vote.step == step.name for vote in proposal.votes), 0)


def get_open_steps(proposal: Proposal) -> list[Step]:
    return [step for step in proposal.steps if count_missing_votes(proposal, step)]


def get_current_step(proposal: Proposal) -> Step | None:
    return next((step for step in proposal.steps if count_missing_votes(proposal, step)), None)


def is_over_limit(proposal: Proposal, policy: Policy, queue: str) -> bool:
    limit = policy.get_queue(queue).limit
    if not limit or not policy.get_action(proposal.action).amount:
        return False
    # A split escalates as its total would, but the last queue of a chain can decide a part that is within its limit.
    amount = proposal.routed_amount if policy.get_queue(queue).escalates_to else proposal.gross_amount
    return get_proposal_rates(proposal, policy).exceeds_limit(amount, proposal.currency, limit)


def exceeds_authority(proposal: Proposal, policy: Policy, step: Step, steps: Sequence[Step] = ()) -> bool:
    """Return whether `step` is over its queue's limit, with no other step in a higher queue that covers the amount.

    `steps` defaults to the proposal's. A later step counts in the queue that its own limit will escalate it to.
    A step with an assignee neither exceeds a limit nor covers one: see `build_route`.
    """
    if step.assignee or not is_over_limit(proposal, policy, step.queue):
        return False
    chain = policy.get_escalation_chain(step.queue)
    covering_queues = {queue for queue in chain if not is_over_limit(proposal, policy, queue)}
    steps = [other for other in steps or proposal.steps if other.name == step.name or not other.assignee]
    index = [other.name for other in steps].index(step.name)
    earlier_queues = [other.queue for other in steps[:index]]
    later_queues = [_find_covering_queue(proposal, policy, other.queue) for other in steps[index + 1 :]]
    return covering_queues.isdisjoint([*earlier_queues, *later_queues])


def _find_covering_queue(proposal: Proposal, policy: Policy, queue: str) -> str | None:
    chain = policy.get_escalation_chain(queue)
    return next((higher for higher in chain if not is_over_limit(proposal, policy, higher)), None)


def advance_proposal(proposal: Proposal, policy: Policy, *, reset_deadline: bool = False) -> None:
    """Approve a pending `proposal` whose steps are complete, or else route it to a queue that can decide it."""
    action = policy.get_action(proposal.action)
    proposal.stuck = ""
    if proposal.policy_steps:  # The latest vote or edit may have made an assignee ineligible.
        set_steps(proposal, policy, approvers.get_policy_steps(proposal))
    while (step := get_current_step(proposal)) and not step.assignee:
        if exceeds_authority(proposal, policy, step):
            obstacle = "limit"
        elif not permissions.has_enough_deciders(count_missing_votes(proposal, step), step.queue, proposal, action):
            obstacle = "people"
        else:
            break
        if not escalate_step(proposal, policy, step, obstacle):
            proposal.stuck = obstacle
            break
    if is_added_step_blocked(proposal, action):
        proposal.stuck = "people"
    if not step:
        approve_proposal(proposal, action, policy.calendar)
    elif reset_deadline or (step.queue, step.assignee or None) != (proposal.queue_id, proposal.assignee):
        proposal.queue_id, proposal.assignee = step.queue, step.assignee or None
        set_deadline(proposal, action.timeout, policy.calendar, remind=True)


def is_added_step_blocked(proposal: Proposal, action: Action) -> bool:
    """Return whether the current step is an added one whose approver is inactive or barred."""
    step = proposal.current_added_step
    return bool(step and not permissions.is_assignee_eligible(step.assignee, proposal, action))


def find_step_blocked_by_vote(voter_ids: set[int], proposal: Proposal, policy: Policy) -> Step | None:
    """Return a later step that would be stuck if `voter_ids` voted at the current step, or None."""
    action = policy.get_action(proposal.action)
    later_steps = [step for step in get_open_steps(proposal)[1:] if not policy.get_queue(step.queue).escalates_to]
    return next((step for step in later_steps if is_quorum_lost_without(voter_ids, proposal, action, step)), None)


def is_quorum_lost_without(user_ids: set[int], proposal: Proposal, action: Action, step: Step) -> bool:
    """Return whether the queue of `step` can reach its quorum only with a vote of one of `user_ids`."""
    if step.assignee:
        return False
    has_quorum = partial(permissions.has_enough_deciders, count_missing_votes(proposal, step), step.queue)
    return not has_quorum(proposal, action, excluded_user_ids=user_ids) and has_quorum(proposal, action)


def get_next_queue(policy: Policy, step: Step) -> str | None:
    """Return the queue to which `step` escalates: its own if it has an assignee, and none if it was added."""
    if step.added_by:
        return None
    return step.queue if step.assignee else policy.get_queue(step.queue).escalates_to


def escalate_step(proposal: Proposal, policy: Policy, step: Step, cause: str) -> bool:
    """Move `step` to the next queue with its votes and quorum, and return False if there is no next queue."""
    if not (next_queue := get_next_queue(policy, step)):
        return False
    if step.assignee:
        unassigned = replace(step, assignee="", overdue_assignee=step.assignee)
        proposal.steps = tuple(unassigned if old.name == step.name else old for old in proposal.steps)
        return True
    proposal.steps = tuple(replace(old, queue=next_queue) if old.name == step.name else old for old in proposal.steps)
    proposal.reasons = (*proposal.reasons, {"code": f"escalated_{cause}", "left": step.queue, "queue": next_queue})
    return True


def escalate_over_limit_steps(proposal: Proposal, policy: Policy) -> None:
    """Move every step to the queue in which its limit lets it be decided, as `advance_proposal` will in turn."""
    for index in range(len(proposal.steps)):
        while exceeds_authority(proposal, policy, proposal.steps[index]):
            if not escalate_step(proposal, policy, proposal.steps[index], "limit"):
                proposal.stuck = "limit"
                break


def approve_proposal(proposal: Proposal, action: Action, calendar: Calendar | None = None) -> None:
    proposal.approve()
    set_deadline(proposal, action.valid_for, calendar)


def set_deadline(
    proposal: Proposal, timeout: Timeout, calendar: Calendar | None = None, *, remind: bool = False
) -> None:
    """Start `timeout` now, with a reminder halfway if `remind`. Without `calendar`, working days cost a query."""
    now = timezone.now()
    calendar = calendar or (get_current_version().policy.calendar if isinstance(timeout, WorkingDays) else Calendar())
    proposal.due_at = calendar.compute_deadline(now, timeout)
    proposal.wake_at = calendar.compute_deadline(now, timeout, 0.5) if remind else proposal.due_at
