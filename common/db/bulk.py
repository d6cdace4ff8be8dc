"""Bulk writes whose fastest form depends on the database vendor."""

from collections.abc import Sequence

import msgspec
from django.db import connection
from django.db.models import Model


def update_rows(model: type[Model], columns: Sequence[str], rows: Sequence[tuple[int | str | None, ...]]) -> None:
    """Set `columns` in the table of `model`. Each of `rows` has their values and then its `id`, in order of `id`."""
    # SQLite is fastest a row at a time, PostgreSQL in one statement, whose id range prevents a table scan.
    table = model._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            assignments = ", ".join(f'"{column}" = %s' for column in columns)
            cursor.executemany(f"UPDATE {table} SET {assignments} WHERE id = %s", rows)
            return
        types = {field.column: field.cast_db_type(connection) for field in model._meta.fields}
        assignments = ", ".join(f'"{name}" = (item->>{index})::{types[name]}' for index, name in enumerate(columns))
        cursor.execute(
            f"""UPDATE {table} SET {assignments} FROM jsonb_array_elements(%s::jsonb) AS item
            WHERE id = (item->>{len(columns)})::bigint AND id BETWEEN %s AND %s""",
            [msgspec.json.encode(rows).decode(), rows[0][-1], rows[-1][-1]],
        )
