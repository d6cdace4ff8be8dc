"""What totals read besides proposals and ledger lines: amounts by argument or cost centre, and former rates."""

from django.db import models
from django.utils import timezone

from approvals.models.proposal import Proposal, build_partial_index
from approvals.models.values import ExchangeRate
from common.db.fields import ExactDecimalField, ExactJSONField


class TotalEntry(models.Model):
    """The part of a proposal, or of an imported payment, that has one value in a scope that the policy adds up by."""

    scope = models.TextField()  # "cost_centre", or "arguments.PATH".
    key = models.CharField(max_length=32)  # A keyed digest of the scope and the normalized value. It outlives erasure.
    label = models.TextField(default="")  # The value as it may be shown. Empty if it is missing or erased.
    proposal = models.ForeignKey(Proposal, models.PROTECT, null=True, db_index=False, related_name="+")
    import_key = models.TextField(null=True)  # That of the imported payment's ledger line.
    action = models.TextField()
    counted_at = models.DateTimeField()
    is_live = models.BooleanField(default=True)
    magnitude = models.BigIntegerField(null=True)  # None if the amount is unreadable; 0 if the action has none.
    currency = models.TextField(default="")
    exchange_rate = ExactJSONField(value_type=ExchangeRate, null=True)

    is_missing = False  # Set on an unsaved entry whose call has no value in the scope.

    class Meta:
        default_permissions = ()
        indexes = [
            build_partial_index("entry_proposal", "proposal"),
            models.Index(fields=["key", "counted_at"], name="entry_key"),
            models.Index(fields=["scope", "counted_at"], name="entry_scope"),
        ]


class FormerRate(models.Model):
    """An exchange rate that a policy version replaced. It bounds the price of spending that has no recorded rate."""

    base = models.TextField()
    currency = models.TextField()
    rate = ExactDecimalField()
    replaced_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        default_permissions = ()
