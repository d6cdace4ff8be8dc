"""Every URL against every role. A new URL fails here until it has a row in one of the two tables."""

import re
from datetime import timedelta
from hashlib import sha256
from uuid import UUID

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver, resolve
from django.utils import timezone

from agents.models import Resumption, User
from approvals.models import Counterparty
from approvals.services.attachments import store_attachment
from approvals.services.delegation import create_delegation
from audit.chain.sealing import seal_events
from audit.models import Event
from sayso import exactjson
from tests.support.api_client import ProductionClient
from tests.support.changes import submit_entry
from tests.support.login import set_password

# The proposals are expense-bot's, and go to the queue in which mei decides.
ANONYMOUS, AGENT, OTHER_AGENT = {"anonymous"}, {"expense-bot"}, {"other-bot"}
NO_GRANT, DECIDER, OTHER_DECIDER = {"sam"}, {"mei"}, {"omar"}
AUDITOR, POLICY_ADMIN, SUPERUSER = {"ada"}, {"pat"}, {"root"}

AGENTS = AGENT | OTHER_AGENT
ADMINS = POLICY_ADMIN | SUPERUSER
USERS = NO_GRANT | DECIDER | OTHER_DECIDER | AUDITOR | ADMINS
EVERYONE, NOBODY = ANONYMOUS | AGENTS | USERS, set()
READERS = DECIDER | AUDITOR

PROPOSAL_BODY = {"key": "new", "action": "look_up", "arguments": {}}
COMMENT_BODY = {"comment": "Because."}
CLAIM_BODY = {"claimant": "first"}

# Each row has the request, the allowed callers and an optional body. Paths are relative to /api/v1/.
API_ENDPOINTS = [
    ("GET schema", EVERYONE),
    ("GET docs", EVERYONE),
    ("GET no-such-call", NOBODY),
    ("GET proposals", AGENTS | USERS),
    ("POST proposals", AGENTS, PROPOSAL_BODY),
    ("POST proposals/batch", AGENTS, {"proposals": [PROPOSAL_BODY]}),
    ("PUT actions/look_up", AGENTS, {"description": "Looks."}),
    ("GET proposals/{pending}", AGENT | READERS),
    ("POST proposals/{pending}/revisions", AGENT, {"revision": 1, "arguments": {}}),
    ("POST proposals/{pending}/replies", AGENT, {"request": 1, **COMMENT_BODY}),
    ("POST proposals/{pending}/decisions", DECIDER, {"type": "approve", "revision": 1}),
    ("POST decisions/batch", USERS, {"decisions": []}),
    ("POST proposals/{pending}/hand-over", DECIDER, {"to": "noor"}),
    ("POST proposals/{approved}/cancel", AGENT | DECIDER, COMMENT_BODY),
    ("POST proposals/{failed}/reopen", AGENT | DECIDER, COMMENT_BODY),
    ("POST proposals/{approved}/claim", AGENT, CLAIM_BODY),
    ("POST proposals/{executing}/renew", AGENT, CLAIM_BODY),
    ("POST proposals/{executing}/receipt", AGENT, {**CLAIM_BODY, "outcome": "succeeded"}),
    ("POST proposals/{unknown}/resolve", AGENT | DECIDER, {**COMMENT_BODY, "outcome": "failed"}),
    ("POST proposals/{paid}/rollback", AGENT | DECIDER, COMMENT_BODY),
    ("POST runs/open-run/cancel", AGENT | DECIDER, COMMENT_BODY),
    ("POST runs/paid-run/rollback", AGENT | DECIDER, COMMENT_BODY),
    ("POST attachments?name=a.txt&proposal={question}", AGENTS | DECIDER),
    ("GET attachments/{attachment}", AGENT | READERS),
    ("POST resumptions/pull", AGENTS),
    ("POST resumptions/{resumption}/ack", AGENT),
    ("GET exports/decisions.csv", AUDITOR),
]

