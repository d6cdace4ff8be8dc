"""Durations in working days, and the calendar that counts them."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from approvals.policy.calendars import Calendar
from approvals.policy.durations import WorkingDays, format_duration, parse_timeout

ENGLAND = Calendar(country="GB", subdivision="ENG")


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize("text", ["3wd", "3 WD", "3 working days", "3 business days", "3 个工作日", "3工作日"])
def test_working_days_are_parsed(text):
    assert format_duration(parse_timeout(text)) == "3wd"


@pytest.mark.parametrize(
    ("calendar", "start", "count", "expected"),
    [
        (Calendar(), "2027-03-01 10:30", 3, "2027-03-04 10:30"),
        (Calendar(), "2027-03-05 17:00", 1, "2027-03-08 17:00"),
        (Calendar(), "2027-03-06 11:00", 1, "2027-03-09 00:00"),  # From a Saturday: all of Monday.
        (ENGLAND, "2027-03-25 16:00", 3, "2027-04-01 16:00"),  # Easter.
        (ENGLAND, "2027-12-31 09:00", 1, "2028-01-04 09:00"),
        (Calendar(holidays=["2027-03-02"]), "2027-03-01 10:00", 1, "2027-03-03 10:00"),
        (Calendar(country="CN"), "2025-09-26 10:00", 1, "2025-09-28 10:00"),  # A make-up Sunday.
        (Calendar(country="CN"), "2025-09-30 10:00", 3, "2025-10-11 10:00"),  # Golden Week, then a make-up Saturday.
        (Calendar(country="CN", holidays=["2025-09-28"]), "2025-09-26 10:00", 1, "2025-09-29 10:00"),
        (Calendar(country="SA"), "2027-01-07 10:00", 1, "2027-01-10 10:00"),  # The weekend is Friday and Saturday.
    ],
)
def test_deadline_skips_non_working_days(calendar, start, count, expected):
    assert calendar.compute_deadline(parse_utc(start), WorkingDays(count)) == parse_utc(expected)


def test_holiday_observed_in_the_previous_year_is_not_a_working_day():
    assert not Calendar(country="US").is_working_day(date(2027, 12, 31))


def test_elapsed_time_ignores_the_calendar():
    assert ENGLAND.compute_deadline(parse_utc("2027-03-25 16:00"), timedelta(days=3)) == parse_utc("2027-03-28 16:00")


def test_deadline_keeps_the_local_time_across_daylight_saving(settings):
    settings.TIME_ZONE = "Europe/London"
    assert Calendar().compute_deadline(parse_utc("2027-03-26 09:00"), WorkingDays(1)) == parse_utc("2027-03-29 08:00")


def test_days_are_in_the_installation_time_zone_not_the_users(settings):
    settings.TIME_ZONE = "Asia/Shanghai"
    saturday_in_shanghai = parse_utc("2027-03-05 17:00")
    with timezone.override("America/Los_Angeles"):
        assert not Calendar().is_working_day_at(saturday_in_shanghai)
        deadline = Calendar().compute_deadline(saturday_in_shanghai, WorkingDays(1))
    assert deadline == datetime(2027, 3, 9, tzinfo=ZoneInfo("Asia/Shanghai"))


def test_holidays_library_is_not_imported_without_a_country():
    script = """
import sys, django
django.setup()
import hitl_site.urls
from django.utils import timezone
from approvals.policy.schema import Policy
Policy().calendar.compute_deadline(timezone.now(), Policy().get_action("any").timeout)
print("holidays" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout == "False\n"
