"""Resolve relevance and recipients: at fan-out, and again at delivery, since both can change in between."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from uuid import UUID

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from agents.models import AUDITORS, POLICY_ADMINS, User
from approvals import permissions
from approvals.models import Delegation, Notification, State
from approvals.notifications.chat import compute_recipient_key
from approvals.policy import versions
from approvals.services.notifications import CHANNEL_KINDS, get_queue_channels
from audit.models import Event

# These kinds request a vote, so they go only to users who can still vote.
VOTE_REQUEST_KINDS = frozenset({"new", "reminder", "escalation", "handed_over", "approver_added"})
_REQUIRED_STATE_BY_KIND = {
    **dict.fromkeys(["new", "reminder", "escalation", "approver_added"], State.PENDING),
    "held": State.HELD,
    "unknown": State.UNKNOWN,
    "lapsed": State.EXPIRED,
}


def is_still_relevant(notification: Notification) -> bool:
    proposal = notification.proposal
    if proposal is None:
        return True
    if notification.kind == "alarm":
        return proposal.alarm
    if notification.kind == "stuck":
        return bool(proposal.stuck)
    if notification.kind in VOTE_REQUEST_KINDS and proposal.queue_id != notification.queue_name:
        return False
    return proposal.state == _REQUIRED_STATE_BY_KIND.get(notification.kind, proposal.state)


class RecipientResolver:
    """Caches the lookups for each queue and group during one pass over many notifications."""

    def __init__(self) -> None:
        self.get_deciders = cache(_get_deciders_and_deputies)
        self.get_members = cache(_get_group_members)
        self.get_former_auditor = cache(_get_former_auditor)
        self.get_channels = cache(lambda queue: {compute_recipient_key(url): url for url in get_queue_channels(queue)})

    def get_recipients(self, notification: Notification) -> dict[str, User | str]:
        """Return the users and channel URLs to notify, keyed by their value of `Notification.recipient`."""
        users = self._get_users(notification) if settings.SAYSO_EMAIL_URL else ()
        is_for_queue = notification.kind in CHANNEL_KINDS and not _get_assignee(notification)
        channels = self.get_channels(notification.queue_name) if is_for_queue else {}
        return {**{f"mail:{user.pk}": user for user in users if user.is_active and user.email}, **channels}

    @cached_property
    def hand_over_recipients(self) -> defaultdict[UUID, list[User]]:
        return permissions.get_hand_over_holders()

    def _get_users(self, notification: Notification) -> Iterable[User]:
        proposal = notification.proposal
        if proposal is None:
            return [*self.get_members(AUDITORS), *self.get_former_auditor(notification.event)]
        if proposal.is_configuration_change:
            authors = User.objects.filter(pk=proposal.requester_id or 0)
            return authors if notification.kind in ("decided", "lapsed") else proposal.change.approvers.all()
        if notification.kind == "stuck" and (step := proposal.current_added_step):  # Only they can remove the step.
            return User.objects.filter(username__in=[step.added_by, step.added_for])
        if notification.kind == "stuck":
            return self.get_members(POLICY_ADMINS)
        if notification.kind == "lapsed":
            approvers = proposal.decisions.filter(~Q(step="") | Q(type="approve"), void=False).values("by")
            return User.objects.filter(Q(pk__in=approvers) | Q(agent=proposal.agent_id))
        if notification.kind == "responded":
            responded = proposal.decisions.filter(responded_at__lte=notification.created_at).select_related("by")
            return [request.by for request in responded.order_by("-id")[:1]]
        if notification.kind == "handed_over":
            return self.hand_over_recipients[proposal.id]
        deciders = self.get_deciders(notification.queue_name, _get_assignee(notification))
        if notification.kind == "held":  # Delivery to a user who cannot stop it must not start the undo window.
            action = versions.get_current_version().policy.get_action(proposal.action)
            return [user for user in deciders if not permissions.get_barred_reason(user, proposal, action)]
        return [*self.hand_over_recipients[proposal.id], *deciders] if notification.kind == "reminder" else deciders


def _get_assignee(notification: Notification) -> str:
    """Return the username of the only user whose vote `notification` requests, or an empty string."""
    proposal = notification.proposal
    return (proposal.assignee or "") if proposal and notification.kind in VOTE_REQUEST_KINDS else ""


def _get_deciders_and_deputies(queue_name: str, assignee: str = "") -> list[User]:
    deciders = list(User.objects.filter(username=assignee)) if assignee else permissions.get_deciders(queue_name)
    now = timezone.now()
    delegations = Delegation.objects.filter(absent__in=deciders, starts_at__lte=now, ends_at__gt=now)
    deputies = [delegation.deputy for delegation in delegations.select_related("deputy")]
    eligible = [deputy for deputy in deputies if permissions.UserPermissions(deputy).is_delegate(queue_name, assignee)]
    return list(dict.fromkeys([*deciders, *eligible]))


def _get_former_auditor(event_id: int) -> list[User]:
    """Return the auditor that event `event_id` removed, if any. Otherwise removing all auditors would notify nobody."""
    event = Event.objects.filter(pk=event_id, name="member.removed").first()
    if event and event.parsed_facts["group"] == AUDITORS:
        return list(User.objects.filter(username=event.subject))
    return []


def _get_group_members(group: str) -> list[User]:
    condition = Q(groups__name=group) | Q(is_superuser=True) if group == POLICY_ADMINS else Q(groups__name=group)
    return list(User.objects.filter(condition).distinct())
