from argparse import ArgumentTypeError
from datetime import timedelta
from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils.timezone import localtime

from agents.api_keys import revoke_key
from agents.models import Agent, User
from approvals.configuration.api_keys import get_active_keys, issue_or_rotate_key
from approvals.configuration.errors import format_suggestion
from approvals.policy.durations import parse_duration
from approvals.user_matching import find_user_by_username
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand


def parse_timedelta(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise ArgumentTypeError(error) from None


class Command(InstallationCommand):
    help = "Issue an API key and print it, once. Or list or revoke keys."

    def add_arguments(self, parser: CommandParser) -> None:
        holder = parser.add_mutually_exclusive_group(required=True)
        holder.add_argument("--agent", metavar="NAME")
        holder.add_argument("--user", metavar="NAME")
        operation = parser.add_mutually_exclusive_group()
        operation.add_argument("--list", action="store_true", help="list the active keys")
        operation.add_argument("--revoke", metavar="PREFIX", help="revoke the key with this prefix, as --list shows it")
        operation.add_argument(
            "--rotate", type=parse_timedelta, metavar="OVERLAP", help="expire the other keys after, say, 1d"
        )
        parser.add_argument("--expires", type=parse_timedelta, metavar="AFTER", help="such as 90d; default: never")

    def handle(self, **options: Any) -> None:
        holder = self.get_holder(options["agent"], options["user"])
        if options["list"]:
            for key in get_active_keys(holder):
                expiry = f"expires {localtime(key.expires_at):%Y-%m-%d %H:%M %Z}" if key.expires_at else "never expires"
                self.stdout.write(f"{key.prefix}  issued {localtime(key.created_at):%Y-%m-%d %H:%M %Z}  {expiry}")
        elif options["revoke"] is not None:
            keys = [key for key in get_active_keys(holder) if options["revoke"].startswith(key.prefix)]
            if not keys:
                raise CommandError(f"{holder} has no working key with that prefix. --list shows them.")
            for key in keys:
                revoke_key(key=key, actor=OPERATOR_ACTOR)
                self.stdout.write(f"Revoked {key.prefix}.")
        else:
            lifetime, overlap = options["expires"], options["rotate"]
            self.stdout.write(issue_or_rotate_key(holder=holder, actor=OPERATOR_ACTOR, lasts=lifetime, overlap=overlap))

    def get_holder(self, agent: str | None, user: str | None) -> Agent | User:
        if holder := find_user_by_username(user) if user else Agent.objects.filter(pk=agent).first():
            return holder
        kind, candidates = ("person", User.objects.all()) if user else ("agent", Agent.objects.all())
        name = user or agent or ""
        hint = format_suggestion(name, map(str, candidates)) or " Add one with `sayso apply` or in the admin."
        raise CommandError(f"There is no {kind} named “{name}”.{hint}")
