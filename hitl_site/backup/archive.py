"""Back up and restore. A backup is a SQLite file with Sayso's own tables, whichever database it came from.

So the embedded database can be restored like a backup, and that is how it moves to PostgreSQL.
"""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import CommandError
from django.db import IntegrityError, connection, transaction
from django.db.migrations.exceptions import InconsistentMigrationHistory
from django.db.migrations.recorder import MigrationRecorder

from agents.models import Agent, User
from approvals.configuration.restore import record_restore
from approvals.models import Attachment
from audit.chain import signing
from audit.chain.sealing import seal_events
from audit.chain.verification import verify_log
from audit.log import OPERATOR_ACTOR, record_event
from audit.models import Event
from common.db.backends import allow_ddl_after_writes, is_embedded_database, read_snapshot
from hitl_site.backup.tables import export_table, import_table, list_persistent_models
from hitl_site.models import Fingerprint, StoredFile
from hitl_site.server import fingerprints, migration
from hitl_site.server.migration import build_schema, lock_schema
from hitl_site.settings.environment import save_secrets, unsaved_secrets
from sayso.verify import VerificationError

FILES_TABLE = StoredFile._meta.db_table
FIRST_MIGRATION = ("approvals", "0001_initial")


def create_backup(*, path: Path) -> list[str]:
    """Write a snapshot to `path`, while the server may run. Return the names of missing or damaged attachments."""
    if path.exists():
        raise CommandError(f"{path} exists already. Name a new file.")
    if not path.parent.is_dir():
        raise CommandError(f"There is no directory {path.parent}.")
    migration.require_initialized_database()
    if migration.count_pending_migrations():
        raise CommandError(
            "This database is from an older version of Sayso. Back it up with that version, "
            "or upgrade it first with `sayso migrate`."
        )
    migration_keys = set(MigrationRecorder(connection).applied_migrations())
    with transaction.atomic():
        record_event("backup.made", actor=OPERATOR_ACTOR, subject="database")
    seal_events()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sayso-backup-") as directory:
        (partial_path := Path(directory, path.name)).touch(mode=0o600)
        with closing(sqlite3.connect(partial_path)) as archive, archive, read_snapshot():
            archive.execute("CREATE TABLE django_migrations (app, name)")
            archive.executemany("INSERT INTO django_migrations VALUES (?, ?)", migration_keys)
            for model in list_persistent_models():
                export_table(model, archive)
            missing_files = _export_files(archive)
        os.replace(partial_path, path)
    return missing_files


def restore_backup(*, path: Path, nothing_since: bool, lost_secrets: bool = False) -> tuple[int, list[str]]:
    """Load `path` atomically into an empty database. Return the reopened proposal count and the missing files."""
    with _open_backup(path, "ro") as archive, _load_backup(archive, lost_secrets) as missing_files:
        return record_restore(actor=OPERATOR_ACTOR, is_backup_current=nothing_since), missing_files


def move_to_postgresql() -> Path:
    """Move the data directory's SQLite database into PostgreSQL, and return the old file's new path."""
    if is_embedded_database():
        raise CommandError("Set SAYSO_DATABASE_URL to the empty PostgreSQL database that is to take over.")
    path = settings.SAYSO_DATA_DIR / "sayso.sqlite3"
    with _open_backup(path, "rw") as archive:
        try:
            # Leaving WAL mode needs exclusive access, so it fails while a server has it open.
            archive.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=DELETE; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise CommandError("Sayso is still running on the SQLite database. Stop it first.") from None
        with _load_backup(archive, lost_secrets=False) as missing_files:
            if missing_files:
                missing_count = len(missing_files)
                raise CommandError(f"{missing_count} attachments cannot be found. Keep SAYSO_STORAGE_URL as it was.")
            record_event("database.moved", actor=OPERATOR_ACTOR, subject="database")
    return path.rename(path.with_suffix(".moved"))  # Two live copies could each grant a claim of the same approval.


