import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import common.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0013_change_requests"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ConfigurationChange",
            fields=[
                (
                    "proposal",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="change",
                        serialize=False,
                        to="approvals.proposal",
                    ),
                ),
                ("allows_deciders", models.BooleanField()),
                ("operation", models.TextField()),
                ("call", common.db.fields.ExactJSONField(default=dict)),
                ("before", common.db.fields.ExactJSONField(default=dict)),
                ("after", common.db.fields.ExactJSONField(default=dict)),
                ("base_version", models.PositiveIntegerField(null=True)),
                ("digest", models.TextField()),
                ("approvers", models.ManyToManyField(related_name="+", to=settings.AUTH_USER_MODEL)),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
