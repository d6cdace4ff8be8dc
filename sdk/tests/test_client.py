"""The clients, including network failures and invalid URLs."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import sayso.client
from sayso import ApiError, AsyncClient, Client, ConfigurationError, Unreachable, human_sync


@pytest.fixture(params=["sync", "async"])
def list_proposals(request):
    if request.param == "sync":
        return lambda *arguments, **options: Client(*arguments, **options).proposals()
    return lambda *arguments, **options: asyncio.run(AsyncClient(*arguments, **options).proposals())


def test_invalid_key_error_names_variable(list_proposals, server):
    with pytest.raises(ApiError, match="set SAYSO_KEY"):
        list_proposals(server.url, "wrong")


def test_unreachable_server_error_names_remedy(list_proposals, unreachable_url):
    with pytest.raises(Unreachable, match="sayso serve"):
        list_proposals(unreachable_url, "key", retry_for=0.1)


def test_redirect_is_not_followed(list_proposals):
    requested_paths = []

    class RedirectHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), RedirectHandler) as redirect_server:
        threading.Thread(target=redirect_server.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(ConfigurationError, match="a redirect to /elsewhere"):
                list_proposals(f"http://127.0.0.1:{redirect_server.server_port}", "key")
        finally:
            redirect_server.shutdown()
    assert requested_paths == ["/api/v1/proposals"]


@pytest.mark.parametrize("suffix", ["/", "/admin/", "/api/v1", "\n"])
def test_url_suffix_is_ignored(server, agent_client, unique_id, suffix):
    assert Client(server.url + suffix).proposals(run=unique_id)["results"] == []


def test_tool_runs_once_when_each_response_is_lost_once(agent_client, reviewer, unique_id, monkeypatch):
    dropped_steps, tool_calls, send_request = set(), [], sayso.client.send_request

    def drop_first_response(method, origin, path, headers, *rest):
        step = path.partition("?")[0].rpartition("/")[2]
        if "wait=" in path and step not in dropped_steps:  # Approve only now, so that the agent has to wait.
            reviewer.approve(key=unique_id)
        response = send_request(method, origin, path, headers, *rest)
        if agent_client.account.key in headers["Authorization"] and step not in dropped_steps:
            dropped_steps.add(step)
            raise ConnectionError("lost")
        return response

    monkeypatch.setattr(sayso.client, "send_request", drop_first_response)
    outcome = human_sync(lambda: tool_calls.append(1), action="flaky_network", key=unique_id)
    assert (outcome.state, tool_calls, dropped_steps) == (
        "succeeded",
        [1],
        {"proposals", outcome.id, "claim", "receipt"},
    )


def test_client_revises_cancels_and_proposes_batches(agent_client, unique_id):
    run = f"{unique_id}/差旅 #1?"
    batch = agent_client.propose_batch(
        {"key": f"{unique_id}{n}", "action": "ship", "arguments": {}, "run": run} for n in (1, 2)
    )
    first, second = (item["proposal"]["id"] for item in batch["results"])
    assert agent_client.revise(first, revision=1, arguments={"to": "Wuhan"})["revision"] == 2
    with pytest.raises(ApiError) as raised:
        agent_client.revise(first, revision=1, arguments={"to": "Lhasa"})
    assert (raised.value.code, raised.value.proposal["arguments"]) == ("stale_revision", {"to": "Wuhan"})
    assert agent_client.cancel(first, comment="Not needed.")["state"] == "cancelled"
    assert [proposal["id"] for proposal in agent_client.cancel_run(run)["results"]] == [second]


EVENT_LOOP_SCRIPT = """
import asyncio, sayso
call = lambda: sayso.AsyncClient().proposals(run="none")
asyncio.run(call())
asyncio.run(call())
asyncio.new_event_loop().run_until_complete(call())
"""


def test_sessions_are_closed_at_exit(agent_client, spawn_python):
    process = spawn_python("-c", EVENT_LOOP_SCRIPT)
    assert (process.communicate()[1], process.returncode) == ("", 0)
