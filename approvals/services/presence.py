"""Require a recent authentication for a write that can release an amount above a queue's `reauthenticate_above`.

Each `require_*` function returns the facts for the write's event, which are empty if no threshold applies. Without
`User.presence_proof` it raises PresenceRequiredError in the admin, and ForbiddenError through any other interface.
"""

import uuid
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from django.utils.translation import gettext as _

from agents.models import Agent, User
from approvals.models import UNDECIDED_STATES, Decision, Proposal, Step
from approvals.permissions import UserPermissions
from approvals.policy import versions
from approvals.policy.descriptions import describe_amounts
from approvals.policy.schema import Policy, QueuePolicy
from approvals.services import resolution, routing
from approvals.services.exchange_rates import get_proposal_rates
from approvals.services.locking import LockedProposal
from common.db.fields import parse_magnitude
from common.exceptions import ForbiddenError

# These release no money, and stopping a payment must not wait for an authenticator.
EXEMPT_DECISION_TYPES = ("reject", "answer", "request_changes")

Facts = dict[str, Any]


class PresenceRequiredError(Exception):
    """The user must reauthenticate and repeat the request.

    It is not a ServiceError, so it passes every view's error handling and reaches `PresenceMiddleware`.
    """

    def __init__(self, detail: str, proposal: Proposal | None = None) -> None:
        super().__init__(detail)
        self.detail, self.proposal = detail, proposal


def require_decision_presence(locked: LockedProposal, via: str, decision: Decision, step_name: str = "") -> Facts:
    """Check `decision`, made at the step `step_name`. An edit may count as a vote at another step, `decision.step`."""
    if decision.type in EXEMPT_DECISION_TYPES:
        return {}
    return _require_for_proposal(locked, via, _get_step_queues(locked.proposal, {step_name, decision.step}))


def require_hand_over_presence(locked: LockedProposal, via: str) -> Facts:
    return _require_for_proposal(locked, via, _get_current_step_queues(locked.proposal))


def require_resolution_presence(locked: LockedProposal, via: str) -> Facts:
    """Check a user's resolution against the queue of every step, and each queue that the resolution escalated to."""
    if isinstance(locked.caller, Agent):
        return {}
    proposal, policy = locked.proposal, locked.version.policy
    chain = policy.get_escalation_chain(resolution.get_last_queue(proposal, policy))
    resolution_queue, _obstacle = resolution.find_resolution_queue(proposal, policy)
    step_queues = _get_step_queues(proposal, {step.name for step in proposal.steps})
    return _require_for_proposal(locked, via, step_queues.union(chain[: chain.index(resolution_queue) + 1]))


def require_batch_presence(*, by: User, via: str, proposal_ids: Collection[uuid.UUID]) -> None:
    """Check the approval of all `proposal_ids` in advance, so that a reauthentication cannot interrupt the batch."""
    policy = versions.get_current_version().policy
    if by.presence_proof or not any(queue.reauthenticate_above for queue in policy.queues):
        return
    proposals = UserPermissions(by).get_visible_proposals().filter(id__in=proposal_ids, state__in=UNDECIDED_STATES)
    for proposal in proposals.defer("arguments_json", "checkpoint_json"):
        _require_proof(by, via, find_queue_requiring_presence(proposal, policy))


def find_queue_requiring_presence(proposal: Proposal, policy: Policy) -> QueuePolicy | None:
    """Return the queue whose threshold an approval at the current step of the stored `proposal` exceeds, or None."""
    return _find_exceeded_queue(proposal, policy, _get_current_step_queues(proposal))


def require_delegation_presence(*, by: User, via: str, absent: User) -> None:
    """Check a delegation by `absent`, which passes on authority for any amount in each of their queues."""
    holder = UserPermissions(absent)
    queue_names = holder.own_deciding_queues | holder.own_step_queues
    queues = _get_queues_with_threshold(versions.get_current_version().policy, queue_names)
    _require_proof(by, via, queues[0] if queues else None)


def _require_for_proposal(locked: LockedProposal, via: str, queue_names: set[str]) -> Facts:
    queue = _find_exceeded_queue(locked.proposal, locked.version.policy, queue_names)
    return _require_proof(locked.permissions.user, via, queue, locked.proposal)


def _require_proof(user: User, via: str, queue: QueuePolicy | None, proposal: Proposal | None = None) -> Facts:
    if not queue:
        return {}
    if proof := user.presence_proof:
        return {"presence": proof.method, "presence_at": proof.at}
    params = {"queue": queue.name, "threshold": describe_amounts(queue.reauthenticate_above or {})}
    if via == "admin":
        detail = _("The queue “%(queue)s” asks for this unless the amount is known to be at most %(threshold)s.")
        raise PresenceRequiredError(detail % params, proposal)
    detail = _(
        "The queue “%(queue)s” accepts an API key only for an amount known to be at most %(threshold)s. "
        "Do this in the admin, with a passkey, a code or your password."
    )
    raise ForbiddenError(detail % params, code="reauthentication_required")


def _find_exceeded_queue(proposal: Proposal, policy: Policy, queue_names: set[str]) -> QueuePolicy | None:
    """Return one of `queue_names` whose threshold `proposal` exceeds, or None."""
    for queue in _get_queues_with_threshold(policy, queue_names):
        rates, threshold = get_proposal_rates(proposal, policy), queue.reauthenticate_above or {}
        if any(rates.exceeds_limit(amount, currency, threshold) for amount, currency in _get_amounts(proposal, policy)):
            return queue
    return None


def _get_queues_with_threshold(policy: Policy, queue_names: set[str]) -> list[QueuePolicy]:
    return [queue for queue in policy.queues if queue.reauthenticate_above and queue.name in queue_names]


def _get_amounts(proposal: Proposal, policy: Policy) -> list[tuple[Decimal | None, str]]:
    """Return (amount, currency) before and after any unsaved edit, or nothing if `proposal` moves no money.

    An unclassified action may move money, so its amount counts as unreadable.
    """
    action = policy.get_action(proposal.action)
    stored_amount = parse_magnitude(proposal.get_stored_value("magnitude"))
    if action.amount or stored_amount is not None:
        return [(stored_amount, proposal.get_stored_value("currency")), (proposal.routed_amount, proposal.currency)]
    if proposal.compensates:
        return _get_amounts(proposal.compensates, policy)
    return [] if action.risk or proposal.is_question else [(None, "")]


def _get_current_step_queues(proposal: Proposal) -> set[str]:
    step = routing.get_current_step(proposal)
    return _get_step_queues(proposal, {step.name} if step else set())


def _get_step_queues(proposal: Proposal, step_names: set[str]) -> set[str]:
    """Return the queue in which `proposal` waited, and every queue that the steps `step_names` have been in."""
    stored_steps: Any = proposal.get_stored_value("steps")  # An unsaved edit may have replaced them.
    steps: list[Step] = [step for step in (*stored_steps, *proposal.steps) if step.name in step_names]
    queue_names = {str(proposal.get_stored_value("queue_id"))}.union(*((step.name, step.queue) for step in steps))
    if any(step.name != step.queue for step in steps):
        stored_reasons: Any = proposal.get_stored_value("reasons")
        queue_names.update(reason["left"] for reason in (*stored_reasons, *proposal.reasons) if "left" in reason)
    return queue_names
