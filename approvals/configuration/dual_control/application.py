"""Apply an approved change once, or withdraw an open one."""

import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import transaction
from django.utils.translation import gettext as _
from pydantic import ValidationError

from agents.models import User
from approvals import permissions
from approvals.configuration.counterparties_snapshots import SNAPSHOT_SECTION, collect_name_keys, snapshot_records
from approvals.configuration.dual_control.classification import select_changed_entries
from approvals.configuration.dual_control.execution import execute_operation
from approvals.configuration.dual_control.operations import OPERATIONS
from approvals.configuration.dump import dump_sections
from approvals.models import ConfigurationChange, Proposal, State
from approvals.policy import versions
from approvals.services import deadlines, routing
from approvals.services.locking import build_wrong_state_error, lock_proposal_for_caller, require_transition
from approvals.services.persistence import POLICY_ACTOR, lock_proposal, save_proposal, update_proposals
from audit.log import Actor
from common.built_ins import CHANGE_QUEUE
from common.exceptions import ConflictError, ForbiddenError, ServiceError
from sayso import exactjson


def handle_change_approved(*, proposal: Proposal, **_kwargs: object) -> None:
    """Apply `proposal`, unless its author must collect a secret. Receives `change_approved`."""
    operation = OPERATIONS.get(proposal.change.operation)
    if not (operation and operation.returns_secret):
        with suppress(ConflictError):  # The proposal's state and result report it.
            _apply_change(proposal.id)
        proposal.refresh_from_db()


def complete_change(*, by: User, proposal_id: uuid.UUID | str) -> Any:
    """Apply the approved change of the author `by`, and return its result. Raise ConflictError if it is not applied."""
    with lock_proposal_for_caller(by, proposal_id) as locked:
        _require_author(by, locked.proposal)
    return _apply_change(locked.proposal.id)


def withdraw_change(*, by: User, via: str, proposal_id: uuid.UUID | str) -> None:
    with lock_proposal_for_caller(by, proposal_id) as locked:
        _require_author(by, locked.proposal)
        require_transition(locked.proposal, locked.proposal.cancel)
        _cancel_change(locked.proposal, by.as_actor(via))


def cancel_open_changes(*, actor: Actor) -> None:
    open_ids = Proposal.objects.filter(queue=CHANGE_QUEUE).filter_cancellable().list_ids()
    update_proposals(open_ids, lambda proposal: _cancel_change(proposal, actor))


def is_outdated(change: ConfigurationChange) -> bool:
    """Return whether the policy version or an entry that the open `change` was drafted on has been replaced."""
    if change.base_version not in (None, versions.get_current_version().number):
        return True
    sections = dump_sections() if change.after.keys() - {SNAPSHOT_SECTION} else {}
    current = {}
    for section, entries in change.after.items():
        names = entries | change.before[section]
        current[section] = {name: entry for name, entry in sections.get(section, {}).items() if name in names}
    if records := [side[SNAPSHOT_SECTION] for side in (change.before, change.after) if SNAPSHOT_SECTION in side]:
        current[SNAPSHOT_SECTION] = snapshot_records(collect_name_keys(*records))
    return any(select_changed_entries(change.before, current))


def _require_author(user: User, proposal: Proposal) -> None:
    if not (proposal.is_configuration_change and proposal.requester_id == user.pk):
        raise ForbiddenError(_("Only the person who submitted a set-up change can do this."))


def _cancel_change(proposal: Proposal, actor: Actor) -> None:
    proposal.cancel()
    save_proposal(proposal, "cancelled", actor=actor)


def _apply_change(proposal_id: uuid.UUID) -> Any:
    """Run the change and record its outcome, in one transaction. Raise ConflictError if it is not applied."""
    with transaction.atomic():
        versions.lock_policy()
        change = ConfigurationChange.objects.select_related("proposal__requester").get(proposal=proposal_id)
        _require_claimable(change.proposal)
        result, error = None, ""
        try:
            result = _execute_as_approved(change)
        except ServiceError as cause:
            error = cause.detail
        # The row is locked last: publishing a policy waits for every transaction that is waiting for this row.
        proposal = lock_proposal(proposal_id)
        assert proposal
        _require_claimable(proposal)
        proposal.claim("sayso")
        policy = versions.get_current_version().policy
        routing.set_deadline(proposal, policy.get_action(proposal.action).receipt_within, policy.calendar)
        save_proposal(proposal, "claimed", actor=POLICY_ACTOR, facts={"attempt": 1}, body={"digest": proposal.digest})
        if error:
            proposal.fail()
            proposal.result_json = exactjson.dumps(error)
        else:
            proposal.succeed()
        facts = {"attempt": 1, "outcome": str(proposal.state)}
        save_proposal(proposal, str(proposal.state), actor=POLICY_ACTOR, facts=facts, body={"result": proposal.result})
    if error:
        raise ConflictError(error, proposal=proposal)
    return result


def _require_claimable(proposal: Proposal) -> None:
    if proposal.state != State.APPROVED or deadlines.is_overdue(proposal):
        raise build_wrong_state_error(proposal)


@transaction.atomic
def _execute_as_approved(change: ConfigurationChange) -> Any:
    """Run `change` as its author. Raise ServiceError, and roll back, unless its effect is the one that was approved."""
    proposal, author = change.proposal, change.proposal.requester
    [vote] = proposal.votes
    is_vote_authorized = permissions.is_change_approver(permissions.UserPermissions(vote.by), proposal)
    if not (author and author.is_active and is_vote_authorized):
        raise ForbiddenError(_("Its author or its approver no longer has the right."))
    outdated_error = ConflictError(_("The set-up has changed since this was drafted. Make the change again."))
    if change.operation not in OPERATIONS or is_outdated(change):
        raise outdated_error
    actor = replace(author.as_actor("admin"), facts={"change": str(proposal.id), "approved_by": vote.by_name})
    try:
        execution = execute_operation(OPERATIONS[change.operation], change.call, actor)
    except (ObjectDoesNotExist, ValidationError):  # A stored parameter is no longer valid.
        raise outdated_error from None
    if execution.digest != change.digest:
        raise outdated_error
    return execution.result
