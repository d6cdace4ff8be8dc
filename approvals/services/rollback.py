"""Roll back executed proposals through compensating proposals, which always require a review."""

import uuid
from dataclasses import dataclass, field

from django.db import transaction
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.models import Agent, User
from approvals import digests, permissions
from approvals.models import LIVE_FILTER, NOT_LIVE_STATES, OPEN_STATES, Proposal, State
from approvals.policy import versions
from approvals.policy.schema import Policy
from approvals.services import revisions
from approvals.services.locking import LockedProposal, build_authority_facts, lock_proposal_for_caller
from approvals.services.persistence import lock_proposal, save_proposal
from approvals.services.proposals import create_proposal
from approvals.services.runs import cancel_step, get_run_proposals, resolve_run_agent
from audit.log import Actor
from audit.models import Event
from common.exceptions import ConflictError, ForbiddenError


@dataclass
class RollbackPlan:
    reversible: list[Proposal] = field(default_factory=list)  # Last step first.
    irreversible: list[tuple[Proposal, str]] = field(default_factory=list)
    cancellable: list[Proposal] = field(default_factory=list)  # The open, unclaimed steps, oldest first.
    hidden_cancel_count: int = 0  # The steps that were removed from `cancellable` because they are not visible.

    @property
    def cancel_count(self) -> int:
        return len(self.cancellable) + self.hidden_cancel_count


def get_irreversible_reason(proposal: Proposal, policy: Policy | None = None) -> str:
    """Return why `proposal` cannot be rolled back, or "" if it can."""
    if proposal.state == State.TAKEN_OVER:
        return _("A person did it by hand, so it must be undone by hand.")
    if not can_proceed(proposal.roll_back):
        return _("Only something that was done can be undone. Its state is: %s.") % State(proposal.state).label
    if proposal.has_failure_alarm:
        return _("A late receipt says that it failed. Say what happened first.")
    if proposal.erased_at:
        return _("This proposal's content was erased.")
    if proposal.compensates_id:
        return _("It is itself an undoing.")
    if not (policy or versions.get_current_version().policy).get_action(proposal.action).undone_by:
        return _("Its action names no action that undoes it.")
    return ""


def _needs_restore_review(step: Proposal) -> bool:
    """Return whether `step` may have run after the restored backup, so that a user must decide it."""
    return step.restored and step.state == State.PENDING


def _is_cancelled_by_rollback(step: Proposal) -> bool:
    return can_proceed(step.cancel) and not _needs_restore_review(step)


def plan_run_rollback(agent_name: str, run: str) -> RollbackPlan:
    policy, plan, is_blocked = versions.get_current_version().policy, RollbackPlan(), False
    steps = get_run_proposals(agent_name, run).filter(LIVE_FILTER, compensates=None)
    for step in steps.order_by("-id"):
        if _is_cancelled_by_rollback(step):
            plan.cancellable.insert(0, step)
        elif step.is_question:
            continue
        elif irreversible_reason := get_irreversible_reason(step, policy):
            is_contradicted = (step.is_disputed and step.alarm) or step.has_failure_alarm
            is_blocked = is_blocked or can_proceed(step.succeed) or is_contradicted or _needs_restore_review(step)
            if step.state in OPEN_STATES or policy.get_action(step.action).risk != "harmless":
                plan.irreversible.append((step, irreversible_reason))
        elif is_blocked:
            plan.irreversible.append((step, _("A later step is still running or unknown. Settle that first.")))
        else:
            plan.reversible.append(step)
    return plan


