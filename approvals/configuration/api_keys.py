"""Issue and rotate API keys, and check who may hold one."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agents.api_keys import issue_key
from agents.models import Agent, ApiKey, User
from approvals.configuration.diff import FieldDifference
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.guards import require_policy_admin
from approvals.policy.descriptions import describe_duration
from audit.log import Actor, record_event
from common.exceptions import ForbiddenError


def get_active_keys(holder: Agent | User) -> QuerySet[ApiKey]:
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    return holder.keys.filter(unexpired, revoked_at=None).order_by("created_at")


def _describe_key(*, holder: Agent | User, lasts: timedelta | None = None, overlap: timedelta | None = None) -> str:
    if isinstance(holder, Agent):
        return _("Issue an API key to the agent %s") % holder.name
    return _("Issue a personal API key to %s") % holder.username


def _list_key_terms(
    *, holder: Agent | User, lasts: timedelta | None = None, overlap: timedelta | None = None
) -> list[FieldDifference]:
    terms = [FieldDifference(_("The new key expires"), "", describe_duration(lasts) if lasts else _("never"))]
    return terms + ([FieldDifference(_("The other keys expire"), "", describe_duration(overlap))] if overlap else [])


@register_operation("issue_key", describe=_describe_key, get_differences=_list_key_terms, returns_secret=True)
@transaction.atomic
def issue_or_rotate_key(
    *, holder: Agent | User, actor: Actor, lasts: timedelta | None = None, overlap: timedelta | None = None
) -> str:
    """Issue a key for `holder` that is valid for `lasts`. With `overlap`, their other keys expire within that time."""
    now = timezone.now()
    if isinstance(holder, User):
        if not holder.is_active:
            raise ForbiddenError(_("%s is deactivated.") % holder.username)
        if actor.via == "admin" and actor.name != holder.username:
            raise ForbiddenError(_("A key decides in its holder's name, so people issue their own."))
    elif actor.via == "admin":
        require_policy_admin(actor)
    if overlap is not None:
        for key in get_active_keys(holder).exclude(expires_at__lte=now + overlap):
            key.expires_at = now + overlap
            key.save(update_fields=["expires_at"])
            facts = {"prefix": key.prefix, "expires_at": key.expires_at}
            record_event("key.replaced", actor=actor, subject=str(holder), agent=key.agent_id or "", facts=facts)
    return issue_key(holder=holder, actor=actor, expires_at=now + lasts if lasts else None)
