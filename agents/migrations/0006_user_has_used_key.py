from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0005_user_manager"),
    ]

    operations = [
        migrations.AddField(
            model_name="user",
            name="has_used_key",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
