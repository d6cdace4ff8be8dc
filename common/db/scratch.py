"""A temporary database in memory, for running code that writes without storing anything."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.db.models import Model

from common.db.statements import insert_rows


@contextmanager
def use_scratch_database() -> Iterator[None]:
    """Replace this thread's default connection with an SQLite database of empty tables, without foreign keys."""
    original = connections[DEFAULT_DB_ALIAS]
    overrides = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "CONN_MAX_AGE": None}
    scratch = DatabaseWrapper({**original.settings_dict, **overrides, "OPTIONS": {}}, DEFAULT_DB_ALIAS)
    connections[DEFAULT_DB_ALIAS] = scratch
    try:
        with scratch.schema_editor() as editor:
            for model in apps.get_models():
                if model._meta.managed and not model._meta.proxy:
                    editor.create_model(model)
        scratch.disable_constraint_checking()
        scratch.connection.execute("PRAGMA temp_store = MEMORY")
        with transaction.atomic():
            yield
            transaction.set_rollback(True)  # So that no `on_commit` callback runs.
    finally:
        connections[DEFAULT_DB_ALIAS] = original
        if scratch.connection:
            scratch.connection.close()  # Django's `close` leaves a database in memory open.


def copy_rows(instances: Iterable[Model]) -> None:
    """Insert `instances` of any models, which were loaded from another database, with their primary keys."""
    for _model, group in groupby(instances, type):
        insert_rows(list(group), with_auto_field=True)
