"""Transaction-level advisory locks. They are no-ops on SQLite, which already serializes write transactions."""

from django.db import connection

from common.db.statements import execute_sql, require_transaction


def acquire_advisory_locks(*names: str) -> None:
    """Take an exclusive lock for each of `names`, in sorted order so that two callers cannot deadlock."""
    require_transaction()
    if names and connection.vendor == "postgresql":
        lock_calls = ", ".join(["pg_advisory_xact_lock(hashtextextended(%s, 0))"] * len(names))
        execute_sql(f"SELECT {lock_calls}", sorted(names))


def acquire_shared_lock(name: str) -> None:
    """Take the lock `name` in shared mode, which conflicts only with `acquire_advisory_locks(name)`."""
    require_transaction()
    if connection.vendor == "postgresql":
        execute_sql("SELECT pg_advisory_xact_lock_shared(hashtextextended(%s, 0))", [name])
