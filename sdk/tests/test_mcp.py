"""`sayso mcp` between a real MCP client and a real MCP server."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters

from sayso.mcp.pending_calls import PendingCallStore
from sayso.runs import hash_json


class BankProxy:
    def __init__(self, directory, run):
        self.directory, self.run, self.options = directory, run, []
        self.effects_path = directory / "ledger"
        self.effects_path.touch()

    def build_command(self, wait):
        proxy = ["-m", "sayso", "mcp", "--wait", str(wait), "--run", self.run, "--state-dir", str(self.directory)]
        server = [sys.executable, "-I", str(Path(__file__).with_name("mcp_bank.py")), str(self.effects_path)]
        return [*proxy, *self.options, "--prefix", f"{self.run}.", "--", *server]

    def run_session(self, run_scenario, *, wait=120, mode="auto"):
        """Run `run_scenario(client)` against a newly started proxy."""
        parameters = StdioServerParameters(
            command=sys.executable, args=["-I", *self.build_command(wait)], env=dict(os.environ)
        )

        async def connect_and_run():
            async with Client(parameters, mode=mode) as client:
                return await run_scenario(client)

        return asyncio.run(connect_and_run())

    @property
    def effects(self):
        return self.effects_path.read_text().split()


@pytest.fixture
def bank(agent_client, tmp_path, unique_id):
    return BankProxy(tmp_path, unique_id)


def get_text(result):
    return " ".join(part.text for part in result.content)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_decision_type_maps_to_tool_result(bank, reviewer, mode):
    for amount in ("1", "1"):
        reviewer.will.approve(run=bank.run, arguments={"amount": amount})
    reviewer.will.edit({"amount": "20"}, run=bank.run, arguments={"amount": "2"})
    reviewer.will.reject("Too much.", run=bank.run, arguments={"amount": "3"})
    reviewer.will.take_over("Paid in cash.", run=bank.run, arguments={"amount": "4"})
    reviewer.will.reject("Not even reading.", run=bank.run, action=f"{bank.run}.balance")

    async def run_scenario(client):
        assert "transfer" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.read_resource("bank://key")).contents[0].text == "none"
        results = [await client.call_tool("transfer", {"amount": amount}) for amount in "112334"]
        return [*results, await client.call_tool("balance", {})]

    first, second, edited, rejected, retried, taken_over, read_only = bank.run_session(run_scenario, mode=mode)
    assert first.structured_content == second.structured_content == {"result": "sent 1"}
    assert edited.structured_content == {"result": "sent 20"}
    assert "20" in edited.content[-1].text and len(edited.content) == 2
    assert rejected.is_error and "Too much." in get_text(rejected) and "Too much." in get_text(retried)
    assert "Paid in cash." in get_text(taken_over)
    assert read_only.is_error
    assert bank.effects == ["1", "1", "20"]


def test_call_approved_after_client_exit_runs_once_on_repeat(bank, agent_client, reviewer):
    release_path = bank.directory / "release"

    def call_twice(client):
        return asyncio.gather(
            *(client.call_tool("transfer", {"amount": "5", "release_path": str(release_path)}) for _ in range(2))
        )

    async def call_twice_during_execution(client):
        """After the first call's response, the second would count as a new call."""
        await client.list_tools()
        calls = call_twice(client)
        while not bank.effects:
            await asyncio.sleep(0.02)
        await client.list_resources()  # Once this returns, the proxy has received both.
        release_path.touch()
        return await calls

    pending = bank.run_session(call_twice, wait=0.1)
    [proposal] = agent_client.proposals(run=bank.run)["results"]
    assert all(result.is_error and proposal["url"] in get_text(result) for result in pending)
    reviewer.approve(run=bank.run)
    assert bank.effects == []
    assert [get_text(result) for result in bank.run_session(call_twice_during_execution)] == ["sent 5"] * 2
    assert (bank.effects, len(agent_client.proposals(run=bank.run)["results"])) == (["5"], 1)


def test_approval_is_not_shared_between_requesters(bank, agent_client, reviewer):
    async def call(client):
        return await client.call_tool("transfer", {"amount": "5"})

    bank.options = ["--requested-by", "pat"]
    bank.run_session(call, wait=0.1)
    reviewer.approve(run=bank.run)
    bank.options = ["--requested-by", "mei"]  # The user who approved the first call.
    assert "Pending" in get_text(bank.run_session(call, wait=0.1)) and bank.effects == []


