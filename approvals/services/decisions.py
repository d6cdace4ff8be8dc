"""Record a user's decision: approve, edit, reject, answer, take over, give back or request changes."""

import uuid
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.models import User
from approvals.models import Decision, Proposal, State
from approvals.permissions import DecisionAuthority, UserPermissions, get_voter_ids
from approvals.policy import versions
from approvals.policy.decision_types import DECISION_TYPES, HOLD_DECISION_TYPES, get_permitted_decision_types
from approvals.policy.values import MISSING
from approvals.services import change_requests, edits, locking, presence, revisions, rollback, routing
from approvals.services.attachments import link_answer_attachments
from approvals.services.change_proposals import require_individual_approval
from approvals.services.locking import LockedProposal, lock_proposal_for_caller
from approvals.services.match_keys import MatchKeys
from approvals.services.persistence import build_decision_body, build_revision_body, build_routing_facts, save_proposal
from approvals.services.revalidation import revalidate_locked_proposal
from audit.log import Actor
from common.exceptions import ConflictError, ForbiddenError, InvalidInputError, ServiceError
from sayso import exactjson


def decide_proposal(
    *,
    by: User,
    via: str = "api",
    proposal_id: uuid.UUID | str,
    type: str,
    revision: int,
    comment: str = "",
    arguments: Any = MISSING,
    result: object = MISSING,
    in_batch: bool = False,
) -> Proposal:
    with lock_proposal_for_caller(by, proposal_id) as locked:
        proposal, comment = locked.proposal, comment.strip()
        _validate_input(type, comment, arguments, result, in_batch)
        # Once the reservation has timed out to `unknown`, only a result can still end it.
        transition = proposal.give_back if result is MISSING else proposal.take_over
        if type in ("take_over", "give_back") and proposal.reserved_by_id == by.pk and can_proceed(transition):
            locking.require_revision(proposal, revision)
            _end_reservation(locked, by.as_actor(via), type, result, comment)
            return proposal
        locking.require_transition(proposal, proposal.approve)
        locking.require_revision(proposal, revision)
        authority = authorize_decision(locked, type)
        if in_batch and type == "approve":
            require_individual_approval(proposal)
        if proposal.is_flagged and type in ("approve", "edit", "take_over"):
            _require_individual_review(proposal, comment, in_batch)
        if type == "take_over" and not revalidate_locked_proposal(locked):
            return proposal  # `deferred_error` is raised after the result of the revalidation is committed.
        decision = _build_decision(proposal, authority, type, comment)
        _apply_decision(locked, authority, by.as_actor(via), decision, arguments if type == "edit" else result)
    return proposal


def _validate_input(type: str, comment: str, arguments: object, result: object, in_batch: bool) -> None:
    if type not in (("approve", "reject") if in_batch else DECISION_TYPES):
        raise InvalidInputError(_("“%s” is not a decision that can be made here.") % type, field="type")
    if (type == "edit") != (arguments is not MISSING):
        detail = _("An edit needs the new arguments, and no other decision takes them.")
        raise InvalidInputError(detail, field="arguments")
    if (type == "answer" and result is MISSING) or (type not in ("answer", "take_over") and result is not MISSING):
        raise InvalidInputError(_("An answer needs a result; only an answer or a take-over takes one."), field="result")
    if type == "reject" and not comment:
        raise InvalidInputError(_("Say why you reject it. The agent is told."), field="comment")
    if type == "request_changes" and not comment:
        raise InvalidInputError(_("Say what the agent should change or explain."), field="comment")


def _require_individual_review(proposal: Proposal, comment: str, in_batch: bool) -> None:
    if in_batch:
        raise ConflictError(_("It is flagged, so it must be approved on its own."), code="flagged", proposal=proposal)
    if not comment:
        raise InvalidInputError(_("It is flagged. Say in a comment why it should go ahead."), field="comment")


