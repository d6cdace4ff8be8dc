"""Operations that differ between SQLite and PostgreSQL."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from django.conf import settings
from django.db import connection, transaction

from common.db.statements import execute_sql

_MIGRATION_LOCK_SQL = "hashtextextended('sayso migrations', 0)"
_DDL_KEYWORD = re.compile(r"\b(ALTER|CREATE|DROP|TRUNCATE)\s", re.IGNORECASE)
_TRIGGER_FUNCTIONS_SQL = """
    SELECT DISTINCT tgfoid::regprocedure::text FROM pg_trigger WHERE NOT tgisinternal AND tgrelid = ANY(%s::regclass[])
"""


def is_embedded_database() -> bool:
    """Return whether the database is a local file with one writer at a time, rather than a server."""
    return connection.vendor == "sqlite"


def describe_location() -> str:
    """Return where the database is, without credentials."""
    if is_embedded_database():
        return str(settings.SAYSO_DATA_DIR)
    connection.ensure_connection()
    info = connection.connection.info
    return f"the PostgreSQL database {info.dbname} at {info.host}:{info.port}"


def get_encoding() -> str:
    return "UTF8" if is_embedded_database() else execute_sql("SELECT current_setting('server_encoding')")[0][0]


@contextmanager
def hold_migration_lock() -> Iterator[None]:
    if is_embedded_database():
        # An empty database serves as a portable file lock that is released when its process exits.
        with closing(sqlite3.connect(f"{connection.settings_dict['NAME']}.lock", timeout=3600)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            yield
        return
    execute_sql(f"SELECT pg_advisory_lock({_MIGRATION_LOCK_SQL})")
    try:
        yield
    finally:
        execute_sql(f"SELECT pg_advisory_unlock({_MIGRATION_LOCK_SQL})")


@contextmanager
def read_snapshot() -> Iterator[None]:
    """Open a transaction that reads one snapshot and blocks no writer."""
    if is_embedded_database():
        database: Any = connection
        configured_mode, database.transaction_mode = database.transaction_mode, "DEFERRED"
        with transaction.atomic():
            database.transaction_mode = configured_mode
            yield
    else:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield


def update_statistics(*table_names: str) -> None:
    """Tell PostgreSQL's planner of a bulk load now. Until autovacuum did, it could choose a slow index."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE {', '.join(map(connection.ops.quote_name, table_names))}")


def truncate_write_ahead_log() -> None:
    """Empty SQLite's WAL, which keeps the old versions of pages; no-op on PostgreSQL and inside a transaction."""
    if is_embedded_database() and not connection.in_atomic_block:
        execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def allow_ddl_after_writes() -> AbstractContextManager[None]:
    """Run deferred foreign-key checks before each DDL: PostgreSQL refuses it on a table with pending trigger events."""

    def check_constraints(execute: Callable[..., object], sql: str, *arguments: object) -> object:
        if _DDL_KEYWORD.search(str(sql)):
            connection.check_constraints()
        return execute(sql, *arguments)

    return nullcontext() if is_embedded_database() else connection.execute_wrapper(check_constraints)


def drop_tables(table_names: set[str]) -> None:
    """Drop those of `table_names` that exist, and their PostgreSQL trigger functions, which migrations create again."""
    tables = [connection.ops.quote_name(name) for name in connection.introspection.table_names() if name in table_names]
    with connection.cursor() as cursor:
        if is_embedded_database():
            for table in tables:
                cursor.execute(f"DROP TABLE {table}")
        elif tables:
            cursor.execute(_TRIGGER_FUNCTIONS_SQL, [tables])
            functions = [function for (function,) in cursor.fetchall()]
            cursor.execute(f"DROP TABLE {', '.join(tables)}")  # No CASCADE: an operator's own views must survive.
            for function in functions:
                cursor.execute(f"DROP FUNCTION {function}")
