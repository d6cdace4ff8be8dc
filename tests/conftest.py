import socket
from datetime import timedelta
from ipaddress import ip_network
from types import SimpleNamespace

import pytest
from django.utils import timezone, translation

from approvals.services import deadlines, rate_limits
from tests.support.admin_pages import AdminPages
from tests.support.api_client import ApiTestClient
from tests.support.browser import chromium, open_browser_page  # noqa: F401
from tests.support.factories import DataFactory
from tests.support.payables import Payables
from tests.support.processes import ServerProcess
from tests.support.receivers import HttpReceiver, SmtpServer
from tests.support.triggers import patch_database_flush

patch_database_flush()


@pytest.fixture(autouse=True)
def rate_limit_clock(monkeypatch):
    """Reset the rate limiter's caches and freeze its clock, so that no test depends on the previous one."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for name, value in (("time", clock), ("_allowances", {}), ("_buckets", {})):
        monkeypatch.setattr(rate_limits, name, value)
    return clock


@pytest.fixture(autouse=True)
def reset_language_and_time_zone():
    """Deactivate the language and time zone that the test client's last request left active in this thread."""
    translation.deactivate()
    timezone.deactivate()


@pytest.fixture
def api(db):
    """Return an API client. With threads or a server, mark the test `django_db(transaction=True)` or use `server`."""
    return ApiTestClient()


@pytest.fixture
def payables(api):
    return Payables(api)


@pytest.fixture
def server(transactional_db):
    """Yield a running `sayso serve`, with its jobs."""
    with ServerProcess() as instance:
        yield instance


@pytest.fixture(scope="session")
def django_db_modify_db_settings_xdist_suffix():
    """Add no suffix: each process already has its own database, and child processes connect to it by that name."""


@pytest.fixture
def factory(db):
    return DataFactory()


@pytest.fixture
def clock(time_machine):
    time_machine.move_to(timezone.now())
    return time_machine


@pytest.fixture
def receiver():
    with HttpReceiver() as instance:
        yield instance


@pytest.fixture
def smtp_server():
    with SmtpServer() as instance:
        yield instance


@pytest.fixture
def allow_loopback(settings):
    settings.SAYSO_WEBHOOK_ALLOW = [ip_network("127.0.0.1/32")]


@pytest.fixture
def stub_dns(monkeypatch):
    """Return a function that resolves every host name to `receiver`, and returns the list of names looked up."""

    def resolve_to(receiver):
        resolved_hosts = []

        def getaddrinfo(host, *_, **__):
            resolved_hosts.append(host)
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", receiver.server_address)]

        monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
        return resolved_hosts

    return resolve_to


@pytest.fixture
def admin_pages(api):
    return AdminPages(api)


@pytest.fixture
def advance_time(time_machine):
    def advance(jobs=True, **duration):
        time_machine.move_to(timezone.now() + timedelta(**duration))
        if jobs:
            due_ids = deadlines.get_due_proposal_ids()
            deadlines.process_deadlines(due_ids + due_ids)

    return advance
