"""Apply a user's edit of the arguments: the proposal is routed again, and the edit may count as their vote."""

import contextlib
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from approvals import permissions
from approvals.models import Decision, Flag, Step, has_new_warning
from approvals.policy.edits import is_checker_edit, is_maker_edit
from approvals.policy.reasons import describe_reason
from approvals.policy.values import iter_differences
from approvals.services import declarations, revisions, routing
from approvals.services.locking import LockedProposal
from approvals.services.match_keys import MatchKeys
from approvals.services.total_entries import has_same_groups
from common.exceptions import ForbiddenError, InvalidInputError


@dataclass(frozen=True)
class EditPreview:
    arguments: dict[str, Any]
    summary: str
    steps: tuple[Step, ...]
    flags: tuple[Flag, ...]
    counts_as_vote: bool
    makes_editor_maker: bool
    approves: bool


def apply_edit(
    locked: LockedProposal, authority: permissions.DecisionAuthority, decision: Decision, arguments: dict[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """Set `arguments` and complete `decision`, in memory. Return the changed paths and the agent's last arguments."""
    proposal, action, policy = locked.proposal, locked.action, locked.version.policy
    old_arguments, agent_arguments = proposal.arguments, revisions.get_agent_arguments(proposal)
    reviewed_flags = proposal.flags
    revisions.start_revision(proposal, arguments)
    arguments = proposal.arguments  # As stored.
    changed_paths = [".".join(path) for path, _old, _new in iter_differences(old_arguments, arguments)]
    if not changed_paths:
        raise InvalidInputError(_("Nothing was changed. To accept it as it is, approve it."), field="arguments")
    # If only the agent declared the schema, the errors that its own arguments had are tolerated in the edit too.
    schema, baseline = declarations.get_arguments_schema(proposal), None if action.json_schema else old_arguments
    revisions.validate_against_schema(schema, arguments, "arguments", baseline=baseline, sensitive=action.sensitive)

    proposal.edited = True
    # It keeps its position in totals, unless the edit could make it count for more or match another proposal.
    old_keys = MatchKeys.from_proposal(proposal, action, old_arguments)
    new_keys = MatchKeys.from_proposal(proposal, action)
    has_same_keys = (old_keys.match_key, old_keys.counterparty_key) == (new_keys.match_key, new_keys.counterparty_key)
    has_same_keys &= has_same_groups(policy, action, old_arguments, arguments)
    keep_position = has_same_keys and is_checker_edit(action, old_arguments, arguments)
    evaluation, _history = routing.evaluate_proposal(proposal, locked.version, keep_position=keep_position)
    if evaluation.outcome == "deny":
        raise InvalidInputError(" ".join(map(describe_reason, proposal.reasons)), field="arguments")

    decision.makes = is_maker_edit(action, agent_arguments, arguments)
    proposal.cached_decisions.append(decision)
    if not has_new_warning(proposal.flags, reviewed_flags):
        _count_as_vote(locked, authority, decision)
    routing.advance_proposal(proposal, policy)
    return changed_paths, agent_arguments


def _count_as_vote(locked: LockedProposal, authority: permissions.DecisionAuthority, decision: Decision) -> None:
    """Assign `decision` to the step at which its author decided, or else to their first. A maker has none."""
    proposal, policy = locked.proposal, locked.version.policy
    # An added approver counts only at their own step, which nobody else could complete.
    usernames = (authority.user.username, authority.principal.username)
    steps = [step for step in proposal.added_steps if step.assignee in usernames] or proposal.steps
    for step in sorted(steps, key=lambda step: (step.queue, step.assignee) != (authority.queue, authority.assignee)):
        with contextlib.suppress(ForbiddenError):
            step_authority = locked.permissions.require_decision_authority(
                proposal, locked.action, step.queue, step.assignee
            )
            if step_authority.user_ids == authority.user_ids and not routing.exceeds_authority(proposal, policy, step):
                decision.step, decision.queue_name = step.name, step.queue
                return
