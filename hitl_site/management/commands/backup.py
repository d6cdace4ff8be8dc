import sqlite3
from pathlib import Path

from django.core.management import BaseCommand, CommandError, CommandParser

from hitl_site.backup.archive import create_backup


class Command(BaseCommand):
    help = "Write a consistent snapshot of the database and the attachments to a file. The server may be running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **_: object) -> None:
        try:
            missing_files = create_backup(path=file)
        except (OSError, sqlite3.OperationalError) as error:  # SQLite reports a full disk as the latter.
            raise CommandError(f"Cannot write {file}: {error}.") from None
        self.stdout.write(f"Wrote {file}. Restoring it also takes what `sayso node_secrets` prints: keep that apart.")
        if missing_files:
            names = ", ".join(missing_files)
            raise CommandError(f"It lacks attachments that are missing from the storage or damaged: {names}")
