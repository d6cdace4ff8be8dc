"""The pytest fixtures. pytest finds this module by its entry point."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from sayso.testing import Person, Server

AGENT = "test-agent"
REVIEWER = "test-reviewer"
_BASE_SETUP = {
    "users": [{"username": "test-owner"}, {"username": REVIEWER, "groups": ["test-reviewers"]}],
    "agents": [{"name": AGENT, "owner": "test-owner"}],
    "queues": [{"name": "default", "deciders": ["test-reviewers"]}],
}


@pytest.fixture(scope="session")
def sayso_setup() -> Path | Mapping[str, Any] | None:
    """Override this to test against your own set-up file. Without one, every action is reviewed."""
    return None


@pytest.fixture(scope="session")
def _sayso_template(tmp_path_factory: pytest.TempPathFactory, sayso_setup: Path | Mapping[str, Any] | None) -> Server:
    template = Server(tmp_path_factory.mktemp("sayso-template"))
    template.apply(_BASE_SETUP)
    if sayso_setup:
        template.apply(sayso_setup)
    template.key("agent", AGENT)
    template.key("user", REVIEWER)
    return template


@pytest.fixture
def sayso_server(
    _sayso_template: Server, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Server]:
    """Start a server for this test alone, since keys, totals and flags persist. Set SAYSO_URL and SAYSO_KEY."""
    server = Server(shutil.copytree(_sayso_template.data_dir, tmp_path_factory.mktemp("sayso") / "data"))
    server.keys.update(_sayso_template.keys)
    monkeypatch.setenv("SAYSO_URL", server.url)
    monkeypatch.setenv("SAYSO_KEY", server.key("agent", AGENT))
    server.start()
    with ExitStack() as teardown:
        teardown.callback(server.kill)
        yield server
        for person in server.people.values():
            teardown.callback(person.will.finish)


@pytest.fixture
def sayso_person(sayso_server: Server) -> Person:
    """Return a reviewer of the `default` queue. `sayso_server.person(name)` returns any user in your set-up."""
    return sayso_server.person(REVIEWER)
