from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0014_configuration_change"),
    ]

    operations = [
        migrations.AddField(
            model_name="decision",
            name="delegated_by",
            field=models.TextField(default=""),
        ),
    ]
