import sys
from pathlib import Path

from django.core.management import CommandError, CommandParser

from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.errors import InvalidConfigurationError
from approvals.management.base import build_operator_actor
from common.management import InstallationCommand


class Command(InstallationCommand):
    help = "Load users, agents, queues and policy from a YAML file, atomically. Objects that it omits are kept."
    may_create_installation = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", help="a YAML or JSON file in UTF-8, or - for standard input")
        parser.add_argument("--dry-run", action="store_true", help="show what would change, and change nothing")
        parser.add_argument("--comment", default="", help="the reason, for the policy's history")

    def handle(self, *, file: str, dry_run: bool, comment: str, **_: object) -> None:
        try:
            content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
            text = content.decode("utf-8-sig")
            result = apply_configuration_text(text, actor=build_operator_actor(), dry_run=dry_run, comment=comment)
        except OSError as error:
            raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line_number = content.count(b"\n", 0, error.start) + 1
            raise CommandError(f"Line {line_number} of {file} is not UTF-8. Save the file as UTF-8.") from None
        except InvalidConfigurationError as error:
            raise CommandError(f"{file} was not applied, and nothing changed.\n{error.detail}") from None
        for change in result.changes:
            self.stdout.write(str(change))
        for warning in result.warnings:
            self.stderr.write(f"Warning: {warning}", self.style.WARNING)
        if not result.changes:
            self.stdout.write("Nothing to change.")
        else:
            self.stdout.write("This was a dry run: nothing changed." if dry_run else "Applied.")
