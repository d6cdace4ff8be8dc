from typing import Any

from django.db import migrations, models
from django.db.models import Q
from django.utils import timezone


def schedule_rechecks(apps: Any, schema_editor: Any) -> None:
    """Have the deadline job reroute unknown outcomes and alarms, and check holds whose window has not started."""
    proposals = apps.get_model("approvals", "Proposal").objects.using(schema_editor.connection.alias)
    proposals.filter(Q(state__in=["unknown", "held"]) | Q(alarm=True), wake_at=None).update(wake_at=timezone.now())


class Migration(migrations.Migration):
    dependencies = [("approvals", "0003_backfill_name_keys")]

    operations = [
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(
                condition=Q(compensates__isnull=False), fields=["run", "agent"], name="proposal_run_compensation"
            ),
        ),
        migrations.RunPython(schedule_rechecks, migrations.RunPython.noop),
    ]