# A caller who may not GET a page must also be denied a POST to it.
PAGES = [
    ("GET /healthz", EVERYONE),
    ("GET /metrics", NOBODY),
    ("GET /", EVERYONE),
    ("GET /admin/", USERS),
    ("GET /admin/rows/", USERS),
    ("POST /admin/batch/", USERS),
    ("GET /admin/proposals/{pending}/", READERS),
    ("POST /admin/proposals/{pending}/", DECIDER, {"type": "approve", "revision": 1}),
    ("GET /admin/proposals/{pending}/edit/", READERS),  # An auditor is redirected to the detail page.
    ("POST /admin/proposals/{pending}/reveal/", READERS),
    ("GET /admin/proposals/{pending}/recipients/", DECIDER),
    ("GET /admin/proposals/{pending}/approvers/", DECIDER),
    ("POST /admin/proposals/{change}/withdraw/", POLICY_ADMIN),
    ("POST /admin/proposals/{change}/complete/", POLICY_ADMIN),
    ("GET /admin/proposals/{paid}/run/", READERS),
    ("GET /admin/proposals/{paid}/rollback/", READERS),
    ("POST /admin/proposals/{paid}/rollback/", DECIDER, {**COMMENT_BODY, "shown": "{plan}"}),
    ("POST /admin/proposals/{paid}/run/rollback/", DECIDER, {**COMMENT_BODY, "shown": "{plan}"}),
    ("GET /admin/attachments/{attachment}/", READERS),
    ("GET /admin/covers/", USERS),
    ("GET /admin/covers/deputies/", USERS),
    ("POST /admin/covers/{delegation}/end/", OTHER_DECIDER | ADMINS),
    ("GET /admin/my-keys/", USERS),
    ("GET /admin/preferences/", USERS),
    ("GET /admin/policy/", ADMINS),
    ("GET /admin/policy/actions/pay_expense/", ADMINS),
    ("GET /admin/policy/approvals/", AUDITOR | ADMINS),
    ("GET /admin/policy/calendar/", ADMINS),
    ("GET /admin/policy/declarations/", ADMINS),
    ("GET /admin/policy/history/", ADMINS),
    ("GET /admin/exchange-rates/", ADMINS),
    ("GET /admin/budgets/", AUDITOR | ADMINS),
    ("GET /admin/policy/ledger/pay_expense/", ADMINS),
    ("GET /admin/queues/", ADMINS),
    ("GET /admin/queues/add/", ADMINS),
    ("GET /admin/queues/named/managers/", ADMINS),
    ("GET /admin/counterparties/", READERS | OTHER_DECIDER | ADMINS),
    ("GET /admin/counterparties/add/", ADMINS),
    ("GET /admin/counterparties/import/", ADMINS),
    ("GET /admin/counterparties/{counterparty}/", READERS | OTHER_DECIDER | ADMINS),
    ("POST /admin/counterparties/{counterparty}/", ADMINS, {"block": ""}),
    ("GET /admin/counterparties/{counterparty}/merge/", ADMINS),
    ("GET /admin/counterparties/{counterparty}/split/", ADMINS),
    ("GET /admin/people/", ADMINS),
    ("GET /admin/people/add/", ADMINS),
    ("GET /admin/people/{user}/", ADMINS),
    ("GET /admin/people/import/", ADMINS),
    ("GET /admin/people/search/", ADMINS),
    ("GET /admin/cost-centres/", ADMINS),
    ("GET /admin/cost-centres/add/", ADMINS),
    ("GET /admin/cost-centres/import/", ADMINS),
    ("GET /admin/cost-centres/named/MKT/", ADMINS),
    ("GET /admin/agents/", ADMINS),
    ("GET /admin/agents/add/", ADMINS),
    ("GET /admin/agents/named/expense-bot/", ADMINS),
    ("GET /admin/deliveries/", ADMINS),
    ("GET /admin/deliveries/{resumption}/", ADMINS),
    ("GET /admin/deliveries/webhooks/expense-bot/", ADMINS),
    ("GET /admin/deliveries/notices/", ADMINS),
    ("GET /admin/audit/", AUDITOR),
    ("GET /admin/audit/events/{event}/", AUDITOR),
    ("GET /admin/audit/proposals/{paid}/", AUDITOR),
    ("GET /admin/audit/exports/", AUDITOR),
    ("GET /admin/audit/integrity/", AUDITOR),
    ("GET /admin/audit/holds/", AUDITOR),
    ("GET /admin/insights/", AUDITOR | ADMINS),
    ("GET /admin/login/", EVERYONE),
    ("GET /admin/logout/", USERS),
    ("GET /admin/password_change/", USERS),
    ("GET /admin/password_change/done/", EVERYONE),
    ("GET /welcome/MQ/not-a-token/", EVERYONE),
    ("GET /accounts/inactive/", EVERYONE),
    ("GET /accounts/reauthenticate/", USERS),
    ("GET /accounts/password/reset/", EVERYONE),
    ("GET /accounts/password/reset/sent/", EVERYONE),
    ("GET /accounts/password/reset/done/", NOBODY),
    ("GET /accounts/password/reset/key/1-not-a-token/", EVERYONE),
    ("POST /accounts/oidc/login/", NOBODY),
    ("GET /accounts/oidc/callback/", NOBODY),
    ("GET /accounts/oidc/reauthenticate/", USERS),
    ("GET /accounts/resume/not-a-token/", USERS),
    ("GET /accounts/passkeys/add/", USERS),
    ("GET /accounts/passkeys/1/remove/", USERS),  # Each is sent to reauthenticate before the lookup.
    ("GET /accounts/passkeys/login/", NOBODY),
    ("GET /accounts/passkeys/reauthenticate/", USERS),
    ("GET /accounts/2fa/", USERS),
    ("GET /accounts/2fa/activate/", USERS),
    # Nobody here has an authenticator app.
    ("GET /accounts/2fa/authenticate/", USERS),
    ("GET /accounts/2fa/reauthenticate/", USERS),
    ("GET /accounts/2fa/deactivate/", NOBODY),
    ("GET /accounts/2fa/codes/", NOBODY),
    ("GET /accounts/2fa/codes/download/", NOBODY),
    ("GET /accounts/2fa/codes/generate/", USERS),
]

