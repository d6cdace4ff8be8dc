"""Populate the demo's database, then print the instructions and start the agents."""

import asyncio
import logging
import sys
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from agents.api_keys import issue_key
from agents.models import Agent, User
from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.users import generate_password, record_user_event
from audit.log import OPERATOR_ACTOR
from hitl_site.demo import history, open_proposals
from hitl_site.demo.bots import run_agents
from hitl_site.demo.scenarios import DemoActors, Scenario, run_scenarios

SETUP_PATH = Path(__file__).with_name("setup.yaml")
WELCOME_TEMPLATE = """
Sayso's demo is running at {url}/admin/

  Username: mei
  Password: {password}

The password is the same for everyone:

  mei, max     managers      approve, lower or reject Li Si's claim, and watch this terminal
  omar, noor   controllers   clear a payment run, settle an unknown payment, roll back the run {run}
  pat          policy admin  change the rules, and try them on past proposals
  ada          auditor       read the log and the insights, and export them

For an agent of your own:

  export SAYSO_URL={url} SAYSO_KEY={key}

Everything here is fictional. Ctrl-C stops the demo and deletes its data folder, {directory}
"""


class Demo:
    password: str
    api_keys: dict[str, str]

    @transaction.atomic
    def populate_database(self) -> None:
        run_scenarios([(timezone.now() - timedelta(days=30), self._apply_setup())])
        actors = DemoActors()
        run_scenarios([*history.iter_scenarios(actors), *open_proposals.iter_scenarios(actors)])
        actors.acknowledge_resumptions()

    def _apply_setup(self) -> Scenario:
        text = SETUP_PATH.read_text(encoding="utf-8")
        apply_configuration_text(text, actor=OPERATOR_ACTOR, comment="The demo's sample policy.")
        yield timedelta(minutes=5)
        first_user, *other_users = User.objects.exclude(groups=None)
        self.password = generate_password(actor=OPERATOR_ACTOR, user=first_user)
        for user in other_users:
            user.password = first_user.password  # Hashing it for each user would add seconds to start-up.
            user.save(update_fields=["password"])
            record_user_event("person.changed", user=user, actor=OPERATOR_ACTOR, changed=["password"])
        self.api_keys = {agent.name: issue_key(holder=agent, actor=OPERATOR_ACTOR) for agent in Agent.objects.all()}

    def start_agents(self, url: str) -> None:
        details = {"password": self.password, "key": self.api_keys["my-agent"], "directory": settings.SAYSO_DATA_DIR}
        print(WELCOME_TEMPLATE.format(url=url, run=open_proposals.ROLLBACK_RUN, **details), flush=True)
        # Show the SDK's log, such as the URL of the proposal that it waits for, among the agents' output.
        handler, logger = logging.StreamHandler(sys.stdout), logging.getLogger("sayso")
        handler.setFormatter(logging.Formatter(f"{'sayso':>12} | %(message)s"))
        logger.addHandler(handler)
        logger.propagate = False
        asyncio.run(run_agents(url, self.api_keys))
