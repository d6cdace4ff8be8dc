import re
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents.models import User
from audit import search
from audit.admin.exports import RECENT_EVENT_COUNT
from audit.chain.sealing import seal_events
from audit.event_types import EVENT_TYPES, describe_event, register
from audit.models import Event, LegalHold
from tests.support.browser import find_accessibility_violations
from tests.support.export_files import bulk_insert_events, parse_csv, record_events, run_export
from tests.support.triggers import disable_triggers

PAGES = ["audit/", "audit/exports/", "audit/integrity/", "audit/holds/"]
UNSAFE_TEXT = "<script>alert(1)</script>\u202e"


def list_events(client, **query):
    """Return the events on every page of the list for `query`."""
    events = []
    while True:
        context = client.get("/admin/audit/", query).context
        events += [event for event, _description, _summary in context["rows"]]
        if not context["next_cursor"]:
            return events
        query["before"] = context["next_cursor"]


def test_pages_admit_only_auditors_and_record_no_event(api):
    proposal = api.pay()
    User.objects.filter(username="sam").update(is_superuser=True)
    pages = [*PAGES, f"audit/proposals/{proposal['id']}/", f"audit/events/{Event.objects.latest('id').id}/"]
    clients = {name: api.create_admin_client(name) for name in ("ada", "mei", "pat", "sam")}
    event_count = Event.objects.count()
    for page in pages:
        assert [client.get(f"/admin/{page}").status_code for client in clients.values()] == [200, 403, 403, 403]
    assert Event.objects.count() == event_count
    assert clients["ada"].get(f"/admin/audit/events/{10**30}/").status_code == 404


@pytest.mark.parametrize("is_small_window", [False, True])
def test_filters_return_exactly_the_matching_sealed_and_unsealed_events(api, monkeypatch, is_small_window):
    monkeypatch.setattr(search, "PAGE_SIZE", 4)
    if is_small_window:
        monkeypatch.setattr(search, "MAX_SCANNED_ROWS", 3)
        monkeypatch.setattr(search, "MAX_SORTED_ROWS", 5)
    api.pay(100)
    first = api.decide(api.propose("8,500.50", claim={"purpose": '差旅 "A"'}), "max", "reject")
    api.decide(api.propose("-9000", agent="other-bot"))
    bulk_insert_events(12)
    seal_events()
    api.decide(api.propose(7000), type="reject")
    client, events = api.create_admin_client("ada"), list(Event.objects.order_by("-at", "-id"))
    for query, predicate in [
        ({}, lambda event: True),
        ({"person": "mei"}, lambda event: event.actor == "mei"),
        ({"person": "mei", "state": "rejected"}, lambda event: (event.actor, event.state) == ("mei", "rejected")),
        ({"agent": "other-bot", "action": "pay_expense"}, lambda event: event.amount == -9000),
        ({"least": "8,500.50", "most": "9000"}, lambda event: abs(event.amount or 0) > 8000),
        ({"most": "100", "currency": "cny", "from": "2020-01-01"}, lambda event: 0 < (event.amount or 0) <= 100),
        ({"q": '差旅 "a"'}, lambda event: event.subject == first["id"]),
        ({"q": first["url"], "to": "2999-01-01"}, lambda event: event.subject == first["id"]),
    ]:
        assert list_events(client, **query) == list(filter(predicate, events)) != [], query
    assert list_events(client, to="2020-01-01") == []
    assert [event.subject for event in client.get("/admin/audit/", {"q": first["key"]}).context["key_matches"]] == [
        first["id"]
    ]


def test_invalid_filters_return_422_with_the_cause(api):
    client = api.create_admin_client("ada")
    for query, cause in [
        ({"from": "2027-02-01", "to": "2027-01-01"}, "reversed"),
        ({"least": "5", "most": "1"}, "reversed"),
        ({"least": "1.234,50"}, "Write it like"),
        ({"before": "9" * 40}, "valid value"),
    ]:
        response = client.get("/admin/audit/", query)
        assert (response.status_code, cause in response.text) == (422, True)


