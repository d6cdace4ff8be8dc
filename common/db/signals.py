"""Wake long polls and jobs after a commit. Both also poll, so a lost notification only delays them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.db import connection, transaction

from common.db.statements import call_function, execute_sql

CHANGE_CHANNEL = "sayso_wake"

local_listeners: list[Callable[[str], object]] = []


def supports_notify() -> bool:
    return connection.vendor == "postgresql"


def signal_change(topic: str) -> None:
    """Publish `topic` when the current transaction commits: by NOTIFY, or on SQLite to `local_listeners`."""
    if supports_notify():
        call_function("pg_notify(%s, %s)", [CHANGE_CHANNEL, topic])
    else:
        for listener in local_listeners:
            transaction.on_commit(partial(listener, topic), robust=True)


def notify_channel(channel: str, *, condition: str = "TRUE", params: Sequence[str] = ()) -> None:
    """Send an empty NOTIFY on `channel` if the SQL `condition` holds for `params`; no-op on SQLite."""
    if supports_notify():
        execute_sql(f"SELECT pg_notify(%s, '') WHERE {condition}", [channel, *params])


class ChannelListener:
    """LISTEN on this thread's connection. Requires `supports_notify()`."""

    def __init__(self, channel: str) -> None:
        self.channel = channel
        self._subscribed_connection: Any = None

    def wait_for_notify(self, timeout: float) -> bool:
        """Return whether a NOTIFY arrived within `timeout` seconds, or may have been missed before connecting."""
        if connection.connection is None or connection.connection is not self._subscribed_connection:
            execute_sql(f"LISTEN {self.channel}")
            self._subscribed_connection = connection.connection
            return True
        with connection.wrap_database_errors:
            return bool(list(connection.connection.notifies(timeout=timeout, stop_after=1)))
