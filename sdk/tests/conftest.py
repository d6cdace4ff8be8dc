"""One live server for the session. Tests share it, so each uses its own keys, runs and actions."""

import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace
from uuid import uuid4

import pytest

import sayso.client
from sayso import Client
from sayso.testing import Server

# An action that is not listed here is reviewed by `mei` in the default queue.
SETUP = {
    "users": [{"username": "mei", "groups": ["reviewers"]}, {"username": "pat", "groups": ["policy-admins"]}],
    "agents": [{"name": "bot", "owner": "pat"}, {"name": "framework-bot", "owner": "pat"}],
    "queues": [{"name": "default", "deciders": ["reviewers"]}],
    "actions": [
        {"name": "allowed", "risk": "harmless"},
        {"name": "edited", "risk": "harmless"},  # An edit must match the first declared schema, so no test shares this.
        {"name": "delegate", "risk": "harmless"},
        {"name": "denied", "risk": "irreversible", "queue": "default", "rules": [{"name": "never", "then": "deny"}]},
        {"name": "expiring", "risk": "irreversible", "queue": "default", "timeout": "1s"},
        # The timeout stops a thread that waits by mistake from hanging the session.
        {"name": "pay", "risk": "irreversible", "queue": "default", "timeout": "2m"},
    ],
}


@pytest.fixture(scope="session")
def unreachable_url():
    """Yield a loopback URL that refuses connections. The port stays bound, so that no test server can get it."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), environment={"SAYSO_WEBHOOK_ALLOW": "127.0.0.1/32"})
    server.apply(SETUP)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def agent_client(server, monkeypatch):
    """Return the agent's client. Its URL and key are also in the environment, for the SDK and child processes."""
    monkeypatch.setenv("SAYSO_URL", server.url)
    monkeypatch.setenv("SAYSO_KEY", server.key("agent", "bot"))
    return Client()


@pytest.fixture
def isolated_client(server, agent_client, monkeypatch):
    """Return the client of a new agent, for a test that pulls resumptions and must not get other tests'."""
    name = f"bot-{uuid4().hex[:8]}"
    server.apply({"agents": [{"name": name, "owner": "pat"}]})
    monkeypatch.setenv("SAYSO_KEY", server.key("agent", name))
    return Client()


@pytest.fixture
def framework_client(server, agent_client, monkeypatch):
    """Yield the client for the adapter tests, each of which handles every resumption that it causes."""
    monkeypatch.setenv("SAYSO_KEY", server.key("agent", "framework-bot"))
    client = Client()
    yield client
    # Clean up, so that a failed test does not fail the next.
    for proposal in client.proposals(state="pending")["results"]:
        client.cancel(proposal["id"])
    for resumption in client.pull(limit=100)["results"]:
        client.ack(resumption["id"])


@pytest.fixture(scope="session")
def timeout_seconds():
    """Return the timeout for expected events. Only a failing test reaches it; a busy machine may need most of it."""
    return 120


@pytest.fixture
def reviewer(server, agent_client, timeout_seconds):
    """Yield `mei`, who decides in the default queue. Always pass a `key`, `run` or `action` for her to match."""
    reviewer = server.person("mei")
    reviewer.timeout = timeout_seconds
    yield reviewer
    reviewer.will.finish()


@pytest.fixture
def sent_requests(monkeypatch):
    """Record the `path` and `body` of each of the agent's requests, sync or async, excluding retries."""
    recorded, send = [], sayso.client.Driver._send

    def record_request(driver, request):
        if driver.account.key == os.environ["SAYSO_KEY"]:
            recorded.append(SimpleNamespace(path=request.path, body=request.body and json.loads(request.body)))
        return send(driver, request)

    monkeypatch.setattr(sayso.client.Driver, "_send", record_request)
    return recorded


@pytest.fixture
def unique_id():
    """Return a unique name for this test's key or run."""
    return uuid4().hex


@pytest.fixture
def spawn_python():
    """Yield a function that starts `python -I ARGUMENTS` with piped output. Teardown kills its processes."""
    processes = []

    def start_process(*arguments, env=None, **options):
        command = [sys.executable, "-I", "-u", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env={**os.environ, **(env or {})}, **pipes | options))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()
