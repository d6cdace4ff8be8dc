from django.core.management import CommandError, CommandParser

from agents.models import Agent
from agents.webhook_secrets import reveal_secret, rotate_secret
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand


class Command(InstallationCommand):
    help = "Print the secret with which an agent's webhooks are signed."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--agent", required=True, metavar="NAME")
        parser.add_argument("--rotate", action="store_true", help="replace it; the old one also signs for a day")

    def handle(self, *, agent: str, rotate: bool, **_: object) -> None:
        if not Agent.objects.filter(name=agent).exists():
            raise CommandError(f"There is no agent named {agent!r}.")
        self.stdout.write((rotate_secret if rotate else reveal_secret)(agent_name=agent, actor=OPERATOR_ACTOR))
