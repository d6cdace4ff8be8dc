"""The base class of the commands that read a ledger."""

import gc
from typing import Any

from django.core.management import CommandError, CommandParser

from approvals.ledgers.reading import Ledger, LedgerOptions, get_policy_action, read_ledger
from approvals.policy.values import EvaluationError, parse_currency_code
from common.management import InstallationCommand
from common.tables.commands import add_table_arguments, get_table_options, open_table_file


class LedgerCommand(InstallationCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", help="a CSV or XLSX file whose columns are the action's arguments and `date`")
        parser.add_argument("--action", required=True, metavar="NAME", help="the action of which each row is a call")
        add_table_arguments(parser)
        parser.add_argument("--currency", default="", metavar="CODE", help="of the rows that state none")
        parser.add_argument("--amount-in", choices=["major", "minor"], help="the file's unit (default: the action's)")

    def load_ledger(self, options: dict[str, Any]) -> Ledger:
        """Read the ledger that `options` name, and report how its columns were understood."""
        gc.set_threshold(100_000)  # Millions of objects stay alive, and each collection would traverse them again.
        action = get_policy_action(options["action"])
        try:
            currency = options["currency"] and parse_currency_code(options["currency"])
        except EvaluationError:
            raise CommandError(f"--currency: “{options['currency']}” is not a code such as GBP.") from None
        ledger_options = LedgerOptions(get_table_options(options), currency, options["amount_in"] or "")
        with open_table_file(options["file"]) as file:
            ledger = read_ledger(file, action=action, options=ledger_options)
        notes = [f"Columns: {', '.join(f'{name}={header}' for name, header in ledger.headers.items())}."]
        if (ledger_options.amount_in or action.amount_in) == "minor":
            notes.append("Amounts were read in minor units, such as cents.")
        if ledger.total_row_numbers:
            notes.append(f"Rows of totals, left out: {', '.join(map(str, ledger.total_row_numbers))}.")
        if ledger.absent_columns:
            notes.append(f"Warning: the policy reads columns that the file lacks: {', '.join(ledger.absent_columns)}.")
        self.stderr.write("\n".join(notes), style_func=str)
        return ledger
