"""A real server on a free loopback port, with its own data directory."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sayso import exactjson
from sayso.client import Client
from sayso.errors import ConfigurationError, SaysoError
from sayso.testing.person import Person
from sayso.transport import send_request

STARTUP_TIMEOUT_SECONDS = 90
# -I keeps the working directory, which may hold another `agents`, off the path.
_BASE_COMMAND = (sys.executable, "-I", "-m", "hitl_site")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, data_dir: Path, *, environment: Mapping[str, str] | None = None) -> None:
        if find_spec("django_fsm") is None:
            raise ConfigurationError("Testing runs a real server: install Sayso with its `server` extra.")
        data_dir.mkdir(parents=True, exist_ok=True)
        self.data_dir = data_dir
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.keys: dict[tuple[str, str], str] = {}
        self.people: dict[str, Person] = {}
        self._process: subprocess.Popen[bytes] | None = None
        # Drop the developer's settings: a test must never reach their real database or mail server.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SAYSO_", "DJANGO_"))}
        self._environment = {**inherited, "SAYSO_DATA_DIR": str(data_dir), "SAYSO_URL": self.url, **(environment or {})}

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def command(self, *arguments: str) -> str:
        """Run one of the server's commands and return its output."""
        process = subprocess.run([*_BASE_COMMAND, *arguments], env=self._environment, capture_output=True, text=True)
        if process.returncode:
            raise SaysoError(f"`sayso {' '.join(arguments)}` failed:\n{process.stderr}")
        return process.stdout.strip()

    def apply(self, setup: Path | Mapping[str, Any]) -> None:
        """Apply `setup`, which is the path of a set-up file or its content as a dict."""
        if isinstance(setup, Mapping):
            content, setup = exactjson.encode(setup), self.data_dir / "setup.json"
            setup.write_bytes(content)
        self.command("apply", str(setup))

    def key(self, kind: str, name: str) -> str:
        """Return the API key of `name`, creating it on first use. `kind` is "agent" or "user"."""
        if (kind, name) not in self.keys:
            self.keys[kind, name] = self.command("key", f"--{kind}", name)
        return self.keys[kind, name]

    def agent(self, name: str) -> Client:
        return Client(self.url, self.key("agent", name))

    def person(self, username: str) -> Person:
        if username not in self.people:
            self.people[username] = Person(Client(self.url, self.key("user", username)))
        return self.people[username]

    def start(self, *, workers: int = 1, jobs: bool = True) -> None:
        options = ["--port", str(self.port), "--workers", str(workers), *([] if jobs else ["--no-jobs"])]
        log_path = self.data_dir / "server.log"
        with log_path.open("ab") as output:
            self._process = subprocess.Popen(
                [*_BASE_COMMAND, "serve", *options],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        with ExitStack() as cleanup:  # Also runs on Ctrl-C, which does not reach the server's separate session.
            cleanup.callback(self.kill)
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(ConnectionError):
                    if send_request("GET", self.url, "/healthz", {}, None, 5).status == 200:
                        cleanup.pop_all()
                        return
                time.sleep(0.05)
        raise SaysoError(f"The test server did not start:\n{log_path.read_text()}")

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(15)
            self.kill()

    def kill(self) -> None:
        """Kill the server, simulating a crash. `start` restarts it on the same port."""
        if self._process:
            if sys.platform == "win32":
                self._process.kill()
            else:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