WRITE_PATTERN = re.compile(r'(?:INSERT INTO|UPDATE|DELETE FROM) "?(?!django_session|hitl_site_cacheentry)(\w+)')


@pytest.fixture
def url_values(api):
    User.objects.create_superuser("root")
    api.apply_setup({"cost_centres": [{"code": "MKT"}]})
    User.objects.update(has_used_key=True)  # The first request with a personal key records that, even a GET.
    for name in USERS:
        set_password(api, name)
    file = store_attachment(by=api.get_agent(), agent_name="expense-bot", name="receipt.pdf", content=b"%PDF-")
    proposals = {name: api.propose(100) for name in ("executing", "unknown", "failed")}
    for name, proposal in proposals.items():
        api.claim(proposal)
        if name != "executing":
            api.file_receipt(proposal, name)
    proposals["pending"] = api.propose(attachments=[str(file.id)], run="open-run")
    proposals["approved"] = api.decide(api.propose(resume=True))
    proposals["question"] = api.propose(question="The receipt?", answer_schema={"type": "object", "format": "file"})
    proposals["paid"] = api.pay(run="paid-run")
    proposals["change"] = submit_entry(api, "agents", "other-bot", owner="sam")
    omar, tomorrow = api.get_user("omar"), timezone.now() + timedelta(days=1)
    period = {"starts_at": tomorrow, "ends_at": tomorrow + timedelta(days=1)}
    delegation = create_delegation(by=omar, via="admin", absent=omar, deputy=api.get_user("noor"), **period)
    seal_events()
    rows = {"attachment": file, "delegation": delegation, "user": omar, "resumption": Resumption.objects.get()}
    rows["event"] = Event.objects.last()
    rows["counterparty"] = Counterparty.objects.first()
    ids = {name: proposal["id"] for name, proposal in proposals.items()} | {name: row.pk for name, row in rows.items()}
    return {**ids, "plan": sha256(UUID(ids["paid"]).bytes).hexdigest()}


