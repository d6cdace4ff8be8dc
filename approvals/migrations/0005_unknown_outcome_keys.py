import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0003_agent_restored_backup_at"),
        ("approvals", "0004_rollback_index_and_rechecks"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="UnknownOutcomeKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("reference", models.TextField(default="")),
                ("expires_at", models.DateTimeField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=models.Q(("erased_at__isnull", False)),
                fields=["first_key", "counted_at"],
                name="proposal_erased",
            ),
        ),
        migrations.AddField(
            model_name="unknownoutcomekey",
            name="proposal",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="approvals.proposal"
            ),
        ),
        migrations.AddConstraint(
            model_name="unknownoutcomekey",
            constraint=models.UniqueConstraint(fields=("key", "proposal"), name="unknown_outcome_key_once"),
        ),
    ]
