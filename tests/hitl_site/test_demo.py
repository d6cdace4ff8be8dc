"""Test `sayso demo` as a real process, through its pages."""

import os
import re
import signal
import socket
import subprocess
import sys
from html import unescape
from pathlib import Path

import psutil
import pytest
import requests
from django.core.management import CommandError, call_command
from django.utils import timezone

from approvals.configuration.apply import apply_configuration_text
from approvals.models import Proposal, State
from audit.analytics.insights import load_insights
from audit.analytics.recommendations import build_recommendations
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from hitl_site.demo.bots import SIMULATED_ACTIONS
from hitl_site.demo.runner import SETUP_PATH, Demo
from tests.support.processes import REPOSITORY_ROOT, wait_until

COMMAND = [sys.executable, str(REPOSITORY_ROOT / "manage.py"), "demo", "--port"]


class DemoProcess:
    def __init__(self, directory):
        self.directory, self.log = directory, directory / "output"
        (directory / "cwd").mkdir()
        user_variables = {
            "SAYSO_DATA_DIR": str(directory / "cwd" / "real-data"),
            "SAYSO_DATABASE_URL": "not to be read",
            "SAYSO_URL": "not to be read",
        }
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [*COMMAND, "0"],
                cwd=directory / "cwd",
                env={**os.environ, **user_variables},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait_for_output(self, pattern):
        def search_output():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return wait_until(search_output)

    def sign_in(self, username):
        browser = BrowserSession(self.wait_for_output(r"running at (\S+)/admin/")[1])
        browser.submit_form("/admin/", username=username, password=self.wait_for_output(r"Password: (\S+)")[1])
        return browser


class BrowserSession:
    def __init__(self, url):
        self.url, self.session = url, requests.Session()
        self.session.trust_env = False

    def submit_form(self, path, **fields):
        """Load `path`, and post its hidden fields together with `fields`."""
        page = self.session.get(self.url + path)
        hidden_fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
        self.session.post(
            page.url, {name: unescape(value) for name, value in hidden_fields.items()} | fields
        ).raise_for_status()

    def find_proposal_path(self, query, tab="mine"):
        page = self.session.get(f"{self.url}/admin/", params={"q": query, "tab": tab})
        match = re.search(r'id="item-([0-9a-f-]+)"', page.text)
        return match and f"/admin/proposals/{match[1]}/"


@pytest.fixture
def demo(tmp_path):
    demo_process = DemoProcess(tmp_path)
    yield demo_process
    if demo_process.process.poll() is None:
        demo_process.process.terminate()
        demo_process.process.wait()


def test_demo_executes_decisions_and_cleans_up_on_ctrl_c(demo):
    proposal_path = demo.wait_for_output(r"Waiting for a person to decide 'EXP-002': http://[^/]+(\S+)")[1]
    assert re.findall(r"Paid (.*)", demo.log.read_text()) == ["CNY 1,200.00 to Zhang San."]
    mei, omar = demo.sign_in("mei"), demo.sign_in("omar")
    assert mei.find_proposal_path("") == proposal_path
    mei.submit_form(proposal_path, type="approve")
    demo.wait_for_output(r"Paid CNY 8,500.00 to Li Si.\n.*succeeded")

    mei.submit_form(mei.find_proposal_path("card_7Hq2"), type="approve")
    demo.wait_for_output(r"Raise card limit.*: succeeded")
    omar.submit_form(omar.find_proposal_path("Acme", "decided") + "run/rollback/", comment="Wrong supplier.")
    for step in ("Ask Acme Chairs", "Cancel the order", "Block Acme Chairs"):
        omar.submit_form(wait_until(lambda step=step: omar.find_proposal_path(step)), type="approve")
        demo.wait_for_output(f"{step}.*: succeeded")

    directory = Path(demo.wait_for_output(r"data folder, (.+)")[1])
    children = psutil.Process(demo.process.pid).children(recursive=True)
    assert (directory / "sayso.sqlite3").exists()
    os.killpg(demo.process.pid, signal.SIGINT)
    assert demo.process.wait(30) == 0
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert not directory.exists()
    assert not list((demo.directory / "cwd").iterdir())
    assert "Traceback" not in demo.log.read_text()


def test_demo_reports_a_port_in_use_and_leaves_no_files(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        variables = {**os.environ, "TMPDIR": str(tmp_path)}
        process = subprocess.run([*COMMAND, str(port)], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert process.returncode == 1
    assert f"Port {port} is in use" in process.stderr
    assert not list(tmp_path.iterdir())


def test_demo_refuses_a_non_temporary_data_directory():
    with pytest.raises(CommandError, match="away from your own data"):
        call_command("demo")


def test_sample_policy_has_no_warnings(db):
    assert apply_configuration_text(SETUP_PATH.read_text(encoding="utf-8"), actor=OPERATOR_ACTOR).warnings == []


@pytest.mark.parametrize("now", ["2027-01-04T00:05:00+00:00", "2027-01-09T23:55:00+00:00"])
def test_demo_data_has_every_kind_of_proposal_and_a_chronological_log(db, time_machine, now):
    time_machine.move_to(now)
    Demo().populate_database()

    pending = list(Proposal.objects.filter(state=State.PENDING))
    assert [flag.name for proposal in pending for flag in proposal.flags if flag.is_warning] == ["duplicate"]
    assert any(len(proposal.steps) == 2 and proposal.votes for proposal in pending)
    assert any(proposal.is_question for proposal in pending)
    assert any(proposal.attachments for proposal in pending)
    assert any(reason["code"] == "unclassified" for proposal in pending for reason in proposal.reasons)
    assert all(
        proposal.is_question or proposal.action in SIMULATED_ACTIONS[proposal.agent_id]
        for proposal in Proposal.objects.exclude(inbox_rank=None)
    )
    closed_states = {"succeeded", "rejected", "expired", "taken_over", "rolled_back"}
    assert set(Proposal.objects.values_list("state", flat=True)) == {"pending", "held", "unknown", *closed_states}

    timestamps = list(Event.objects.order_by("seq").values_list("at", flat=True))
    assert timestamps == sorted(timestamps)
    assert timestamps[-1] < timezone.now()
    assert "corrected" in [recommendation.kind for recommendation in build_recommendations(load_insights(30))]
