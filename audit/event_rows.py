"""Bulk reads of the log: raw rows, in one short query per window, with no cursor or transaction open in between."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import BigIntegerField, Case, F, Func, IntegerField, Q, QuerySet, TextField, Value, When
from django.db.models.lookups import GreaterThan
from django.db.models.sql.compiler import SQLCompiler

from audit.models import Event
from common.db.statements import Param, PreparedQuery
from sayso.logformat import SealedEvent

RawRow = tuple[Any, ...]

WINDOW_SIZE = 2000
MAX_INLINE_BODY_BYTES = 16_000

_AFTER_PARAM, _LAST_PARAM = Param("after", BigIntegerField), Param("last", BigIntegerField)
EVENTS_IN_WINDOW = Event.objects.filter(seq__gt=_AFTER_PARAM, seq__lte=_LAST_PARAM).order_by("seq")

_BODY_QUERY = PreparedQuery(lambda: Event.objects.filter(id=Param("id", BigIntegerField)).values_list("body"))


class BodySize(Func):
    function = "OCTET_LENGTH"  # PostgreSQL returns this without decompressing the body.
    output_field = IntegerField()

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, **_: object) -> tuple[str, Any]:
        return self.as_sql(compiler, connection, template="LENGTH(CAST(%(expressions)s AS BLOB))")


class TimestampText(Func):
    """A timestamp as text in the log's format, which is much cheaper to fetch than a datetime."""

    template = """TO_CHAR(%(expressions)s AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""
    output_field = TextField()

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, **_: object) -> tuple[str, Any]:
        template = "SUBSTR(REPLACE(%(expressions)s, ' ', 'T') || '.000000', 1, 26) || 'Z'"
        return self.as_sql(compiler, connection, template=template)


AT_COLUMN = TimestampText("at")
# The body, or "" for a large one, which `load_large_bodies` fetches separately. This bounds the memory of a window.
_IS_LARGE_BODY = GreaterThan(BodySize("body"), MAX_INLINE_BODY_BYTES)
BODY_COLUMN = Case(When(_IS_LARGE_BODY, then=Value("")), default=F("body"), output_field=TextField())
_SEALED_EVENT_COLUMNS = [AT_COLUMN if name == "at" else name for name in SealedEvent.__struct_fields__[:-2]]


def compile_row_reader(query: QuerySet) -> Callable[..., list[RawRow]]:
    """Compile `query` into a function of its `Param` values. Rows skip Django's converters, so amounts are text."""
    sql, params = query.query.sql_with_params()

    def read_rows(**values: int) -> list[RawRow]:
        with connection.cursor() as cursor:
            cursor.execute(sql, [values[param.name] if isinstance(param, Param) else param for param in params])
            return cursor.fetchall()

    return read_rows


def disable_index(condition: Q) -> Q | Case:
    """Wrap `condition` in a CASE, so that the planner cannot prefer its index to the one that bounds the query."""
    return Case(When(condition, then=True), default=False) if condition else condition


def load_large_bodies(rows: Iterable[RawRow]) -> Iterator[RawRow]:
    """Fetch the bodies that `BODY_COLUMN` omitted. Each of `rows` has the id second and the body last."""
    return (row if row[-1] != "" else (*row[:-1], *_BODY_QUERY.fetch_rows(id=row[1])[0]) for row in rows)


def group_by_subject(rows: Iterable[RawRow]) -> dict[str, list[RawRow]]:
    """Group `rows` by their first column. A subject without rows maps to an empty list."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[0]].append(row)
    return groups


def split_into_windows(after: int, last: int) -> Iterator[dict[str, int]]:
    """Split the `seq` range (`after`, `last`] into parameter values for `EVENTS_IN_WINDOW`."""
    return ({"after": start, "last": min(start + WINDOW_SIZE, last)} for start in range(after, last, WINDOW_SIZE))


def iter_sealed_events(events: QuerySet, **window: int) -> Iterator[SealedEvent]:
    read_rows = compile_row_reader(events.values_list(*_SEALED_EVENT_COLUMNS, BODY_COLUMN))
    for row in load_large_bodies(read_rows(**window)):
        event = SealedEvent(*row)
        event.amount = event.amount or ""
        yield event
