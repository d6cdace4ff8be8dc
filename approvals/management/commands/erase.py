from django.core.management import CommandParser

from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand


class Command(InstallationCommand):
    help = "Permanently erase the content of closed proposals. If one cannot be erased, none is."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("ids", nargs="+", metavar="ID", help="a proposal's id")
        parser.add_argument("--reason", required=True, metavar="TEXT", help="kept in the audit log")

    def handle(self, *, ids: list[str], reason: str, **_: object) -> None:
        erased_proposals = erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=ids, reason=reason)
        for proposal in erased_proposals:
            self.stdout.write(f"Erased {proposal.id}.")
        if not erased_proposals:
            self.stdout.write("Nothing to do: already erased.")
