"""Create a proposal for an action or a question, and revise it while it is pending."""

import uuid
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q
from msgspec.structs import replace

from agents.models import Agent
from approvals import digests, permissions, user_matching
from approvals.models import Attachment, Proposal, Queue, State
from approvals.policy import versions
from approvals.policy.schema import DEFAULT_QUEUE, Action
from approvals.services import change_requests, deadlines, declarations, rate_limits, revisions, routing
from approvals.services.attachments import get_attachments
from approvals.services.change_proposals import require_unreserved_action
from approvals.services.claims import claim_proposal, holds_claim, start_attempt
from approvals.services.locking import lock_proposal_for_caller, require_revision, require_transition
from approvals.services.persistence import build_revision_body, build_routing_facts, save_proposal
from audit.log import Actor
from common.db.statements import Param, PreparedQuery, fetch_joined_rows
from common.exceptions import ConflictError, InvalidInputError
from sayso import exactjson

_KEY_FILTER = Q(agent_id=Param("agent"), key=Param("key"))
_KEY_EXISTS_QUERY = PreparedQuery(lambda: Proposal.objects.filter(_KEY_FILTER).values_list("revision"))
_PROPOSAL_BY_KEY_QUERY = PreparedQuery(lambda: Proposal.objects.filter(_KEY_FILTER))


def submit_proposal(
    *,
    agent: Agent,
    key: str,
    action: str = "",
    arguments: dict[str, Any] | None = None,
    question: str = "",
    answer_schema: dict[str, Any] | None = None,
    queue: str = "",
    run: str | None = None,
    reason: str = "",
    confidence: Decimal | None = None,
    requested_by: str = "",
    priority: str = "normal",
    description: str = "",
    review: bool = False,
    allowed_decisions: Sequence[str] | None = None,
    accepts_changes: bool = False,
    attachments: Sequence[uuid.UUID | str] = (),
    labels: dict[str, str] | None = None,
    context: dict[str, Any] | None = None,
    checkpoint: dict[str, Any] | None = None,
    resume: bool | None = None,
    claimant: str = "",
    declare: dict[str, Any] | None = None,
) -> tuple[Proposal, bool]:
    """Return the proposal and whether it was created. A repeated `key` returns the existing proposal."""
    permissions.require_active_agent(agent)
    require_unreserved_action(action)
    _validate_action_or_question(action, arguments, question, answer_schema, queue)
    proposal = Proposal(
        agent=agent,
        key=key,
        run=run or None,
        action=action,
        question=question,
        answer_schema=answer_schema,
        home_queue=queue or DEFAULT_QUEUE,
        reason=reason,
        description=description,
        confidence=confidence,
        labels=labels,
        priority=priority,
        requested_by=requested_by.strip(),
        asked_review=review,
        allowed_decisions=None if allowed_decisions is None else tuple(allowed_decisions),
        accepts_changes=accepts_changes,
        checkpoint_json=None if checkpoint is None else exactjson.dumps(checkpoint),
        resume=bool(checkpoint or agent.webhook) if resume is None else resume,
    )
    revisions.set_arguments(proposal, arguments or {})
    proposal.first_key = digests.compute_content_key(proposal, proposal.arguments)
    if declare and action:
        declarations.declare_action_inline(agent=agent, action=action, declaration=declare)

    try:
        with transaction.atomic():
            versions.block_publication()
            key_query = _KEY_EXISTS_QUERY, {"agent": agent.name, "key": key}
            is_key_used, latest_version_row = fetch_joined_rows([key_query, (versions.LATEST_VERSION_QUERY, {})])
            if not is_key_used:
                version = versions.get_version_by_digest(*latest_version_row or ())
                _validate_arguments(version.policy.get_action(action), proposal.arguments)
                actor, files = agent.as_actor(), get_attachments(agent.name, attachments)
                create_proposal(proposal, version, actor=actor, files=files, context=context, claimant=claimant)
                return proposal, True
    except IntegrityError:
        if not _KEY_EXISTS_QUERY.fetch_rows(agent=agent.name, key=key):  # Else a concurrent request used the key.
            raise
    [existing] = _PROPOSAL_BY_KEY_QUERY.fetch_objects(agent=agent.name, key=key)
    return _handle_repeated_key(agent, existing, proposal, claimant), False


