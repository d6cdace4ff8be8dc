"""The periods over which totals are taken: a rolling duration, or a calendar period in the installation's time zone."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from django.utils import timezone

CalendarPeriod = Literal["month", "quarter", "year"]
MONTH_COUNTS: dict[str, int] = {"month": 1, "quarter": 3, "year": 12}


def get_local_date(at: datetime | None = None) -> date:
    """Return the date of `at`, or today, in the installation's time zone. The active one is a user's preference."""
    return timezone.localdate(at, timezone.get_default_timezone())


def get_calendar_dates(period: str, at: datetime) -> tuple[date, date]:
    """Return the first day of the calendar `period` that contains `at`, and the first day of the next one."""
    day, month_count = get_local_date(at), MONTH_COUNTS[period]
    first_index = (day.year * 12 + day.month - 1) // month_count * month_count
    start, end = (date(index // 12, index % 12 + 1, 1) for index in (first_index, first_index + month_count))
    return start, end


def get_period_bounds(within: timedelta | str, at: datetime, until: datetime) -> tuple[datetime, datetime]:
    """Return the exclusive bounds of the period `within` for a proposal made `at`, ending at `until` at the latest."""
    if not isinstance(within, str):
        return at - within, until
    zone = timezone.get_default_timezone()
    start, end = (datetime.combine(day, time(), zone).astimezone(UTC) for day in get_calendar_dates(within, at))
    return start - timedelta.resolution, min(end, until)
