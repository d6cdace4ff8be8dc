import django.utils.timezone
from django.db import migrations, models

import common.db.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("first", models.BigIntegerField()),
                ("last", models.BigIntegerField(primary_key=True, serialize=False)),
                ("previous", models.TextField()),
                ("link", models.TextField()),
                ("signed_at", models.TextField()),
                ("key", models.TextField()),
                ("signature", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="LegalHold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "scope",
                    models.CharField(
                        choices=[
                            ("proposal", "One proposal"),
                            ("action", "Every proposal of an action"),
                            ("agent", "Every proposal of an agent"),
                            ("everything", "Everything"),
                        ],
                        max_length=10,
                    ),
                ),
                ("target", models.TextField(blank=True)),
                ("reason", models.TextField()),
                ("by_name", models.TextField()),
                ("placed_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Rotation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("after", models.BigIntegerField()),
                ("link", models.TextField()),
                ("old", models.TextField()),
                ("new", models.TextField()),
                ("old_signature", models.TextField()),
                ("new_signature", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Voiding",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("event", models.BigIntegerField(db_index=True)),
                ("seq", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DailyCount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("measure", models.TextField()),
                ("about", models.TextField()),
                ("label", models.TextField()),
                ("count", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("day", "measure", "about", "label"), name="daily_count_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("name", models.CharField(max_length=60)),
                ("actor_kind", models.CharField(max_length=10)),
                ("actor", models.TextField()),
                ("actor_role", models.TextField()),
                ("via", models.CharField(max_length=10)),
                ("subject", models.TextField()),
                ("agent", models.TextField()),
                ("action", models.TextField()),
                ("state", models.CharField(max_length=12)),
                ("decision", models.CharField(max_length=12)),
                ("amount", common.db.fields.ExactDecimalField(null=True)),
                ("magnitude", models.BigIntegerField(null=True)),
                ("currency", models.TextField()),
                ("facts", models.TextField()),
                ("seq", models.BigIntegerField(null=True)),
                ("key", models.TextField(null=True)),
                ("body_hash", models.TextField(null=True)),
                ("link", models.TextField(null=True)),
                ("salt", models.TextField(null=True)),
                ("body", models.TextField(null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["subject", "id"], name="event_subject"),
                    models.Index(
                        condition=models.Q(("seq__isnull", True)), fields=["seq", "id"], name="event_unsealed"
                    ),
                    models.Index(condition=models.Q(("seq__isnull", False)), fields=["at"], name="event_at"),
                    models.Index(condition=models.Q(("seq__isnull", False)), fields=["name", "at"], name="event_name"),
                    models.Index(
                        condition=models.Q(("seq__isnull", False)), fields=["actor", "at"], name="event_actor"
                    ),
                    models.Index(
                        condition=models.Q(("seq__isnull", False)), fields=["agent", "at"], name="event_agent"
                    ),
                    models.Index(
                        condition=models.Q(("seq__isnull", False)), fields=["action", "at"], name="event_action"
                    ),
                    models.Index(
                        condition=models.Q(("seq__isnull", False)), fields=["state", "at"], name="event_state"
                    ),
                    models.Index(
                        condition=models.Q(("magnitude__isnull", False), ("seq__isnull", False)),
                        fields=["magnitude"],
                        name="event_magnitude",
                    ),
                    models.Index(
                        condition=models.Q(("key__isnull", False), ("seq__isnull", False)),
                        fields=["key"],
                        name="event_key",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("seq__isnull", False)), fields=("seq",), name="event_seq"
                    )
                ],
            },
        ),
    ]
