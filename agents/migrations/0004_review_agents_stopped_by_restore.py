"""Put under review the agents that a restore by release 0.1.0 stopped, and that nobody has started since."""

import json
from datetime import datetime
from typing import Any

from django.db import migrations


def mark_agents(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    agents = apps.get_model("agents", "Agent").objects.using(database)
    events = apps.get_model("audit", "Event").objects.using(database)
    for restore in events.filter(subject="database", name="backup.restored").order_by("id"):
        facts, later_events = json.loads(restore.facts), events.filter(id__gt=restore.id)
        changes = later_events.filter(name="agent.changed").values_list("subject", "facts")
        started = {name for name, change in changes if json.loads(change)["active"]}
        if not set(facts["stopped"]) - started:
            continue
        # The recovery is unfinished, so it also covers agents that were inactive, or re-created and not yet used.
        in_use = later_events.filter(name="proposal.created").values("agent")
        agents.filter(restored_backup_at=None).exclude(name__in=started).exclude(name__in=in_use, active=True).update(
            restored_backup_at=datetime.fromisoformat(facts["made_at"])
        )


class Migration(migrations.Migration):
    dependencies = [("agents", "0003_agent_restored_backup_at"), ("audit", "0002_append_only")]

    operations = [migrations.RunPython(mark_agents, migrations.RunPython.noop)]
