import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="queue",
            options={
                "default_permissions": ("view",),
                "permissions": [
                    ("decide_queue", "Can decide in queue"),
                    ("delegate_queue", "Can be a delegate in queue"),
                ],
            },
        ),
        migrations.AddField(
            model_name="proposal",
            name="name_keys",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="proposal",
            name="requester_key",
            field=models.TextField(default=""),
        ),
        migrations.CreateModel(
            name="UserNameKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("key", "user"), name="name_key_once_per_user")],
            },
        ),
    ]
