import sys
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.dispatch import Signal

from common.exceptions import ServiceError

pre_command = Signal()  # Sent with `may_create_installation` and `stdout`. The project's receiver migrates.


class InstallationCommand(BaseCommand):
    """Run on an up-to-date database, and report a ServiceError as a CommandError."""

    requires_system_checks = []
    may_create_installation = False

    def execute(self, *args: Any, **options: Any) -> str | None:
        stdout = options.get("stdout") or sys.stdout
        pre_command.send(type(self), may_create_installation=self.may_create_installation, stdout=stdout)
        try:
            return super().execute(*args, **options)
        except ServiceError as error:
            raise CommandError(error.detail) from None
