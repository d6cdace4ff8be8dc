"""The configuration change behind a proposal of the built-in action."""

from typing import Any

from django.db import models

from agents.models import User
from approvals.models.proposal import Proposal
from common.db.fields import ExactJSONField


class ConfigurationChange(models.Model):
    """`call`, `before` and `after` may hold secrets. They are never logged, and are cleared when `proposal` closes."""

    proposal = models.OneToOneField(Proposal, models.CASCADE, primary_key=True, related_name="change")
    # Not guardian grants, so that a hand-over cannot add an approver.
    approvers = models.ManyToManyField(User, related_name="+")
    allows_deciders = models.BooleanField()  # False if an approver must be a policy admin.
    operation = models.TextField()
    call = ExactJSONField(value_type=dict[str, Any], default=dict)  # The operation's encoded parameters.
    before = ExactJSONField(value_type=dict[str, Any], default=dict)  # The affected entries, by section and name.
    after = ExactJSONField(value_type=dict[str, Any], default=dict)
    base_version = models.PositiveIntegerField(null=True)  # The policy version that it replaces, if it replaces one.
    digest = models.TextField()  # Keyed. Covers the call, the state that it was drafted on, and its effect.

    class Meta:
        default_permissions = ()