def measure_cost(client, query):
    """Return the query count and, on SQLite, the thousands of virtual machine steps."""
    steps = []
    if connection.vendor == "sqlite":
        connection.connection.set_progress_handler(lambda: steps.append(1), 1000)
    with CaptureQueriesContext(connection) as queries:
        assert client.get("/admin/audit/", query).status_code == 200
    if connection.vendor == "sqlite":
        connection.connection.set_progress_handler(None, 0)
    return len(queries), len(steps)


def test_list_and_search_cost_is_independent_of_log_size(api, monkeypatch):
    monkeypatch.setattr(search, "MAX_SCANNED_ROWS", 100)
    monkeypatch.setattr(search, "MAX_SORTED_ROWS", 100)
    client = api.create_admin_client("ada")
    searches = [{}, {"q": "absent"}, {"agent": "bulk-bot", "state": "failed"}, {"least": 1}, {"agent": "bulk-bot"}]
    costs = []
    for batch_count in (10, 100):
        for _ in range(batch_count):
            bulk_insert_events(50)
        seal_events()
        costs.append([measure_cost(client, query) for query in searches])
    for (queries, steps), (later_queries, later_steps) in zip(*costs, strict=True):
        assert later_queries == queries
        assert later_steps <= steps + 5, costs  # Reading every event once would add over 20.


def test_timeline_shows_each_approvers_revision_and_escapes_text(api):
    proposal = api.decide(api.propose(60000, reason=UNSAFE_TEXT, claim={"purpose": UNSAFE_TEXT}), comment=UNSAFE_TEXT)
    api.decide(api.edit(proposal, "omar", amount=55000), "max")
    client = api.create_admin_client("ada")
    timeline = client.get(f"/admin/audit/proposals/{proposal['id']}/")
    entries = [
        (entry.event.actor, dict(entry.arguments)["amount"], entry.is_void, entry.changes)
        for entry in timeline.context["entries"][1:]
    ]
    assert entries == [
        ("mei", "60000", True, []),
        ("omar", "60000", False, [("amount", "60000", "55000")]),
        ("max", "55000", False, []),
    ]
    assert "The rule “large” asks for a review." in timeline.text
    event = client.get(f"/admin/audit/events/{timeline.context['created'].id}/")
    for page in (timeline, event, client.get("/admin/audit/")):
        assert "&lt;script&gt;" in page.text
        assert "<script>alert" not in page.text
        assert "\u202e" not in page.text


def test_event_names_in_source_are_registered():
    root = Path(__file__).parents[2]
    source = "".join(
        path.read_text() for app in ("approvals", "agents", "audit", "hitl_site") for path in (root / app).rglob("*.py")
    )
    names = set(re.findall(r'record\w*\(\s*"(\w+\.\w+)"', source))
    for choice in re.findall(r'save_proposal\((?:\s*[\w.]+,)?\s*("\w+"(?: if [^,]*? else "\w+")?)', source):
        names |= {f"proposal.{name}" for name in re.findall(r'"(\w+)"', choice)}
    assert len(names) > 30
    assert names - set(EVENT_TYPES) == set()


def test_record_event_rejects_an_unregistered_name(db):
    with pytest.raises(ValueError, match="not registered"):
        record_events(name="proposal.misspelt")
    assert not Event.objects.exists()


def test_register_rejects_a_duplicate_name():
    with pytest.raises(ValueError, match="already registered"):
        register("proposal.created", "Another message")