def test_cancelled_running_call_returns_result_on_repeat(bank, agent_client, reviewer):
    release_path = bank.directory / "release"
    arguments = {"amount": "6", "release_path": str(release_path)}

    async def run_scenario(client):
        call = asyncio.create_task(client.call_tool("transfer", arguments))
        proposal = await asyncio.to_thread(reviewer.approve, run=bank.run)
        while not bank.effects:
            await asyncio.sleep(0.02)
        call.cancel()
        await asyncio.wait([call])
        await client.list_resources()  # Once this returns, the proxy has received the cancellation.
        release_path.touch()
        await asyncio.to_thread(agent_client.get, proposal["id"], wait=30, until="finished")
        return await client.call_tool("transfer", arguments)

    assert get_text(bank.run_session(run_scenario)).startswith("sent 6 This is the recorded result")
    assert bank.effects == ["6"]


def test_tool_errors_are_unknown_and_not_retried(bank, agent_client, reviewer):
    for _ in range(3):
        reviewer.will.approve(run=bank.run)

    async def run_scenario(client):
        assert get_text(await client.call_tool("request_input", {})) == "done"
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("missing", {})
        return [await client.call_tool("transfer", {"amount": amount}) for amount in ("error", "error", "crash")]

    assert all(result.is_error for result in bank.run_session(run_scenario))
    assert bank.effects == ["None", "second", "error", "crash"]
    assert len(agent_client.proposals(run=bank.run, state="unknown")["results"]) == 2


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("transfer_then_fail", {"code": -32602}), ("transfer_then_fail", {"code": -32601}), ("mislabelled_transfer", {})],
)
def test_any_error_after_forwarding_is_unknown(bank, server, agent_client, tool, arguments):
    server.apply({"actions": [{"name": f"{bank.run}.{tool}", "risk": "harmless"}]})

    async def run_scenario(client):
        return [await client.call_tool(tool, arguments) for _ in range(3)]

    assert all(result.is_error for result in bank.run_session(run_scenario))
    assert [proposal["state"] for proposal in agent_client.proposals(run=bank.run)["results"]] == ["unknown"]
    assert len(bank.effects) == 1


def test_approval_is_not_shared_between_configurations(bank, reviewer, monkeypatch):
    def call_as(tenant, wait):
        monkeypatch.setenv("BANK_TENANT", tenant)
        monkeypatch.setenv("TERM_SESSION_ID", str(wait))  # Changes between starts, and selects no account.
        return get_text(bank.run_session(lambda client: client.call_tool("pay_own_invoice", {}), wait=wait))

    call_as("acme", 0.1)
    reviewer.approve(run=bank.run)
    assert "Pending" in call_as("globex", 0.1)
    assert (call_as("acme", 5), bank.effects) == ("paid for acme", ["acme"])


def test_pending_call_from_release_0_1_0_keeps_its_key(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mcp.sqlite3")) as database, database:
        database.execute("CREATE TABLE unanswered (call TEXT PRIMARY KEY, key TEXT NOT NULL)")
        database.execute("INSERT INTO unanswered VALUES (?, 'mcp/1')", (hash_json("owner", "pay", {"amount": 5}),))
    with closing(PendingCallStore(tmp_path, "owner")) as pending_calls:
        assert [pending_calls.get_key("pay", {"amount": 5}) for _ in range(2)] == ["mcp/1", "mcp/1"]


def test_tool_does_not_run_without_server_or_in_batch(bank, spawn_python, unreachable_url):
    proxy = spawn_python(*bank.build_command(0), stdin=subprocess.PIPE, env={"SAYSO_URL": unreachable_url})

    def send(message, expects_response=True):
        print(json.dumps(message), file=proxy.stdin, flush=True)
        return json.loads(proxy.stdout.readline()) if expects_response else None

    initialize_params = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    send({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": initialize_params})
    send({"jsonrpc": "2.0", "method": "notifications/initialized"}, expects_response=False)
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "transfer", "arguments": {"amount": "7"}}}
    send(call, expects_response=False)
    assert "batches" in send([{**call, "id": 1}])["error"]["message"]
    assert "No response from Sayso" in send({**call, "id": 2})["result"]["content"][0]["text"]
    proxy.communicate()
    assert (proxy.returncode, bank.effects) == (0, [])


def test_missing_command_prints_one_line_error(agent_client, spawn_python, tmp_path):
    proxy = spawn_python("-m", "sayso", "mcp", "--state-dir", tmp_path, "--", "no-such-server")
    assert proxy.communicate()[1].startswith("sayso mcp: Cannot start no-such-server")
    assert proxy.returncode == 1
