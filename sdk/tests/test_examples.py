"""The examples, run as child processes against a separate server that tests may kill."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from mcp import Client, StdioServerParameters

from sayso.testing import Server
from sayso.testing.server import find_free_port

EXAMPLES = Path(__file__).parents[1] / "examples"
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def example_server(tmp_path_factory):
    example_server = Server(tmp_path_factory.mktemp("examples"), environment={"SAYSO_WEBHOOK_ALLOW": "127.0.0.1/32"})
    example_server.apply(EXAMPLES / "setup.yaml")
    example_server.start()
    yield example_server
    example_server.kill()


@pytest.fixture
def example_reviewer(example_server, monkeypatch, timeout_seconds):
    monkeypatch.setenv("SAYSO_URL", example_server.url)
    monkeypatch.setenv("SAYSO_KEY", example_server.key("agent", "example-bot"))
    example_reviewer = example_server.person("mei")
    example_reviewer.timeout = timeout_seconds
    return example_reviewer


def read_output_lines(process):
    output = process.stdout.read()  # Not communicate(), which skips what an earlier readline() has buffered.
    assert process.wait() == 0, process.stderr.read()
    return output.splitlines()


def test_expense_agent_pays_once_after_server_and_agent_are_killed(example_server, example_reviewer, spawn_python):
    first = spawn_python(EXAMPLES / "expense_agent.py")
    assert example_reviewer.wait_for(key="EXP-002")["url"] in first.stderr.readline()
    example_server.kill()
    first.kill()
    assert first.communicate()[0].splitlines()[0] == "BANK: paid CNY 1200 to Zhang San"

    example_server.start()
    second = spawn_python(EXAMPLES / "expense_agent.py")
    assert "Waiting" in second.stderr.readline()
    example_server.kill()  # This time the agent survives the outage.
    example_server.start()
    example_reviewer.edit({"amount": "8000"}, key="EXP-002")
    small, payment, large = read_output_lines(second)
    assert payment == "BANK: paid CNY 8000 to Li Si"
    assert large.startswith("EXP-002 succeeded {'transfer': ")

    assert read_output_lines(spawn_python(EXAMPLES / "expense_agent.py")) == [small, large]


def test_agent_responds_to_change_requests(example_reviewer, spawn_python):
    process = spawn_python(EXAMPLES / "change_request.py")
    for comment in ("Why business class?", "Keep to the cap."):
        example_reviewer.request_changes(comment, key="EXP-CAP")
    example_reviewer.approve(key="EXP-CAP")
    assert read_output_lines(process) == ["BANK: paid CNY 6200 to Sun Qi", "succeeded"]


def test_worker_resumes_after_agent_exits(example_reviewer, spawn_python):
    assert "EXP-003 is waiting" in read_output_lines(spawn_python(EXAMPLES / "resume_worker.py", "submit"))[0]
    worker = spawn_python(EXAMPLES / "resume_worker.py")
    example_reviewer.approve(key="EXP-003")
    assert worker.stdout.readline() == "BANK: paid CNY 9100 to Wang Wu\n"
    assert worker.stdout.readline() == "Ticket 381 closed: succeeded\n"
    worker.terminate()
    assert read_output_lines(worker) == []


def test_webhook_receiver_verifies_and_executes(example_server, example_reviewer, spawn_python):
    port = find_free_port()
    example_server.apply(
        {"agents": [{"name": "hooked-bot", "owner": "pat", "webhook": f"http://127.0.0.1:{port}/sayso"}]}
    )
    agent_client = example_server.agent("hooked-bot")
    secret = example_server.command("secret", "--agent", "hooked-bot")
    environment = {"SAYSO_KEY": agent_client.account.key, "SAYSO_WEBHOOK_SECRET": secret}
    receiver = spawn_python(EXAMPLES / "webhook_receiver.py", port, env=environment)
    assert "Running on" in receiver.stdout.readline()
    claim = {"employee": "Sun Qi", "amount": "6000.25", "currency": "CNY"}
    proposal = agent_client.propose(key="EXP-005", action="pay_expense", arguments=claim)
    example_reviewer.approve(key="EXP-005")
    assert agent_client.get(proposal["id"], wait=60, until="finished")["state"] == "succeeded"
    receiver.terminate()
    assert read_output_lines(receiver)[1:] == ["BANK: paid CNY 6000.25 to Sun Qi"]


def test_rollback_undoes_steps_in_reverse_order(example_reviewer, spawn_python):
    process = spawn_python(EXAMPLES / "rollback.py")
    for _ in range(3):
        example_reviewer.approve(action="delete_resource")
    lines = read_output_lines(process)
    created = [f"CLOUD: created {name}" for name in ("network", "database", "server")]
    deleted = [f"CLOUD: deleted {name}-1" for name in ("server", "database", "network")]
    assert [line for line in lines if line.startswith("CLOUD")] == created + deleted
    assert lines[-1] == "Rolled back."
    assert not any(line.startswith("CLOUD") for line in read_output_lines(spawn_python(EXAMPLES / "rollback.py")))


FETCH_LOGGER_SCRIPT = (
    "const real = fetch; globalThis.fetch = (url, options) => (console.error(url), real(url, options));"
)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_fetch_example_claims_after_approval_and_pays_once(example_reviewer):
    command = ["node", "--import", f"data:text/javascript,{quote(FETCH_LOGGER_SCRIPT)}", EXAMPLES / "fetch.mjs"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as first:
        try:
            poll_url = next(url for url in first.stderr if "wait=" in url)
            approved = example_reviewer.approve(key="EXP-004")
            assert poll_url.endswith(f"/proposals/{approved['id']}?wait=50\n")
            assert read_output_lines(first)[-2:] == ["BANK: paid CNY 7200.50 to Zhao Liu", "succeeded"]
        finally:
            first.kill()
    assert subprocess.run(command, capture_output=True, text=True).stdout == "succeeded\n"


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_documented_curl_calls_succeed(server, agent_client, reviewer):
    block = re.search(r"```sh\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL)[1]
    claim = {"employee": "Li Si", "amount": "8500", "currency": "CNY"}
    proposal = agent_client.propose(key="EXP-002", action="pay_expense", arguments=claim)
    reviewer.approve(id=proposal["id"])
    environment = {"PATH": os.environ["PATH"], "SAYSO_URL": server.url, "SAYSO_KEY": agent_client.account.key}
    subprocess.run(["sh", "-e", "-c", block], env={**environment, "ID": proposal["id"]}, check=True)
    assert agent_client.get(proposal["id"])["state"] == "succeeded" and "claim?wait" not in block


def test_pytest_plugin_runs_example_tests(spawn_python, tmp_path):
    for name in ("refunds.py", "test_refunds.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    arguments = ["-m", "pytest", "-q", "-p", "sayso", f"--basetemp={tmp_path / 'tmp'}"]
    process = spawn_python(*arguments, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "2 passed" in read_output_lines(process)[-1]


def test_unmatched_scripted_decision_fails_test(example_reviewer):
    example_reviewer.will.approve(action="never_proposed")
    with pytest.raises(AssertionError, match="never_proposed"):
        example_reviewer.will.finish()


@pytest.mark.parametrize("page", ["sdk.md", "testing.md", "langchain.md", "openai-agents.md", "pydantic-ai.md"])
def test_documented_code_matches_examples(page):
    sources = [path.read_text() for path in EXAMPLES.iterdir() if path.is_file()]
    blocks = re.findall(r"```(?:python|js)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    assert [block for block in blocks if not any(block in source for source in sources)] == []


def test_documented_mcp_configuration_works(example_server, example_reviewer, tmp_path):
    block = re.search(r"```json\n(.*?)```", (DOCS / "mcp.md").read_text(), re.DOTALL)[1]
    entry = json.loads(block)["mcpServers"]["notes"]
    shutil.copy(EXAMPLES / "mcp_notes.py", tmp_path)
    environment = {"SAYSO_URL": example_server.url, "SAYSO_KEY": example_server.key("agent", "example-bot")}
    assert set(entry["env"]) == set(environment)
    entry["env"] = {**environment, "PATH": str(Path(sys.executable).parent), "XDG_STATE_HOME": str(tmp_path)}

    async def run_scenario():
        async with Client(StdioServerParameters(**entry, cwd=tmp_path)) as client:
            await client.call_tool("add_note", {"text": "Lunch is at noon."})
            return await client.call_tool("read_notes", {})

    example_reviewer.will.approve(action="add_note")
    assert asyncio.run(run_scenario()).structured_content == {"result": "Lunch is at noon.\n"}
    example_reviewer.will.finish()