def authorize_decision(locked: LockedProposal, type: str) -> DecisionAuthority:
    """Return the caller's authority for a decision of `type`, or raise. This also selects the admin's buttons."""
    proposal = locked.proposal
    voter_ids, is_vote = get_voter_ids(proposal), type in ("approve", "take_over")
    if is_vote and locked.permissions.user.pk in voter_ids:
        raise ConflictError(_("Your approval is already counted."), code="already_voted", proposal=proposal)
    authority = locked.permissions.require_decision_authority(proposal, locked.action)
    if type == "give_back" or (proposal.state == State.HELD and type not in HOLD_DECISION_TYPES):
        raise locking.build_wrong_state_error(proposal)
    if type == "request_changes" and proposal.awaits_agent:
        detail = _("%s has already requested changes, and the agent has not responded yet.")
        raise ConflictError(detail % proposal.change_requests[-1].by_name, code="already_requested", proposal=proposal)
    if type not in get_permitted_decision_types(proposal, locked.action):
        raise ForbiddenError(_("This proposal does not allow that kind of decision."), code="not_allowed", field="type")
    if is_vote and authority.user_ids & voter_ids:
        detail = _("You stand in for %s, whose approval is already counted.") % authority.principal
        raise ConflictError(detail, code="already_voted", proposal=proposal)
    step = routing.get_current_step(proposal)
    if is_vote and step and routing.exceeds_authority(proposal, locked.version.policy, step):
        raise ForbiddenError(_("It is over the limit of the queue “%s”.") % step.queue, code="over_limit")
    if type == "take_over" and not _is_final_vote(proposal):
        raise ForbiddenError(_("Only someone who could give the last approval can take over."), code="not_allowed")
    return authority


def _is_final_vote(proposal: Proposal) -> bool:
    return sum(routing.count_missing_votes(proposal, step) for step in proposal.steps) <= 1


def _apply_decision(
    locked: LockedProposal, authority: DecisionAuthority, actor: Actor, decision: Decision, value: Any
) -> None:
    """Apply and save an authorized `decision`. `value` is an edit's arguments, or else the result (or MISSING)."""
    proposal, action, step = locked.proposal, locked.action, routing.get_current_step(locked.proposal)
    step_name = step.name if step else ""
    facts = {**locking.build_authority_facts(authority), **_build_decision_facts(proposal), "step": step_name}
    facts |= presence.require_decision_presence(locked, actor.via, decision, step_name)
    if step and step.added_by:
        facts["added_by"] = step.added_by
    if decision.type == "request_changes":
        change_requests.open_change_request(locked, decision, actor, facts)
        return
    change_requests.close_superseded_request(proposal, decision)
    body = build_decision_body(proposal, decision.comment)
    save = partial(save_proposal, proposal, actor=actor, decision=decision.type, decision_row=decision, body=body)
    proposal.comment = decision.comment or proposal.comment
    if decision.type != "edit":
        proposal.cached_decisions.append(decision)
    match decision.type:
        case "approve":
            if step:
                decision.step = step_name
                routing.advance_proposal(proposal, locked.version.policy)
            else:
                routing.approve_proposal(proposal, action)  # The early release of a hold.
            save("approved" if proposal.state == State.APPROVED else "voted", facts=facts)
        case "edit":
            changed_paths, agent_arguments = edits.apply_edit(locked, authority, decision, value)
            facts |= presence.require_decision_presence(locked, actor.via, decision, step_name)  # The new amount.
            MatchKeys.from_proposal(proposal, action, agent_arguments).record_edit()
            facts = {**build_routing_facts(proposal), **facts, "step": decision.step}
            facts.update(changed=changed_paths, maker=decision.makes, sensitive=action.sensitive)
            revision = revisions.build_revision(proposal, by_name=actor.name)
            save("edited", facts=facts, body=body | build_revision_body(proposal), revision=revision)
        case "reject":
            proposal.reject()
            MatchKeys.from_proposal(proposal, action).record_rejection()
            if proposal.edited:
                MatchKeys.from_proposal(proposal, action, revisions.get_agent_arguments(proposal)).record_rejection()
            save("rejected", facts=facts)
        case "answer":
            revisions.validate_against_schema(proposal.answer_schema, value, "result")
            link_answer_attachments(proposal, value)
            proposal.answer()
            proposal.result_json = exactjson.dumps(value)
            save("answered", facts=facts, body={**body, "result": value})
        case "take_over":
            decision.step = step_name
            proposal.reserve(authority.user)
            routing.set_deadline(proposal, action.timeout)
            save("reserved", facts=facts, decision="")  # It is logged as a decision once it has a result.
            _end_reservation(locked, actor, "take_over", value, decision.comment)


