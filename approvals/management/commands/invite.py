from django.core.management import CommandError, CommandParser

from approvals.configuration.invitations import create_invitation_link
from approvals.user_matching import find_user_by_username
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand


class Command(InstallationCommand):
    help = "Print a link with which a user sets their own password. It works once, for three days."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def handle(self, *, username: str, **_: object) -> None:
        if not (user := find_user_by_username(username)):
            raise CommandError(f"There is no person named “{username}”.")
        self.stdout.write(create_invitation_link(actor=OPERATOR_ACTOR, user=user))
