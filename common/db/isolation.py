"""Override the default isolation level of the PostgreSQL server, database or role."""

from django.db.backends.base.base import BaseDatabaseWrapper


def set_session_isolation_level(*, connection: BaseDatabaseWrapper, **_: object) -> None:
    """Make READ COMMITTED the level of every transaction and autocommit statement on `connection`.

    Writes take a lock and then read totals. At a higher level the snapshot predates the lock, so the read would miss
    what the previous lock holder committed. Django's `isolation_level` option does not cover autocommit statements,
    and connection poolers reject the `options` startup parameter.
    """
    if connection.vendor == "postgresql":
        with connection.wrap_database_errors:
            connection.connection.execute("SET default_transaction_isolation = 'read committed'")