def seal_and_verify_log() -> str:
    """Seal and verify the whole audit log, and return a message for the operator."""
    if not signing.find_local_key(signing.get_public_key()):
        return "The log is not verified, since its signing key is gone. Next run: sayso signing_key --rotate --lost"
    try:
        seal_events()
        return f"The log verifies: {verify_log().position.seq:,} events, signed by {signing.get_public_key()}."
    except VerificationError as error:
        raise CommandError(f"The data is in place, but the log does not verify. {error}") from None


@contextmanager
def _open_backup(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    if not path.is_file():
        raise CommandError(f"There is no file {path}.")
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, timeout=1)) as archive:
            yield archive
    except (sqlite3.DatabaseError, IntegrityError, InconsistentMigrationHistory) as error:
        raise CommandError(f"{path} is damaged, or is not a Sayso backup: {error}. Nothing was restored.") from None


@contextmanager
def _load_backup(archive: sqlite3.Connection, lost_secrets: bool) -> Iterator[list[str]]:
    """Load `archive` into the schema that it was written with, and migrate that, all in one transaction."""
    migration_keys = set(archive.execute("SELECT app, name FROM django_migrations"))
    if FIRST_MIGRATION not in migration_keys:
        raise sqlite3.DatabaseError("it lists none of Sayso's migrations")
    migration.require_known_migrations(migration_keys, source="This file")
    # SQLite's schema editor needs foreign keys off, and they cannot be switched inside a transaction.
    with lock_schema(), connection.constraint_checks_disabled(), transaction.atomic(), allow_ddl_after_writes():
        _require_empty_database()
        for model in list_persistent_models(build_schema(migration_keys)):
            import_table(model, archive)
        Fingerprint.objects.filter(name=fingerprints.STORAGE).delete()
        mismatches = fingerprints.find_mismatches()
        if not lost_secrets:
            _require_original_secrets(mismatches)  # Before the data migrations, which may use them.
        migration.run_migrations()
        for name in mismatches:
            fingerprints.accept_fingerprint(name=name, actor=OPERATOR_ACTOR)
        yield _import_files(archive)
        fingerprints.store_fingerprint(fingerprints.STORAGE)
        connection.check_constraints()
        save_secrets()  # Last, so that a failed restore leaves none.


def _require_empty_database() -> None:
    table_names = connection.introspection.table_names()
    if any(model._meta.db_table in table_names and model._base_manager.exists() for model in (Event, User, Agent)):
        raise CommandError("This database is in use. Point SAYSO_DATABASE_URL or SAYSO_DATA_DIR at an empty one.")


def _require_original_secrets(mismatches: list[str]) -> None:
    has_signing_key = "signing_key" not in unsaved_secrets and signing.find_local_key(signing.get_public_key())
    if names := mismatches + ([] if has_signing_key else ["signing_key"]):
        variables = ", ".join(f"SAYSO_{name.upper()}" for name in names)
        raise CommandError(
            f"Nothing was restored: the data needs the original {variables}. "
            "Set what `sayso node_secrets` printed. If that is permanently lost, add --lost-secrets."
        )


def _export_files(archive: sqlite3.Connection) -> list[str]:
    archive.execute(f"CREATE TABLE {FILES_TABLE} (name PRIMARY KEY, content)")
    missing_files = []
    for name, digest in Attachment.objects.exclude(file="").values_list("file", "sha256").iterator():
        if (content := _read_verified_file(name, digest)) is None:
            missing_files.append(name)
        else:
            archive.execute(f"INSERT INTO {FILES_TABLE} VALUES (?, ?)", (name, content))
    return missing_files


def _import_files(archive: sqlite3.Connection) -> list[str]:
    missing_files = []
    for name, digest in Attachment.objects.exclude(file="").values_list("file", "sha256"):
        if _read_verified_file(name, digest) is not None:
            continue
        if row := archive.execute(f"SELECT content FROM {FILES_TABLE} WHERE name = ?", [name]).fetchone():
            default_storage.delete(name)
            default_storage.save(name, ContentFile(row[0]))
        if _read_verified_file(name, digest) is None:
            missing_files.append(name)
    return missing_files


def _read_verified_file(name: str, digest: str) -> bytes | None:
    try:
        with default_storage.open(name) as file:
            content = file.read()
    except FileNotFoundError:
        return None
    return content if hashlib.sha256(content).hexdigest() == digest else None
