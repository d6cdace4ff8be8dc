from django.core.management import CommandParser

from approvals.configuration.dump import dump_configuration_text
from common.management import InstallationCommand


class Command(InstallationCommand):
    help = "Print users, agents, queues and policy as a set-up file."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--with-channels", action="store_true", help="include chat channels, which hold secrets")

    def handle(self, *, with_channels: bool, **_: object) -> None:
        self.stdout.write(dump_configuration_text(with_channels=with_channels))
