"""Real Sayso processes on the test database."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import urllib3
from django.db import connection

from benchmarks.postgres import list_process_tree
from sayso.testing.server import find_free_port

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def wait_until(condition, timeout=60):
    """Return the first truthy value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.03)
    return value


def build_environment(**overrides):
    """Return the environment for a child process that uses this test's database and data directory."""
    variables = {**os.environ, **overrides}
    if connection.vendor == "postgresql":
        url = urlsplit(os.environ["SAYSO_DATABASE_URL"])._replace(path="/" + connection.settings_dict["NAME"])
        variables["SAYSO_DATABASE_URL"] = url.geturl()
    return variables


def run_python(*arguments, **variables):
    """Run Python in the checkout, with no SAYSO_* variables but `variables`, and return the completed process."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SAYSO_")}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)


class ServerProcess:
    """`sayso serve`, as a context manager. Keywords are environment variables. Needs `transactional_db`."""

    def __init__(self, *options, **variables):
        self.port, self.options, self.variables = find_free_port(), options, variables
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None

    def start(self):
        command = [sys.executable, "manage.py", "serve", "--port", str(self.port), *self.options]
        self.process = subprocess.Popen(
            command, cwd=REPOSITORY_ROOT, env=build_environment(**self.variables), start_new_session=True
        )
        with contextlib.ExitStack() as cleanup:  # `__exit__` is not called if `__enter__` raises.
            cleanup.callback(self.kill)
            wait_until(self.is_ready)
            cleanup.pop_all()
        return self

    def is_ready(self):
        assert self.process.poll() is None, "the server exited"
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"{self.url}/healthz", retries=False, timeout=5).status == 200
        return False

    def list_processes(self):
        return list_process_tree(self.process.pid)

    def kill(self):
        if self.process and self.process.poll() is None:
            for process in self.list_processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self.process.wait()

    __enter__ = start

    def __exit__(self, *exc_info):
        self.kill()
