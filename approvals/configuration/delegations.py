"""Arrange or end a delegation from the admin. Doing so for a colleague can move their authority."""

from datetime import datetime

from django.utils.translation import gettext as _

from agents.models import User
from agents.presence import PresenceProof
from approvals.configuration.dual_control.reach import AuthorReach
from approvals.configuration.dual_control.submission import register_operation
from approvals.models import Delegation
from approvals.services.delegation import create_delegation, end_delegation
from approvals.templatetags.display import format_timestamp
from audit.log import Actor


def _describe_delegation(
    *, absent: User, deputy: User, starts_at: datetime, ends_at: datetime, **_others: object
) -> str:
    values = {
        "deputy": deputy,
        "absent": absent,
        "start": format_timestamp(starts_at),
        "end": format_timestamp(ends_at),
    }
    return _("Let %(deputy)s cover for %(absent)s from %(start)s to %(end)s") % values


@register_operation("arrange_delegation", describe=_describe_delegation, is_exempt=lambda by, absent, **_: by == absent)
def arrange_delegation(
    *,
    actor: Actor,
    by: User,
    absent: User,
    deputy: User,
    starts_at: datetime,
    ends_at: datetime,
    presence_proof: PresenceProof | None = None,
) -> Delegation:
    """Create the delegation. `presence_proof` is that of `by` at submission: a stored call reloads `by` without it."""
    by.presence_proof = presence_proof
    return create_delegation(by=by, via=actor.via, absent=absent, deputy=deputy, starts_at=starts_at, ends_at=ends_at)


def _describe_ending(*, by: User, delegation: Delegation) -> str:
    return _("End the cover of %(deputy)s for %(absent)s") % {"deputy": delegation.deputy, "absent": delegation.absent}


def _is_ending_exempt(*, by: User, delegation: Delegation) -> bool:
    """Return whether `by` is a party to `delegation`, or could get none of the steps that would then time out."""
    return by in (delegation.absent, delegation.deputy) or not AuthorReach(by).includes_steps_left_by(delegation.absent)


@register_operation("end_delegation", describe=_describe_ending, is_exempt=_is_ending_exempt)
def request_delegation_end(*, actor: Actor, by: User, delegation: Delegation) -> None:
    end_delegation(by=by, via=actor.via, delegation=delegation)
