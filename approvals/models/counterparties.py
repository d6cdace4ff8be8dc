"""Counterparties, their names and accounts, and the ledger of payments from which flags are raised."""

from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from approvals.models.proposal import Proposal, build_partial_index
from approvals.models.values import ExchangeRate
from common.db.fields import ExactDecimalField, ExactJSONField


class Counterparty(models.Model):
    # On first sight this is the key of its name, so that it can be locked before its row exists.
    id = models.CharField(max_length=32, primary_key=True)
    name = models.TextField()  # Empty once all of its proposals are erased, unless `is_managed`.
    is_blocked = models.BooleanField(default=False)
    is_managed = models.BooleanField(default=False)  # A user entered or changed it, so erasure keeps its names.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        verbose_name = _("counterparty")
        verbose_name_plural = _("counterparties")

    def __str__(self) -> str:
        return self.name


class CounterpartyName(models.Model):
    """A counterparty's own name or an alias. `key` is a keyed digest of the normalized name."""

    key = models.CharField(max_length=32, primary_key=True)
    counterparty = models.ForeignKey(Counterparty, models.PROTECT, related_name="names")
    text = models.TextField()

    class Meta:
        default_permissions = ()


class AccountSource(models.TextChoices):
    FIRST_PAYMENT = "first_payment", _("The first payment")
    APPROVAL = "approval", _("A payment that a person approved")
    IMPORT = "import", _("Entered or imported")
    WITHDRAWN = "withdrawn", _("No longer known")  # The row stays, so that the next account is not a first one.


class KnownAccount(models.Model):
    key = models.CharField(max_length=32)  # A keyed digest of the normalized account.
    counterparty = models.ForeignKey(Counterparty, models.PROTECT, related_name="accounts")
    suffix = models.CharField(max_length=4)
    source = models.CharField(max_length=13, choices=AccountSource.choices)
    proposal = models.ForeignKey(Proposal, models.PROTECT, null=True, related_name="+")  # That made it known.
    known_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["key", "counterparty"], name="account_once_per_counterparty")]


class PaymentLine(models.Model):
    """One line of a proposal that has an amount or a counterparty, or one imported payment. Keys are keyed digests."""

    proposal = models.ForeignKey(Proposal, models.PROTECT, null=True, db_index=False, related_name="lines")
    index = models.PositiveIntegerField(default=0)
    import_key = models.TextField(null=True)  # Identifies an imported row, so that a second import skips it.
    arguments = ExactJSONField(value_type=dict[str, Any], null=True)  # Of an imported row, without its account.
    action = models.TextField()
    counted_at = models.DateTimeField()
    is_payment = models.BooleanField(default=True)  # False for a compensation, or an action without an amount.
    is_live = models.BooleanField(default=True)  # It has moved money, or still may.
    is_unreviewed = models.BooleanField(default=False)  # It passed without a person.

    amount = ExactDecimalField(null=True)
    magnitude = models.BigIntegerField(null=True)
    run_magnitude = models.BigIntegerField(null=True)  # In a payment run: of all its lines to this counterparty.
    is_credit = models.BooleanField(default=False)
    currency = models.TextField(default="")
    counted_magnitude = models.BigIntegerField(null=True)  # For totals, if an earlier policy read a larger amount.
    exchange_rate = ExactJSONField(value_type=ExchangeRate, null=True)

    counterparty = models.ForeignKey(Counterparty, models.PROTECT, null=True, db_index=False, related_name="lines")
    name_key = models.TextField(null=True)  # Of the name that it used, by which a split of the counterparty moves it.
    payee_key = models.TextField(null=True)  # As spelled: a look-alike of a known counterparty is new.
    account_key = models.TextField(null=True)
    account_suffix = models.CharField(max_length=4, default="")
    reference = models.TextField(default="")  # Empty if it is masked or erased.
    reference_key = models.TextField(null=True)
    variant_key = models.TextField(null=True)  # Equal for `INV-001`, `1` and `OO1`.
    lookup_key = models.TextField(null=True)  # Coarser than the other two, so that its index serves both.

    # Of an unsaved line's counterparty.
    name = ""  # As it may be shown, for the record that saving the line creates.
    is_name_stored = False
    is_blocked = False
    part_keys: tuple[str, ...] = ()  # If several arguments name it: the key of each, since a block names only one.

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["import_key"], condition=Q(import_key__isnull=False), name="import_once")
        ]
        indexes = [
            build_partial_index("line_proposal", "proposal"),
            build_partial_index("line_counterparty", "counterparty", "counted_at"),
            build_partial_index("line_amount", "counterparty", "magnitude", "counted_at"),
            build_partial_index("line_reference", "lookup_key", "counted_at"),
            build_partial_index("line_imported", "action", "counted_at", not_null_field="import_key"),
            build_partial_index("line_payee", "payee_key"),
            build_partial_index("line_account", "account_key"),
            models.Index(
                fields=["counterparty", "counted_at"], name="line_unreviewed", condition=Q(is_unreviewed=True)
            ),
        ]


class DuplicateDismissal(models.Model):
    """A reviewer's finding that two payments are distinct. `key` is a keyed digest of the pair."""

    key = models.CharField(max_length=32, primary_key=True)
    proposal = models.ForeignKey(Proposal, models.PROTECT, related_name="dismissals")
    index = models.PositiveIntegerField()  # Of the proposal's line.
    by_name = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
