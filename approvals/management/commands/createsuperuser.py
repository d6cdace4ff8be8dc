from django.contrib.auth.management.commands import createsuperuser

from approvals.management.base import AccountCommand


class Command(AccountCommand, createsuperuser.Command):
    may_create_installation = True
