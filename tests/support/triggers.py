"""Disabling the log's append-only triggers, which a database administrator can do and the product cannot."""

from contextlib import contextmanager

from django.db import connection, transaction

APPEND_ONLY_TABLES = ("audit_event", "audit_checkpoint", "audit_rotation", "audit_voiding")


@contextmanager
def disable_triggers():
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND name LIKE 'audit%'")
            triggers = cursor.fetchall()
            disable_sql, enable_sql = [f"DROP TRIGGER {name}" for name, _ in triggers], [sql for _, sql in triggers]
        else:
            disable_sql, enable_sql = (
                [f"ALTER TABLE {table} {verb} TRIGGER USER" for table in APPEND_ONLY_TABLES]
                for verb in ("DISABLE", "ENABLE")
            )
        for statement in disable_sql:
            cursor.execute(statement)
        yield
        for statement in enable_sql:
            cursor.execute(statement)


def patch_database_flush():
    """Disable the triggers during the flush with which Django empties every table after a transactional test."""
    operations = type(connection.ops)
    flush = operations.execute_sql_flush

    def execute_sql_flush(self, statements):
        with disable_triggers():
            flush(self, statements)

    operations.execute_sql_flush = execute_sql_flush
