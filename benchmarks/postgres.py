"""A temporary PostgreSQL server on a free loopback port.

    python -m benchmarks.postgres [--no-fsync] -- COMMAND…

runs COMMAND with SAYSO_TEST_DATABASE_URL set, and removes the server afterwards.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

import psutil
import psycopg
from psycopg import sql

from sayso.testing.server import find_free_port


def find_bin_directory() -> Path:
    """Return the directory of `initdb`: from PATH, or else that of the newest Debian package."""
    if initdb_path := shutil.which("initdb"):
        return Path(initdb_path).resolve().parent
    if debian_paths := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian_paths, key=lambda path: float(path.parts[-3])).parent
    raise FileNotFoundError("PostgreSQL's initdb is not on PATH or in /usr/lib/postgresql. Install PostgreSQL.")


def list_process_tree(pid: int | None) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Send SIGKILL to the child `process` and all its descendants, to simulate a host crash."""
    if process.poll() is None:
        process.send_signal(signal.SIGSTOP)  # Prevents it from forking while its children are listed.
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
        process.wait()


class PostgresServer:
    """A context manager for a server at `url`. `kill()` crashes the server and `start()` recovers it."""

    def __init__(self, *, fsync: bool = True, **settings: object) -> None:
        self.port = find_free_port()
        self.settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if fsync else "off",
            **settings,
        }
        self.url = self.build_database_url("postgres")
        self.process: subprocess.Popen[bytes] | None = None
        # PostgreSQL refuses to run as root.
        self.user_options = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="sayso-postgres-"))
        try:
            if self.user_options:
                shutil.chown(self.directory, self.user_options["user"])
            options = ["--username=sayso", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            if self._spawn_program("initdb", *options).wait():
                raise RuntimeError(f"initdb failed:\n{self.read_log()}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self.process:
            self.process.send_signal(signal.SIGQUIT)  # Immediate shutdown: the data is about to be deleted.
            self.process.wait()
        shutil.rmtree(self.directory)

    def read_log(self) -> str:
        return (self.directory / "log").read_text()

    def build_database_url(self, database: str) -> str:
        return f"postgresql://sayso@127.0.0.1:{self.port}/{database}"

    def create_database(self, name: str) -> str:
        """Create the database `name` and return its URL."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.build_database_url(name)

    def start(self) -> None:
        """Start the server and wait until it accepts connections, after any crash recovery."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            # After a kill, startup fails until the last backend has released the shared memory.
            if self.process is None or self.process.poll() is not None:
                self.process = self._spawn_program(
                    "postgres", *[f"--{name}={value}" for name, value in self.settings.items()]
                )
            with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=5):
                return
            time.sleep(0.1)
        raise RuntimeError(f"PostgreSQL did not start within 120 seconds:\n{self.read_log()[-2000:]}")

    def kill(self) -> None:
        if self.process:
            kill_process_tree(self.process)

    def _spawn_program(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = [str(find_bin_directory() / program), "-D", str(self.directory / "data"), *arguments]
        with (self.directory / "log").open("ab") as log_file:
            return subprocess.Popen(command, cwd=self.directory, stdout=log_file, stderr=log_file, **self.user_options)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.postgres", description="Run with a fresh PostgreSQL.")
    parser.add_argument("--no-fsync", action="store_true", help="faster, for tests; not for measurements")
    parser.add_argument("command", nargs="+", help="follows --; receives SAYSO_TEST_DATABASE_URL")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with PostgresServer(fsync=not options.no_fsync) as server:
        return subprocess.call(options.command, env={**os.environ, "SAYSO_TEST_DATABASE_URL": server.url})


if __name__ == "__main__":
    sys.exit(main())
