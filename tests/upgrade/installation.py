"""Drive a Sayso installation through its public interfaces only: commands, the HTTP API and admin pages.

This module imports nothing from Sayso, so that it works with a checkout of any release.
"""

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import requests

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
CLOCK_DIRECTORY = Path(__file__).with_name("clock")
STARTUP_TIMEOUT = 120


@contextmanager
def create_database(server_url):
    """Yield the URL of a temporary database on the PostgreSQL server at `server_url`, or "" (SQLite) if it is empty."""
    if not server_url:
        yield ""
        return
    name = f"sayso_test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@dataclass
class Installation:
    data_directory: Path
    database_url: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    checkout: Path = REPOSITORY_ROOT
    python: str = sys.executable

    def set_clock(self, now: datetime):
        """Make the clock of every later process of this installation run on from `now`."""
        offset = now.timestamp() - time.time()
        self.variables |= {"PYTHONPATH": str(CLOCK_DIRECTORY), "SAYSO_TEST_CLOCK_OFFSET": str(offset)}

    def build_process_options(self, *arguments):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SAYSO_", "DJANGO_"))}
        location = {"SAYSO_DATA_DIR": str(self.data_directory), "SAYSO_DATABASE_URL": self.database_url}
        return {
            "args": [self.python, "manage.py", *map(str, arguments)],
            "cwd": self.checkout,
            "env": inherited | location | self.variables,
        }

    def run_command(self, *arguments, expected_status=0):
        """Run `sayso` with `arguments`, assert that it exits with `expected_status`, and return the process."""
        process = subprocess.run(**self.build_process_options(*arguments), capture_output=True, text=True)
        assert process.returncode == expected_status, process.stdout + process.stderr
        return process

    @contextmanager
    def run_server(self, api_keys):
        """Yield a Client of `sayso serve`. No jobs run, so nothing is delivered and no deadline passes by itself."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        client = Client(f"http://127.0.0.1:{port}", api_keys)
        options = self.build_process_options("serve", "--no-jobs", "--port", port)
        process = subprocess.Popen(**options, start_new_session=True)
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT
            while not client.is_healthy():
                assert process.poll() is None, f"The server exited with status {process.returncode}."
                assert time.monotonic() < deadline, f"The server did not start within {STARTUP_TIMEOUT} s."
                time.sleep(0.05)
            yield client
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Session(requests.Session):
    """An HTTP session with one server, which ignores proxies in the environment."""

    def __init__(self, base_url):
        super().__init__()
        self.base_url, self.trust_env = base_url, False

    def send_request(self, method, path, expected_status=200, **options):
        response = self.request(method, self.base_url + path, allow_redirects=False, timeout=60, **options)
        assert response.status_code == expected_status, (method, path, response.status_code, response.text[:2000])
        return response

    def submit_form(self, path, **fields):
        """Load the page at `path`, post `fields` to it, and assert that it redirects."""
        self.send_request("GET", path)
        self.send_request("POST", path, 302, data={**fields, "csrfmiddlewaretoken": self.cookies["csrftoken"]})


@dataclass
class Client:
    base_url: str
    api_keys: dict[str, str]

    def is_healthy(self):
        with suppress(requests.ConnectionError), Session(self.base_url) as session:
            return session.get(f"{self.base_url}/healthz", timeout=60).ok
        return False

    def call_api(self, caller, method, path, expected_status=200, **options):
        """Send a request with the API key of `caller`, and return the response."""
        headers = {"Authorization": f"Bearer {self.api_keys[caller]}"}
        with Session(self.base_url) as session:
            return session.send_request(method, f"/api/v1/{path}", expected_status, headers=headers, **options)

    def create_proposal(self, agent, **body):
        return self.call_api(agent, "POST", "proposals", 201, json=body).json()

    def get_proposal(self, proposal):
        return self.call_api(proposal["agent"], "GET", f"proposals/{proposal['id']}").json()

    def post_operation(self, caller, proposal, operation, expected_status=200, **body):
        path = f"proposals/{proposal['id']}/{operation}"
        return self.call_api(caller, "POST", path, expected_status, json=body).json()

    def post_decision(self, username, proposal, type="approve", **body):
        return self.post_operation(username, proposal, "decisions", type=type, revision=proposal["revision"], **body)

    def claim_proposal(self, proposal, claimant="first", expected_status=200):
        return self.post_operation(proposal["agent"], proposal, "claim", expected_status, claimant=claimant)

    def post_receipt(self, proposal, outcome="succeeded", **body):
        return self.post_operation(proposal["agent"], proposal, "receipt", claimant="first", outcome=outcome, **body)

    def sign_in(self, username, password):
        session = Session(self.base_url)
        session.submit_form("/admin/login/", username=username, password=password)
        return session
