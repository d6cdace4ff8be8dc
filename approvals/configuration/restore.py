"""Review after a restore: a proposal that is open in the backup may have been executed since the backup was made."""

from django.utils import timezone
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.models import Agent
from approvals.configuration.agents import RESTORED_EVENT, REVIEW_ENDED_EVENT, get_restored_backup_time, save_agent
from approvals.configuration.dual_control.application import cancel_open_changes
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.guards import guard_configuration_change
from approvals.models import OPEN_STATES, Proposal, State
from approvals.models.proposal import get_source_states
from approvals.policy import versions
from approvals.services.persistence import lock_proposal, save_proposal
from approvals.services.revalidation import return_or_deny_if_invalid
from audit.log import Actor, record_event
from audit.models import Event
from common.built_ins import CHANGE_ACTION
from common.exceptions import ConflictError


def record_restore(*, actor: Actor, is_backup_current: bool) -> int:
    """Unless `is_backup_current`, deactivate and review every agent. Return the count of proposals now pending."""
    with guard_configuration_change(actor):
        backup_time = Event.objects.order_by("-id").values_list("at", flat=True).first() or timezone.now()
        active_names = Agent.objects.filter(active=True).values_list("name", flat=True)
        agent_names = [] if is_backup_current else list(active_names)
        facts = {"made_at": backup_time, "stopped": agent_names, "starts_review": not is_backup_current}
        record_event(RESTORED_EVENT, actor=actor, subject="database", facts=facts)
        if is_backup_current:
            return 0
        cancel_open_changes(actor=actor)  # One may have been rejected or withdrawn after the backup was made.
        Agent.objects.filter(restored_backup_at=None).update(restored_backup_at=backup_time)
        for name in agent_names:
            save_agent(actor=actor, name=name, active=False)
        return _flag_possibly_executed(actor)


def _flag_possibly_executed(actor: Actor) -> int:
    runnable = Proposal.objects.filter(state__in=[*OPEN_STATES, *get_source_states(Proposal.reopen)]).exclude(action="")
    runnable = runnable.exclude(action=CHANGE_ACTION)
    runnable.update(restored=True)
    version, returned_count = versions.get_current_version(), 0
    for proposal_id in list(runnable.filter(state__in=OPEN_STATES).order_by("id").values_list("id", flat=True)):
        proposal = lock_proposal(proposal_id)
        assert proposal
        # A review after an earlier restore does not count for this one.
        proposal.flags = tuple(flag for flag in proposal.flags if flag.name != "restored")
        if can_proceed(proposal.cancel):
            return_or_deny_if_invalid(proposal, version, skip_resumption=False)
            returned_count += proposal.state == State.PENDING
        elif proposal.state == State.EXECUTING and not proposal.is_reserved:
            proposal.mark_unknown()  # Otherwise a repeated claim would tell its claimant to execute it again.
            save_proposal(proposal, "unknown", actor=actor)
        else:
            proposal.save_changed_fields()
    return returned_count


@register_operation(
    "end_restore_review", describe=lambda agent_name: _("End the review of %s after a restore") % agent_name
)
def end_restore_review(*, actor: Actor, agent_name: str) -> None:
    """End the review of the agent `agent_name`. Raise ConflictError if it is not under review."""
    with guard_configuration_change(actor):
        if not Agent.objects.filter(name=agent_name, restored_backup_at__isnull=False).update(restored_backup_at=None):
            raise ConflictError(_("%s is not under review after a restore.") % agent_name)
        record_event("agent.restore_review_ended", actor=actor, subject=agent_name, agent=agent_name)


@register_operation("end_all_restore_reviews", describe=lambda: _("End the review of all agents after a restore"))
def end_all_restore_reviews(*, actor: Actor) -> None:
    """End the review of every agent, including those added later. Raise ConflictError if none is under review."""
    with guard_configuration_change(actor):
        if not get_restored_backup_time():
            raise ConflictError(_("No agent is under review after a restore."))
        for name in list(Agent.objects.filter(restored_backup_at__isnull=False).values_list("name", flat=True)):
            end_restore_review(actor=actor, agent_name=name)
        record_event(REVIEW_ENDED_EVENT, actor=actor, subject="database")
