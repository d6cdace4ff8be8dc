"""Remove the digests that the ledger now holds."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("approvals", "0009_backfill_counterparties")]

    operations = [
        migrations.RemoveIndex(
            model_name="proposal",
            name="proposal_former",
        ),
        migrations.RemoveField(
            model_name="proposal",
            name="former_key",
        ),
        migrations.RemoveField(
            model_name="proposal",
            name="payee_key",
        ),
    ]
