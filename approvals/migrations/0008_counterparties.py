import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import common.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0007_rename_models"),
    ]

    operations = [
        migrations.CreateModel(
            name="Counterparty",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("name", models.TextField()),
                ("is_blocked", models.BooleanField(default=False)),
                ("is_managed", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "verbose_name": "counterparty",
                "verbose_name_plural": "counterparties",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="CounterpartyName",
            fields=[
                ("key", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("text", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DuplicateDismissal",
            fields=[
                ("key", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("index", models.PositiveIntegerField()),
                ("by_name", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="KnownAccount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=32)),
                ("suffix", models.CharField(max_length=4)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("first_payment", "The first payment"),
                            ("approval", "A payment that a person approved"),
                            ("import", "Entered or imported"),
                            ("withdrawn", "No longer known"),
                        ],
                        max_length=13,
                    ),
                ),
                ("known_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PaymentLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("index", models.PositiveIntegerField(default=0)),
                ("import_key", models.TextField(null=True)),
                ("arguments", common.db.fields.ExactJSONField(null=True)),
                ("action", models.TextField()),
                ("counted_at", models.DateTimeField()),
                ("is_payment", models.BooleanField(default=True)),
                ("is_live", models.BooleanField(default=True)),
                ("is_unreviewed", models.BooleanField(default=False)),
                ("amount", common.db.fields.ExactDecimalField(null=True)),
                ("magnitude", models.BigIntegerField(null=True)),
                ("is_credit", models.BooleanField(default=False)),
                ("currency", models.TextField(default="")),
                ("name_key", models.TextField(null=True)),
                ("payee_key", models.TextField(null=True)),
                ("account_key", models.TextField(null=True)),
                ("account_suffix", models.CharField(default="", max_length=4)),
                ("reference", models.TextField(default="")),
                ("reference_key", models.TextField(null=True)),
                ("variant_key", models.TextField(null=True)),
                ("lookup_key", models.TextField(null=True)),
                ("run_magnitude", models.BigIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="proposal",
            name="has_unconfirmed_account",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="counterpartyname",
            name="counterparty",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="names", to="approvals.counterparty"
            ),
        ),
        migrations.AddField(
            model_name="duplicatedismissal",
            name="proposal",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="dismissals", to="approvals.proposal"
            ),
        ),
        migrations.AddField(
            model_name="knownaccount",
            name="counterparty",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="accounts", to="approvals.counterparty"
            ),
        ),
        migrations.AddField(
            model_name="knownaccount",
            name="proposal",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="approvals.proposal"
            ),
        ),
        migrations.AddField(
            model_name="paymentline",
            name="counterparty",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="lines",
                to="approvals.counterparty",
            ),
        ),
        migrations.AddField(
            model_name="paymentline",
            name="proposal",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="lines",
                to="approvals.proposal",
            ),
        ),
        migrations.AddConstraint(
            model_name="knownaccount",
            constraint=models.UniqueConstraint(fields=("key", "counterparty"), name="account_once_per_counterparty"),
        ),
        migrations.AddIndex(
            model_name="paymentline",
            index=models.Index(
                condition=models.Q(("proposal__isnull", False)), fields=["proposal"], name="line_proposal"
            ),
        ),
        migrations.AddIndex(
            model_name="paymentline",
            index=models.Index(
                condition=models.Q(("counterparty__isnull", False)),
                fields=["counterparty", "counted_at"],
                name="line_counterparty",
            ),
        ),
        migrations.AddIndex(
            model_name="paymentline",
            index=models.Index(
                condition=models.Q(("counterparty__isnull", False)),
                fields=["counterparty", "magnitude", "counted_at"],
                name="line_amount",
            ),
        ),
        migrations.AddIndex(
            model_name="paymentline",
            index=models.Index(
                condition=models.Q(("lookup_key__isnull", False)),
                fields=["lookup_key", "counted_at"],
                name="line_reference",
            ),
        ),
        migrations.AddIndex(
            model_name="paymentline",
            index=models.Index(
                condition=models.Q(("payee_key__isnull", False)), fields=["payee_key"], name="line_payee"
            ),
        ),
        migrations.AddIndex(
            model_name="paymentline",
            index=models.Index(
                condition=models.Q(("account_key__isnull", False)), fields=["account_key"], name="line_account"
            ),
        ),
        migrations.AddIndex(
            model_name="paymentline",
            index=models.Index(
                condition=models.Q(("is_unreviewed", True)),
                fields=["counterparty", "counted_at"],
                name="line_unreviewed",
            ),
        ),
        migrations.AddConstraint(
            model_name="paymentline",
            constraint=models.UniqueConstraint(
                condition=models.Q(("import_key__isnull", False)), fields=("import_key",), name="import_once"
            ),
        ),
    ]
