"""An ordered record, outside Sayso, of the payments and of each actor's requests and responses."""

import json
import sqlite3
from pathlib import Path
from typing import NamedTuple


class LedgerLine(NamedTuple):
    kind: str
    key: str
    who: str
    data: object


class Ledger:
    """Has no unique constraint, so that a double payment is recorded rather than prevented."""

    def __init__(self, path: Path) -> None:
        self.connection = sqlite3.connect(path, timeout=120, isolation_level=None, check_same_thread=False)
        self.connection.executescript(
            """PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF;
            CREATE TABLE IF NOT EXISTS line (kind, key, who, data);
            CREATE INDEX IF NOT EXISTS line_kind_key ON line (kind, key)"""
        )

    def append_line(self, kind: str, key: str, who: str, data: object = None, *, unless_kind: str = "") -> bool:
        """Append a line and return True, or return False if `key` already has a line of kind `unless_kind`."""
        cursor = self.connection.execute(
            "INSERT INTO line SELECT ?, ?, ?, ? WHERE NOT EXISTS (SELECT 1 FROM line WHERE kind = ? AND key = ?)",
            (kind, key, who, json.dumps(data), unless_kind, key),
        )
        return cursor.rowcount == 1

    def list_keys(self, kind: str, who: str) -> list[str]:
        rows = self.connection.execute("SELECT key FROM line WHERE kind = ? AND who = ? ORDER BY rowid", (kind, who))
        return [key for (key,) in rows]

    def count_keys(self, kind: str) -> int:
        return self.connection.execute("SELECT COUNT(DISTINCT key) FROM line WHERE kind = ?", [kind]).fetchone()[0]

    def read_lines(self) -> list[LedgerLine]:
        rows = self.connection.execute("SELECT * FROM line ORDER BY rowid")
        return [LedgerLine(kind, key, who, json.loads(data)) for kind, key, who, data in rows]
