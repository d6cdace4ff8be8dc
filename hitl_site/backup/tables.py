"""Copy tables between Sayso's database, on either backend, and a SQLite file. Text is copied unparsed."""

import sqlite3
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import Any

from django.apps import apps
from django.apps.registry import Apps
from django.contrib.sessions.models import Session
from django.core.management.color import no_style
from django.db import connection, models

from agents.models import Heartbeat
from hitl_site.models import CacheEntry, StoredFile

ModelClass = type[models.Model]

BATCH_SIZE = 200

_PARSERS: dict[str, Callable[[Any], object]] = {
    "BooleanField": bool,
    "DateField": date.fromisoformat,
    "DateTimeField": lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC),
    "UUIDField": uuid.UUID,
}


def list_persistent_models(registry: Apps = apps) -> list[ModelClass]:
    """Return the models to back up: not transient sessions, counters or tasks, nor files, which use the storage."""
    excluded_labels = {model._meta.label for model in (Session, CacheEntry, Heartbeat, StoredFile)}
    return [
        model
        for model in registry.get_models(include_auto_created=True)
        if model._meta.label not in excluded_labels and model._meta.app_label != "django_q" and not model._meta.proxy
    ]


def export_table(model: ModelClass, archive: sqlite3.Connection) -> None:
    archive.execute(f'CREATE TABLE "{model._meta.db_table}" ({_format_column_list(model)})')
    with connection.chunked_cursor() as cursor:
        cursor.execute(_build_select_sql(model))
        while rows := cursor.fetchmany(BATCH_SIZE):
            values = [[_to_sqlite_value(value) for value in row] for row in rows]
            archive.executemany(_build_insert_sql(model, "?"), values)


def import_table(model: ModelClass, archive: sqlite3.Connection) -> None:
    """Replace the rows of `model`, such as a new database's built-in groups, with those in `archive`."""
    parsers = [_build_value_parser(field) for field in model._meta.concrete_fields]
    source = archive.execute(_build_select_sql(model))
    with connection.cursor() as cursor:
        if model._base_manager.exists():  # The log's triggers refuse even a DELETE that matches no row.
            cursor.execute(f'DELETE FROM "{model._meta.db_table}"')
        while rows := source.fetchmany(BATCH_SIZE):
            values = [[parse(value) for parse, value in zip(parsers, row, strict=True)] for row in rows]
            cursor.executemany(_build_insert_sql(model, "%s"), values)
        for statement in connection.ops.sequence_reset_sql(no_style(), [model]):
            cursor.execute(statement)


def _to_sqlite_value(value: object) -> object:
    if isinstance(value, datetime):
        return str(value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value)
    return str(value) if isinstance(value, date | uuid.UUID) else value


def _build_value_parser(field: models.Field) -> Callable[[Any], Any]:
    parse = _PARSERS.get((field.target_field if isinstance(field, models.ForeignKey) else field).get_internal_type())
    return lambda value: field.get_db_prep_value(parse(value), connection) if parse and value is not None else value


def _format_column_list(model: ModelClass) -> str:
    return ", ".join(f'"{field.column}"' for field in model._meta.concrete_fields)


def _build_select_sql(model: ModelClass) -> str:
    return f'SELECT {_format_column_list(model)} FROM "{model._meta.db_table}"'


def _build_insert_sql(model: ModelClass, placeholder: str) -> str:
    placeholders = ", ".join([placeholder] * len(model._meta.concrete_fields))
    return f'INSERT INTO "{model._meta.db_table}" ({_format_column_list(model)}) VALUES ({placeholders})'
