from django.core.management import BaseCommand, CommandParser

from hitl_site.server.runner import run_server


class Command(BaseCommand):
    help = "Migrate the database, then run the web server and the jobs."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
        parser.add_argument("--workers", type=int, default=1, help="web processes; more than one needs PostgreSQL")
        parser.add_argument("--no-jobs", action="store_true", help="leave the jobs to `sayso jobs` on another node")

    def handle(self, *, host: str, port: int, workers: int, no_jobs: bool, **_: object) -> None:
        run_server(host=host, port=port, workers=workers, with_jobs=not no_jobs)
