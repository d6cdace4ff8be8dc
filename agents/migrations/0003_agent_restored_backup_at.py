from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0002_user_aliases"),
    ]

    operations = [
        migrations.AddField(
            model_name="agent",
            name="restored_backup_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
