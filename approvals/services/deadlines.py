"""Apply deadlines, reminders and undo windows. A timeout never approves a review."""

import logging
import uuid
from collections.abc import Iterable
from datetime import datetime, timedelta

from django.db import OperationalError, models
from django.utils import timezone

from approvals import permissions
from approvals.models import Proposal, State, Step
from approvals.policy import versions
from approvals.services import notifications, persistence, resolution, routing
from approvals.services.persistence import DEADLINE_ACTOR, POLICY_ACTOR, build_routing_facts, save_proposal
from audit.log import Actor
from common.db.statements import Param, PreparedQuery

logger = logging.getLogger(__name__)

MAX_DUE_PROPOSALS = 2000
ERROR_RETRY_DELAY = timedelta(minutes=1)
MIN_DELIVERY_CHECK_INTERVAL = timedelta(minutes=1)
_DUE_PROPOSALS = Proposal.objects.filter(wake_at__lte=Param("now", models.DateTimeField))
_DUE_QUERY = PreparedQuery(lambda: _DUE_PROPOSALS.order_by("wake_at").values_list("id")[:MAX_DUE_PROPOSALS])


def get_due_proposal_ids(limit: int = MAX_DUE_PROPOSALS) -> list[uuid.UUID]:
    return [proposal_id for (proposal_id,) in _DUE_QUERY.fetch_rows(now=timezone.now())[:limit]]


def process_deadlines(proposal_ids: Iterable[uuid.UUID | str]) -> None:
    """Handle each proposal of `proposal_ids` that is due. Idempotent: `wake_at` is checked again under the row lock."""
    for proposal_id in proposal_ids:
        try:
            persistence.update_proposals([proposal_id], _handle_wake_up)
        except OperationalError:
            raise
        except Exception:
            # An error in one proposal must not block the later deadlines.
            logger.exception("Could not process the deadline of proposal %s", proposal_id)
            Proposal.objects.filter(id=proposal_id).update(wake_at=timezone.now() + ERROR_RETRY_DELAY)


def _handle_wake_up(proposal: Proposal) -> None:
    if not proposal.wake_at or proposal.wake_at > timezone.now():
        return
    if is_overdue(proposal):
        apply_deadline(proposal)
    elif _is_unconfirmed_hold(proposal):
        _check_hold_delivery(proposal)
    elif proposal.state == State.PENDING:
        proposal.wake_at = proposal.due_at
        save_proposal(proposal, "reminded", actor=DEADLINE_ACTOR)
    else:
        proposal.wake_at = proposal.due_at
        proposal.save_changed_fields()
        _reroute_resolution(proposal)


def is_overdue(proposal: Proposal) -> bool:
    return proposal.due_at is not None and proposal.due_at <= timezone.now()


def apply_deadline(proposal: Proposal) -> None:
    """Escalate, expire, release or mark as unknown `proposal`, which must be locked and overdue."""
    policy = versions.get_current_version().policy
    match proposal.state:
        case State.PENDING:
            step = routing.get_current_step(proposal)
            # If the agent has not responded to a request for changes, escalating would bypass whoever objected.
            if step and not proposal.awaits_agent and routing.escalate_step(proposal, policy, step, "time"):
                # The next queue gets the full timeout from now, however late this runs.
                routing.advance_proposal(proposal, policy, reset_deadline=True)
                facts = {**build_routing_facts(proposal), "left": step.queue}
                save_proposal(proposal, "escalated", actor=DEADLINE_ACTOR, facts=facts)
            else:
                proposal.expire()
                facts = {"queue": proposal.queue_id}
                save_proposal(proposal, "expired", actor=DEADLINE_ACTOR, decision="expire", facts=facts)
        case State.HELD:
            routing.approve_proposal(proposal, policy.get_action(proposal.action), policy.calendar)
            save_proposal(proposal, "released", actor=DEADLINE_ACTOR, decision="release")
        case State.APPROVED:
            proposal.expire()
            save_proposal(proposal, "lapsed", actor=DEADLINE_ACTOR, decision="lapse")
        case State.EXECUTING:
            proposal.mark_unknown()
            save_proposal(proposal, "unknown", actor=DEADLINE_ACTOR)


