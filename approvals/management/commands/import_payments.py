from typing import Any

from django.core.management import CommandParser

from approvals.formatting import format_money
from approvals.ledgers.importing import import_payments
from approvals.management.ledgers import LedgerCommand
from audit.log import OPERATOR_ACTOR
from sayso.progress import Progress


class Command(LedgerCommand):
    help = "Load payments made before or outside Sayso, so that totals and flags see them. A second run adds nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--dry-run", action="store_true", help="show what would be added, and store nothing")

    def handle(self, *, dry_run: bool, **options: Any) -> None:
        ledger = self.load_ledger(options)
        with Progress("Importing", unit="rows") as progress:
            result = import_payments(ledger=ledger, actor=OPERATOR_ACTOR, dry_run=dry_run, progress=progress)
        totals = "; ".join(format_money(total, currency) for currency, total in result.totals.items())
        self.stdout.write(f"Payments imported: {result.added_count:,}" + (f" ({totals})." if totals else "."))
        self.stdout.write(f"Already stored: {len(ledger.rows) - result.added_count:,}.")
        self.stdout.write(f"Accounts made known: {result.account_count:,}.")
        if dry_run:
            self.stdout.write("This was a dry run: nothing was stored.")