def roll_back_proposal(
    *, by: Agent | User, via: str = "api", proposal_id: uuid.UUID | str, comment: str = ""
) -> Proposal:
    """Return a new compensating proposal, or the existing one while that is live."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        return _request_rollback(locked, by, via, comment, whole_run=False)


def roll_back_run(
    *, by: Agent | User, via: str = "api", run: str, agent_name: str | None = None, comment: str = ""
) -> tuple[Proposal | None, RollbackPlan]:
    """Cancel the run's unclaimed steps, and open its last step's compensation. Each success opens the previous one.

    The returned plan has only the steps that `by` may see.
    """
    agent_name, compensation = resolve_run_agent(by, run, agent_name), None
    with transaction.atomic():
        # Lock before planning: a concurrent claim either is in the plan as running, or finds its step cancelled.
        unclaimed = get_run_proposals(agent_name, run).filter_cancellable().filter(compensates=None).order_by("id")
        locked_steps = [lock_proposal(step_id) for step_id in unclaimed.list_ids()]
        plan = plan_run_rollback(agent_name, run)
        plan.cancellable = [step for step in locked_steps if step and _is_cancelled_by_rollback(step)]
        facts = authorize_plan(by, plan)
        for step in plan.cancellable:
            cancel_step(step, actor=by.as_actor(via), comment=comment, facts={**facts, "whole_run": True})
        if plan.reversible:
            with lock_proposal_for_caller(by, plan.reversible[0].id) as locked:
                compensation = _request_rollback(locked, by, via, comment, whole_run=True)
    return compensation, restrict_plan(plan, by)


def authorize_plan(by: Agent | User, plan: RollbackPlan) -> dict[str, str]:
    """Return the events' facts if `by` may carry out `plan`; else raise ForbiddenError.

    A user needs authority over the first step to undo or, if there is none, over any step of the plan.
    """
    if not (plan.reversible or plan.cancellable):
        return {}
    permissions.require_active_agent(by)
    if isinstance(by, Agent):
        return {}
    user_permissions, policy = permissions.UserPermissions(by), versions.get_current_version().policy
    steps = plan.reversible[:1] or [*plan.cancellable, *(step for step, _reason in plan.irreversible)]
    error = ForbiddenError(_("The rollback starts with a step that you may not see."))
    for step in filter(user_permissions.can_view, steps):
        action = policy.get_action(step.action)
        try:
            return build_authority_facts(user_permissions.require_authority_in_any_queue(step, action))
        except ForbiddenError as step_error:
            error = step_error
    raise error


def restrict_plan(plan: RollbackPlan, by: Agent | User) -> RollbackPlan:
    """Return `plan` with only the steps that `by` may see."""
    steps = [*plan.reversible, *plan.cancellable, *(step for step, _reason in plan.irreversible)]
    visible_steps = permissions.get_visible_proposals(by).filter(id__in=[step.id for step in steps])
    visible_ids = set(visible_steps.values_list("id", flat=True))
    return RollbackPlan(
        reversible=[step for step in plan.reversible if step.id in visible_ids],
        irreversible=[(step, reason) for step, reason in plan.irreversible if step.id in visible_ids],
        cancellable=[step for step in plan.cancellable if step.id in visible_ids],
        hidden_cancel_count=sum(step.id not in visible_ids for step in plan.cancellable),
    )


def require_no_other_compensation(proposal: Proposal) -> None:
    """Raise ConflictError if `proposal` is a compensation whose original is already undone, or being undone."""
    if proposal.compensates_id and (original := lock_proposal(proposal.compensates_id)):
        others = original.compensations.filter(LIVE_FILTER).exclude(id=proposal.id)
        if proposal.is_disputed:  # Two disputed compensations must not block each other permanently.
            others = others.exclude(state__in=NOT_LIVE_STATES)
        if not can_proceed(original.roll_back) or others.exists():
            raise ConflictError(_("Another proposal already undoes the original."), proposal=proposal)


def _request_rollback(locked: LockedProposal, by: Agent | User, via: str, comment: str, *, whole_run: bool) -> Proposal:
    permissions.require_active_agent(by)
    locked.authorize_caller()
    return _create_compensation(locked.proposal, by.as_actor(via), comment, whole_run=whole_run)


def _create_compensation(
    original: Proposal, actor: Actor, comment: str, *, whole_run: bool, requester_name: str = ""
) -> Proposal:
    """Return the live compensation of `original`. `requester_name` is who requested a continuing run rollback."""
    version = versions.get_current_version()
    if irreversible_reason := get_irreversible_reason(original, version.policy):
        raise ConflictError(irreversible_reason, proposal=original)
    live_compensation = original.compensations.filter(LIVE_FILTER).first()
    if not live_compensation or (whole_run and not original.undoes_run):
        original.undoes_run = whole_run
        facts = {"whole_run": whole_run, "asked_by": requester_name or actor.name}
        save_proposal(original, "undo_asked", actor=actor, facts=facts, body={"comment": comment})
    if live_compensation:
        return live_compensation
    compensation = Proposal(
        agent_id=original.agent_id,
        key=f"undo:{original.id}:{uuid.uuid4().hex[:8]}",
        run=original.run,
        action=version.policy.get_action(original.action).undone_by or "",
        reason=comment,
        requested_by=original.requested_by,
        requester_id=original.requester_id,
        asked_review=True,
        allowed_decisions=("approve", "take_over"),
        resume=True,
        compensates=original,
    )
    arguments = {"proposal": str(original.id), "arguments": original.arguments, "result": original.result}
    revisions.set_arguments(compensation, arguments)
    compensation.first_key = digests.compute_content_key(compensation, arguments)
    create_proposal(compensation, version, actor=actor)
    return compensation


def get_rollback_requester(original_id: uuid.UUID | None) -> str:
    event = Event.objects.filter(subject=str(original_id), name="proposal.undo_asked").order_by("id").last()
    return event.parsed_facts["asked_by"] if event else ""


def complete_rollback(compensation: Proposal, actor: Actor) -> None:
    """If the completed proposal is a compensation, roll back its original and continue any rollback of the run."""
    original = lock_proposal(compensation.compensates_id) if compensation.compensates_id else None
    if not original or not can_proceed(original.roll_back):
        return
    original.roll_back()
    save_proposal(original, "rolled_back", actor=actor, facts={"compensation": compensation.id})
    if original.undoes_run and original.run:
        earlier_steps = plan_run_rollback(original.agent_id, original.run).reversible
        if earlier_steps and (step := lock_proposal(earlier_steps[0].id)) and can_proceed(step.roll_back):
            requester_name = get_rollback_requester(original.id)
            _create_compensation(step, actor, compensation.reason, whole_run=True, requester_name=requester_name)
