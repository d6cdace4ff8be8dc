from pathlib import Path

from django.core.management import BaseCommand, CommandError, CommandParser

from approvals.management.commands.after_restore import format_next_steps
from hitl_site.backup.archive import restore_backup, seal_and_verify_log


class Command(BaseCommand):
    help = "Load a backup into an empty database, SQLite or PostgreSQL, and verify the log."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--nothing-since", action="store_true", help="Sayso has not run since: stop no agent")
        parser.add_argument("--lost-secrets", action="store_true", help="continue with this node's secrets instead")

    def handle(self, *, file: Path, nothing_since: bool, lost_secrets: bool, **_: object) -> None:
        reopened_count, missing_files = restore_backup(
            path=file, nothing_since=nothing_since, lost_secrets=lost_secrets
        )
        self.stdout.write(f"Restored {file}.")
        if not nothing_since:
            self.stdout.write(format_next_steps(reopened_count))
        self.stdout.write(seal_and_verify_log())
        if missing_files:
            raise CommandError(f"These attachments are missing from the backup, or damaged: {', '.join(missing_files)}")
