import os
import sys
import tempfile
from pathlib import Path
from typing import IO

from django.core.management import CommandError, CommandParser

from audit.exports.registry import EXPORT_WRITERS, Export, start_export
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand
from sayso.progress import Progress

FILTER_OPTIONS = {
    "from": ("DAY", "the first day, like 2027-01-01"),
    "to": ("DAY", "the last day, which is included"),
    "tz": ("ZONE", "the zone of the days and times; by default SAYSO_TIME_ZONE"),
    "action": ("NAME", "only this action"),
    "agent": ("NAME", "only this agent"),
    "shape": ("SHAPE", "for evals.jsonl: plain (the default), inspect or trl"),
    "sensitive": ("HOW", "for evals.jsonl: masked (the default) or shown"),
}


class Command(InstallationCommand):
    help = "Write decisions, proposals, permissions, an evidence bundle or an evaluation set to a file."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help=", ".join(EXPORT_WRITERS))
        parser.add_argument("--output", "-o", required=True, metavar="FILE", help="- for standard output")
        for name, (metavar, help_text) in FILTER_OPTIONS.items():
            parser.add_argument(f"--{name}", metavar=metavar, help=help_text)

    def handle(self, *, name: str, output: str, **options: object) -> None:
        filters = {option: options[option] for option in FILTER_OPTIONS if options[option]}
        try:
            if output == "-":
                export = self.export_to_stream(name, filters, sys.stdout.buffer)
            else:
                export = self.export_to_path(name, filters, Path(output).expanduser())
        except OSError as error:
            raise CommandError(f"Cannot write {output}: {error.strerror or error}.") from None
        unit = "events" if export.name.endswith(".zip") else "rows"
        parts = [f"{export.totals.row_count:,} {unit}"]
        if not export.name.startswith("decisions."):  # A proposal counts once per decision, so a sum would mislead.
            parts += [f"{currency} {total:,f}" for currency, (_count, total) in export.totals.sum_by_currency().items()]
        summary = f"{', '.join(parts)}, up to event {export.selection.cut_off.seq:,}"
        self.stderr.write(f"Wrote {output}: {summary}.\nSHA-256 {export.sha256}", style_func=str)

    def export_to_path(self, name: str, filters: dict[str, object], path: Path) -> Export:
        if path.is_dir():
            raise CommandError(f"{path} is a directory. Name a file, such as {path / name}.")
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as stream:
                return self.export_to_stream(name, filters, stream)
        # Rename only the complete file, so that a failure leaves no partial export at `path`.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sayso-partial-") as directory:
            with tempfile.NamedTemporaryFile(dir=directory, delete=False) as partial_file:
                export = self.export_to_stream(name, filters, partial_file)
                partial_file.flush()
                os.fsync(partial_file.fileno())
            os.replace(partial_file.name, path)
        return export

    def export_to_stream(self, name: str, filters: dict[str, object], file: IO[bytes]) -> Export:
        export = start_export(actor=OPERATOR_ACTOR, name=name, filters=filters)
        with Progress("Exporting") as export.selection.progress:
            for chunk in export:
                file.write(chunk)
        return export
