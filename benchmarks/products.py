"""Sayso and its closest rival, each started as its users would start it and driven by the same HTTP client."""

import functools
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import aiohttp
import psutil
import urllib3

from benchmarks.postgres import PostgresServer, kill_process_tree
from sayso.testing.server import Server, find_free_port

JsonObject = dict[str, Any]

WORKER_COUNT = 2
LINE_COUNT = 22  # Line items per expense claim: about 2 KB of JSON.
APPROVAL = {"type": "approve", "revision": 1}
RIVAL_REQUIREMENTS = ["primarypath-server==1.0.3", "primarypath-sdk==1.0.3"]
SETUP_PATH = Path(__file__).parent.parent / "tests" / "support" / "setup.yaml"
LOGIN_SCRIPT = """
from django.test import Client
from agents.models import User
client = Client()
client.force_login(User.objects.get(username=%r))
print(client.session.session_key)
"""


def build_expense(line_count: int = LINE_COUNT) -> JsonObject:
    """Return a fictional expense claim that requires one manager's approval."""
    return {
        "employee": f"Employee {random.randrange(50_000)}",
        "amount": f"{random.randrange(5001, 9000)}.00",
        "currency": "CNY",
        "invoice": uuid.uuid4().hex,
        "purpose": "travel",
        "lines": _build_line_items(line_count),
    }


@functools.cache
def _build_line_items(count: int) -> list[dict[str, str]]:
    return [{"item": f"Item {n} {secrets.token_hex(12)}", "date": "2027-01-02", "sum": "120.00"} for n in range(count)]


def build_proposal(line_count: int = LINE_COUNT, **fields: object) -> JsonObject:
    key, run = uuid.uuid4().hex, uuid.uuid4().hex
    return {"key": key, "run": run, "action": "pay_expense", "arguments": build_expense(line_count), **fields}


@dataclass
class Product:
    """A running server. Each subclass defines `propose`, `approve`, `run_cycle` and `agent_script`.

    For each line of input, `agent_script` proposes and waits through the product's own SDK, with its default settings.
    It prints the proposal's id, then the time at which it resumed.
    """

    url: str
    database_url: str
    pid: int | None
    python: Path
    agent_key: str
    user_key: str
    http: aiohttp.ClientSession

    async def call_api(self, api_key: str, path: str, body: JsonObject | None = None) -> Any:
        method, headers = "GET" if body is None else "POST", {"Authorization": f"Bearer {api_key}"}
        async with self.http.request(method, self.url + path, json=body, headers=headers) as response:
            content = await response.read()
            assert response.status < 300, (path, response.status, content[:500])
            return json.loads(content) if response.content_type == "application/json" else content


class Sayso(Product):
    agent_script = """
import sys, time, uuid, sayso
from benchmarks.products import build_expense
client = sayso.Client(*sys.argv[1:])
def pay_expense(**arguments): print(time.time(), flush=True)
for _ in sys.stdin:
    key, arguments = uuid.uuid4().hex, build_expense()
    print(client.propose(key=key, action="pay_expense", arguments=arguments)["id"], flush=True)
    sayso.human_sync(pay_expense, arguments, key=key, client=client)
"""

    def __init__(self, server: Server, database_url: str, http: aiohttp.ClientSession) -> None:
        api_keys = server.key("agent", "expense-bot"), server.key("user", "mei")
        super().__init__(server.url, database_url, server.pid, Path(sys.executable), *api_keys, http)
        self.server = server
        self.session_keys: dict[str, str] = {}

    def run_script(self, source: str) -> str:
        return self.server.command("shell", "--no-imports", "--command", source)

    def log_in(self, *usernames: str) -> None:
        self.session_keys |= {username: self.run_script(LOGIN_SCRIPT % username) for username in usernames}

    async def request_page(self, username: str, path: str, form: list[tuple[str, str]] | None = None) -> str:
        """GET the admin page at `path`, or POST `form` to it without following the redirect."""
        token = "a" * 32
        headers = {"Cookie": f"sessionid={self.session_keys[username]}; csrftoken={token}", "X-CSRFToken": token}
        method, url = "GET" if form is None else "POST", f"{self.url}/admin/{path}"
        async with self.http.request(method, url, data=form, headers=headers, allow_redirects=False) as response:
            assert response.status == 200 or (form and response.status == 302), (path, response.status)
            return await response.text()

    async def propose(self, line_count: int = LINE_COUNT) -> str:
        proposal = await self.call_api(self.agent_key, "/api/v1/proposals", build_proposal(line_count))
        assert proposal["state"] == "pending"
        return proposal["id"]

    async def approve(self, proposal_id: str) -> None:
        await self.call_api(self.user_key, f"/api/v1/proposals/{proposal_id}/decisions", APPROVAL)

    async def claim_and_report(self, proposal_id: str) -> None:
        await self.call_api(self.agent_key, f"/api/v1/proposals/{proposal_id}/claim", {"claimant": "c"})
        receipt = {"claimant": "c", "outcome": "succeeded", "result": {"transfer": "T-1"}}
        await self.call_api(self.agent_key, f"/api/v1/proposals/{proposal_id}/receipt", receipt)

    async def run_cycle(self, line_count: int = LINE_COUNT) -> None:
        await self.approve(proposal_id := await self.propose(line_count))
        await self.claim_and_report(proposal_id)

    async def propose_batch(self, size: int, **fields: str) -> list[str]:
        batch = {"proposals": [build_proposal(**fields) for _ in range(size)]}
        response = await self.call_api(self.agent_key, "/api/v1/proposals/batch", batch)
        return [result["proposal"]["id"] for result in response["results"]]

    async def approve_batch(self, proposal_ids: list[str]) -> None:
        decisions = [{"proposal": proposal_id, **APPROVAL} for proposal_id in proposal_ids]
        await self.call_api(self.user_key, "/api/v1/decisions/batch", {"decisions": decisions})

    async def run_cycle_batch(self, size: int) -> None:
        await self.approve_batch(proposal_ids := await self.propose_batch(size))
        for proposal_id in proposal_ids:
            await self.claim_and_report(proposal_id)