def start_undo_window(proposal_ids: Iterable[uuid.UUID | str]) -> None:
    """Start the undo window of each hold. Call this when the delivery of its notification is confirmed."""
    persistence.update_proposals(proposal_ids, _start_window, _is_unconfirmed_hold)


def review_unconfirmed_holds(proposal_ids: Iterable[uuid.UUID | str]) -> None:
    """Send each hold whose undo window has not started to review."""
    persistence.update_proposals(proposal_ids, _review_hold, _is_unconfirmed_hold)


def announce_hold(proposal: Proposal) -> None:
    """Queue the notification of a new hold. Without mail or chat, its only notification is the deciders' inbox."""
    if notifications.enqueue_notification(kind="held", proposal=proposal):
        _schedule_delivery_check(proposal)
    else:
        _start_window(proposal, POLICY_ACTOR)


def _is_unconfirmed_hold(proposal: Proposal) -> bool:
    return proposal.state == State.HELD and proposal.due_at is None


def _compute_hold_end(proposal: Proposal) -> datetime:
    """Return when the undo window of `proposal` would end if it started now: the latest end of its matching rules."""
    now, calendar = timezone.now(), versions.get_current_version().policy.calendar
    action = versions.get_version(proposal.policy_version).policy.get_action(proposal.action)
    durations = [rule.hold_for for rule in action.rules if rule.hold_for and rule.name in proposal.rules]
    return max(calendar.compute_deadline(now, duration) for duration in durations)


def _start_window(proposal: Proposal, actor: Actor = DEADLINE_ACTOR) -> None:
    """Start the undo window of `proposal`, or send it to review if no user is allowed to stop it."""
    if permissions.has_enough_deciders(1, proposal.queue_id, proposal, routing.get_current_action(proposal)):
        proposal.due_at = proposal.wake_at = _compute_hold_end(proposal)
        save_proposal(proposal, "window_started", actor=actor, facts={"due_at": proposal.due_at})
    else:
        _review_hold(proposal, actor)


def _get_delivery_deadline(proposal: Proposal) -> datetime:
    policy = versions.get_current_version().policy
    return policy.calendar.compute_deadline(proposal.created_at, policy.get_action(proposal.action).timeout)


def _schedule_delivery_check(proposal: Proposal) -> None:
    next_check = max(_compute_hold_end(proposal), timezone.now() + MIN_DELIVERY_CHECK_INTERVAL)
    proposal.wake_at = min(next_check, _get_delivery_deadline(proposal))
    proposal.save_changed_fields()


def _check_hold_delivery(proposal: Proposal) -> None:
    """Keep waiting while a notification is still being attempted, up to the action's timeout; else ask for a review."""
    unsent = proposal.notices.filter(models.Q(recipient=None) | models.Q(send_at__isnull=False), kind="held")
    if timezone.now() < _get_delivery_deadline(proposal) and unsent.exists():
        _schedule_delivery_check(proposal)
    else:
        _review_hold(proposal)


def _review_hold(proposal: Proposal, actor: Actor = DEADLINE_ACTOR) -> None:
    proposal.outcome, proposal.steps = "review", (Step(proposal.home_queue, proposal.home_queue, 1),)
    proposal.reasons = (*proposal.reasons, {"code": "hold_unconfirmed"})
    proposal.await_review()
    routing.advance_proposal(proposal, versions.get_current_version().policy, reset_deadline=True)
    save_proposal(proposal, "hold_unconfirmed", actor=actor, facts=build_routing_facts(proposal))


def reroute_resolutions() -> None:
    """Move each unknown outcome and alarm to the queue that can resolve it under the current policy and grants."""
    unresolved = Proposal.objects.filter(models.Q(state=State.UNKNOWN) | models.Q(alarm=True), inbox_rank=0)
    persistence.update_proposals(unresolved.list_ids(), _reroute_resolution)


def _reroute_resolution(proposal: Proposal) -> None:
    if resolution.needs_resolution(proposal):
        queue, obstacle = resolution.find_resolution_queue(proposal, versions.get_current_version().policy)
        if (queue, obstacle) != (proposal.queue_id, proposal.stuck):
            event = "stuck" if obstacle else "rerouted"
            save_proposal(proposal, event, actor=POLICY_ACTOR, facts={"queue": queue, "left": proposal.queue_id})
