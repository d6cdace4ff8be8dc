"""Start a write that a caller requested: open the transaction, lock the proposal and apply its deadline."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import transaction
from django.utils.functional import cached_property
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.models import Agent, User
from approvals.models import Proposal, State
from approvals.permissions import DecisionAuthority, UserPermissions, require_view_permission
from approvals.policy import versions
from approvals.policy.schema import Action
from approvals.services import deadlines
from approvals.services.change_proposals import change_approved
from approvals.services.persistence import lock_proposal
from common.exceptions import ConflictError


@dataclass
class LockedProposal:
    proposal: Proposal
    caller: Agent | UserPermissions
    deferred_error: ConflictError | None = None  # Raised after the commit, for an error whose writes must persist.

    @cached_property
    def version(self) -> versions.VersionedPolicy:
        """Return the policy version that `lock_proposal` read with the row, or else the current one."""
        number, digest = (getattr(self.proposal, f"latest_policy_{column}", None) for column in ("number", "digest"))
        return versions.get_version_by_digest(number, digest) if number else versions.get_current_version()

    @cached_property
    def action(self) -> Action:
        return self.version.policy.get_action(self.proposal.action)

    @property
    def permissions(self) -> UserPermissions:
        assert isinstance(self.caller, UserPermissions)
        return self.caller

    def authorize_caller(self) -> dict[str, str]:
        """Return the event's facts if the caller is the proposal's agent or one of its deciders; else raise."""
        if isinstance(self.caller, Agent):
            return {}
        return build_authority_facts(self.caller.require_authority_in_any_queue(self.proposal, self.action))


@contextmanager
def lock_proposal_for_caller(
    by: Agent | User, proposal_id: uuid.UUID | str, *, enforce_deadline: bool = True
) -> Iterator[LockedProposal]:
    while True:
        with transaction.atomic():
            row = lock_proposal(proposal_id)
            caller = by if isinstance(by, Agent) else UserPermissions(by)
            proposal = require_view_permission(caller, row)
            # Only a job releases a hold, so that nothing is approved while the jobs are down.
            if enforce_deadline and proposal.state != State.HELD and deadlines.is_overdue(proposal):
                deadlines.apply_deadline(proposal)
                continue  # Commit first: refusing the caller would roll the deadline back.
            locked, was_pending = LockedProposal(proposal, caller), proposal.state == State.PENDING
            yield locked
        if locked.deferred_error:
            raise locked.deferred_error
        if was_pending and proposal.is_configuration_change and proposal.state == State.APPROVED:
            change_approved.send(None, proposal=proposal)  # After the commit, since applying takes the policy's locks.
        return


def build_authority_facts(authority: DecisionAuthority) -> dict[str, str]:
    delegation_facts = {"on_behalf_of": authority.on_behalf_of.username} if authority.on_behalf_of else {}
    if authority.delegated_by:
        delegation_facts["delegated_by"] = authority.delegated_by
    return {"queue": authority.queue, **delegation_facts}


def build_wrong_state_error(proposal: Proposal) -> ConflictError:
    detail = _("That is no longer possible, or not yet. The proposal's state is: %s.") % State(proposal.state).label
    return ConflictError(detail, proposal=proposal)


def require_transition(proposal: Proposal, transition_method: Callable[..., object]) -> None:
    """Raise ConflictError unless `transition_method`, such as `proposal.cancel`, is allowed now."""
    if not can_proceed(transition_method):
        raise build_wrong_state_error(proposal)


def require_revision(proposal: Proposal, revision: int) -> None:
    if revision != proposal.revision:
        detail = _("You were looking at revision %(seen)s, but the proposal is now at revision %(current)s.")
        detail %= {"seen": revision, "current": proposal.revision}
        raise ConflictError(detail, code="stale_revision", proposal=proposal)


def require_not_erased(proposal: Proposal) -> None:
    if proposal.erased_at:
        raise ConflictError(_("This proposal's content was erased."), proposal=proposal)
