"""The web server and the jobs, under one supervisor."""

import errno
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_byte

from django.conf import settings
from django.core.management import CommandError

from common.db.backends import is_embedded_database
from hitl_site.server.fingerprints import check_signing_key
from hitl_site.server.job_cluster import JobCluster
from hitl_site.server.migration import migrate_database
from hitl_site.server.supervisor import PROCESS_CONTEXT, ProcessGroup, supervise_processes

logger = logging.getLogger(__name__)

GRACEFUL_SHUTDOWN_SECONDS = 8


def print_server_url(url: str) -> None:
    print(f"Sayso is running at {url}/admin/", flush=True)


def run_server(
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    with_jobs: bool = True,
    prepare: Callable[[], object] | None = None,
    sidecar: Callable[[str], object] = print_server_url,
) -> None:
    """Serve until Ctrl-C or SIGTERM.

    `prepare` runs once the database is migrated and `settings.SAYSO_URL` is final. `sidecar` is called with that URL
    once the server accepts requests, in a child process that exits with the server.
    """
    if workers < 1:
        raise CommandError("--workers must be 1 or more.")
    if workers > 1 and is_embedded_database():
        raise CommandError("SQLite serves from one process. For more, set SAYSO_DATABASE_URL to a PostgreSQL database.")
    with _bind_socket(host, port) as listener:
        if not os.environ.get("SAYSO_URL"):
            _set_default_public_url(host, listener.getsockname()[1])
        if (message := migrate_database()) and not prepare:  # `prepare` fills a new installation on purpose.
            logger.warning(message)
        check_signing_key()
        if prepare:
            prepare()
        _raise_open_file_limit()
        servers = [WebServer(listener) for _ in range(workers)]
        supervise_processes([*servers, *([JobCluster()] if with_jobs else []), SidecarProcess(sidecar, servers[0])])


class WebServer(ProcessGroup):
    name = "web server"
    shutdown_timeout = GRACEFUL_SHUTDOWN_SECONDS + 1

    def __init__(self, listener: socket.socket) -> None:
        super().__init__()
        self.listener = listener
        self.has_started = PROCESS_CONTEXT.RawValue("b", False)

    def start(self) -> None:
        self.spawn(_run_web_server, self.listener, self.has_started)

    def detect_failure(self) -> str:
        failure = super().detect_failure()
        if failure and not self.has_started.value:
            raise CommandError(f"The web server did not start: {failure}.")
        return failure

    def terminate(self) -> None:
        self.listener.close()
        super().terminate()


class SidecarProcess(ProcessGroup):
    """Run `function` once after `web_server` has started, and never restart it."""

    name = "sidecar"

    def __init__(self, function: Callable[[str], object], web_server: WebServer) -> None:
        super().__init__()
        self.function: Callable[[str], object] | None = function
        self.web_server = web_server

    def start(self) -> None:
        if self.function and self.web_server.has_started.value:
            self.spawn(self.function, settings.SAYSO_URL)
            self.function = None
        self.started_at = 0

    def detect_failure(self) -> str:
        if super().detect_failure():
            self.kill()
        return ""


def _run_web_server(listener: socket.socket, has_started: c_byte) -> None:
    import uvicorn

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            has_started.value = has_started.value or self.started

    config = uvicorn.Config(
        "hitl_site.asgi:application",
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=75,  # Longer than a proxy's or a client's, so that they close the connection first.
        timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_SECONDS,
        proxy_headers=False,  # Django's settings decide which proxy headers to trust.
    )
    Server(config).run([listener])


def _bind_socket(host: str, port: int) -> socket.socket:
    """Return a socket bound to `host` and `port`. Connections are refused until uvicorn listens on it."""
    if not 0 <= port <= 65535:
        raise CommandError(f"--port must be between 0 and 65535, not {port}.")
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
        listener = socket.socket(family, socket_type, protocol)
        if sys.platform != "win32":  # On Windows it would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use: stop what is using it, or choose another with --port."
            raise CommandError(message) from None
        raise CommandError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    return listener


def _set_default_public_url(host: str, port: int) -> None:
    """Set SAYSO_URL to the bound address, so that links work when no public URL is configured."""
    host = host.strip("[]")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    host = f"[{host}]" if ":" in host else host
    settings.SAYSO_URL = os.environ["SAYSO_URL"] = f"http://{host}:{port}"
    settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, host]


def _raise_open_file_limit() -> None:
    """Raise RLIMIT_NOFILE: each waiting agent holds a socket, and the usual limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            target_limit = 65536 if hard_limit == resource.RLIM_INFINITY else hard_limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target_limit), hard_limit))