def create_proposal(
    proposal: Proposal,
    version: versions.VersionedPolicy,
    *,
    actor: Actor,
    files: Sequence[Attachment] = (),
    context: dict[str, Any] | None = None,
    claimant: str = "",
) -> None:
    """Evaluate and save a new `proposal`, in the caller's transaction."""
    proposal.current_policy = version.policy
    proposal.requester = proposal.requester or user_matching.identify_user(proposal.requested_by)
    if files:
        revisions.set_arguments(proposal, proposal.arguments, list(files))
    proposal.mark_if_under_restore_review(version.policy.get_action(proposal.action).risk)
    _evaluation, history = routing.evaluate_proposal(proposal, version)
    proposal.queue_id = proposal.home_queue
    if history.identical_rejection_id and not proposal.compensates_id:
        proposal.outcome, proposal.steps = "deny", ()
        proposal.reasons = ({"code": "same_rejection", "earlier": str(history.identical_rejection_id)},)
        proposal.comment = Proposal.objects.values_list("comment", flat=True).get(id=history.identical_rejection_id)
    if proposal.outcome in ("review", "hold") and not proposal.compensates_id:
        rate_limits.require_waiting_capacity(agent=proposal.agent)
    match proposal.outcome:
        case "deny":
            proposal.reject()
        case "review":
            proposal.await_review()
            routing.advance_proposal(proposal, version.policy, reset_deadline=True)
        case "hold":
            proposal.hold()
        case _:
            routing.approve_proposal(proposal, history.action, version.policy.calendar)

    context_json = exactjson.dumps(context) if context else None
    agent_field_names = ("question", "answer_schema", "reason", "description", "confidence", "labels")
    save_proposal(
        proposal,
        "created",
        actor=actor,
        decision="" if proposal.outcome == "review" else proposal.outcome,
        facts={
            **build_routing_facts(proposal),
            "key": proposal.key,
            "run": proposal.run,
            "requested_by": proposal.requested_by,
            "compensates": proposal.compensates_id,
            "sensitive": history.action.sensitive,
        },
        body={
            **build_revision_body(proposal),
            **{name: getattr(proposal, name) for name in agent_field_names},
            "context": exactjson.Raw(context_json or "null"),
        },
        revision=revisions.build_revision(proposal, context_json=context_json),
        skip_resumption=bool(claimant),
    )
    if files:
        proposal.files.add(*files)
    if proposal.state == State.HELD:
        deadlines.announce_hold(proposal)
    if claimant and proposal.state == State.APPROVED:
        start_attempt(proposal, history.action, claimant)


def _validate_arguments(action: Action, arguments: dict[str, Any]) -> None:
    revisions.validate_against_schema(action.json_schema, arguments, "arguments", sensitive=action.sensitive)


def _validate_action_or_question(
    action: str, arguments: object, question: str, answer_schema: dict[str, Any] | None, queue: str
) -> None:
    if bool(action) == bool(question.strip()):
        raise InvalidInputError("action: exactly one of `action` and `question` is required.", field="action")
    if action:
        if arguments is None:
            raise InvalidInputError("arguments: required with `action`; send {} if there are none.", field="arguments")
        if queue or answer_schema is not None:
            name = "queue" if queue else "answer_schema"
            raise InvalidInputError(f"{name}: allowed only with `question`. The policy routes an action.", field=name)
        return
    if arguments:
        raise InvalidInputError("arguments: not allowed with `question`. Use `description`.", field="arguments")
    if queue and not Queue.objects.filter(name=queue).exists():
        raise InvalidInputError(f"queue: the queue “{queue}” does not exist.", field="queue")
    declarations.require_valid_schema(answer_schema, "answer_schema")


