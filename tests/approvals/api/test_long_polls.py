"""Long polls against a real server process."""

import asyncio
import signal
import socket
import threading
from unittest.mock import AsyncMock

import pytest
import urllib3

from common.db import signals
from hitl_site.server.api_handler import ApiApplication, BufferedResponse
from hitl_site.server.watcher import ChangeWatcher
from tests.support.processes import ServerProcess, wait_until

# The wait exceeds the client's timeout, so a long poll that is not woken fails the test.
WAIT_SECONDS, CLIENT_TIMEOUT = 60, 30


@pytest.fixture
def web_server(transactional_db):
    with ServerProcess("--no-jobs") as process:
        yield process


def send_request(web_server, api, method, path, **options):
    headers = {"Authorization": f"Bearer {api.get_key('expense-bot')}"}
    url = f"{web_server.url}/api/v1/{path}"
    return urllib3.PoolManager().request(method, url, headers=headers, timeout=CLIENT_TIMEOUT, retries=False, **options)


def open_long_poll(web_server, api, method, path, body=""):
    """Send a long poll on a raw socket, and return the socket without reading the response."""
    connection = socket.create_connection(("127.0.0.1", web_server.port), timeout=CLIENT_TIMEOUT)
    headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {api.get_key('expense-bot')}\r\nContent-Length: {len(body)}"
    connection.sendall(f"{method} /api/v1/{path} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
    return connection


def wait_until_suspended(web_server, api, proposal):
    """Run a short long poll. Long polls are handled in order, so all earlier ones are then suspended."""
    assert send_request(web_server, api, "GET", f"proposals/{proposal['id']}?wait=0.05").json()["state"] == "pending"


def test_long_poll_returns_on_decision_even_if_notification_is_lost(web_server, api, monkeypatch):
    early, late, idle = api.propose(), api.propose(), api.propose(checkpoint={"version": 1})
    api.decide(early)
    assert (
        send_request(web_server, api, "GET", f"proposals/{early['id']}?wait={WAIT_SECONDS}").json()["state"]
        == "approved"
    )

    claim = open_long_poll(
        web_server, api, "POST", f"proposals/{late['id']}/claim?wait={WAIT_SECONDS}", '{"claimant": "c"}'
    )
    pull = open_long_poll(web_server, api, "POST", f"resumptions/pull?wait={WAIT_SECONDS}")
    wait_until_suspended(web_server, api, idle)
    monkeypatch.setattr(signals, "signal_change", lambda topic: None)  # The notification is lost.
    api.decide(late)
    api.decide(idle)
    with claim, pull:
        assert claim.recv(12) == pull.recv(12) == b"HTTP/1.1 200"
    assert api.load_row(late).state == "executing"


def test_long_polls_hold_no_thread_and_disconnected_client_claims_nothing(web_server, api):
    proposal, other = api.propose(), api.propose()
    path = f"proposals/{proposal['id']}/claim?wait={WAIT_SECONDS}"
    waiters = [open_long_poll(web_server, api, "POST", path, f'{{"claimant": "{number}"}}') for number in range(100)]
    wait_until_suspended(web_server, api, other)
    assert max(process.num_threads() for process in web_server.list_processes()) < 25
    for waiter in waiters:
        waiter.close()
    wait_until_suspended(web_server, api, other)
    api.decide(proposal)
    assert send_request(web_server, api, "POST", path, json={"claimant": "still here"}).status == 200


def test_shutdown_ends_long_polls_with_503(web_server, api):
    proposal = api.propose()
    with open_long_poll(web_server, api, "GET", f"proposals/{proposal['id']}?wait={WAIT_SECONDS}") as waiter:
        wait_until_suspended(web_server, api, proposal)
        web_server.process.send_signal(signal.SIGTERM)
        assert waiter.recv(12) == b"HTTP/1.1 503"
    wait_until(lambda: web_server.process.poll() is not None)


def test_request_body_may_be_chunked_and_is_size_limited(web_server, api, settings):
    chunks = [b'{"key": "k", "action": "a",', b' "arguments": {}}']
    assert send_request(web_server, api, "POST", "proposals", body=iter(chunks)).status == 201
    response = send_request(web_server, api, "POST", "proposals", body=b" " * (settings.SAYSO_MAX_BODY_BYTES + 1))
    assert (response.status, response.json()["code"]) == (413, "too_large")


def test_request_flood_from_one_key_leaves_thread_for_other_keys(monkeypatch):
    release_flood = threading.Event()

    def handle_request(scope, body):
        if scope["headers"] == [(b"authorization", b"runaway")]:
            release_flood.wait(CLIENT_TIMEOUT)
        return BufferedResponse(200, [], b"{}")

    async def run_flood():
        application, completed_keys = ApiApplication(ChangeWatcher(), thread_count=4), []
        monkeypatch.setattr(application.handler, "handle_request", handle_request)

        async def call_application(key):
            scope = {"path": "/api/v1/proposals", "query_string": b"", "headers": [(b"authorization", key)]}
            await application(scope, AsyncMock(return_value={"type": "http.request"}), AsyncMock())
            completed_keys.append(key)
            release_flood.set()

        await asyncio.gather(*[call_application(b"runaway") for _ in range(20)], call_application(b"other"))
        return completed_keys

    assert asyncio.run(run_flood()) == [b"other", *[b"runaway"] * 20]


@pytest.mark.parametrize("is_notification_lost", [False, True])
def test_long_poll_returns_on_change_request(web_server, api, monkeypatch, is_notification_lost):
    proposal, idle = api.propose(accepts_changes=True), api.propose()
    path = f"proposals/{proposal['id']}?wait={WAIT_SECONDS}"
    poll = open_long_poll(web_server, api, "GET", path)
    claim = open_long_poll(web_server, api, "POST", path.replace("?", "/claim?"), '{"claimant": "c"}')
    wait_until_suspended(web_server, api, idle)
    if is_notification_lost:
        monkeypatch.setattr(signals, "signal_change", lambda topic: None)
    api.decide(proposal, type="request_changes", comment="Why?")
    with poll, claim:
        assert (poll.recv(12), claim.recv(12)) == (b"HTTP/1.1 200", b"HTTP/1.1 409")
    assert send_request(web_server, api, "GET", path).json()["change_request"]["comment"] == "Why?"
