import getpass
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models.signals import post_save, pre_save

from agents.models import User
from approvals.configuration.users import record_user_event
from audit.log import OPERATOR_ACTOR, Actor
from common.management import InstallationCommand


class AccountCommand(InstallationCommand):
    """Record an event when one of Django's own account commands saves a user."""

    def execute(self, *args: Any, **options: Any) -> str | None:
        with ExitStack() as stack:
            # The transaction starts only at the save: on SQLite, one held across a prompt would block the server.
            def begin_transaction(**_: object) -> None:
                stack.enter_context(transaction.atomic())

            def record_save(*, instance: User, created: bool, **_: object) -> None:
                event_name, changed = ("person.created", []) if created else ("person.changed", ["password"])
                record_user_event(event_name, user=instance, actor=OPERATOR_ACTOR, changed=changed)

            for signal, receiver in ((pre_save, begin_transaction), (post_save, record_save)):
                signal.connect(receiver, sender=User)
                stack.callback(signal.disconnect, receiver, sender=User)
            return super().execute(*args, **options)


def build_operator_actor() -> Actor:
    """Return OPERATOR_ACTOR with the name of the operating system's user as the fact `os_user`."""
    return replace(OPERATOR_ACTOR, facts={"os_user": _get_os_username()})


def _get_os_username() -> str:
    if sys.platform == "win32":
        return getpass.getuser()
    import pwd  # Not `getpass`, which prefers the environment to the process's user id.

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container may run as a user id that has no name.
        return str(os.getuid())
