"""The proposal keys of MCP calls whose outcome the client has not yet received.

An MCP call has no id that survives a retry, so the same tool and arguments count as the same call until the client
receives its outcome. The keys are stored on disk, because clients may restart their servers at any time.
"""

import json
import os
import re
import sqlite3
from pathlib import Path
from uuid import uuid4

from sayso.adapter_support.change_requests import match_continuations
from sayso.api import JsonObject
from sayso.errors import ConfigurationError
from sayso.runs import hash_json

POSSIBLE_REPEAT_SUFFIX = "/possible-repeat"
"""Marks a call that is also pending under another configuration, which may be this proxy's previous one."""
_CONFIGURATION_VARIABLE = re.compile(
    r"(^|_)(TENANT|ACCOUNT|COMPANY|CUSTOMER|ORG|ORGANI[SZ]ATION|PROJECT|WORKSPACE|TEAM|PROFILE|REGION|ENV|ENVIRONMENT"
    r"|KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS|CONFIG|URL|URI|DSN|ENDPOINT|HOST|DATABASE|DB)(_|$)|^PG(HOST|DATABASE|USER)$",
    re.IGNORECASE,
)


def _hash_configuration() -> str:
    """Return a digest of the working directory and of the variables that usually select a server's account.

    Not of every variable: many differ at each start, and a restarted proxy must find its pending calls.
    """
    variables = {
        name: ascii(value)
        for name, value in os.environ.items()
        if _CONFIGURATION_VARIABLE.search(name) and not name.startswith("SAYSO_")
    }
    return hash_json(ascii(Path.cwd()), variables)


class PendingCallStore:
    def __init__(self, directory: Path, owner: object) -> None:
        self._owner, self._configuration = owner, _hash_configuration()
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(directory / "mcp.sqlite3", timeout=30)
            self._database.execute("CREATE TABLE IF NOT EXISTS unanswered (call TEXT PRIMARY KEY, key TEXT NOT NULL)")
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS continuations (key TEXT PRIMARY KEY, run TEXT NOT NULL, data TEXT NOT NULL)"
            )
        except (OSError, sqlite3.Error) as error:
            raise ConfigurationError(f"Cannot write to {directory} ({error}): change --state-dir.") from None

    def close(self) -> None:
        self._database.close()

    def get_key(self, action: str, arguments: object, run: str | None = None) -> str:
        """Return the key of this call. With `run`, a new call takes the key of a continuation in that run."""
        call_hash = hash_json(self._owner, action, arguments)
        row_id = f"{call_hash}/{self._configuration}"
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            # A row from release 0.1.0 has no configuration; the first proxy that repeats its call adopts it.
            self._database.execute("UPDATE OR IGNORE unanswered SET call = ? WHERE call = ?", (row_id, call_hash))
            rows = self._database.execute("SELECT call, key FROM unanswered WHERE call GLOB ?", (f"{call_hash}*",))
            keys = dict(rows)
            if row_id not in keys:
                continued_key = self._find_continued_key(run, action, arguments) if run else None
                keys[row_id] = continued_key or f"mcp/{uuid4().hex}{POSSIBLE_REPEAT_SUFFIX if keys else ''}"
                self._database.execute("INSERT INTO unanswered VALUES (?, ?)", (row_id, keys[row_id]))
            return str(keys[row_id])

    def _hash_run(self, run: str) -> str:
        return hash_json(self._owner, self._configuration, run)

    def _find_continued_key(self, run: str, action: str, arguments: object) -> str | None:
        rows = self._database.execute("SELECT key, data FROM continuations WHERE run = ?", (self._hash_run(run),))
        continuations = {key: json.loads(data) for key, data in rows}
        return match_continuations(continuations, {"call": (action, arguments)}).get("call")

    def save_continuation(self, key: str, run: str, continuation: JsonObject) -> None:
        row = (key, self._hash_run(run), json.dumps(continuation))
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO continuations VALUES (?, ?, ?)", row)

    def pop_continuation(self, key: str) -> JsonObject | None:
        """Delete and return the continuation of `key`, so that only one call takes it."""
        with self._database:
            row = self._database.execute("SELECT data FROM continuations WHERE key = ?", (key,)).fetchone()
            self._database.execute("DELETE FROM continuations WHERE key = ?", (key,))
        return json.loads(row[0]) if row else None

    def delete_key(self, key: str) -> None:
        with self._database:
            self._database.execute("DELETE FROM continuations WHERE key = ?", (key,))
            self._database.execute("DELETE FROM unanswered WHERE key = ?", (key,))
