from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0012_exchange_rates_and_budgets"),
    ]

    operations = [
        migrations.AddField(
            model_name="decision",
            name="reply",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="decision",
            name="responded_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="decision",
            name="response_revision",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="proposal",
            name="accepts_changes",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="proposal",
            name="awaits_agent",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="decision",
            name="type",
            field=models.CharField(max_length=20),
        ),
    ]
