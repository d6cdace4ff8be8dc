"""ORM queries that are compiled once, and functions that send several statements in one round trip.

Compiling SQL costs more than executing it, and a round trip to PostgreSQL costs more than a small indexed query.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

ModelT = TypeVar("ModelT", bound=models.Model)
RowT = TypeVar("RowT")

MAX_JOINED_QUERIES = 30  # SQLite joins at most 64 tables.
MAX_CACHED_CURSORS = 200
_PLAIN_FIELD_TYPES = (models.CharField, models.TextField, models.IntegerField, models.BooleanField)
_PASSTHROUGH_FIELD_TYPES = {"sqlite": _PLAIN_FIELD_TYPES, "postgresql": (*_PLAIN_FIELD_TYPES, models.DateTimeField)}


class Param(models.Expression):
    """A named placeholder in a `PreparedQuery`, for a value that is bound at execution."""

    def __init__(self, name: str, field_class: type[models.Field] = models.TextField) -> None:
        super().__init__(output_field=field_class())
        self.name = name

    def as_sql(self, compiler: object, connection: object) -> tuple[str, Any]:
        return "%s", [self]


class _CompiledQuery(Generic[ModelT]):
    def __init__(self, queryset: models.QuerySet[ModelT, Any], database: BaseDatabaseWrapper) -> None:
        self.model, self.annotation_names = queryset.model, list(queryset.query.annotation_select)
        self.field_names = [field.attname for field in self.model._meta.concrete_fields]
        self.compiler = queryset.query.get_compiler(connection=database)
        self.sql, params = self.compiler.as_sql()
        self.params: list[tuple[Any, Any]] = [(param, _get_value_preparer(param, database.vendor)) for param in params]
        self.converters = self.compiler.get_converters([column[0] for column in self.compiler.select])
        self.column_count = len(self.compiler.select)

    def bind_params(self, values: Mapping[str, object], database: BaseDatabaseWrapper) -> list[object]:
        return [prepare(values[param.name], database) if prepare else param for param, prepare in self.params]

    def convert_rows(self, rows: list[Any]) -> list[Any]:
        return list(self.compiler.apply_converters(rows, self.converters)) if self.converters and rows else rows

    def load_instance(self, row: Sequence[object]) -> ModelT:
        field_count = len(self.field_names)
        instance = self.model.from_db(DEFAULT_DB_ALIAS, self.field_names, row[:field_count])
        for name, value in zip(self.annotation_names, row[field_count:], strict=True):
            setattr(instance, name, value)
        return instance


class PreparedQuery(Generic[ModelT, RowT]):
    """A queryset that is compiled on first use. Each fetch takes the values of its `Param`s as keywords."""

    def __init__(self, build_queryset: Callable[[], models.QuerySet[ModelT, RowT]]) -> None:
        self._build_queryset = build_queryset
        self._compiled_by_vendor: dict[str, _CompiledQuery[ModelT]] = {}

    def fetch_rows(self, **values: object) -> list[RowT]:
        """Return the rows of a `values_list` queryset."""
        return self._execute_query(values)[1]

    def fetch_objects(self, **values: object) -> list[ModelT]:
        """Return the instances of a queryset that selects every field, with their annotations."""
        compiled, rows = self._execute_query(values)
        return [compiled.load_instance(row) for row in rows]

    def fetch_first(self, **values: object) -> ModelT | None:
        compiled, rows = self._execute_query(values)
        return compiled.load_instance(rows[0]) if rows else None

    def get_compiled(self, database: BaseDatabaseWrapper) -> _CompiledQuery[ModelT]:
        if database.vendor not in self._compiled_by_vendor:
            self._compiled_by_vendor[database.vendor] = _CompiledQuery(self._build_queryset(), database)
        return self._compiled_by_vendor[database.vendor]

    def _execute_query(self, values: Mapping[str, object]) -> tuple[_CompiledQuery[ModelT], list[Any]]:
        database = connections[DEFAULT_DB_ALIAS]
        compiled = self.get_compiled(database)
        rows = _run_query(database, compiled.sql, compiled.bind_params(values, database))
        return compiled, compiled.convert_rows(rows)


BoundQuery = tuple[PreparedQuery[Any, Any], Mapping[str, object]]


def fetch_joined_rows(queries: Sequence[BoundQuery]) -> list[Any]:
    """Execute `queries`, which select at most one row each, as one statement. Return the row of each, or None."""
    database, rows = connections[DEFAULT_DB_ALIAS], []
    for start in range(0, len(queries), MAX_JOINED_QUERIES):
        parts = [(query.get_compiled(database), values) for query, values in queries[start:][:MAX_JOINED_QUERIES]]
        params = [param for compiled, values in parts for param in compiled.bind_params(values, database)]
        columns = _run_query(database, _build_joined_sql(tuple(compiled.sql for compiled, _ in parts)), params)[0][1:]
        for compiled, _ in parts:
            row, columns = columns[: compiled.column_count], columns[compiled.column_count :]
            rows.append(compiled.convert_rows([row])[0] if row[0] is not None else None)
    return rows


def execute_sql(sql: str, params: Sequence[object] = ()) -> list[Any]:
    return _run_query(connections[DEFAULT_DB_ALIAS], sql, params)


class _PendingWrite(NamedTuple):
    sql: str
    params: list[Any]
    receive_result: Callable[[object], object] | None = None  # Required if the statement returns its one value.


_batched_writes: ContextVar[list[_PendingWrite] | None] = ContextVar("batched_writes", default=None)


def insert_row(instance: models.Model, *, fill_empty: str = "") -> None:
    """Insert `instance` like `save()`, but with cached SQL and without signals.

    With `fill_empty`, a row that has its primary key stays, and gets the value of that text column if it has none.
    """
    database, (fields, sql) = connections[DEFAULT_DB_ALIAS], _build_insert_sql(type(instance), fill_empty)
    set_primary_key = partial(setattr, instance, "pk") if instance._meta.auto_field else None
    _execute_or_batch(database, _PendingWrite(sql, _prepare_values(instance, fields, database), set_primary_key))
    instance._state.adding, instance._state.db = False, DEFAULT_DB_ALIAS


def insert_rows(instances: Sequence[models.Model], *, with_auto_field: bool = False) -> None:
    """Insert `instances` of one model, several times faster than `bulk_create`. An automatic key is not read back."""
    if instances:
        database, meta = connections[DEFAULT_DB_ALIAS], instances[0]._meta
        fields = [field for field in meta.concrete_fields if with_auto_field or field is not meta.auto_field]
        columns, placeholders = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
        rows = [_prepare_values(instance, fields, database) for instance in instances]
        with database.cursor() as cursor:
            cursor.executemany(f'INSERT INTO "{meta.db_table}" ({columns}) VALUES ({placeholders})', rows)


def update_row(instance: models.Model, fields: Sequence[models.Field]) -> None:
    """Update `fields` of `instance` like `save(update_fields=fields)`, but without signals."""
    if fields:
        database, pk_field = connections[DEFAULT_DB_ALIAS], instance._meta.pk
        columns = ", ".join([f'"{field.column}" = %s' for field in fields])
        sql = f'UPDATE "{instance._meta.db_table}" SET {columns} WHERE "{pk_field.column}" = %s'
        _execute_or_batch(database, _PendingWrite(sql, _prepare_values(instance, [*fields, pk_field], database)))


def call_function(call_sql: str, params: list[str]) -> None:
    """Evaluate the SQL function call `call_sql` for its side effect."""
    _execute_or_batch(connections[DEFAULT_DB_ALIAS], _PendingWrite(f"SELECT {call_sql}", params, lambda result: None))


@contextmanager
def batch_writes() -> Iterator[None]:
    """On PostgreSQL, send each `insert_row`, `update_row` and `call_function` of the block in one final statement.

    New rows get their primary keys only then. The block must not read what it writes, or write one row twice.
    """
    database = connections[DEFAULT_DB_ALIAS]
    writes: list[_PendingWrite] = []
    token = _batched_writes.set(writes if database.vendor == "postgresql" else None)
    try:
        yield
    finally:
        _batched_writes.reset(token)
    if writes:
        ctes = ", ".join([f"w{index} AS ({write.sql})" for index, write in enumerate(writes)])
        receivers = {index: write.receive_result for index, write in enumerate(writes) if write.receive_result}
        columns = "".join([f", (TABLE w{index})" for index in receivers])  # An unreferenced SELECT would not run.
        params = [param for write in writes for param in write.params]
        results = _run_query(database, f"WITH {ctes} SELECT 1{columns}", params)[0][1:]
        for receive_result, result in zip(receivers.values(), results, strict=True):
            receive_result(result)


def require_transaction() -> None:
    if not connections[DEFAULT_DB_ALIAS].in_atomic_block:
        raise TransactionManagementError("This call requires the atomic block of the write that it belongs to.")


def _execute_or_batch(database: BaseDatabaseWrapper, write: _PendingWrite) -> None:
    if (writes := _batched_writes.get()) is not None:
        writes.append(write)
        return
    rows = _run_query(database, write.sql, write.params)
    if write.receive_result:
        write.receive_result(rows[0][0])


def _run_query(database: BaseDatabaseWrapper, sql: str, params: Sequence[Any]) -> list[Any]:
    if database.vendor != "postgresql" or database.queries_logged:
        with database.cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchall() if cursor.description else []
    database.ensure_connection()
    database.validate_no_broken_transaction()
    with database.wrap_database_errors:
        cursor, numbered_sql = _get_prepared_cursor(database, sql)
        cursor.execute(numbered_sql, params)
        return cursor.fetchall() if cursor.rownumber is not None else []


def _get_prepared_cursor(database: BaseDatabaseWrapper, sql: str) -> tuple[Any, bytes]:
    """Return a cached server-binding cursor and `sql` with numbered placeholders.

    Django's cursors bind on the client, so PostgreSQL would plan the statement at every execution.
    """
    cursors = database.__dict__.setdefault("statement_cursors", {})
    if sql not in cursors or cursors[sql][0].connection is not database.connection:
        from psycopg import RawCursor, adapters, pq

        if len(cursors) >= MAX_CACHED_CURSORS:
            cursors.clear()
        placeholders = tuple(f"${index + 1}" for index in range(sql.replace("%%", "").count("%s")))
        cursor, oid = RawCursor(database.connection), adapters.types["timestamptz"].oid
        # Django's loader is written in Python. Psycopg's compiled one gives the same values, since the session is UTC.
        cursor.adapters.register_loader(oid, adapters.get_loader(oid, pq.Format.TEXT))  # type: ignore[arg-type]
        cursors[sql] = cursor, (sql % placeholders).encode()
    return cursors[sql]


def _prepare_values(instance: models.Model, fields: Sequence[models.Field], database: BaseDatabaseWrapper) -> list[Any]:
    values, passthrough_types = instance.__dict__, _PASSTHROUGH_FIELD_TYPES[database.vendor]
    return [
        value
        if (value := values[field.attname]) is None or isinstance(field, passthrough_types)
        else field.get_db_prep_value(value, database)
        for field in fields
    ]


def _get_value_preparer(param: object, vendor: str) -> Callable[[object, BaseDatabaseWrapper], object] | None:
    """Return the function that adapts values of `param` for the database, or None if `param` is a constant."""
    if not isinstance(param, Param):
        return None
    is_passthrough = isinstance(param.output_field, _PASSTHROUGH_FIELD_TYPES[vendor])
    return (lambda value, database: value) if is_passthrough else param.output_field.get_db_prep_value


@lru_cache(maxsize=1024)
def _build_joined_sql(parts: tuple[str, ...]) -> str:
    joins = "".join(f" LEFT JOIN ({sql}) AS part{index} ON 1 = 1" for index, sql in enumerate(parts))
    return f"SELECT * FROM (SELECT 1) AS anchor{joins}"


@cache
def _build_insert_sql(model: type[models.Model], fill_empty: str) -> tuple[list[models.Field], str]:
    meta = model._meta
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    suffix = f' RETURNING "{meta.pk.column}"' if meta.auto_field else ""
    if fill_empty:
        update = f'SET "{fill_empty}" = excluded."{fill_empty}" WHERE "{meta.db_table}"."{fill_empty}" = \'\''
        suffix = f' ON CONFLICT ("{meta.pk.column}") DO UPDATE {update}{suffix}'
    return fields, f'INSERT INTO "{meta.db_table}" ({columns}) VALUES ({", ".join(["%s"] * len(fields))}){suffix}'
