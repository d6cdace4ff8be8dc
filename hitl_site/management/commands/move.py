from django.core.management import BaseCommand

from hitl_site.backup.archive import move_to_postgresql, seal_and_verify_log


class Command(BaseCommand):
    help = "Move the data directory's SQLite database to the empty PostgreSQL in SAYSO_DATABASE_URL."
    requires_system_checks = []

    def handle(self, **_: object) -> None:
        self.stdout.write(f"Moved to PostgreSQL. Delete {move_to_postgresql()} once you have a backup from there.")
        self.stdout.write(seal_and_verify_log())
