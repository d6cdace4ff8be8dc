from django.core.management import BaseCommand, CommandParser

from audit.log import OPERATOR_ACTOR
from hitl_site.server import migration
from hitl_site.server.fingerprints import STORAGE, accept_fingerprint
from hitl_site.settings.environment import save_secrets

CONSEQUENCES = {
    "secret_key": "Everybody must sign in again.",
    "digest_key": "Webhook secrets have changed, authenticator apps must be set up again, and earlier proposals no "
    "longer count in duplicate checks or in totals per counterparty.",
    STORAGE: "No file was copied: attachments that are not in the new storage cannot be opened.",
}


class Command(BaseCommand):
    help = "Make this node's secret, or its storage, the one that every node must have. Stop the other nodes first."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("names", nargs="+", choices=list(CONSEQUENCES))

    def handle(self, *, names: list[str], **_: object) -> None:
        migration.require_initialized_database()
        if migration.count_pending_migrations():  # The event is written with the current schema.
            with migration.guard_migrations(ignored_fingerprints=names):
                migration.apply_pending_migrations()
        save_secrets()
        for name in names:
            if accept_fingerprint(name=name, actor=OPERATOR_ACTOR):
                self.stdout.write(f"Accepted the new {name}. {CONSEQUENCES[name]}")
            else:
                self.stdout.write(f"The {name} has not changed.")
