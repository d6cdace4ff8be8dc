from django.core.management import BaseCommand

from hitl_site.server.fingerprints import check_signing_key, get_node_secrets
from hitl_site.server.migration import require_initialized_database


class Command(BaseCommand):
    help = "Print the secrets that every node must share and that a restore needs, as environment variables."

    def handle(self, **_: object) -> None:
        require_initialized_database()
        check_signing_key()
        for name, value in get_node_secrets().items():
            self.stdout.write(f"SAYSO_{name.upper()}={value}")
