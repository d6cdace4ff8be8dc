"""An API test client for the fictional configuration in setup.yaml. Its requests use the production handler."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from django.db import connection, connections
from django.http import HttpResponse
from django.test import Client
from django.test.client import ClientHandler
from django.utils import timezone, translation

from agents.api_keys import issue_key
from agents.models import Agent, User
from approvals.configuration.apply import apply_configuration_text
from approvals.models import Proposal
from approvals.policy import versions
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from hitl_site.server.api_handler import ApiHandler, uses_api_handler
from sayso import exactjson

SETUP_YAML = Path(__file__).with_name("setup.yaml").read_text()


class ProductionClientHandler(ClientHandler):
    """Routes a request as `hitl_site.asgi` does: to ApiHandler, or through the full middleware stack."""

    def __call__(self, environ):
        if not uses_api_handler(environ["PATH_INFO"]):
            return super().__call__(environ)
        # In production, no page request runs on an API thread and leaves its user's locale active.
        translation.deactivate()
        timezone.deactivate()
        # After a database error the handler would close the connection, and with it the test's transaction.
        keep_open = patch.object(connections["default"], "close_if_unusable_or_obsolete")
        with keep_open if connection.in_atomic_block else nullcontext():
            status, headers, body, _ = ApiHandler().get_buffered_response(environ)
        response = HttpResponse(body, status=status, headers={name.decode(): value for name, value in headers})
        response.wsgi_request = None
        return response


class ProductionClient(Client):
    def __init__(self, enforce_csrf_checks=False, **kwargs):
        super().__init__(enforce_csrf_checks, **kwargs)
        self.handler = ProductionClientHandler(enforce_csrf_checks)


class ApiTestResponse(dict):
    """A decoded JSON response body, with the HTTP `status`."""

    status: int


class ApiTestClient:
    """mei and max are managers (and decide in `default`), omar and noor controllers, pat a policy admin and the
    owner of expense-bot, ada an auditor, sam staff with no grant. Methods take and return a proposal's JSON."""

    def __init__(self):
        self.numbers = itertools.count(1)
        self.keys = {}
        self.apply_setup(SETUP_YAML)

    def apply_setup(self, setup):
        apply_configuration_text(setup if isinstance(setup, str) else exactjson.dumps(setup), actor=OPERATOR_ACTOR)

    def update_action(self, action="pay_expense", **settings):
        """Update `settings` of `action`, adding the action if it does not exist."""
        current = versions.get_current_version().policy.actions_by_name.get(action)
        self.apply_setup({"actions": [{**(current.to_dict() if current else {"name": action}), **settings}]})

    def add_delegate(self, username):
        """Make `username` eligible for hand-overs and delegations in every queue, with no access of their own."""
        queues = [
            {"name": name, "delegates": ["deputies", "controllers"]} for name in ("managers", "controllers", "default")
        ]
        self.apply_setup({"users": [{"username": username, "groups": ["deputies"]}], "queues": queues})

    def get_user(self, name):
        return User.objects.get(username=name)

    def get_agent(self, name="expense-bot"):
        return Agent.objects.get(name=name)

    def get_key(self, name):
        if name not in self.keys:
            holder = Agent.objects.filter(name=name).first() or self.get_user(name)
            self.keys[name] = issue_key(holder=holder, actor=OPERATOR_ACTOR)
        return self.keys[name]

    def create_admin_client(self, name):
        """Return a Django test client that is logged in as the user `name`."""
        client = Client()
        client.force_login(self.get_user(name), "django.contrib.auth.backends.ModelBackend")
        return client

    def create_key_client(self, name):
        """Return a Django test client that sends the API key of the agent or user `name`."""
        return ProductionClient(headers={"Authorization": f"Bearer {self.get_key(name)}"})

    def send_request(self, caller, method, path, body=None, expect=None):
        data = body if isinstance(body, bytes | str) else b"" if body is None else exactjson.encode(body)
        response = self.create_key_client(caller).generic(method, f"/api/v1/{path}", data, "application/json")
        result = ApiTestResponse(exactjson.loads(response.content))
        result.status = response.status_code
        assert expect in (None, result.status), result
        return result

    def post_operation(self, caller, verb, proposal, expect=200, **body):
        return self.send_request(caller, "POST", f"proposals/{proposal['id']}/{verb}", body, expect)

    def build_expense_arguments(self, amount=8500, **arguments):
        """Return an expense claim's arguments, with a unique employee and invoice unless `arguments` has them."""
        number = next(self.numbers)
        defaults = {"employee": f"Employee {number}", "amount": amount, "currency": "CNY", "invoice": f"INV-{number}"}
        return {**defaults, "purpose": "travel", **arguments}

    def propose(self, amount=8500, *, agent="expense-bot", expect=201, claim=None, **fields):
        """Propose an expense whose arguments `claim` overrides; or pass `action` and `arguments`, or `question`."""
        if "question" not in fields:
            fields = {
                "action": "pay_expense",
                "arguments": self.build_expense_arguments(amount, **claim or {}),
                **fields,
            }
        return self.send_request(agent, "POST", "proposals", {"key": f"key-{next(self.numbers)}", **fields}, expect)

    def get_proposal(self, proposal, caller=None, expect=200):
        return self.send_request(caller or proposal["agent"], "GET", f"proposals/{proposal['id']}", expect=expect)

    def decide(self, proposal, caller="mei", type="approve", expect=200, **body):
        body = {"revision": proposal["revision"], **({"comment": "No."} if type == "reject" else {}), **body}
        return self.post_operation(caller, "decisions", proposal, expect, type=type, **body)

    def edit(self, proposal, caller="mei", expect=200, comment="", **changes):
        return self.decide(
            proposal, caller, "edit", expect, arguments={**proposal["arguments"], **changes}, comment=comment
        )

    def claim(self, proposal, claimant="first", expect=200):
        return self.post_operation(proposal["agent"], "claim", proposal, expect, claimant=claimant)

    def file_receipt(self, proposal, outcome="succeeded", claimant="first", expect=200, **body):
        return self.post_operation(
            proposal["agent"], "receipt", proposal, expect, claimant=claimant, outcome=outcome, **body
        )

    def pay(self, amount=1200, **fields):
        """Propose an expense, approve it if it is pending, claim it and file its receipt."""
        proposal = self.propose(amount, **fields)
        if proposal["state"] == "pending":
            self.decide(proposal, comment="Fine.")
        self.claim(proposal)
        return self.file_receipt(proposal, result={"transfer": f"T-{next(self.numbers)}"})

    def load_row(self, proposal):
        return Proposal.objects.get(id=proposal["id"])

    def get_event_names(self, proposal):
        names = Event.objects.filter(subject=proposal["id"]).order_by("id").values_list("name", flat=True)
        return [name.removeprefix("proposal.") for name in names]


def run_concurrently(jobs):
    """Start the functions `jobs` simultaneously, each on its own database connection, and return their results."""
    barrier = threading.Barrier(len(jobs))

    def run_job(job):
        try:
            connection.ensure_connection()
            barrier.wait()
            return job()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(jobs)) as executor:
        return list(executor.map(run_job, jobs))
