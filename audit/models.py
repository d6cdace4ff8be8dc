"""The audit log and its signatures, which triggers keep append-only, and the tables derived from it."""

from functools import cached_property
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from common.db.fields import ExactDecimalField
from sayso import exactjson


def _build_sealed_index(name: str, *fields: str, **conditions: bool) -> models.Index:
    # A partial index on sealed rows is maintained in bulk by the sealing job, not by each recording transaction.
    return models.Index(fields=fields, name=name, condition=Q(seq__isnull=False, **conditions))


# A subject alone does not identify a proposal: an agent can name an action after a proposal's id.
PROPOSAL_EVENT_FILTER = Q(name__startswith="proposal.")


class AuditModel(models.Model):
    class Meta:
        abstract = True
        default_permissions = ()


class Event(AuditModel):
    """An audit event. The header columns are permanent; `body` has the content, which can be erased."""

    at = models.DateTimeField()
    name = models.CharField(max_length=60)
    actor_kind = models.CharField(max_length=10)
    actor = models.TextField()
    actor_role = models.TextField()
    via = models.CharField(max_length=10)
    subject = models.TextField()
    agent = models.TextField()
    action = models.TextField()
    state = models.CharField(max_length=12)
    decision = models.CharField(max_length=12)
    amount = ExactDecimalField(null=True)
    magnitude = models.BigIntegerField(null=True)
    currency = models.TextField()
    facts = models.TextField()

    # Set once, by sealing.
    seq = models.BigIntegerField(null=True)
    key = models.TextField(null=True)  # A new proposal's key, copied out of `facts` for indexed search.
    body_hash = models.TextField(null=True)
    link = models.TextField(null=True)
    salt = models.TextField(null=True)

    body = models.TextField(null=True)  # Last, so that SQLite reads the other columns without scanning past it.

    class Meta(AuditModel.Meta):
        constraints = [models.UniqueConstraint(fields=["seq"], condition=Q(seq__isnull=False), name="event_seq")]
        indexes = [
            models.Index(fields=["subject", "id"], name="event_subject"),
            models.Index(fields=["seq", "id"], condition=Q(seq__isnull=True), name="event_unsealed"),
            _build_sealed_index("event_at", "at"),
            _build_sealed_index("event_name", "name", "at"),
            _build_sealed_index("event_actor", "actor", "at"),
            _build_sealed_index("event_agent", "agent", "at"),
            _build_sealed_index("event_action", "action", "at"),
            _build_sealed_index("event_state", "state", "at"),
            _build_sealed_index("event_magnitude", "magnitude", magnitude__isnull=False),
            _build_sealed_index("event_key", "key", key__isnull=False),
        ]

    @cached_property
    def parsed_facts(self) -> dict[str, Any]:
        return exactjson.loads(self.facts)

    @cached_property
    def parsed_body(self) -> dict[str, Any]:
        return exactjson.loads(self.body or "{}")


class Checkpoint(AuditModel):
    """A `sayso.logformat.SignedCheckpoint`, as it was signed."""

    first = models.BigIntegerField()
    last = models.BigIntegerField(primary_key=True)
    previous = models.TextField()
    link = models.TextField()
    signed_at = models.TextField()
    key = models.TextField()
    signature = models.TextField()


class Rotation(AuditModel):
    """A `sayso.logformat.SignedRotation`, as it was signed."""

    after = models.BigIntegerField()
    link = models.TextField()
    old = models.TextField()
    new = models.TextField()
    old_signature = models.TextField()
    new_signature = models.TextField()


class Voiding(AuditModel):
    """The event at `seq` voided the decision `event`. Written by sealing, so that an export needs no look-ahead."""

    event = models.BigIntegerField(db_index=True)
    seq = models.BigIntegerField()


class DailyCount(AuditModel):
    """A counter for one UTC day. Written by sealing; the insights page reads no other table."""

    day = models.DateField()
    measure = models.TextField()
    about = models.TextField()  # An action, a queue, a flag or a user.
    label = models.TextField()
    count = models.BigIntegerField()

    class Meta(AuditModel.Meta):
        constraints = [models.UniqueConstraint(fields=["day", "measure", "about", "label"], name="daily_count_once")]


class LegalHold(AuditModel):
    """A hold in force, which blocks the erasure of what it covers. A lifted hold remains only in the log."""

    class Scope(models.TextChoices):
        PROPOSAL = "proposal", _("One proposal")
        ACTION = "action", _("Every proposal of an action")
        AGENT = "agent", _("Every proposal of an agent")
        EVERYTHING = "everything", _("Everything")

    scope = models.CharField(max_length=10, choices=Scope.choices)
    target = models.TextField(blank=True)
    reason = models.TextField()
    by_name = models.TextField()
    placed_at = models.DateTimeField(default=timezone.now)
