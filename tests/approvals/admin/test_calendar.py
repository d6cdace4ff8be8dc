"""The calendar page, and working days in the policy editor."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from approvals.configuration.calendars import get_calendar_entry
from approvals.configuration.edits import get_entry
from audit.models import Event
from tests.approvals.admin.test_policy import open_editor, publish_draft
from tests.support.api_client import ApiTestClient
from tests.support.browser import find_accessibility_violations


def open_calendar(admin_pages):
    return admin_pages.open_page("pat", "policy/calendar/")


def test_calendar_is_edited_and_described(admin_pages, time_machine):
    time_machine.move_to(datetime(2027, 3, 1, tzinfo=UTC))
    page = open_calendar(admin_pages)
    assert "Every day is a working day except Saturday and Sunday." in page.text
    page = page.press_button("Save", region="GB/ENG", first_day="2027-12-23", last_day="2027-12-24")
    assert "Saturday, Sunday, public holidays in United Kingdom (England) and 2 company holidays." in page.text
    assert "29 March 2027 Easter Monday" in page.text and "24 December 2027 Company holiday" in page.text
    page.press_button("Save", holidays=["2027-12-24"])
    assert get_calendar_entry() == {"country": "GB", "subdivision": "ENG", "holidays": ["2027-12-24"]}
    assert Event.objects.filter(name="policy.changed", actor="pat").count() == 2
    assert "The calendar" in admin_pages.open_page("pat", "policy/history/").text
    open_calendar(admin_pages).press_button("Save", region="", holidays=[])
    assert get_calendar_entry() == {}


def test_make_up_working_days_are_listed(admin_pages, api, time_machine):
    time_machine.move_to(datetime(2025, 9, 1, tzinfo=UTC))
    api.apply_setup({"calendar": {"country": "CN"}})
    assert "28 September 2025 A working day, to make up for a holiday" in open_calendar(admin_pages).text


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"region": "GB/XX"}, "GB/XX is not one of the available choices"),
        ({"first_day": "2027-02-30"}, "Enter a valid date"),
        ({"last_day": "2027-12-24"}, "Give the first day too"),
        ({"first_day": "2027-12-24", "last_day": "2027-12-23"}, "from the first day on"),
        ({"first_day": "2027-12-24", "last_day": "2072-12-24"}, "at most 62 days"),
    ],
)
def test_invalid_input_saves_nothing(admin_pages, fields, expected_text):
    assert expected_text in open_calendar(admin_pages).press_button("Save", fields).text
    assert get_calendar_entry() == {}


def test_concurrent_holidays_merge_and_regions_conflict(admin_pages):
    first, second, third = (open_calendar(admin_pages) for _ in range(3))
    first.press_button("Save", region="GB/ENG", first_day="2027-12-24")
    second.press_button("Save", first_day="2027-12-31")
    assert get_calendar_entry() == {"country": "GB", "subdivision": "ENG", "holidays": ["2027-12-24", "2027-12-31"]}
    conflict = third.press_button("Save", region="CN", first_day="2027-06-01")
    assert "Someone else changed this" in conflict.text and get_calendar_entry()["country"] == "GB"
    conflict.press_button("Save")
    assert get_calendar_entry() == {"country": "CN", "holidays": ["2027-06-01", "2027-12-24", "2027-12-31"]}


@pytest.mark.parametrize(
    "durations", [{}, {"timeout": "3d", "valid_for": "3d"}, {"timeout": "3wd", "valid_for": "1wd"}]
)
def test_editor_keeps_durations_and_calendar(admin_pages, api, durations):
    api.apply_setup({"calendar": {"country": "CN"}, "actions": [{"name": "restart", **durations}]})
    page = open_editor(admin_pages, "restart")
    assert 'placeholder="3 working days"' in page.html
    publish_draft(page, {"title": "Restart"})
    assert get_entry("actions", "restart") == {"name": "restart", "title": "Restart", **durations}
    assert get_calendar_entry() == {"country": "CN"}


def test_editor_writes_and_tries_the_conditions(admin_pages):
    page = open_editor(admin_pages, "restart").press_button("Add a rule").press_button("Add a condition")
    fields = {"rule0-when0-field": "non_working_day", "rule0-then": "deny"}
    fields |= {"rule0-when1-field": "attachments", "rule0-when1-op": "==", "rule0-when1-value": "0"}
    page = page.press_button("Try the draft", fields)
    assert "If it is proposed on a non-working day and the number of attachments is 0, refuse it." in page.text
    trials = [("2027-03-06", "0"), ("2027-03-06", "1"), ("2027-03-05", "0")]
    pages = [page.press_button("Try the draft", {"try-day": day, "try-attachment_count": n}) for day, n in trials]
    assert ["It would be refused." in trial.text for trial in pages] == [True, False, False]
    publish_draft(page)
    assert get_entry("actions", "restart")["rules"][0]["when"] == [
        {"field": "working_day", "op": "==", "value": False},
        {"field": "attachments", "op": "==", "value": 0},
    ]
    assert "As it is in force." in open_editor(admin_pages, "restart").text


def test_calendar_page_works_in_a_browser(open_browser_page):
    page = open_browser_page(ApiTestClient().get_user("pat"), "/admin/policy/")
    page.get_by_role("link", name="Edit the calendar").click()
    page.get_by_label("Public holidays of").select_option(label="United Kingdom (England)")
    page.get_by_label("Add a company holiday on").fill("2027-12-24")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_label("24 December 2027")).to_be_checked()
    page.set_viewport_size({"width": 360, "height": 740})
    assert find_accessibility_violations(page) == []
