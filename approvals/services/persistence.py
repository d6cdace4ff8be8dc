"""Lock a proposal at the start of a write, and save it with its event, notifications and resumption at the end."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from django.db import connection, models, transaction
from django.db.models import F, Subquery
from django.utils import timezone

from agents import outbox
from approvals.counterparties import accounts, lines
from approvals.models import (
    NOT_LIVE_STATES,
    OPEN_STATES,
    UNDECIDED_STATES,
    Decision,
    PolicyVersion,
    Proposal,
    Revision,
    State,
)
from approvals.policy import versions
from approvals.serializers import serialize_proposal
from approvals.services import change_proposals, notifications, resolution, step_grants, unknown_outcomes
from audit.log import Actor, record_event
from audit.models import Event
from common.db import signals
from common.db.statements import Param, PreparedQuery, batch_writes, insert_row, update_row
from sayso import exactjson

POLICY_ACTOR = Actor("policy", "policy", "api")
DEADLINE_ACTOR = Actor("deadline", "deadline", "job")

_LOCK_ANNOTATIONS: dict[str, Any] = {
    "owner_id": F("agent__owner_id"),
    "latest_policy_number": Subquery(PolicyVersion.objects.order_by("-number").values("number")[:1]),
    "latest_policy_digest": Subquery(PolicyVersion.objects.order_by("-number").values("digest")[:1]),
}
_LOCK_QUERY = PreparedQuery(
    lambda: (
        Proposal.objects.filter(id=Param("id", models.UUIDField))
        .annotate(**_LOCK_ANNOTATIONS)
        .select_for_update(of=["self"], no_key=connection.features.has_select_for_no_key_update)
    )
)
_VOID_VOTE_FIELDS: list[Any] = [Decision._meta.get_field(name) for name in ("void", "makes")]
_TRACKED_FIELDS = ("state", "queue_id", "revision", "stuck", "alarm", "steps", "assignee")
_STATES_WITHOUT_RESUMPTION = (*UNDECIDED_STATES, State.EXECUTING, State.ROLLED_BACK)


def lock_proposal(proposal_id: uuid.UUID | str) -> Proposal | None:
    versions.block_publication()
    return _LOCK_QUERY.fetch_first(id=proposal_id)


def update_proposals(
    proposal_ids: Iterable[uuid.UUID | str],
    update: Callable[[Proposal], None],
    condition: Callable[[Proposal], bool] = bool,
) -> None:
    """Lock each proposal in a transaction of its own, and call `update` on it if it then meets `condition`."""
    for proposal_id in proposal_ids:
        with transaction.atomic():
            if (proposal := lock_proposal(proposal_id)) and condition(proposal):
                update(proposal)


def save_proposal(
    proposal: Proposal,
    event: str,
    *,
    actor: Actor,
    decision: str = "",
    decision_row: Decision | None = None,
    revision: Revision | None = None,
    facts: Mapping[str, Any] | None = None,
    body: Mapping[str, Any] | None = None,
    skip_resumption: bool = False,
) -> None:
    """Save `proposal`, insert `decision_row` and `revision`, and record the event `proposal.<event>`.

    Set `skip_resumption` if the response to this request already gives the agent the outcome.
    """
    if proposal.is_configuration_change:
        change_proposals.prepare_change_write(proposal, event)
    previous = {name: proposal.get_stored_value(name) for name in _TRACKED_FIELDS}
    is_new = proposal._state.adding
    event_name, has_new_state = f"proposal.{event}", proposal.state != previous["state"]
    has_new_request = event == "changes_requested"
    _update_derived_fields(proposal)
    if decision_row:
        proposal.decision_count = len(proposal.cached_decisions)
    facts = {"revision": proposal.revision, "policy_version": proposal.policy_version, **(facts or {})}
    if decision:
        facts.setdefault("final", proposal.state not in UNDECIDED_STATES)
        facts["edited"], facts["proposed_amount"] = proposal.edited, proposal.proposed_amount
    if decision and proposal.flags:
        facts.setdefault("flags", proposal.flag_names)
    stored_flag_names = {flag.name for flag in proposal.get_stored_value("flags") or ()}
    if new_flag_names := [name for name in proposal.flag_names if name not in stored_flag_names]:
        facts["new_flags"] = new_flag_names
    if proposal.compensates_id:  # In a bundle, any single event must distinguish a refund from a payment.
        facts["compensates"] = proposal.compensates_id
    if proposal.exchange_rate:
        facts["exchange_rate"] = proposal.exchange_rate
    if proposal.newly_voided_votes:
        facts["voids"] = [vote.event for vote in proposal.newly_voided_votes]
    if proposal.state == State.PENDING:
        facts["waits_in"] = proposal.queue_id
        if proposal.assignee:
            facts["assignee"] = proposal.assignee
        if proposal.stuck:
            facts["stuck"] = proposal.stuck
    body = None if proposal.erased_at else body
    with batch_writes():
        proposal.save_changed_fields()
        for vote in proposal.newly_voided_votes:
            update_row(vote, _VOID_VOTE_FIELDS)
        if revision:
            insert_row(revision)
        event_row = record_proposal_event(event_name, proposal, actor=actor, facts=facts, body=body, decision=decision)
        # Commits that NOTIFY are serialized, so only the end of a wait is signalled. The watcher's poll finds the rest.
        if has_new_request or (has_new_state and (previous["state"] in UNDECIDED_STATES or proposal.is_reserved)):
            signals.signal_change(f"proposal:{proposal.id}")
    proposal.newly_voided_votes = ()
    if decision_row:
        decision_row.event = event_row.pk
        if decision_row._state.adding:
            insert_row(decision_row)
        else:
            decision_row.save(update_fields=["event", "comment"])
    if proposal.unsaved_lines is not None:
        lines.save_lines(proposal, is_new=is_new, keep_missing=proposal.revision == previous["revision"])
    elif {proposal.state, previous["state"]} & set(NOT_LIVE_STATES) or bool(previous["steps"]) != bool(proposal.steps):
        lines.update_line_status(proposal)
    if has_new_state:
        accounts.track_accounts(proposal, previous["state"], actor)
    if step_grants.update_step_grants(proposal, previous["steps"] or (), previous["assignee"]):
        assignment = {"revision": proposal.revision, "assignee": proposal.assignee, "queue": proposal.queue_id}
        if added_step := proposal.current_added_step:
            assignment["added_by"] = added_step.added_by
        record_proposal_event("proposal.assigned", proposal, actor=POLICY_ACTOR, facts=assignment)
    _track_unknown_outcome(proposal, previous["state"], facts.get("outcome"))
    for kind in _get_notification_kinds(proposal, previous, event):
        notifications.enqueue_notification(kind=kind, proposal=proposal)
    if (has_new_state or has_new_request) and proposal.resume:
        _update_resumptions(proposal, previous["state"], skip_resumption=skip_resumption)


def record_proposal_event(name: str, proposal: Proposal, **options: Any) -> Event:
    """Call `record_event` with `options` and the columns that describe `proposal`."""
    options.update(subject=str(proposal.id), agent=proposal.agent_id, action=proposal.action, state=str(proposal.state))
    return record_event(name, amount=proposal.amount, currency=proposal.currency, **options)


def build_routing_facts(proposal: Proposal) -> dict[str, Any]:
    """Return the result of policy evaluation, for the event of a write that evaluated `proposal`."""
    return {
        "outcome": proposal.outcome,
        "rules": proposal.rules,
        "flags": proposal.flag_names,
        "steps": proposal.steps,
        "queue": proposal.queue_id,
    }


def build_decision_body(proposal: Proposal, comment: str) -> dict[str, Any]:
    reviewed_values = {name: getattr(proposal, name) for name in ("summary", "digest", "flags", "reasons")}
    return {"comment": comment, "shown": reviewed_values}


def build_revision_body(proposal: Proposal) -> dict[str, Any]:
    return {
        "arguments": exactjson.Raw(proposal.arguments_json),
        "digest": proposal.digest,
        "summary": proposal.summary,
        "counterparty": proposal.counterparty,
        "attachments": proposal.attachments,
        "reasons": proposal.reasons,
    }


def _update_derived_fields(proposal: Proposal) -> None:
    proposal.changed_at = timezone.now()
    if proposal.state not in OPEN_STATES or proposal.state == State.UNKNOWN:
        proposal.due_at = proposal.wake_at = None
    if proposal.state != State.PENDING:
        proposal.stuck, proposal.awaits_agent = "", False
    if not proposal.is_awaiting_user:
        proposal.assignee = None
    if resolution.needs_resolution(proposal):
        proposal.inbox_rank = 0
        policy = versions.get_current_version().policy
        proposal.queue_id, proposal.stuck = resolution.find_resolution_queue(proposal, policy)
    elif proposal.is_awaiting_user:
        proposal.inbox_rank = proposal.compute_inbox_rank()
    else:
        proposal.inbox_rank = None


def _track_unknown_outcome(proposal: Proposal, previous_state: object, reported_outcome: str | None) -> None:
    new_state = proposal.state if proposal.state != previous_state else None
    if State.UNKNOWN in (new_state, reported_outcome):  # A late receipt can report it without changing the state.
        unknown_outcomes.record_unknown_outcome(proposal)
    elif new_state in (State.SUCCEEDED, State.TAKEN_OVER) and any(flag.name == "duplicate" for flag in proposal.flags):
        unknown_outcomes.expire_repeated_keys(proposal)


def _get_notification_kinds(proposal: Proposal, previous: dict[str, object], event: str) -> list[str]:
    has_new_state = proposal.state != previous["state"]
    is_rerouted = proposal.queue_id != previous["queue_id"] or proposal.revision != previous["revision"]
    is_rerouted |= proposal.state == State.PENDING and proposal.assignee != previous["assignee"]
    review_kind = {"escalated": "escalation", "approver_added": "approver_added"}.get(event, "new")
    conditions = {
        review_kind: proposal.state == State.PENDING and (has_new_state or is_rerouted),
        "stuck": proposal.stuck and (proposal.stuck != previous["stuck"] or is_rerouted),
        "notify": event == "created" and proposal.outcome == "notify",
        "unknown": (has_new_state or event == "rerouted") and proposal.state == State.UNKNOWN,
        "alarm": proposal.alarm and (not previous["alarm"] or event == "rerouted"),
        "reminder": event == "reminded",
        "lapsed": event == "lapsed",
        "handed_over": event == "handed_over",
    }
    return [kind for kind, is_required in conditions.items() if is_required]


def _update_resumptions(proposal: Proposal, previous_state: object, *, skip_resumption: bool) -> None:
    if (proposal.state not in _STATES_WITHOUT_RESUMPTION or proposal.awaits_agent) and not skip_resumption:
        outbox.enqueue_resumption(
            agent_name=proposal.agent_id,
            subject=str(proposal.id),
            type="proposal.changes_requested" if proposal.awaits_agent else f"proposal.{proposal.state}",
            payload_json=exactjson.dumps(serialize_proposal(proposal, for_agent=True)),
            until_settled=proposal.state == State.APPROVED,
        )
    elif previous_state == State.APPROVED:
        outbox.settle_resumptions(subject=str(proposal.id))
