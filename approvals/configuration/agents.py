"""Create, change and deactivate agents."""

from datetime import datetime
from urllib.parse import urlsplit

from django.db.models import Min, QuerySet
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.models import Agent
from agents.webhook_secrets import reveal_secret
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.guards import guard_configuration_change
from approvals.models import Proposal
from approvals.policy.values import MISSING
from approvals.services.locking import lock_proposal_for_caller
from approvals.services.persistence import save_proposal
from approvals.user_matching import find_user_by_username
from audit.log import Actor, record_event
from audit.models import Event
from common.exceptions import ConflictError, InvalidInputError

RESTORED_EVENT, REVIEW_ENDED_EVENT = "backup.restored", "backup.review_ended"


def save_agent(
    *, actor: Actor, name: str, owner: str | None = MISSING, webhook: str | None = None, active: bool | None = None
) -> Agent:
    """Create or update the agent `name`. Omitted fields are unchanged. `owner` is a username, or None for no owner."""
    with guard_configuration_change(actor):
        # After a restore, a new agent may be one that was added after the backup and has already made payments.
        agent = Agent.objects.filter(pk=name).first() or Agent(name=name, restored_backup_at=get_restored_backup_time())
        is_new, before = agent._state.adding, _get_audited_fields(agent)
        if owner is not MISSING:
            owner_user = find_user_by_username(owner) if owner else None
            if owner and not owner_user:
                raise InvalidInputError(_("There is no person named “%s”.") % owner, field="owner")
            agent.owner = owner_user
        agent.webhook = agent.webhook if webhook is None else webhook
        agent.active = agent.active if active is None else active
        changed_fields = [key for key, value in _get_audited_fields(agent).items() if value != before[key]]
        if is_new or changed_fields:
            agent.save()
            # A webhook's path or query may hold a secret.
            host = urlsplit(agent.webhook).hostname or ""
            facts = _get_audited_fields(agent) | {"webhook": host, "changed": changed_fields}
            event_name = "agent.created" if is_new else "agent.changed"
            record_event(event_name, actor=actor, subject=name, agent=name, facts=facts)
        return agent


@register_operation("set_agent_active")
def set_agent_active(*, actor: Actor, name: str, active: bool) -> None:
    save_agent(actor=actor, name=name, active=active)


@register_operation(
    "reveal_webhook_secret",
    describe=lambda agent: _("Show the webhook secret of the agent %s") % agent.name,
    returns_secret=True,
)
def reveal_webhook_secret(*, actor: Actor, agent: Agent) -> str:
    with guard_configuration_change(actor):
        return reveal_secret(agent_name=agent.name, actor=actor)


def get_restored_backup_time() -> datetime | None:
    """Return the time of the restored backup, or None if no review was started or it was ended for all agents."""
    events = Event.objects.filter(subject="database", name__in=[RESTORED_EVENT, REVIEW_ENDED_EVENT])
    for event in events.order_by("-id"):
        if event.name == REVIEW_ENDED_EVENT:
            break
        if event.parsed_facts.get("starts_review"):
            return datetime.fromisoformat(event.parsed_facts["made_at"])
    # A restore by release 0.1.0 has no `starts_review`: a migration marked its agents instead.
    return Agent.objects.aggregate(earliest=Min("restored_backup_at"))["earliest"]


def get_cancellable_proposals(agent: Agent) -> QuerySet[Proposal]:
    return Proposal.objects.filter(agent=agent).filter_cancellable()


def withdraw_proposals(*, actor: Actor, agent: Agent) -> int:
    """Cancel the open proposals of the inactive `agent` and return the count. Needs no grant: it approves nothing."""
    if Agent.objects.get(pk=agent.pk).active:
        raise ConflictError(_("Stop the agent first."))
    withdrawn_count, comment = 0, "A policy admin stopped the agent and withdrew its proposals."
    for proposal_id in list(get_cancellable_proposals(agent).order_by("id").values_list("id", flat=True)):
        with lock_proposal_for_caller(agent, proposal_id) as locked:
            if can_proceed(locked.proposal.cancel):
                locked.proposal.cancel()
                locked.proposal.comment = comment
                save_proposal(locked.proposal, "cancelled", actor=actor, body={"comment": comment})
                withdrawn_count += 1
    return withdrawn_count


def _get_audited_fields(agent: Agent) -> dict[str, object]:
    return {"owner": agent.owner.username if agent.owner else "", "webhook": agent.webhook, "active": agent.active}
