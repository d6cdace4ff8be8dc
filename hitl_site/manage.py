"""The entry point of `manage.py`, `python -m hitl_site` and the server commands of `sayso`."""

import os
import sys
from contextlib import nullcontext

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import OperationalError
from django.db.migrations.exceptions import MigrationSchemaMissing

from hitl_site.demo.isolation import use_temporary_data_directory
from hitl_site.invocation import restrict_creation
from sayso import cli


@cli.exit_quietly()
def main(argv: list[str]) -> None:
    if argv[1:] and argv[1] in cli.SDK_COMMANDS:  # They need no settings and no database, so Django is not set up.
        sys.exit(cli.main(argv[1:]))
    # Not setdefault: an agent's own Django project may have set this in the same shell.
    os.environ["DJANGO_SETTINGS_MODULE"] = "hitl_site.settings"
    restrict_creation(argv[1:])
    try:
        with use_temporary_data_directory() if argv[1:2] == ["demo"] else nullcontext():
            execute_from_command_line(argv)
    except ImproperlyConfigured as error:
        sys.exit(f"sayso: {error}")
    except OperationalError as error:
        sys.exit(f"sayso: Cannot use the database: {error}")
    except MigrationSchemaMissing as error:
        sys.exit(f"sayso: {str(error).splitlines()[0]}). Let the role in SAYSO_DATABASE_URL own the database.")
