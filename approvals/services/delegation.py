"""Delegate a user's decisions for a period. A `Delegation` widens no authority."""

from datetime import datetime

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from agents.models import User
from approvals import permissions
from approvals.models import Delegation
from approvals.services import notifications, presence
from audit.log import record_event
from common.exceptions import ForbiddenError, InvalidInputError


def get_uncovered_queues(absent: User, deputy: User) -> list[str]:
    """Return the sorted queues in which `absent` decides, or is assigned steps, and `deputy` is not a delegate."""
    delegator, delegate = permissions.UserPermissions(absent), permissions.UserPermissions(deputy)
    uncovered_queues = delegator.own_deciding_queues - delegate.delegate_queues
    return sorted(uncovered_queues | (delegator.own_step_queues - delegate.step_delegate_queues))


def _has_covered_queue(absent: User, deputy: User) -> bool:
    delegator, delegate = permissions.UserPermissions(absent), permissions.UserPermissions(deputy)
    covered_queues = delegator.own_deciding_queues & delegate.delegate_queues
    return bool(covered_queues or delegator.own_step_queues & delegate.step_delegate_queues)


@transaction.atomic
def create_delegation(
    *, by: User, via: str, absent: User, deputy: User, starts_at: datetime, ends_at: datetime
) -> Delegation:
    _require_can_manage_delegation(by, absent)
    if by.pk == deputy.pk:
        detail = _("Nobody gives themselves deciding rights. Ask the colleague, or a policy admin.")
        raise ForbiddenError(detail, field="deputy")
    if absent.pk == deputy.pk or not (deputy.is_active and deputy.is_staff):
        raise InvalidInputError(_("Choose another active colleague to cover."), field="deputy")
    uncovered_queues = get_uncovered_queues(absent, deputy)
    if uncovered_queues and not _has_covered_queue(absent, deputy):
        detail = " ".join(permissions.describe_delegate_refusal(deputy, queue) for queue in uncovered_queues)
        raise InvalidInputError(detail, field="deputy")
    starts_at = max(starts_at, timezone.now())  # The log must not show a permission before it existed.
    if ends_at <= starts_at:
        raise InvalidInputError(_("The cover must end after it starts, and in the future."), field="ends_at")
    presence.require_delegation_presence(by=by, via=via, absent=absent)
    delegation = Delegation.objects.create(absent=absent, deputy=deputy, starts_at=starts_at, ends_at=ends_at)
    _record_delegation_event("cover.arranged", delegation, by, via)
    return delegation


@transaction.atomic
def end_delegation(*, by: User, via: str, delegation: Delegation) -> None:
    if by.pk != delegation.deputy_id:
        _require_can_manage_delegation(by, delegation.absent)
    if Delegation.objects.filter(pk=delegation.pk, ends_at__gt=timezone.now()).delete()[0]:
        delegation.ends_at = max(timezone.now(), delegation.starts_at)
        _record_delegation_event("cover.ended", delegation, by, via)


def _require_can_manage_delegation(by: User, absent: User) -> None:
    if by.pk != absent.pk and not by.is_policy_admin:
        detail = _("Only the person who is away, or a policy admin, can arrange their cover.")
        raise ForbiddenError(detail, field="absent")


def _record_delegation_event(name: str, delegation: Delegation, by: User, via: str) -> None:
    facts = {
        "cover": delegation.pk,
        "absent": delegation.absent.username,
        "deputy": delegation.deputy.username,
        "starts_at": delegation.starts_at,
        "ends_at": delegation.ends_at,
    }
    event = record_event(name, actor=by.as_actor(via), subject=delegation.absent.username, facts=facts)
    notifications.notify_auditors(event=event)
