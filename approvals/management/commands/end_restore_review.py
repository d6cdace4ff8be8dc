from django.core.management import CommandError, CommandParser

from agents.models import Agent
from approvals.configuration.restore import end_all_restore_reviews, end_restore_review
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand


class Command(InstallationCommand):
    help = "End the review of an agent's calls after a restore. Proposals that are already flagged stay flagged."

    def add_arguments(self, parser: CommandParser) -> None:
        scope = parser.add_mutually_exclusive_group(required=True)
        scope.add_argument("--agent", metavar="NAME")
        scope.add_argument("--all", action="store_true", help="every agent, including those that are added later")

    def handle(self, *, agent: str | None, **_: object) -> None:
        if agent is None:
            end_all_restore_reviews(actor=OPERATOR_ACTOR)
        elif Agent.objects.filter(name=agent).exists():
            end_restore_review(actor=OPERATOR_ACTOR, agent_name=agent)
        else:
            raise CommandError(f"There is no agent named {agent!r}.")
        self.stdout.write(f"Policy alone decides the new calls of {agent or 'every agent'} again.")
