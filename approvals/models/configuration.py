"""Queues, policy versions and action declarations."""

from django.db import models
from django.utils import timezone

from agents.models import Agent
from common.built_ins import CHANGE_QUEUE, ConfigurableManager
from common.db.fields import ExactJSONField


class Queue(models.Model):
    """The object of guardian grants. Its limit and escalation are policy; `channels` holds secrets, so it is not."""

    name = models.CharField(max_length=100, primary_key=True)
    channels = ExactJSONField(value_type=list[str], default=list)

    built_in_name = CHANGE_QUEUE
    objects = ConfigurableManager["Queue"]()

    class Meta:
        default_permissions = ("view",)
        permissions = [("decide_queue", "Can decide in queue"), ("delegate_queue", "Can be a delegate in queue")]

    def __str__(self) -> str:
        return self.name


class PolicyVersion(models.Model):
    """An immutable snapshot of the whole policy. The highest `number` is the current version."""

    number = models.PositiveIntegerField(primary_key=True)
    document = models.TextField()
    digest = models.CharField(max_length=64)
    by_name = models.TextField()
    comment = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)


class Declaration(models.Model):
    """An agent's description of an action: `{description, schema, hints}`."""

    agent = models.ForeignKey(Agent, models.PROTECT, db_index=False)
    action = models.CharField(max_length=200)
    in_force = ExactJSONField()
    waiting = ExactJSONField(null=True)  # A change to a classified action, until a policy admin accepts it.
    dismissed = ExactJSONField(null=True)  # The last dismissed change, so that a restart does not resubmit it.
    reviewed = models.BooleanField(default=False)
    declared_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "action"], name="one_declaration_per_action")]
