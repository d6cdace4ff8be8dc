from approvals.configuration.restore import record_restore
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand


def format_next_steps(reopened_count: int) -> str:
    return (
        "Open proposals that now wait for a person to check that they did not run after the backup: "
        f"{reopened_count:,}.\n"
        "Every agent is stopped. Repeat any key revocation made since the backup, then start each in the admin.\n"
        "A person reviews each call that is not harmless, until that is ended there or by `sayso end_restore_review`."
    )


class Command(InstallationCommand):
    help = "After a restore with the database's own tools: stop every agent, and return open proposals to review."

    def handle(self, **_: object) -> None:
        self.stdout.write(format_next_steps(record_restore(actor=OPERATOR_ACTOR, is_backup_current=False)))