def create_clients(api, *, keys, sessions):
    clients = {}
    for name in EVERYONE:
        clients[name] = api.create_admin_client(name) if sessions and name in USERS else ProductionClient()
        if keys and name not in ANONYMOUS:
            clients[name].defaults["HTTP_AUTHORIZATION"] = f"Bearer {api.get_key(name)}"
    return clients


def send_and_roll_back(client, method, path, body):
    """Return whether the request was allowed, and the tables that it wrote to."""
    savepoint = transaction.atomic()
    savepoint._from_testcase = True  # As Django marks a test's own transaction, which may enclose a durable one.
    with savepoint, CaptureQueriesContext(connection) as queries:
        if path.startswith("/api/"):
            response = client.generic(method, path, exactjson.encode(body), "application/json")
        else:
            response = getattr(client, method.lower())(path, body)
        transaction.set_rollback(True)
    assert response.status_code < 500, path
    redirects_to_login = response.get("Location", "").startswith("/admin/login/")
    is_denied = redirects_to_login or response.status_code in (401, 403, 404, 405)
    return not is_denied, {match[1] for query in queries if (match := WRITE_PATTERN.match(query["sql"]))}


def assert_permissions(clients, table, url_values, prefix=""):
    violations = list(iter_violations(clients, table, url_values, prefix))
    assert not violations, "\n".join(violations)


def iter_violations(clients, table, url_values, prefix):
    for request, allowed, *body in table:
        method, path = request.split()
        path = prefix + path.format(**url_values)
        data = {
            key: value.format(**url_values) if isinstance(value, str) else value for key, value in dict(*body).items()
        }
        for name, client in clients.items():
            is_allowed, written_tables = send_and_roll_back(client, method, path, data)
            if is_allowed != (name in allowed):
                yield f"{request}: {name} was {'allowed' if is_allowed else 'denied'}"
            if written_tables and (
                not is_allowed or (method == "GET" and "/api/v1/exports/" not in path)
            ):  # An export is logged.
                yield f"{request}: {name} wrote to {written_tables}"
            if (
                method == "GET"
                and not prefix
                and name not in allowed
                and send_and_roll_back(client, "POST", path, {})[0]
            ):
                yield f"POST {path}: {name} was allowed"


def test_api_endpoints_allow_exactly_their_roles(api, url_values):
    assert_permissions(create_clients(api, keys=True, sessions=True), API_ENDPOINTS, url_values, "/api/v1/")


def test_pages_allow_exactly_their_roles(api, url_values):
    assert_permissions(create_clients(api, keys=True, sessions=True), PAGES, url_values)


def test_session_is_rejected_by_api_and_key_by_pages(api, url_values):
    endpoints, pages = (
        [(request, allowed if allowed == EVERYONE else NOBODY, *body) for request, allowed, *body in table]
        for table in (API_ENDPOINTS, PAGES)
    )
    assert_permissions({"ada": api.create_admin_client("ada")}, endpoints, url_values, "/api/v1/")
    assert_permissions({"root": create_clients(api, keys=True, sessions=False)["root"]}, pages, url_values)


def iter_routes(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        yield from iter_routes(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else [route]


def test_permission_tables_cover_every_url(url_values):
    paths = [f"/api/v1/{row[0].split()[1]}" for row in API_ENDPOINTS] + [row[0].split()[1] for row in PAGES]
    covered = {resolve(path.format(**url_values).partition("?")[0]).route for path in paths}
    assert set(iter_routes(get_resolver().url_patterns)) - covered == set()