def test_stored_event_with_an_unregistered_name_is_displayed(api):
    [event] = record_events()
    with disable_triggers():
        Event.objects.filter(id=event.id).update(name="legacy.event")
    for path in ("audit/", f"audit/events/{event.id}/"):
        assert "ada: legacy.event a-proposal" in api.create_admin_client("ada").get(f"/admin/{path}").text


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("proposal.created", {"facts": '{"queue":"managers"}'}, "went to the queue managers"),
        ("proposal.created", {"decision": "deny"}, "policy refused it"),
        ("proposal.edited", {"facts": '{"final":false}'}, "edited it"),
        ("proposal.edited", {"facts": '{"final":true}'}, "edited and approved it"),
        ("proposal.unknown", {"actor_kind": "deadline"}, "No receipt came in time"),
        ("grant.added", {"facts": '{"right":"view","group":"clerks"}'}, "let clerks view"),
    ],
)
def test_describe_event_selects_the_variant(name, fields, expected):
    assert expected in describe_event(Event(name=name, **{"facts": "{}", **fields}))


def test_legal_hold_forms_report_service_errors(api):
    client = api.create_admin_client("ada")
    response = client.post("/admin/audit/holds/", {"scope": "action", "target": "absent", "reason": "Matter 12"})
    assert (response.status_code, "Check the spelling" in response.text) == (422, True)
    response = client.post("/admin/audit/holds/", {"lift": 1, "reason": "Settled"}, follow=True)
    assert "already been lifted" in response.text


def test_integrity_page_reports_the_verification_result(api):
    client = api.create_admin_client("ada")
    seal_events()
    assert "found no fault" in client.post("/admin/audit/integrity/", follow=True).text
    with disable_triggers():
        Event.objects.filter(seq=3).update(actor="someone else")
    assert "Event 3 was altered" in client.post("/admin/audit/integrity/", follow=True).text


def test_action_named_like_a_reserved_subject_hides_no_events(api):
    client = api.create_admin_client("ada")
    seal_events()
    with disable_triggers():
        Event.objects.filter(seq=3).update(actor="someone else")
    client.post("/admin/audit/integrity/")
    run_export("decisions.csv")
    for number in range(RECENT_EVENT_COUNT):
        for name in ("checks", "exports"):
            api.send_request("expense-bot", "PUT", f"actions/{name}", {"description": str(number)}, 200)
    assert "Event 3 was altered" in client.get("/admin/audit/integrity/").text
    assert len(client.get("/admin/audit/exports/").context["recent_exports"]) == 1


def test_invalid_export_form_keeps_its_input(api):
    response = api.create_admin_client("ada").post(
        "/admin/audit/exports/", {"export": "decisions.csv", "tz": "Beijing"}
    )
    assert response.status_code == 422
    assert 'value="Beijing"' in response.text
    assert "not a time zone" in response.text


def test_auditor_workflow_works_in_desktop_and_mobile_browsers(api, open_browser_page):
    proposal = api.edit(api.propose(claim={"purpose": "差旅报销 " + "x" * 200}), amount=8000, comment="Cap.")
    seal_events()
    page = open_browser_page(api.get_user("ada"), "/admin/audit/")
    page.get_by_role("link", name="mei edited and approved it").click()
    page.get_by_role("link", name="Place a legal hold").click()
    page.get_by_label("Reason").fill("Matter 12")
    page.get_by_role("button", name="Place the hold").click()
    page.get_by_text("The hold is in place.").wait_for()
    assert LegalHold.objects.get().target == proposal["id"]
    page.goto("/admin/audit/exports/")
    with page.expect_download() as download:
        page.get_by_role("button", name="Proposals: CSV").click()
    assert [row["amount"] for row in parse_csv(download.value.path().read_bytes())] == ["8000"]
    page.set_viewport_size({"width": 360, "height": 740})
    for path in [*PAGES, "insights/", f"audit/proposals/{proposal['id']}/"]:
        page.goto(f"/admin/{path}")
        assert find_accessibility_violations(page) == [], path
    page.goto("/admin/audit/holds/")
    page.get_by_label("Why lift it?").fill("Settled")
    page.get_by_role("button", name="Lift the hold").click()
    page.get_by_text("No holds are in force").wait_for()
