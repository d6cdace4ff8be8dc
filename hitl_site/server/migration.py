"""Bring the database up to date, under a lock that serialises nodes that start together."""

import logging
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from django.apps.registry import Apps
from django.contrib.auth.models import Permission
from django.core.management import CommandError, call_command
from django.core.management.commands.migrate import Command as DjangoMigrateCommand
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState

from approvals.models import Queue
from audit.models import Event
from common.db.backends import describe_location, drop_tables, get_encoding, hold_migration_lock, is_embedded_database
from hitl_site.server import fingerprints
from hitl_site.settings.environment import save_secrets, unsaved_secrets

logger = logging.getLogger(__name__)

MigrationKey = tuple[str, str]  # The app label and the migration's name.


def prepare_database_for_command(*, may_create_installation: bool, stdout: TextIO, **_: object) -> None:
    if not may_create_installation:
        require_initialized_database()
    if (message := migrate_database()) and may_create_installation:
        print(message, file=stdout)


def migrate_database() -> str:
    """Create or upgrade the schema. Return a message for the operator if the installation is new, else ""."""
    with guard_migrations():
        had_schema = has_schema()
        apply_pending_migrations()
        fingerprints.check_secrets()
        if not had_schema:
            return describe_creation()
        # Still new after a dry run or an invalid set-up file, so the next command must report it too.
        return "" if Event.objects.exists() else f"Using a new installation, still empty, in {describe_location()}."


@contextmanager
def guard_migrations(*, ignored_fingerprints: Container[str] = ()) -> Iterator[None]:
    """Hold the migration lock, after checking that this process may migrate the database.

    Data migrations may use the secrets, so they must match the stored fingerprints, but for `ignored_fingerprints`.
    """
    with lock_schema():
        fingerprints.require_matching_fingerprints(ignored_names=ignored_fingerprints)
        save_secrets()
        yield


@contextmanager
def lock_schema() -> Iterator[None]:
    """Hold the migration lock on a database whose encoding and schema this version supports."""
    try:
        connection.ensure_connection()
    except OperationalError as error:
        if is_embedded_database():
            raise
        raise CommandError(f"Cannot reach the database in SAYSO_DATABASE_URL: {str(error).splitlines()[0]}") from None
    with hold_migration_lock():
        # Another encoding would fail only later, on the first name that it cannot represent.
        if (encoding := get_encoding()) != "UTF8":
            raise CommandError(f"The database's encoding is {encoding}. Create it with ENCODING 'UTF8'.")
        _require_known_schema()
        yield


def apply_pending_migrations() -> None:
    """Apply the pending migrations, and log it if that upgrades an existing schema."""
    pending_count, had_schema = count_pending_migrations(), has_schema()
    if pending_count or not _has_builtin_rows():
        run_migrations()
    if pending_count and had_schema:
        logger.warning("Upgraded the installation in %s. Migrations applied: %d.", describe_location(), pending_count)


def run_migrations() -> None:
    """Run Django's own `migrate`, which also creates permissions and built-in rows. The caller holds the lock."""
    call_command(DjangoMigrateCommand(), interactive=False, verbosity=0, skip_checks=True)


def build_schema(migration_keys: set[MigrationKey]) -> Apps:
    """Give the database the schema of exactly `migration_keys`, and return the historical models of that schema.

    Any other Sayso schema is dropped with its rows. The caller holds the lock and an open transaction.
    """
    loader = MigrationLoader(connection)
    applied_keys: Any = [key for key in loader.applied_migrations if key in loader.graph.nodes]
    applied_models = loader.project_state(applied_keys).apps
    if set(loader.applied_migrations) == migration_keys:
        return applied_models
    drop_tables({model._meta.db_table for model in applied_models.get_models(include_auto_created=True)})
    recorder = MigrationRecorder(connection)
    recorder.ensure_schema()
    recorder.flush()
    # The loader chooses between a squashed migration and its originals by what is recorded as applied.
    for app_label, name in migration_keys:
        recorder.record_applied(app_label, name)
    executor = MigrationExecutor(connection)
    executor.loader.check_consistent_history(connection)
    recorder.flush()
    full_plan = executor.migration_plan(executor.loader.graph.leaf_nodes(), clean_start=True)
    plan = [step for step in full_plan if (step[0].app_label, step[0].name) in executor.loader.applied_migrations]
    state = executor.migrate([], plan, ProjectState(real_apps=executor.loader.unmigrated_apps))
    state.clear_delayed_apps_cache()
    return state.apps


def count_pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def has_schema() -> bool:
    return MigrationRecorder(connection).has_table()


def describe_creation() -> str:
    return (
        f"Created a new installation in {describe_location()}. "
        "If you meant an existing one, set SAYSO_DATA_DIR and SAYSO_DATABASE_URL as for its server."
    )


def require_initialized_database() -> None:
    """Raise CommandError if there is no schema: in the wrong directory, a command would use a new, empty database."""
    if not has_schema():
        raise CommandError(
            f"There is no Sayso database in {describe_location()}. "
            "Set SAYSO_DATA_DIR and SAYSO_DATABASE_URL as for the server, or run `sayso init` first."
        )
    _require_known_schema()
    if unsaved_secrets and not fingerprints.find_mismatches():
        save_secrets()  # This is the installation's data directory, and the signing key is read from its file.


def require_known_migrations(migration_keys: Iterable[MigrationKey], *, source: str) -> None:
    """Raise CommandError if this version lacks any of `migration_keys`, which were applied to `source`."""
    migrations = MigrationLoader(None).disk_migrations
    known_keys = {*migrations, *(key for migration in migrations.values() for key in migration.replaces)}
    if unknown_keys := sorted(set(migration_keys) - known_keys):
        raise CommandError(
            f"{source} is from a newer version of Sayso or of its dependencies: this version lacks the migrations "
            f"{', '.join(map('.'.join, unknown_keys))}. Nothing was changed. Install that version or a later one."
        )


def _require_known_schema() -> None:
    applied_keys = MigrationRecorder(connection).applied_migrations()
    require_known_migrations(applied_keys, source=f"The installation in {describe_location()}")


def _has_builtin_rows() -> bool:
    # They are created after the last migration, so they are missing if the process was killed in between.
    return Queue.objects.exists() and Permission.objects.filter(codename="delegate_queue").exists()
