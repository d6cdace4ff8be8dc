from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def mark_key_holders(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Assume that each personal key was used, since earlier releases did not record a key that only read."""
    users = apps.get_model("agents", "User").objects.using(schema_editor.connection.alias)
    users.filter(keys__isnull=False).update(has_used_key=True)


class Migration(migrations.Migration):
    dependencies = [("agents", "0006_user_has_used_key")]

    operations = [migrations.RunPython(mark_key_holders, migrations.RunPython.noop)]
