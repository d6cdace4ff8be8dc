"""Resolve the steps that name an approver, such as the requester's manager, to a user or else to the action's queue."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from django.db import models
from msgspec.structs import replace

from agents.models import User
from approvals import cost_centres, permissions
from approvals.formatting import format_single_line
from approvals.models import Proposal, Step
from approvals.policy.evaluation import Reason
from approvals.policy.schema import APPROVER_STEP_PREFIX, Action, ReviewStep
from common.db.statements import Param, PreparedQuery

REASON_PREFIX = "approver_"
OWNER_STEP_NAME = f"{APPROVER_STEP_PREFIX}cost_centre_owner"  # A call's further owners get the suffixes ":2", ":3".
_USER_QUERY = PreparedQuery(lambda: User.objects.filter(id=Param("id", models.BigIntegerField)))


class Route(NamedTuple):
    steps: tuple[Step, ...]
    reasons: tuple[Reason, ...] = ()  # Why a step is not with the user that its approver names.


class Directory:
    """Cache the users and cost centres that one or many proposals refer to."""

    def __init__(self) -> None:
        self.get_user = cache(lambda user_id: _USER_QUERY.fetch_first(id=user_id) if user_id else None)
        self.find_cost_centre = cache(cost_centres.find_cost_centre_by_code)

    def iter_reporting_line(self, user_id: int | None) -> Iterator[User]:
        """Yield the user `user_id`, then each manager above them."""
        visited_ids = set()
        while user_id not in visited_ids and (user := self.get_user(user_id)):
            visited_ids.add(user_id)
            yield user
            user_id = user.manager_id


def get_policy_steps(proposal: Proposal) -> tuple[ReviewStep, ...]:
    """Return the steps of `proposal` as the policy named them."""
    if proposal.steps and proposal.policy_steps:
        return tuple(map(ReviewStep.model_validate, proposal.policy_steps))
    return tuple(ReviewStep(queue=step.name, quorum=step.quorum) for step in proposal.steps if not step.added_by)


class ApproverResolver:
    """Resolve the approver steps of `proposal`, without changing it.

    A step that has a vote keeps its user. With `recheck_votes`, it does so only if that user is still eligible.
    """

    def __init__(
        self, proposal: Proposal, action: Action, *, recheck_votes: bool = False, directory: Directory | None = None
    ) -> None:
        self.proposal, self.action, self.directory = proposal, action, directory or Directory()
        self.previous_steps = {step.name: step for step in proposal.steps}
        self.voted_names = {vote.step for vote in proposal.votes}
        self.settled_steps = {
            step.name: step
            for step in proposal.steps
            if step.name in self.voted_names and not (recheck_votes and step.assignee and self._is_outdated(step))
        }
        settled_votes = [vote for vote in proposal.votes if vote.step in self.settled_steps]
        self.counted_user_ids = {user_id for vote in settled_votes for user_id in vote.user_ids}

    def resolve_steps(self, steps: Sequence[Step]) -> Route:
        """Return `steps` with each approver step assigned to a user, or else merged into a step of its queue."""
        resolved: list[Step] = []
        reasons: list[Reason] = []
        shared_step = next((step for step in steps if step.name == self.action.queue), None)
        for step in self._expand_owner_steps(steps):
            if not step.approver:
                resolved.append(step)
            elif step.name in self.settled_steps:
                resolved.append(settled := self.settled_steps[step.name])
                reasons += self._get_previous_reasons(step)
                shared_step = shared_step or (None if settled.assignee or settled.overdue_assignee else settled)
            elif shared_step and shared_step.name in self.voted_names and self._was_merged(step):
                reasons += self._get_previous_reasons(step)
            else:
                step, step_reasons = self._resolve_step(step)
                reasons += [{**reason, "step": step.name} for reason in step_reasons]
                is_unassigned = not (step.assignee or step.overdue_assignee)
                # A vote that was cast before this step lost its user does not count for it.
                if not (is_unassigned and shared_step and shared_step.name not in self.voted_names):
                    resolved.append(step)
                    shared_step = shared_step or (step if is_unassigned else None)
        return Route(tuple(resolved), tuple(reasons))

    def _resolve_step(self, step: Step) -> tuple[Step, list[Reason]]:
        user, reasons = self._find_eligible_user(step)
        previous, queue = self.previous_steps.get(step.name), self.action.queue
        if user:
            self.counted_user_ids.add(user.pk)
        if previous and previous.overdue_assignee and (not user or user.username == previous.overdue_assignee):
            return previous, [{"code": "approver_overdue", "user": previous.overdue_assignee, "queue": queue}]
        if user:
            return replace(step, queue=queue, assignee=user.username), reasons
        reasons.append({"code": f"approver_fallback_{step.approver}", "queue": queue})
        return previous if previous and not previous.assignee else replace(step, queue=queue), reasons

    def _find_eligible_user(self, step: Step) -> tuple[User | None, list[Reason]]:
        """Return the first user up the reporting line of `step` who may decide, and why the others may not."""
        user_id, reasons = self._find_named_user_id(step)
        for user in self.directory.iter_reporting_line(user_id):
            obstacle = self._get_obstacle(user) or ("counted" if user.pk in self.counted_user_ids else "")
            if not obstacle:
                return user, reasons
            reasons.append({"code": f"approver_{obstacle}", "user": user.username})
            if not user.manager_id:
                reasons.append({"code": "approver_no_manager", "user": user.username})
        return None, reasons

    def _find_named_user_id(self, step: Step) -> tuple[int | None, list[Reason]]:
        """Return the id of the user that `step` names, or None and the reason."""
        if step.approver == "manager":
            if not (requester := self.directory.get_user(self.proposal.requester_id)):
                return None, [{"code": "approver_no_requester"}]
            if not requester.manager_id:
                return None, [{"code": "approver_no_manager", "user": requester.username}]
            return requester.manager_id, []
        owner_id, reasons = self._owners_by_step_name.get(step.name, (None, []))
        return owner_id, list(reasons)

    def _expand_owner_steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        for step in steps:
            names = self._owners_by_step_name if step.name == OWNER_STEP_NAME else [step.name]
            yield from (replace(step, name=name) for name in names)

    @cached_property
    def _owners_by_step_name(self) -> dict[str, tuple[int | None, list[Reason]]]:
        """Return (id, reasons) for each distinct owner of the call's cost centres, and once for all that have none."""
        owners: dict[int | None, list[Reason]] = {}
        for code in cost_centres.list_cost_centre_codes(self.action, self.proposal.arguments):
            cost_centre = self.directory.find_cost_centre(code)
            reason_code = "approver_no_owner" if cost_centre else "approver_unknown_cost_centre"
            reason = {"code": reason_code, "value": format_single_line(code, 80)}
            owner_id = cost_centre.owner_id if cost_centre else None
            owners.setdefault(owner_id, [] if owner_id else [reason if code else {"code": "approver_no_cost_centre"}])
        names = [OWNER_STEP_NAME, *(f"{OWNER_STEP_NAME}:{number}" for number in range(2, len(owners) + 1))]
        return dict(zip(names, owners.items(), strict=True))

    def _get_obstacle(self, user: User) -> str:
        if not user.is_active:
            return "inactive"
        return "barred" if permissions.get_barred_reason(user, self.proposal, self.action) else ""

    def _is_outdated(self, step: Step) -> bool:
        """Return whether the assignee of `step` has left its reporting line, or may no longer decide."""
        if step.added_by:  # It has no reporting line, and is never reassigned.
            return False
        users = self.directory.iter_reporting_line(self._find_named_user_id(step)[0])
        return not any(user.username == step.assignee and not self._get_obstacle(user) for user in users)

    def _was_merged(self, step: Step) -> bool:
        was_required = any(other.approver == step.approver for other in get_policy_steps(self.proposal))
        return was_required and step.name not in self.previous_steps

    def _get_previous_reasons(self, step: Step) -> list[Reason]:
        return [reason for reason in self.proposal.reasons if reason.get("step") == step.name]
