"""Find and cancel the steps of a run: the proposals that one agent submitted with the same `run`."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from agents.models import Agent, User
from approvals import permissions
from approvals.models import Proposal, State
from approvals.models.proposal import ProposalQuerySet
from approvals.services import routing
from approvals.services.match_keys import MatchKeys
from approvals.services.persistence import build_decision_body, save_proposal
from audit.log import Actor
from common.exceptions import InvalidInputError, NotFoundError


def get_run_proposals(agent_name: str, run: str) -> ProposalQuerySet:
    return Proposal.objects.filter(id__in=Proposal.objects.filter(run=run).values("id"), agent_id=agent_name)


def resolve_run_agent(by: Agent | User, run: str, agent_name: str | None) -> str:
    """Return the name of the agent whose `run` the caller means, since two agents may use the same run name."""
    steps = permissions.get_visible_proposals(by).filter(run=run)
    agents = set((steps.filter(agent_id=agent_name) if agent_name else steps).values_list("agent_id", flat=True))
    if not agents:
        raise NotFoundError(_("There is no such run, or you may not see it."))
    if len(agents) > 1:
        detail = _("Several agents have a run of this name. Say which: %s.") % ", ".join(sorted(agents))
        raise InvalidInputError(detail, field="agent")
    return agents.pop()


def cancel_step(proposal: Proposal, *, actor: Actor, comment: str, facts: Mapping[str, Any]) -> None:
    """Cancel `proposal`, which must be locked and cancellable. The caller has authorized `actor`."""
    is_user = actor.kind == "person"
    event, decision = ("revoked", "revoke") if is_user and proposal.state == State.APPROVED else ("cancelled", "")
    proposal.cancel()
    proposal.comment = comment
    if is_user:
        MatchKeys.from_proposal(proposal, routing.get_current_action(proposal)).record_cancellation()
    body = build_decision_body(proposal, comment)
    save_proposal(proposal, event, actor=actor, decision=decision, facts=facts, body=body)