def _end_reservation(locked: LockedProposal, actor: Actor, type: str, result: object, comment: str) -> None:
    """Give back or complete a reservation. No permission is checked: what the user already did must be recorded."""
    proposal, decision = locked.proposal, locked.proposal.cached_decisions[-1]
    if type == "give_back":
        proposal.give_back()
        if proposal.reported_done:  # An earlier attempt's late receipt arrived while it was reserved.
            routing.void_votes(proposal, proposal.votes)
            proposal.succeed_late()
            save_proposal(proposal, "succeeded", actor=actor, body={"comment": comment})
            rollback.complete_rollback(proposal, actor)
            return
        routing.void_votes(proposal, [decision])
        routing.advance_proposal(proposal, versions.get_current_version().policy, reset_deadline=True)
        save_proposal(proposal, "given_back", actor=actor, body={"comment": comment})
    elif result is not MISSING:  # Without a result it stays reserved, as after a double click.
        proposal.take_over()
        proposal.result_json = exactjson.dumps(result)
        proposal.comment = decision.comment = comment or decision.comment
        facts = {**_build_decision_facts(proposal), "queue": decision.queue_name, "step": decision.step}
        facts |= presence.require_decision_presence(locked, actor.via, decision)
        if decision.on_behalf_of_name:
            facts["on_behalf_of"] = decision.on_behalf_of_name
        if decision.delegated_by:
            facts["delegated_by"] = decision.delegated_by
        body = {**build_decision_body(proposal, decision.comment), "result": result}
        save_proposal(
            proposal, "taken_over", actor=actor, decision="take_over", decision_row=decision, facts=facts, body=body
        )
        rollback.complete_rollback(proposal, actor)


def _build_decision(proposal: Proposal, authority: DecisionAuthority, type: str, comment: str) -> Decision:
    return Decision(
        proposal_id=proposal.id,
        type=type,
        revision=proposal.revision,
        by_id=authority.user.pk,
        by_name=authority.user.username,
        on_behalf_of_id=authority.on_behalf_of.pk if authority.on_behalf_of else None,
        on_behalf_of_name=authority.on_behalf_of.username if authority.on_behalf_of else "",
        delegated_by=authority.delegated_by,
        queue_name=authority.queue,
        comment=comment,
    )


def _build_decision_facts(proposal: Proposal) -> dict[str, Any]:
    return {"revision": proposal.revision, "waited": round((timezone.now() - proposal.created_at).total_seconds())}


@dataclass(frozen=True)
class DecisionOptions:
    types: set[str]
    unavailable_reason: str = ""  # Why the user cannot approve, answer or reject; empty if they can.
    on_behalf_of_name: str = ""
    is_final_vote: bool = False
    voter_ids: set[int] = field(default_factory=set)  # The users whose vote an approval would consume.
    delegated_by: str = ""


def get_decision_options(user: User, proposal: Proposal) -> DecisionOptions:
    """Return the decisions that `user` may make on `proposal` now."""
    if proposal.reserved_by_id == user.pk and can_proceed(proposal.give_back):
        return DecisionOptions({"take_over", "give_back"}, is_final_vote=True)
    if not can_proceed(proposal.approve):
        return DecisionOptions(set())
    locked = LockedProposal(proposal, UserPermissions(user))
    types, unavailable_reason, on_behalf_of_name, voter_ids, delegated_by = set(), "", "", set(), ""
    for type in sorted(get_permitted_decision_types(proposal, locked.action)):  # `approve` and `answer` come first.
        try:
            authority = authorize_decision(locked, type)
        except ServiceError as error:
            unavailable_reason = unavailable_reason or (error.detail if type in ("approve", "answer", "reject") else "")
        else:
            types.add(type)
            voter_ids, delegated_by = authority.user_ids, authority.delegated_by
            on_behalf_of_name = authority.on_behalf_of.username if authority.on_behalf_of else ""
    return DecisionOptions(
        types, unavailable_reason, on_behalf_of_name, _is_final_vote(proposal), voter_ids, delegated_by
    )


def preview_edit(*, by: User, proposal: Proposal, arguments: dict[str, Any]) -> edits.EditPreview:
    """Return the effect of editing `proposal` to `arguments`, by applying the edit to a copy that is not saved."""
    with lock_proposal_for_caller(by, proposal.id) as locked:
        copy = locked.proposal
        locking.require_transition(copy, copy.revise)
        locking.require_revision(copy, proposal.revision)
        authority = authorize_decision(locked, "edit")
        decision = _build_decision(copy, authority, "edit", "")
        edits.apply_edit(locked, authority, decision, arguments)
    return edits.EditPreview(
        arguments=copy.arguments,
        summary=copy.summary,
        steps=copy.steps,
        flags=copy.flags,
        counts_as_vote=bool(decision.step),
        makes_editor_maker=decision.makes,
        approves=copy.state == State.APPROVED,
    )
