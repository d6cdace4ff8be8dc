import json
import logging
from datetime import timedelta

import pytest
import time_machine
from django.db import close_old_connections, connection
from django.test import Client
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from agents.heartbeat import record_heartbeat
from audit.chain.sealing import seal_events
from hitl_site.server.log_format import LineFormatter
from sayso.testing.server import find_free_port
from tests.support.api_client import ProductionClient


def scrape_metrics():
    text = Client().get("/metrics", headers={"Authorization": "Bearer scraper"}).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


@pytest.fixture
def read_log_lines(caplog):
    caplog.set_level(logging.INFO, "sayso")
    caplog.handler.setFormatter(LineFormatter(as_json=True, verbose_errors=False))
    return lambda: [json.loads(line) for line in caplog.text.splitlines()]


@pytest.mark.parametrize(("token", "authorization"), [("", "Bearer "), ("", ""), ("ab", "Bearer a"), ("x", "Bearer é")])
def test_metrics_require_the_token(db, settings, token, authorization):
    settings.SAYSO_METRICS_TOKEN = token
    assert Client().get("/metrics", headers={"Authorization": authorization}).status_code == 401


def test_metrics_report_depth_age_time_to_decide_and_lag(api, settings):
    settings.SAYSO_METRICS_TOKEN = "scraper"
    seal_events()
    with time_machine.travel(timezone.now(), tick=False) as clock:
        first, *_ = [api.propose() for _ in range(3)]
        record_heartbeat()
        clock.shift(timedelta(seconds=90))
        api.decide(first)
        metrics = scrape_metrics()
        assert metrics["sayso_open_proposals", "managers", "pending"] == 2
        assert metrics["sayso_open_proposals", "controllers", "pending"] == 0
        assert metrics["sayso_oldest_open_proposal_seconds", "managers", "pending"] == 90
        assert metrics["sayso_time_to_decide_seconds", "0.5", "managers"] == 90
        assert metrics["sayso_sealing_lag_seconds",] == metrics["sayso_job_lag_seconds",] == 90
        assert metrics["sayso_jobs_running",] == metrics["sayso_webhooks_failing",] == 0
        seal_events()
        record_heartbeat()
        assert (scrape_metrics()["sayso_sealing_lag_seconds",], scrape_metrics()["sayso_jobs_running",]) == (0, 1)


def test_request_is_logged_with_its_id_and_without_client_content(api, read_log_lines):
    proposal = api.propose(claim={"employee": "Li Si"})
    headers = {"Authorization": f"Bearer {api.get_key('mei')}", "X-Request-ID": "from-the-proxy"}
    assert (
        ProductionClient().get(f"/api/v1/proposals/{proposal['id']}", headers=headers)["X-Request-ID"]
        == "from-the-proxy"
    )
    generated_id = ProductionClient().get("/api/v1/proposals?run=Li+Si", headers={**headers, "X-Request-ID": "a b"})[
        "X-Request-ID"
    ]
    Client().get("/accounts/password/reset/key/1-private-token/")
    create_line, retrieve_line, list_line, _ = read_log_lines()
    assert (create_line["method"], create_line["route"], create_line["status"]) == ("POST", "/api/v1/proposals", 201)
    assert (retrieve_line["request_id"], retrieve_line["id"], list_line["request_id"]) == (
        "from-the-proxy",
        proposal["id"],
        generated_id,
    )
    assert not any(secret in str(read_log_lines()) for secret in ("Li", "sayso_p_", "private-token", "a b"))


def test_unhandled_exception_is_logged_with_the_request_id_and_without_the_path(api, read_log_lines, monkeypatch):
    browser = api.create_admin_client("pat")
    browser.raise_request_exception = False
    monkeypatch.setattr("agents.models.User.is_policy_admin", property(lambda user: 1 / 0))
    response = browser.get("/admin/agents/named/a-private-name/")
    crash_line, request_line = read_log_lines()
    assert crash_line["request_id"] == request_line["request_id"] == response["X-Request-ID"]
    assert crash_line["traceback"].endswith("ZeroDivisionError") and request_line["status"] == 500
    assert "a-private-name" not in str(read_log_lines())


def test_exception_is_logged_with_its_traceback_and_without_its_message(read_log_lines):
    try:
        int("Li" + " Si")
    except ValueError:
        logging.getLogger("sayso").exception("With sayso_a_01ab at postgresql://sayso:hunter2@db/ for /welcome/1/t/")
    (line,) = read_log_lines()
    assert "test_monitoring.py" in line["traceback"] and line["traceback"].endswith("builtins.ValueError")
    assert line["message"] == "With sayso_a_… at postgresql://…@db/ for /welcome/…"


@pytest.mark.skipif(connection.vendor != "postgresql", reason="only a database server can drop a connection")
@pytest.mark.django_db(transaction=True)
def test_pages_reconnect_and_return_503_while_the_database_is_down(api, monkeypatch):
    def terminate_connection():
        other_connection = connection.copy()
        with other_connection.cursor() as cursor:
            cursor.execute("SELECT pg_terminate_backend(%s, 5000)", [connection.connection.info.backend_pid])
        other_connection.close()
        close_old_connections()  # As the handler does before each request; the test client does not.

    browser = api.create_admin_client("mei")
    terminate_connection()
    assert browser.get("/admin/").status_code == 200
    terminate_connection()
    with monkeypatch.context() as patch:
        patch.setitem(connection.settings_dict, "PORT", find_free_port())
        page = browser.get("/admin/")
        assert (page.status_code, browser.get("/healthz").status_code) == (503, 503)
        assert "database is not answering" in page.text
    assert (browser.get("/healthz").status_code, browser.get("/admin/").status_code) == (200, 200)