class PrimaryPath(Product):
    agent_script = """
import sys, time, uuid, primarypath_client
client = primarypath_client.PrimaryPathClient(*sys.argv[1:])
for _ in sys.stdin:
    print(approval := client.request_approval(uuid.uuid4().hex, "c", "pay_expense", {"amount": "8500"}), flush=True)
    client.wait_for_decision(approval)
    print(time.time(), flush=True)
"""

    async def propose(self, line_count: int = LINE_COUNT) -> str:
        run_id = uuid.uuid4().hex
        tool_call = {"run_id": run_id, "call_id": "c", "tool": "pay_expense", "arguments": build_expense(line_count)}
        await self.call_api(self.agent_key, "/api/approvals", tool_call)
        return run_id

    async def approve(self, approval_id: str) -> None:
        decision = {"approved": True, "reviewer": "mei"}
        await self.call_api(self.user_key, f"/api/approvals/{approval_id}/decision", decision)

    async def run_cycle(self, line_count: int = LINE_COUNT) -> None:
        run_id = await self.propose(line_count)
        await self.approve(f"{run_id}:c")
        grant = (await self.call_api(self.agent_key, f"/api/approvals/{run_id}:c"))["grant"]
        await self.call_api(self.agent_key, f"/api/approvals/{run_id}:c/redeem", {"nonce": grant["nonce"]})
        await self.call_api(self.agent_key, f"/api/runs/{run_id}/events", {"events": [{"type": "tool_result"}]})


@contextmanager
def start_server(database_url: str, setup: Path | Mapping, worker_count: int = 1, **settings: str) -> Iterator[Server]:
    """Run Sayso with the configuration `setup`. An empty `database_url` selects SQLite, which allows one worker."""
    with tempfile.TemporaryDirectory() as data_directory:
        server = Server(Path(data_directory), environment={"SAYSO_DATABASE_URL": database_url, **settings})
        server.apply(setup)
        server.start(workers=worker_count if database_url else 1)
        try:
            yield server
        finally:
            server.stop()


@asynccontextmanager
async def start_sayso(database_url: str, worker_count: int = WORKER_COUNT, **settings: str) -> AsyncIterator[Sayso]:
    with start_server(database_url, SETUP_PATH, worker_count, **settings) as server:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:  # One socket per long poll.
            yield Sayso(server, database_url, http)


def install_rival(directory: Path) -> Path:
    """Install the rival into a virtual environment in `directory`, and return the path of its interpreter."""
    python = directory / "bin" / "python"
    if not python.with_name("primarypath-server").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *RIVAL_REQUIREMENTS], check=True)
    return python


@asynccontextmanager
async def start_rival(postgres: PostgresServer, python: Path) -> AsyncIterator[PrimaryPath]:
    port, admin_token = find_free_port(), secrets.token_hex(24)
    url, database_url = f"http://127.0.0.1:{port}", postgres.create_database(f"rival_{port}")

    def create_api_key(**fields: str) -> str:
        headers = {"Authorization": f"Bearer {admin_token}"}
        return urllib3.request("POST", f"{url}/api/admin/tokens", json=fields, headers=headers).json()["token"]

    @contextmanager
    def start_process(*command: str | Path, **extra_settings: str) -> Iterator[int]:
        settings = {
            "DATABASE_URL": database_url,
            "SIGNING_KEY_PATH": f"{directory}/signing.key",
            "ADMIN_TOKEN": admin_token,
            "HOST": "127.0.0.1",
            "PORT": str(port),
            "RATE_LIMIT_PER_MINUTE": "0",
            "AGENT_WRITE_RATE_PER_MINUTE": "0",
        } | extra_settings
        environment = os.environ | {f"PRIMARYPATH_{name}": value for name, value in settings.items()}
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=DEVNULL, stderr=DEVNULL)
        try:
            _wait_until_ready(f"{url}/readyz", process)
            yield process.pid
        finally:
            kill_process_tree(process)

    with tempfile.TemporaryDirectory() as directory:
        with start_process(python.with_name("primarypath-server")):
            pass  # The first start applies the migrations.
        options = ["--factory", "app:create_app", "--host", "127.0.0.1", f"--port={port}", f"--workers={WORKER_COUNT}"]
        with start_process(python, "-m", "uvicorn", *options, "--no-access-log", MIGRATE_ON_START="false") as pid:
            agent_key = create_api_key(kind="service", label="bot", agent="expense-bot")
            user_key = create_api_key(kind="admin", label="mei")
            async with aiohttp.ClientSession() as http:
                yield PrimaryPath(url, database_url, pid, python, agent_key, user_key, http)


def _wait_until_ready(url: str, process: subprocess.Popen[bytes]) -> None:
    for _ in range(600):
        assert process.poll() is None, f"The rival exited with status {process.returncode} during startup."
        with suppress(urllib3.exceptions.HTTPError):
            if urllib3.request("GET", url, retries=False).status == 200:
                return
        time.sleep(0.1)
    raise TimeoutError(f"{url} did not return status 200 within 60 seconds.")


def sum_cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
