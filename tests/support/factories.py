"""Creates test data through the services, for a fictional configuration in which every user has an email address."""

import json
from datetime import timedelta
from itertools import count

from django.db.models import F

from agents.models import Agent, User
from approvals.configuration.apply import apply_configuration_text
from approvals.models import Proposal
from approvals.services.decisions import decide_proposal
from approvals.services.proposals import submit_proposal
from audit.log import OPERATOR_ACTOR

GROUP_BY_USERNAME = {
    "mei": "managers",
    "li": "managers",
    "omar": "controllers",
    "pat": "policy-admins",
    "ada": "auditors",
}
MONEY_ACTION_DEFAULTS = {"risk": "irreversible", "queue": "managers", "amount": "amount", "fixed_currency": "CNY"}
SETUP = {
    "users": [
        {"username": name, "email": f"{name}@example.com", "groups": [group]}
        for name, group in GROUP_BY_USERNAME.items()
    ],
    "agents": [{"name": "bot", "owner": "pat"}, {"name": "other"}],
    "queues": [
        {"name": "managers", "deciders": ["managers"], "escalates_to": "controllers"},
        {"name": "controllers", "deciders": ["controllers"]},
    ],
    "actions": [
        {
            "name": "pay",
            **MONEY_ACTION_DEFAULTS,
            "summary": "Pay {amount} to {to}",
            "counterparty": ["to"],
            "if_wrong": "No recall.",
        },
        {
            "name": "send",
            "risk": "harmless",
            "queue": "managers",
            "rules": [{"name": "wait", "then": "hold", "for": "10m"}],
        },
        {"name": "tag", "risk": "traceable", "queue": "managers"},
    ],
}


class DataFactory:
    def __init__(self):
        self.numbers = count(1)
        self.apply_setup(**SETUP)

    def apply_setup(self, **setup):
        apply_configuration_text(json.dumps(setup), actor=OPERATOR_ACTOR)

    def get_agent(self, name="bot"):
        return Agent.objects.get(name=name)

    def get_user(self, username):
        return User.objects.get(username=username)

    def propose(self, action="pay", *, agent="bot", to="Li Si", **fields):
        number = next(self.numbers)
        arguments = {"amount": "8500", "to": to, "number": number}
        return submit_proposal(
            agent=self.get_agent(agent), key=f"k{number}", action=action, arguments=arguments, **fields
        )[0]

    def decide(self, proposal, type="approve", by="mei"):
        return decide_proposal(by=self.get_user(by), proposal_id=proposal.id, type=type, revision=1, comment="Seen.")

    def get_state(self, proposal):
        return Proposal.objects.get(pk=proposal.pk).state

    def backdate_deadlines(self, *proposals, **duration):
        """Move the deadlines of `proposals` back by `duration`, for child processes whose clock a test cannot mock."""
        updates = {name: F(name) - timedelta(**duration) for name in ("due_at", "wake_at")}
        Proposal.objects.filter(pk__in=[proposal.pk for proposal in proposals]).update(**updates)
