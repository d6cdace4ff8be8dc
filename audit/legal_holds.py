"""Placing and lifting legal holds, which block erasure regardless of the retention period."""

import uuid

from django.db import transaction
from django.db.models import Q
from django.utils.translation import gettext as _

from audit.log import Actor, record_event
from audit.models import PROPOSAL_EVENT_FILTER, Event, LegalHold
from common.db.locks import acquire_advisory_locks
from common.exceptions import ConflictError, InvalidInputError, NotFoundError

Scope = LegalHold.Scope


def lock_holds() -> list[LegalHold]:
    """Return the holds in force, and block changes to them until the transaction ends."""
    acquire_advisory_locks("legal holds")
    return list(LegalHold.objects.order_by("id"))


@transaction.atomic
def place_hold(*, actor: Actor, scope: str, target: str = "", reason: str) -> LegalHold:
    if not reason.strip():
        raise InvalidInputError(_("Say why it is held, such as the name of the matter."), field="reason")
    target = _validate_target(scope, target.strip())
    if any((hold.scope, hold.target, hold.reason) == (scope, target, reason) for hold in lock_holds()):
        raise ConflictError(_("That hold is already in place."), code="already_held")
    hold = LegalHold.objects.create(scope=scope, target=target, reason=reason, by_name=actor.name)
    _record_hold_event("hold.placed", actor, hold, reason)
    return hold


@transaction.atomic
def lift_hold(*, actor: Actor, hold_id: int, reason: str) -> None:
    if not reason.strip():
        raise InvalidInputError(_("Say why the hold is lifted."), field="reason")
    hold = next((hold for hold in lock_holds() if hold.id == hold_id), None)
    if hold is None:
        raise NotFoundError(_("That hold has already been lifted."))
    _record_hold_event("hold.lifted", actor, hold, reason)
    hold.delete()


def _validate_target(scope: str, target: str) -> str:
    """Return `target` normalised. Reject a name that no event has: its hold would silently protect nothing."""
    if scope == Scope.EVERYTHING:
        if target:
            detail = _("A hold on everything takes no name. Clear it, or choose what it names.")
            raise InvalidInputError(detail, field="target")
        return ""
    if is_proposal := scope == Scope.PROPOSAL:
        try:
            target = str(uuid.UUID(target.rstrip("/").rpartition("/")[2]))
        except ValueError:
            raise InvalidInputError(_("Give the proposal's id, or the address of its page."), field="target") from None
    if scope not in Scope.values:
        raise InvalidInputError(_("Choose what the hold covers."), field="scope")
    events = Event.objects.filter(PROPOSAL_EVENT_FILTER & Q(subject=target) if is_proposal else Q((scope, target)))
    if not target or not (events.filter(seq__isnull=False).exists() or events.filter(seq__isnull=True).exists()):
        raise InvalidInputError(_("Nothing in the log is named “%s”. Check the spelling.") % target, field="target")
    return target


def _record_hold_event(name: str, actor: Actor, hold: LegalHold, reason: str) -> None:
    # Not under the proposal's own subject: its deciders see those events, and a hold may be confidential.
    facts = {"hold": hold.id, "scope": hold.scope, "target": hold.target}
    record_event(name, actor=actor, subject="holds", facts=facts, body={"reason": reason})
