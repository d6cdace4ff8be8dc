"""The records that belong to a proposal: revisions, decisions, lookup keys, notes and attachments."""

import uuid
from functools import cached_property
from typing import Any

from django.db import models
from django.db.models import Q
from django.forms import model_to_dict
from django.utils import timezone

from agents.models import Agent, User
from approvals.models.proposal import Proposal
from common.db.fields import ExactJSONField
from sayso import exactjson


class Revision(models.Model):
    """One version of a proposal's arguments. It is immutable except for erasure."""

    proposal = models.ForeignKey(Proposal, models.PROTECT, db_index=False, related_name="revisions")
    number = models.PositiveIntegerField()
    arguments_json = models.TextField()
    attachments = ExactJSONField(value_type=tuple[dict[str, Any], ...], default=tuple)
    digest = models.TextField()
    context_json = models.TextField(null=True)  # On the first revision: the agent's conversation, model and tools.
    by_name = models.TextField(default="")  # The editor's username; empty for a revision by the agent.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["proposal", "number"], name="revision_number_once")]

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return exactjson.loads(self.arguments_json)

    @cached_property
    def context(self) -> dict[str, Any]:
        return exactjson.loads(self.context_json or "{}")


class Decision(models.Model):
    """A user's decision on the `revision` that they reviewed."""

    proposal = models.ForeignKey(Proposal, models.PROTECT, related_name="decisions")
    type = models.CharField(max_length=20)  # approve, edit, reject, answer, take_over or request_changes
    revision = models.PositiveIntegerField()
    by = models.ForeignKey(User, models.PROTECT, db_index=False, related_name="decisions")
    by_name = models.TextField()
    on_behalf_of = models.ForeignKey(User, models.PROTECT, null=True, db_index=False, related_name="+")
    on_behalf_of_name = models.TextField(default="")
    delegated_by = models.TextField(default="")  # `DecisionAuthority.delegated_by`. These users keep their votes.
    queue_name = models.TextField()  # The queue whose grant authorized the decision.
    step = models.TextField(default="")  # The step at which it counts as a vote; empty if it is not a vote.
    void = models.BooleanField(default=False)
    makes = models.BooleanField(default=False)  # This edit made its author a maker, permanently.
    comment = models.TextField(default="")
    at = models.DateTimeField(default=timezone.now)
    event = models.BigIntegerField(default=0)

    # The agent's response to a `request_changes`: a reply, a revision or both.
    responded_at = models.DateTimeField(null=True)
    reply = models.TextField(default="")
    response_revision = models.PositiveIntegerField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["proposal", "by"], condition=Q(void=False) & ~Q(step=""), name="vote_once")
        ]
        indexes = [models.Index(fields=["by", "id"], name="decision_by")]

    @property
    def user_ids(self) -> set[int]:
        """Return the ids of the decider and of the user they acted for, who count as one voter."""
        return {self.by_id, self.on_behalf_of_id or self.by_id}


class RejectionKey(models.Model):
    """A keyed digest of a call that a user rejected, cancelled or edited, by which a repeat is detected."""

    key = models.TextField()
    proposal = models.ForeignKey(Proposal, models.PROTECT, db_index=False, related_name="+")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "approvals_refusal"
        default_permissions = ()
        permissions = [(f"{verb}_refusal", f"Can {verb} refusal") for verb in ("add", "change", "delete", "view")]
        indexes = [models.Index(fields=["key", "at"], name="refusal_key")]


class UnknownOutcomeKey(models.Model):
    """A keyed digest of a call whose outcome is or was unknown, by which a repeat is recognised."""

    key = models.TextField()
    reference = models.TextField(default="")  # A keyed digest. If set, a call with another reference does not match.
    proposal = models.ForeignKey(Proposal, models.PROTECT, related_name="+")
    expires_at = models.DateTimeField(null=True)  # Has no effect while the proposal's state is `unknown`.

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["key", "proposal"], name="unknown_outcome_key_once")]


class Note(models.Model):
    """An internal comment between users. It is never sent to the agent."""

    proposal = models.ForeignKey(Proposal, models.PROTECT, related_name="notes")
    by_name = models.TextField()
    text = models.TextField()
    at = models.DateTimeField(default=timezone.now)


class Attachment(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="+")
    name = models.TextField()
    sha256 = models.CharField(max_length=64)
    size = models.BigIntegerField()
    media_type = models.TextField()  # Detected from the content, never taken from the uploader.
    file = models.FileField()
    proposals = models.ManyToManyField(Proposal, related_name="files")
    created_at = models.DateTimeField(default=timezone.now)

    def to_dict(self) -> dict[str, Any]:
        return {"id": str(self.id), **model_to_dict(self, ["name", "sha256", "size", "media_type"])}
