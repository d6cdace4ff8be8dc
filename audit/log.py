"""Recording audit events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from django.http import HttpRequest
from django.utils import timezone

from audit.event_types import EVENT_TYPES
from audit.models import Event
from common.db.fields import compute_magnitude
from common.db.statements import insert_row, require_transaction
from sayso import exactjson


@dataclass(frozen=True)
class Actor:
    """Who made a change, with the name and groups that they had at the time."""

    kind: str  # person, agent, policy, deadline or system
    name: str
    via: str  # admin, api, job, command or sign-in
    role: str = ""
    facts: Mapping[str, str] = field(default_factory=dict, compare=False)  # Added to each event of this actor.


OPERATOR_ACTOR = Actor("system", "operator", "command")


def get_request_actor(request: HttpRequest, via: str) -> Actor:
    assert request.user.is_authenticated  # The view's permission check has run.
    return request.user.as_actor(via)


def record_event(
    name: str,
    *,
    actor: Actor,
    subject: str,
    facts: Mapping[str, object] | None = None,
    body: Mapping[str, object] | None = None,
    agent: str = "",
    action: str = "",
    state: str = "",
    decision: str = "",
    amount: Decimal | None = None,
    currency: str = "",
) -> Event:
    """Insert an event in the caller's transaction. `facts` are permanent; erasable content belongs in `body`."""
    if name not in EVENT_TYPES:
        raise ValueError(f"The event type {name!r} is not registered in audit.event_types.")
    require_transaction()
    event = Event(
        at=timezone.now(),
        name=name,
        actor_kind=actor.kind,
        actor=actor.name,
        actor_role=actor.role,
        via=actor.via,
        subject=subject,
        agent=agent,
        action=action,
        state=state,
        decision=decision,
        amount=amount,
        magnitude=None if amount is None else compute_magnitude(amount),
        currency=currency,
        facts=exactjson.dumps({**(facts or {}), **actor.facts}),
        body=exactjson.dumps(body or {}),
    )
    insert_row(event)
    return event
