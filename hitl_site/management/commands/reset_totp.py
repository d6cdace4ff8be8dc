from django.core.management import CommandError, CommandParser

from approvals.user_matching import find_user_by_username
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand
from hitl_site.auth.totp import remove_second_factor


class Command(InstallationCommand):
    help = "Remove a user's authenticator app, passkeys and recovery codes, after a lost device, and sign them out."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def handle(self, *, username: str, **_: object) -> None:
        if not (user := find_user_by_username(username)):
            raise CommandError(f"There is no person named {username!r}.")
        if not remove_second_factor(user=user, actor=OPERATOR_ACTOR):
            raise CommandError(f"{user} has no authenticator app or passkey.")
        self.stdout.write(f"{user} can now sign in without a second step, and set up a new one.")
