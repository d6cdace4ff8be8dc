from django.db import models
from django.db.models import Q
from django.utils import timezone

from agents.models import User
from approvals.models.proposal import Proposal


class Notification(models.Model):
    """A pending or sent notification. It holds no content: the message is rendered when it is sent.

    A write stores one row with no recipient. A job replaces it with one row for each user and each chat channel.
    """

    kind = models.CharField(max_length=20)
    proposal = models.ForeignKey(Proposal, models.CASCADE, null=True, related_name="notices")
    event = models.BigIntegerField(null=True)  # The id of the event, in a notification to auditors.
    queue_name = models.TextField(default="")
    created_at = models.DateTimeField(default=timezone.now)

    recipient = models.TextField(null=True)  # "mail:" and a user's id, or "chat:" and a channel's fingerprint.
    person = models.ForeignKey(User, models.CASCADE, null=True, db_index=False, related_name="+")
    send_at = models.DateTimeField(null=True)  # Set while delivery is pending.
    sent_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)
    error = models.TextField(default="")

    class Meta:
        db_table = "approvals_notice"
        default_permissions = ()
        indexes = [
            models.Index(fields=["created_at"], name="notice_unaddressed", condition=Q(recipient__isnull=True)),
            models.Index(fields=["send_at"], name="notice_send", condition=Q(send_at__isnull=False)),
        ]