def _is_same_call(existing: Proposal, repeat: Proposal) -> bool:
    """Return whether `repeat` has the first arguments of `existing` or, if that accepts changes, any revision's."""
    if existing.first_key == repeat.first_key:
        return True
    rows = existing.revisions.defer("context_json") if existing.accepts_changes and not existing.erased_at else ()
    return any(digests.compute_content_key(existing, row.arguments) == repeat.first_key for row in rows)


def _handle_repeated_key(agent: Agent, existing: Proposal, repeat: Proposal, claimant: str) -> Proposal:
    if not _is_same_call(existing, repeat):
        detail = f"key: “{existing.key}” was already used with a different `action` or `arguments`. Use a new key."
        raise ConflictError(detail, code="key_reused", field="key", proposal=existing)
    has_new_checkpoint = repeat.checkpoint_json not in (None, existing.checkpoint_json)
    if existing.is_awaiting_user and (has_new_checkpoint or (repeat.resume and not existing.resume)):
        # Under the lock, either the outcome is still to come and will be delivered, or the response shows it.
        with lock_proposal_for_caller(agent, existing.id) as locked:
            existing = locked.proposal
            if existing.is_awaiting_user:
                existing.checkpoint_json = repeat.checkpoint_json or existing.checkpoint_json
                existing.resume = existing.resume or repeat.resume
                save_proposal(existing, "checkpointed", actor=agent.as_actor())
    is_auto_approved = existing.state == State.APPROVED and existing.outcome in ("allow", "notify")
    if claimant and (is_auto_approved or holds_claim(existing, claimant)):
        try:
            return claim_proposal(agent=agent, proposal_id=existing.id, claimant=claimant)
        except ConflictError as error:
            return error.proposal
    return existing


def revise_proposal(
    *,
    agent: Agent,
    proposal_id: uuid.UUID | str,
    revision: int,
    arguments: dict[str, Any],
    attachments: Sequence[uuid.UUID | str] | None = None,
    comment: str = "",
    request: int | None = None,
) -> Proposal:
    """Replace the arguments of `revision`. This closes an open change request, with `comment` as the reply."""
    with lock_proposal_for_caller(agent, proposal_id) as locked:
        proposal = locked.proposal
        permissions.require_active_agent(agent)
        require_transition(proposal, proposal.revise)
        require_revision(proposal, revision)
        if request:
            change_requests.require_latest_request(proposal, request)
        if proposal.is_question or proposal.compensates_id:
            raise InvalidInputError("arguments: a question or a compensation cannot be revised.", field="arguments")
        _validate_arguments(locked.action, arguments)
        files = None if attachments is None else get_attachments(agent.name, attachments)
        revisions.start_revision(proposal, arguments, files)
        proposal.edited, proposal.comment = False, ""
        # An approver who let an earlier revision time out has not seen this one.
        proposal.steps = tuple(replace(step, overdue_assignee="") for step in proposal.steps)
        evaluation, _ = routing.evaluate_proposal(proposal, locked.version)
        if evaluation.outcome == "deny":
            proposal.reject()
        else:
            routing.advance_proposal(proposal, locked.version.policy)
        proposal.files.add(*files or ())
        facts, comment = {**build_routing_facts(proposal), "sensitive": locked.action.sensitive}, comment.strip()
        facts |= change_requests.record_revision(locked, comment)
        save_proposal(
            proposal,
            "revised",
            actor=agent.as_actor(),
            decision="deny" if evaluation.outcome == "deny" else "",
            facts=facts,
            body=build_revision_body(proposal) | ({"comment": comment} if comment else {}),
            revision=revisions.build_revision(proposal),
        )
    return proposal
