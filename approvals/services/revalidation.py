"""Revalidate a proposal just before it runs, against the current policy, totals, flags and voters' permissions."""

from dataclasses import replace

from msgspec import structs

from approvals import permissions
from approvals.models import Decision, Proposal, State, Step, has_new_warning
from approvals.policy.edits import is_maker_edit
from approvals.policy.evaluation import EvaluationResult
from approvals.policy.schema import Policy, ReviewStep
from approvals.policy.versions import VersionedPolicy
from approvals.services import approvers, revisions, routing
from approvals.services.exchange_rates import get_proposal_rates
from approvals.services.locking import LockedProposal, build_wrong_state_error
from approvals.services.persistence import POLICY_ACTOR, build_routing_facts, save_proposal


def revalidate_locked_proposal(locked: LockedProposal) -> bool:
    """Return whether the proposal may run. If not, save it as pending or rejected and set `deferred_error`."""
    is_agent = not isinstance(locked.caller, permissions.UserPermissions)
    if return_or_deny_if_invalid(locked.proposal, locked.version, skip_resumption=is_agent):
        locked.deferred_error = build_wrong_state_error(locked.proposal)
    return not locked.deferred_error


def return_or_deny_if_invalid(proposal: Proposal, version: VersionedPolicy, *, skip_resumption: bool) -> bool:
    if _revalidate_proposal(proposal, version):
        return False
    is_denied = proposal.state == State.REJECTED
    save_proposal(
        proposal,
        "denied" if is_denied else "returned",
        actor=POLICY_ACTOR,
        decision="deny" if is_denied else "",
        facts=build_routing_facts(proposal),
        body={"reasons": proposal.reasons},
        skip_resumption=skip_resumption,
    )
    return True


def _revalidate_proposal(proposal: Proposal, version: VersionedPolicy) -> bool:
    action = version.policy.get_action(proposal.action)
    history = routing.build_history_aggregates(proposal, action)
    if version.number != proposal.policy_version:
        routing.set_derived_fields(history)
    # Later proposals counted this one at its recorded rate, so at a higher rate it must count them in turn.
    recorded = proposal.exchange_rate
    is_repriced = (
        recorded and get_proposal_rates(proposal, version.policy).rates.get(recorded.currency, 0) > recorded.rate
    )
    history.load_history(keep_position=not is_repriced, version=version)
    evaluation = routing.compute_result(history)
    if evaluation.outcome == "deny":
        routing.apply_evaluation_result(proposal, version, evaluation, history, ())
        proposal.comment = ""
        proposal.reject()
        return False
    if evaluation.outcome in ("allow", "notify") or evaluation.outcome == proposal.outcome == "hold":
        return True

    new_steps = _get_stricter_steps(proposal, version.policy, evaluation)
    steps = new_steps or approvers.get_policy_steps(proposal)
    route = routing.build_route(proposal, version.policy, steps, recheck_votes=True).steps
    has_new_flag = has_new_warning(history.facts.flags, proposal.flags)
    invalid_votes = [vote for vote in proposal.votes if not _is_vote_still_valid(vote, proposal, version, route)]
    if not (invalid_votes or has_new_flag or new_steps or route != proposal.steps):
        return True

    routing.apply_evaluation_result(proposal, version, replace(evaluation, outcome="review"), history, steps)
    routing.void_votes(proposal, [vote for vote in invalid_votes if not vote.void])
    while has_new_flag and proposal.votes and not _awaits_vote_within_limit(proposal, version.policy):
        routing.void_votes(proposal, proposal.votes[-1:])  # A voter whose limit covers the amount must see the flag.
    if not routing.get_current_step(proposal) and proposal.state == State.APPROVED:
        return True  # The remaining votes meet every quorum.
    proposal.reasons = (*proposal.reasons, {"code": "returned"})
    proposal.await_review()
    routing.advance_proposal(proposal, version.policy, reset_deadline=True)
    return False


def _awaits_vote_within_limit(proposal: Proposal, policy: Policy) -> bool:
    open_steps = [step for step in routing.get_open_steps(proposal) if not step.added_by]
    return not all(routing.is_over_limit(proposal, policy, step.queue) for step in open_steps)


def _get_stricter_steps(proposal: Proposal, policy: Policy, evaluation: EvaluationResult) -> tuple[ReviewStep, ...]:
    """Return the current policy's steps if they require more votes than the proposal's, or else ()."""
    action = policy.get_action(proposal.action)
    if proposal.steps and not evaluation.steps_from_rules and action.queue == proposal.home_queue:
        # Only the action's queue is asked. A step in it or above it suffices, as does any if the call would now pass.
        chain = policy.get_escalation_chain(action.queue)
        would_pass = all(reason["code"] in ("needed_person", "rule") for reason in evaluation.reasons)
        if would_pass or any(step.name in chain for step in proposal.steps):
            return ()
    steps = evaluation.steps or (ReviewStep(queue=action.queue),)  # A hold cannot start now, so it is reviewed.
    quorums = {step.name: step.quorum for step in approvers.get_policy_steps(proposal)}
    return steps if any(step.quorum > quorums.get(step.name, 0) for step in evaluation.required_steps or steps) else ()


def _is_vote_still_valid(vote: Decision, proposal: Proposal, version: VersionedPolicy, route: tuple[Step, ...]) -> bool:
    action = version.policy.get_action(proposal.action)
    if vote.type == "edit" and version.number != proposal.policy_version:  # It may have become a money action.
        vote.makes = is_maker_edit(action, revisions.get_agent_arguments(proposal), proposal.arguments)
    step = next((step for step in route if step.name == vote.step), None)
    voted_assignee = next((step.assignee for step in proposal.steps if step.name == vote.step), "")
    if not step or step.assignee != voted_assignee:
        return False
    if routing.exceeds_authority(proposal, version.policy, structs.replace(step, queue=vote.queue_name), route):
        return False
    return permissions.is_vote_still_authorized(vote, proposal, action, step.assignee)
