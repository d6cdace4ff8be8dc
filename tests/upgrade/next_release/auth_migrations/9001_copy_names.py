"""Add a column to a table of a third-party app, and fill it from stored rows."""

from django.contrib.auth import migrations as current_migrations
from django.db import migrations, models

from tests.upgrade.next_release.dependencies import get_last_migration


def copy_names(apps, schema_editor):
    apps.get_model("auth", "Group").objects.update(migrated_name=models.F("name"))


class Migration(migrations.Migration):
    dependencies = [("auth", get_last_migration(current_migrations))]
    operations = [
        migrations.AddField("group", "migrated_name", models.TextField(db_default="")),
        migrations.RunPython(copy_names),
    ]
