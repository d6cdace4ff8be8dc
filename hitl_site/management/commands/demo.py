from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

from hitl_site.demo.isolation import is_temporary_data_directory
from hitl_site.demo.runner import Demo
from hitl_site.server.runner import run_server


class Command(BaseCommand):
    help = "Run a server with fictional proposals and live agents, in a temporary data directory."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")

    def handle(self, *, port: int, **_: object) -> None:
        if not is_temporary_data_directory(settings.SAYSO_DATA_DIR):
            raise CommandError("Start the demo with `sayso demo`, which keeps it away from your own data.")
        self.stdout.write("Preparing a fictional finance office…")
        self.stdout.flush()
        demo = Demo()
        run_server(port=port, prepare=demo.populate_database, sidecar=demo.start_agents)
