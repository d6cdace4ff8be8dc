from typing import Any

from django.core.management.commands import migrate

from hitl_site.server.migration import describe_creation, guard_migrations, has_schema


class Command(migrate.Command):
    """Run Django's `migrate` under the lock and the checks that `serve` uses."""

    def handle(self, *args: Any, **options: Any) -> None:
        if options["plan"] or options["check_unapplied"] or options["prune"]:
            super().handle(*args, **options)
            return
        with guard_migrations():
            had_schema = has_schema()
            super().handle(*args, **options)
        if not had_schema and options["verbosity"]:
            self.stdout.write(describe_creation())
