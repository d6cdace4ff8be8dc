"""Add a permission and an indexed column, and fill the column from stored rows."""

import os

from django.db import migrations, models

from approvals import migrations as current_migrations
from tests.upgrade.next_release.dependencies import get_last_migration


def copy_keys(apps, schema_editor):
    proposals = apps.get_model("approvals", "Proposal").objects
    # PostgreSQL queues foreign-key checks for rows that this transaction inserted, and those block CREATE INDEX.
    proposals.update(copied_key=models.F("key"))
    if os.environ.get("SAYSO_TEST_FAIL_MIGRATION") and proposals.exists():
        raise RuntimeError("SAYSO_TEST_FAIL_MIGRATION is set.")


class Migration(migrations.Migration):
    dependencies = [("approvals", get_last_migration(current_migrations))]
    operations = [
        migrations.AddField("proposal", "copied_key", models.TextField(db_default="", db_index=True)),
        migrations.AlterModelOptions("declaration", {"permissions": [("next_release", "Added by the next release")]}),
        migrations.RunPython(copy_keys),
    ]
