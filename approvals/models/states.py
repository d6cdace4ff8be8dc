"""The states of a proposal, and their groups."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _


class State(models.TextChoices):
    PENDING = "pending", _("Waiting for a decision")
    HELD = "held", _("On hold")
    APPROVED = "approved", _("Approved")
    EXECUTING = "executing", _("Being carried out")
    UNKNOWN = "unknown", _("Outcome unknown")
    SUCCEEDED = "succeeded", _("Done")
    FAILED = "failed", _("Failed")
    REJECTED = "rejected", _("Rejected")
    ANSWERED = "answered", _("Answered")
    TAKEN_OVER = "taken_over", _("Done by a person")
    EXPIRED = "expired", _("Expired")
    CANCELLED = "cancelled", _("Cancelled")
    ROLLED_BACK = "rolled_back", _("Rolled back")


OPEN_STATES = (State.PENDING, State.HELD, State.APPROVED, State.EXECUTING, State.UNKNOWN)
NOT_EXECUTED_STATES = (State.REJECTED, State.EXPIRED, State.CANCELLED, State.FAILED)
REOPENED_STATES = (State.PENDING, State.APPROVED)  # Of a proposal that already has an attempt.
NOT_LIVE_STATES = (*NOT_EXECUTED_STATES, State.ROLLED_BACK)
# In any state, a receipt may have reported that money moved.
LIVE_FILTER = ~Q(state__in=NOT_LIVE_STATES) | (Q(reported_done=True) & ~Q(state=State.ROLLED_BACK))
