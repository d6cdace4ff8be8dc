"""Route a hypothetical payment through all its steps, with the functions that route a real one. Nothing is stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Any

from agents.models import Agent, User
from approvals import permissions
from approvals.models import CostCentre, Decision, Proposal, Step
from approvals.policy.durations import Timeout
from approvals.policy.evaluation import evaluate_action
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Action, Policy, PolicyOutcome, ReviewStep, Rule
from approvals.services import approvers, presence, routing
from common.db.fields import compute_magnitude

# No stored user has a negative id.
_REQUESTER_ID, _MANAGER_ID, _OWNER_ID, _FIRST_PLACEHOLDER_VOTER_ID = -1, -2, -3, -4


@dataclass(frozen=True)
class RouteStep:
    approver: str  # A key of APPROVER_LABELS, or "" if the deciders of `queue` vote.
    queue: str  # After any escalation.
    quorum: int
    requires_presence: bool
    obstacle: str  # The value of `Proposal.stuck` at this step.


@dataclass(frozen=True)
class PaymentRoute:
    outcome: PolicyOutcome
    steps: tuple[RouteStep, ...] = ()
    hold_for: Timeout | None = None


def is_decided_by_amount(rule: Rule) -> bool:
    """Return whether the amount alone determines if `rule` matches a payment that has no earlier one in its period."""
    return all(condition.field in ("amount", "total", "count") for condition in rule.when)


class _PlaceholderDirectory(approvers.Directory):
    """A directory in which the requester's manager and the cost centre's owner are two users who may decide."""

    def __init__(self) -> None:
        self.get_user = self._build_user  # type: ignore[assignment]
        self.find_cost_centre = lambda code: CostCentre(code=code, owner_id=_OWNER_ID)  # type: ignore[assignment]

    def _build_user(self, user_id: int) -> User:
        return User(id=user_id, username=str(user_id), manager_id=_MANAGER_ID if user_id == _REQUESTER_ID else None)


class PaymentRouter:
    """Routes a payment that has no flag and no earlier one in its period, under the rules that its amount decides."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.rates = policy, policy.get_rates()

    @cached_property
    def decider_ids_by_queue(self) -> dict[str, set[int]]:
        return permissions.get_decider_ids_by_queue()

    def route_payment(self, action: Action, amount: Decimal, currency: str) -> PaymentRoute:
        shares = {condition.per: {"own": amount} for condition in action.conditions if condition.per}
        facts = PolicyFacts(
            {}, amount=amount, currency=currency, rates=self.rates, shares=shares, counterparty=("any",)
        )
        rules = tuple(filter(is_decided_by_amount, action.rules))
        evaluation = evaluate_action(action.model_copy(update={"rules": rules}), facts)
        if evaluation.outcome != "review":
            hold_for = evaluation.hold_for if evaluation.outcome == "hold" else None
            return PaymentRoute(evaluation.outcome, hold_for=hold_for)
        proposal = _build_proposal(action, amount, currency)
        return PaymentRoute("review", tuple(self._iter_steps(proposal, evaluation.steps)))

    def _iter_steps(self, proposal: Proposal, steps: tuple[ReviewStep, ...]) -> Iterator[RouteStep]:
        """Yield each step as it is when it begins, then add its votes to `proposal`."""
        proposal.steps = routing.build_route(proposal, self.policy, steps, directory=_PlaceholderDirectory()).steps
        placeholder_ids = count(_FIRST_PLACEHOLDER_VOTER_ID, -1)
        for index in range(len(proposal.steps)):
            routing.advance_proposal(proposal, self.policy)
            step = proposal.steps[index]
            requires_presence = bool(presence.find_queue_requiring_presence(_copy_as_stored(proposal), self.policy))
            yield RouteStep(step.approver, step.queue, step.quorum, requires_presence, proposal.stuck)
            voter_ids = [] if step.assignee else self._select_voter_ids(proposal, step, proposal.steps[index + 1 :])
            voter_ids += [next(placeholder_ids) for _ in range(step.quorum - len(voter_ids))]
            proposal.cached_decisions += [Decision(step=step.name, by_id=voter_id) for voter_id in voter_ids]

    def _select_voter_ids(self, proposal: Proposal, step: Step, later_steps: tuple[Step, ...]) -> list[int]:
        """Return up to a quorum of the deciders of `step`, preferring those whom `later_steps` can best spare."""
        voted_ids = permissions.get_voter_ids(proposal)
        later_queues = [
            queue
            for later in later_steps
            if not later.assignee
            for queue in self.policy.get_escalation_chain(later.queue)
        ]
        later_decider_ids = [self.decider_ids_by_queue[queue] - voted_ids for queue in later_queues]

        def compute_scarcity(user_id: int) -> tuple[float, int]:
            return sum(1 / len(user_ids) for user_ids in later_decider_ids if user_id in user_ids), user_id

        return sorted(self.decider_ids_by_queue[step.queue] - voted_ids, key=compute_scarcity)[: step.quorum]


def _build_proposal(action: Action, amount: Decimal, currency: str) -> Proposal:
    proposal = Proposal(
        agent=Agent(),
        action=action.name,
        amount=amount,
        currency=currency,
        magnitude=compute_magnitude(amount),
        requester_id=_REQUESTER_ID,
        home_queue=action.queue,
    )
    arguments: Any = "placeholder" if action.cost_centre else {}
    for key in reversed(action.cost_centre.split(".") if action.cost_centre else ()):
        arguments = {key: arguments}
    proposal.arguments, proposal.cached_decisions = arguments, []
    return proposal


def _copy_as_stored(proposal: Proposal) -> Proposal:
    """Return `proposal` as if it had been saved and loaded, since the presence check reads its stored values."""
    attnames = [field.attname for field in Proposal._meta.concrete_fields]
    stored = Proposal.from_db(None, attnames, [getattr(proposal, attname) for attname in attnames])
    stored.cached_decisions = proposal.cached_decisions
    return stored
