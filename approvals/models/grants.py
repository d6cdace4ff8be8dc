"""Guardian grants, and the records by which a user decides for another: hand-overs and delegations."""

from django.db import models
from django.db.models import F, Q
from django.utils import timezone
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from agents.models import User
from approvals.models.configuration import Queue
from approvals.models.proposal import Proposal


class QueueGroupGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Queue, models.CASCADE, related_name="group_grants")


class QueueUserGrant(UserObjectPermissionBase):
    content_object = models.ForeignKey(Queue, models.CASCADE, related_name="user_grants")


class ProposalGrant(UserObjectPermissionBase):
    """A grant on one proposal. A hand-over creates one, and so does a step that is assigned to a user."""

    content_object = models.ForeignKey(Proposal, models.CASCADE, related_name="grants")


class UserNameKey(models.Model):
    """Index a user by one of the keys that `approvals.names.get_user_keys` returns."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    key = models.TextField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["key", "user"], name="name_key_once_per_user")]


class HandOver(models.Model):
    """The user on whose behalf the holder of a `ProposalGrant` decides, and the queue in which that applies."""

    grant = models.OneToOneField(ProposalGrant, models.CASCADE, related_name="hand_over")
    giver = models.ForeignKey(User, models.PROTECT, related_name="+")
    queue_name = models.TextField()
    at = models.DateTimeField(default=timezone.now)


class Delegation(models.Model):
    """A delegation: `deputy` decides on behalf of `absent` from `starts_at` to `ends_at`."""

    absent = models.ForeignKey(User, models.PROTECT, related_name="absences")
    deputy = models.ForeignKey(User, models.PROTECT, related_name="covers")
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()

    class Meta:
        db_table = "approvals_cover"
        default_permissions = ()
        permissions = [(f"{verb}_cover", f"Can {verb} cover") for verb in ("add", "change", "delete", "view")]
        constraints = [
            models.CheckConstraint(condition=Q(starts_at__lt=F("ends_at")), name="cover_ends_after_it_starts"),
            models.CheckConstraint(condition=~Q(absent=F("deputy")), name="cover_takes_two"),
        ]
