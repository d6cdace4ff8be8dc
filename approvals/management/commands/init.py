from django.conf import settings
from django.core.management import CommandParser
from django.db.models import Q

from agents.models import AUDITORS, POLICY_ADMINS, Agent, User
from approvals.configuration import dump
from approvals.configuration.api_keys import issue_or_rotate_key
from approvals.configuration.apply import apply_configuration
from approvals.configuration.errors import validate_model
from approvals.configuration.guards import guard_configuration_change
from approvals.configuration.schema import Configuration
from approvals.configuration.users import generate_password
from approvals.policy.schema import DEFAULT_QUEUE
from approvals.user_matching import find_user_by_username
from audit.log import OPERATOR_ACTOR
from common.management import InstallationCommand

REVIEWERS = "reviewers"


class Command(InstallationCommand):
    help = "First use: create a user who administers, audits and decides in `default`, and an agent."
    may_create_installation = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--username", default="admin")
        parser.add_argument("--agent", default="my-agent")

    def handle(self, *, username: str, agent: str, **_: object) -> None:
        with guard_configuration_change(OPERATOR_ACTOR):
            admins = User.objects.filter(Q(groups__name=POLICY_ADMINS) | Q(is_superuser=True), is_active=True)
            # A second run must grant no permission and replace no password.
            if user := find_user_by_username(username) or next(filter(User.has_usable_password, admins), None):
                message = self.describe_existing_installation(user, agent)
            else:
                message = self.create_installation(username, agent)
        self.stdout.write(message)

    def create_installation(self, username: str, agent: str) -> str:
        deciders = dump.dump_sections()["queues"][DEFAULT_QUEUE].get("deciders", [])
        sections = {
            "users": [{"username": username, "groups": [POLICY_ADMINS, AUDITORS, REVIEWERS]}],
            # No owner: an owner cannot decide the agent's payments, and there is nobody else yet.
            "agents": [{"name": agent}],
            "queues": [{"name": DEFAULT_QUEUE, "deciders": [*deciders, REVIEWERS]}],
        }
        configuration = validate_model(Configuration, sections)
        apply_configuration(configuration=configuration, actor=OPERATOR_ACTOR)
        user = User.objects.get(username=configuration.users[0].username)
        password = generate_password(actor=OPERATOR_ACTOR, user=user)
        api_key = issue_or_rotate_key(holder=Agent.objects.get(pk=configuration.agents[0].name), actor=OPERATOR_ACTOR)
        return f"""\
Sayso is ready. Its data folder is {settings.SAYSO_DATA_DIR}
The password and the key are shown only now.

1. Start the server, from this folder:

    sayso serve

2. Give the agent “{agent}” its key:

    export SAYSO_URL={settings.SAYSO_URL}
    export SAYSO_KEY={api_key}

3. Sign in at {settings.SAYSO_URL}/admin/

    Username: {user.username}
    Password: {password}

Until you set a policy, every call that the agent proposes waits there for you."""

    def describe_existing_installation(self, user: User, agent: str) -> str:
        existing_agent = Agent.objects.filter(pk=agent).first() or Agent.objects.first()
        return f"""\
Sayso is already set up in {settings.SAYSO_DATA_DIR}, so nothing changed.

    A new password:  sayso changepassword {user.username}
    A new key:       sayso key --agent {existing_agent or "NAME"}"""
