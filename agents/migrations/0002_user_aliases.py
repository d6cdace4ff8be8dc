from django.db import migrations

import common.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="user",
            name="aliases",
            field=common.db.fields.ExactJSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="user",
            name="retained_names",
            field=common.db.fields.ExactJSONField(blank=True, default=dict),
        ),
    ]
