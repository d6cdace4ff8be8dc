from django.contrib.auth.management.commands import changepassword

from approvals.management.base import AccountCommand


class Command(AccountCommand, changepassword.Command):
    pass
