from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("approvals", "9001_copy_keys")]
    operations = [
        migrations.RenameField("proposal", "copied_key", "migrated_key"),
        migrations.AlterField("proposal", "migrated_key", models.TextField(db_default="", null=True)),
    ]
