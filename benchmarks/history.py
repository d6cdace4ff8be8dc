"""Grow a database by copying, in SQL, rows that the product wrote: a million proposals through the API takes hours."""

import psycopg

COPY_INTERVAL_MS = 8 * 3600 * 1000  # The time difference between consecutive copies.

# Table name -> (the clause that selects and orders the source rows, SQL for each column that differs in a copy).
# None leaves a column to its default. In the SQL, `copy` is the number of the copy.
CopyRules = dict[str, tuple[str, dict[str, str | None]]]


def _backdate_timestamp(column: str) -> str:
    return f"{column} - copy * interval '{COPY_INTERVAL_MS} milliseconds'"


def _backdate_uuid(column: str) -> str:
    """Return SQL that backdates the UUIDv7 in `column`, whose first 48 bits are a timestamp."""
    hex_digits = f"replace({column}::text, '-', '')"
    milliseconds = f"('x' || left({hex_digits}, 12))::bit(48)::bigint - copy * {COPY_INTERVAL_MS}"
    return f"(lpad(to_hex({milliseconds}), 12, '0') || substr({hex_digits}, 13))::uuid"


def _append_copy_number(*columns: str) -> dict[str, str]:
    return {column: f"{column} || '-' || copy" for column in columns}


_UNSEALED_COLUMNS = dict.fromkeys(["seq", "key", "body_hash", "link", "salt"], "NULL")
_CHILD_COLUMNS = {"id": None, "proposal_id": _backdate_uuid("proposal_id")}

SAYSO_TABLES: CopyRules = {
    "approvals_proposal": (
        "ORDER BY id",
        {
            "id": _backdate_uuid("id"),
            "inbox_rank": "inbox_rank + copy",
            **_append_copy_number("key", "run", "match_key"),
            **{column: _backdate_timestamp(column) for column in ("created_at", "changed_at", "counted_at")},
        },
    ),
    "approvals_revision": ("ORDER BY id", _CHILD_COLUMNS),
    "approvals_decision": ("ORDER BY id", {**_CHILD_COLUMNS, "at": _backdate_timestamp("at")}),
    "audit_event": (
        "WHERE state <> '' ORDER BY id",
        {"id": None, "subject": _backdate_uuid("subject") + "::text", "at": _backdate_timestamp("at")}
        | _UNSEALED_COLUMNS,
    ),
}
RIVAL_APPROVAL_TABLES: CopyRules = {
    "approvals_view": (
        "ORDER BY requested_ts_ms",
        _append_copy_number("approval_id", "run_id")
        | {"requested_ts_ms": f"requested_ts_ms - copy * {COPY_INTERVAL_MS}"},
    )
}
RIVAL_LOG_TABLES = {"events": ("ORDER BY rowid", {"rowid": None, "payload_json": None, "seq": "seq + copy * 1000000"})}


def multiply_rows(database_url: str, tables: CopyRules, factor: int) -> None:
    with psycopg.connect(database_url) as connection:
        for table, (source_clause, overrides) in tables.items():
            connection.execute(f"CREATE TEMPORARY TABLE seed AS SELECT * FROM {table} {source_clause}")
            columns = [column.name for column in connection.execute("SELECT * FROM seed LIMIT 0").description]
            values = {f'"{column}"': value for column in columns if (value := overrides.get(column, f'"{column}"'))}
            insert = f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM seed"
            for copy_number in reversed(range(1, factor)):
                connection.execute(f"{insert}, (SELECT %s::bigint AS copy) AS copies", [copy_number])
                connection.commit()
            connection.execute("DROP TABLE seed")


def vacuum_database(database_url: str) -> None:
    """Vacuum and analyze, as autovacuum would have if the tables had grown at a realistic rate."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
