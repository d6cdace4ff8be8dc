"""The decision types that a proposal offers, regardless of who decides."""

from approvals.models import Proposal
from approvals.policy.schema import Action

DECISION_TYPES = ("approve", "edit", "reject", "answer", "take_over", "give_back", "request_changes")
HOLD_DECISION_TYPES = frozenset({"approve", "reject"})
ADDED_STEP_DECISION_TYPES = frozenset({"approve", "reject", "request_changes"})


def get_permitted_decision_types(proposal: Proposal, action: Action) -> set[str]:
    """Return the types that both `action` and the agent permit for `proposal`."""
    types = {"reject"}
    if proposal.accepts_changes and not proposal.awaits_agent:
        types.add("request_changes")
    if proposal.is_question:
        return types | {"answer"}
    if proposal.restored:  # It may already have run, which `take_over` must be able to record.
        types.add("take_over")
    agent_types = proposal.allowed_decisions
    types |= {type for type in action.decisions if agent_types is None or type in agent_types}
    return types & ADDED_STEP_DECISION_TYPES if proposal.current_added_step else types
