"""Triggers that refuse every change to the log but two: sealing an event once, and a recorded erasure of its body.

SQLite drops a table's triggers when a migration rebuilds it, so such a migration must create them again.
"""

from typing import Any

from django.db import migrations

REFUSAL = "The audit log is append-only."
FROZEN = {"audit_checkpoint": "last", "audit_rotation": "id", "audit_voiding": "id"}
TABLES = {"audit_event": "id", **FROZEN}
HEADER = (
    "id at name actor_kind actor actor_role via subject agent action state decision amount magnitude currency facts"
)
SEALING = "OLD.seq IS NULL AND NEW.seq IS NOT NULL AND NEW.body = OLD.body"
ERASING = """
    NEW.seq = OLD.seq AND NEW.link = OLD.link AND NEW.body_hash = OLD.body_hash
    AND COALESCE(NEW.key, '') = COALESCE(OLD.key, '') AND NEW.body IS NULL AND NEW.salt IS NULL
    AND EXISTS (SELECT 1 FROM audit_event WHERE subject = OLD.subject AND id > OLD.id AND name = 'proposal.erased')
"""
OF_HEADER = "UPDATE OF " + ", ".join(f'"{column}"' for column in HEADER.split())


def on_sqlite() -> list[str]:
    refused = [
        ("audit_event_header", f"{OF_HEADER} ON audit_event"),
        ("audit_event_update", f"UPDATE ON audit_event WHEN ({SEALING}) IS NOT TRUE AND ({ERASING}) IS NOT TRUE"),
        *((f"{table}_update", f"UPDATE ON {table}") for table in FROZEN),
        *((f"{table}_delete", f"DELETE ON {table}") for table in TABLES),
        # INSERT OR REPLACE deletes a row without firing its DELETE trigger.
        *(
            (f"{table}_replace", f'INSERT ON {table} WHEN EXISTS (SELECT 1 FROM {table} WHERE "{key}" = NEW."{key}")')
            for table, key in TABLES.items()
        ),
    ]
    return [
        f"CREATE TRIGGER {name} BEFORE {what} BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END" for name, what in refused
    ]


def on_postgresql() -> list[str]:
    refuse = f"RAISE integrity_constraint_violation USING MESSAGE = '{REFUSAL}';"
    refused = [
        ("audit_event_header", f"{OF_HEADER} ON audit_event"),
        *((f"{table}_update", f"UPDATE ON {table}") for table in FROZEN),
        *((f"{table}_delete", f"DELETE OR TRUNCATE ON {table}") for table in TABLES),
    ]
    return [
        f"CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {refuse} END $$",
        f"""CREATE FUNCTION audit_only_erase() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN IF {ERASING} THEN RETURN NEW; END IF; {refuse} END $$""",
        f"""CREATE TRIGGER audit_event_update BEFORE UPDATE ON audit_event
            FOR EACH ROW WHEN (({SEALING}) IS NOT TRUE) EXECUTE FUNCTION audit_only_erase()""",
        *(f"CREATE TRIGGER {name} BEFORE {what} EXECUTE FUNCTION audit_refuse()" for name, what in refused),
    ]


def create_triggers(apps: Any, editor: Any) -> None:
    for statement in on_sqlite() if editor.connection.vendor == "sqlite" else on_postgresql():
        editor.execute(statement, None)


class Migration(migrations.Migration):
    dependencies = [("audit", "0001_initial")]
    operations = [migrations.RunPython(create_triggers)]
