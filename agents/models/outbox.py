"""Resumptions, their webhook attempts, and the signing secrets."""

import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from agents.models.identities import Agent

PENDING_DELIVERY_FILTER = Q(send_at__isnull=False)
FAILING_DELIVERY_FILTER = PENDING_DELIVERY_FILTER & Q(failures__gte=1)


class Resumption(models.Model):
    """A message to an agent. `offer_at` and `send_at` are set for as long as it is pending."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    agent = models.ForeignKey(Agent, models.PROTECT, db_index=False, related_name="resumptions")
    subject = models.TextField()
    type = models.TextField()
    payload_json = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    offer_at = models.DateTimeField(null=True)  # When a pull may next lease it.
    send_at = models.DateTimeField(null=True)  # When the next webhook attempt is due.
    until_settled = models.BooleanField(default=False)  # If true, an acknowledgement only delays redelivery.
    acknowledgements = models.PositiveIntegerField(default=0)
    failures = models.PositiveIntegerField(default=0)  # Failed webhook attempts since the last acknowledgement.
    superseded = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["subject"], name="resumption_subject"),
            models.Index(fields=["created_at"], name="resumption_created"),
            models.Index(fields=["agent", "offer_at"], name="resumption_offer", condition=Q(offer_at__isnull=False)),
            models.Index(fields=["agent", "send_at"], name="resumption_send", condition=Q(send_at__isnull=False)),
        ]

    @property
    def is_pending(self) -> bool:
        return self.offer_at is not None

    @property
    def message_id(self) -> str:
        """The `webhook-id`. Retries share it; a redelivery needs a new one, or receivers would deduplicate it."""
        return f"msg_{self.id.hex}_{self.acknowledgements}"


class WebhookAttempt(models.Model):
    resumption = models.ForeignKey(Resumption, models.CASCADE, related_name="attempts")
    at = models.DateTimeField()
    host = models.TextField()  # Not the full URL, which may contain a token.
    milliseconds = models.PositiveIntegerField()
    status = models.PositiveSmallIntegerField(null=True)
    fault = models.CharField(max_length=12, default="")  # The error type, if the request did not complete.
    detail = models.TextField(default="")  # The start of an error response's body, or the exception message.

    class Meta:
        default_permissions = ()

    @property
    def succeeded(self) -> bool:
        return not self.fault and self.status is not None and 200 <= self.status < 300


class WebhookSecret(models.Model):
    """The secret is derived from `seed` and a key kept outside the database, so a dump cannot sign."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="webhook_secrets")
    seed = models.UUIDField(default=uuid.uuid4)
    created_at = models.DateTimeField(default=timezone.now)
    retires_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["agent"], condition=Q(retires_at__isnull=True), name="one_current_secret")
        ]
