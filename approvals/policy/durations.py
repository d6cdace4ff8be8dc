"""Parse and format durations: elapsed time, such as 4h, and working days, such as 3wd."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from django.utils.translation import gettext as _
from pydantic import BeforeValidator, PlainSerializer, PlainValidator

DURATION_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SECONDS_BY_UNIT_NAME = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds 秒 秒钟",
        60: "m min mins minute minutes 分 分钟",
        3600: "h hr hrs hour hours 小时 个小时",
        86400: "d day days 天 日",
        604800: "w week weeks 周",
    }.items()
    for spelling in spellings.split()
}
_WORKING_DAYS_PATTERN = re.compile(r"(\d{1,9})\s*(?:wd|(?:working|business|work)\s*days?|个?工作日)", re.IGNORECASE)
MAX_DURATION = timedelta(days=36500)
MAX_WORKING_DAYS = 1000


@dataclass(frozen=True)
class WorkingDays:
    count: int
    is_default: bool = False  # A stated value never equals a default, so it is never omitted from a dump.


Timeout = timedelta | WorkingDays

DEFAULT_TIMEOUT = WorkingDays(3, is_default=True)  # Leaves a full day even if the calendar lacks two holidays.
DEFAULT_VALIDITY = WorkingDays(5, is_default=True)  # An approval on any weekday lasts until a weekly payment run.


def parse_duration(value: object) -> timedelta:
    """Parse `value` as elapsed time. Raise ValueError for anything else, including working days."""
    if isinstance(value, timedelta):
        return value
    if _WORKING_DAYS_PATTERN.fullmatch(str(value).strip()):
        raise ValueError(_("“%s” counts working days, which cannot be used here. Use calendar days, like 7d.") % value)
    match = re.fullmatch(r"(\d{1,9})\s*(\w+)", str(value).strip())
    # A capital M is more likely months than minutes.
    seconds = int(match[1]) * _SECONDS_BY_UNIT_NAME.get(match[2].lower(), 0) if match and match[2] != "M" else 0
    if not 0 < seconds <= MAX_DURATION.total_seconds():
        raise ValueError(_("“%s” is not a length of time. Write it like 30s, 15m, 4h or 3d.") % value)
    return timedelta(seconds=seconds)


def parse_timeout(value: object) -> Timeout:
    """Parse `value` as working days or as elapsed time."""
    if isinstance(value, WorkingDays):
        return value
    if not (match := _WORKING_DAYS_PATTERN.fullmatch(str(value).strip())):
        return parse_duration(value)
    if not 0 < int(match[1]) <= MAX_WORKING_DAYS:
        message = _("“%(value)s” is out of range. Give from 1 to %(max)d working days.")
        raise ValueError(message % {"value": value, "max": MAX_WORKING_DAYS})
    return WorkingDays(int(match[1]))


def split_duration(duration: Timeout) -> tuple[int, str]:
    """Return `duration` as a count and the largest unit that divides it."""
    if isinstance(duration, WorkingDays):
        return duration.count, "wd"
    seconds = int(duration.total_seconds())
    return next((seconds // size, unit) for unit, size in DURATION_UNITS.items() if seconds % size == 0)


def format_duration(duration: Timeout) -> str:
    count, unit = split_duration(duration)
    return f"{count}{unit}"


def get_nominal_length(duration: Timeout) -> timedelta:
    """Return the length of `duration` when it spans no non-working day."""
    return timedelta(days=duration.count) if isinstance(duration, WorkingDays) else duration


Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
TimeoutDuration = Annotated[Timeout, PlainValidator(parse_timeout), PlainSerializer(format_duration)]
