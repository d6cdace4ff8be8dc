from django.core.management import CommandError, CommandParser

from audit.chain.key_rotation import rotate_signing_key
from audit.chain.signing import get_signing_key
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand

ROTATION_REMINDER = (
    "Save `sayso node_secrets` again for later backups. Earlier backups still need what it printed before."
)


class Command(InstallationCommand):
    help = "Print the public key that `sayso verify --public-key` takes. Or change to a new key, and print that."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--rotate", action="store_true", help="sign with a new key from now on")
        parser.add_argument("--lost", action="store_true", help="with --rotate: the old key is permanently lost")

    def handle(self, *, rotate: bool, lost: bool, **_: object) -> None:
        if lost and not rotate:
            raise CommandError("--lost goes with --rotate.")
        if rotate:
            rotate_signing_key(actor=OPERATOR_ACTOR, lost=lost)
            self.stderr.write(ROTATION_REMINDER, style_func=str)
        self.stdout.write(get_signing_key().public)
