"""The working-day calendar, and deadline arithmetic in the installation's time zone.

`holidays` is imported on first use, so an installation that sets no country never loads it.
"""

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, ValidationInfo, field_validator

from approvals.policy.durations import Timeout, get_nominal_length

if TYPE_CHECKING:
    from holidays import HolidayBase

ONE_DAY = timedelta(days=1)
DEFAULT_WEEKEND = frozenset({5, 6})  # As `date.weekday()`: Saturday and Sunday.


def load_public_holidays(
    country: str, subdivision: str | None = None, *, year: int | None = None, language: str | None = None
) -> "HolidayBase":
    """Return a new instance, since a lookup mutates it. A holiday can move a day of the year before or after `year`."""
    import holidays

    years = range(year - 1, year + 2) if year else None
    return holidays.country_holidays(country, subdiv=subdivision, years=years, language=language)


@lru_cache(maxsize=1)
def get_country_codes() -> frozenset[str]:
    """Return the supported ISO 3166-1 alpha-2 codes."""
    from holidays.registry import EntityLoader

    return frozenset(EntityLoader.get_country_codes(include_aliases=False))


@lru_cache(maxsize=512)
def get_subdivision_names(country: str) -> dict[str, str]:
    """Map each subdivision code of `country` to its name, or to the code itself if it has none."""
    aliases_by_code = load_public_holidays(country).get_subdivision_aliases()
    return {
        code: next((alias for alias in aliases if not alias.isupper()), code)
        for code, aliases in aliases_by_code.items()
    }


@lru_cache(maxsize=64)
def _get_public_working_days(country: str, subdivision: str | None, year: int) -> frozenset[date]:
    public_holidays = load_public_holidays(country, subdivision, year=year)
    days = map(date.fromordinal, range(date(year, 1, 1).toordinal(), date(year, 12, 31).toordinal() + 1))
    return frozenset(filter(public_holidays.is_working_day, days))


def _parse_date(value: object) -> date:
    if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text := str(value).strip()):
        with suppress(ValueError):
            return date.fromisoformat(text)
    raise ValueError(_("The calendar's holiday “%s” is not a date. Write it like 2027-12-24.") % value)


class Calendar(BaseModel):
    """The `calendar` section. Without a `country`, Monday to Friday are working days, except for `holidays`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    country: str | None = None
    subdivision: str | None = None
    holidays: tuple[Annotated[date, PlainValidator(_parse_date), PlainSerializer(date.isoformat)], ...] = ()

    @field_validator("country")
    @classmethod
    def validate_country(cls, country: str | None) -> str | None:
        if country and country.upper() not in get_country_codes():
            message = _("The calendar's country “%s” is not known. Use its two-letter ISO code, such as GB, US or CN.")
            raise ValueError(message % country)
        return country.upper() if country else None

    @field_validator("subdivision")
    @classmethod
    def validate_subdivision(cls, subdivision: str | None, info: ValidationInfo) -> str | None:
        """Return the code of `subdivision`, which is a code or a name."""
        if not subdivision or "country" not in info.data:  # An invalid country has its own error.
            return None
        if not (country := info.data["country"]):
            raise ValueError(_("The calendar's subdivision “%s” needs a country.") % subdivision)
        names = get_subdivision_names(country)
        codes = {name.casefold(): code for code, name in names.items()} | {code.casefold(): code for code in names}
        if code := codes.get(subdivision.casefold()):
            return code
        if names:
            message = _("The calendar's subdivision “%(value)s” is not known in %(country)s. Use one of: %(codes)s.")
        else:
            message = _("The calendar has no subdivisions for %(country)s. Remove “%(value)s”.")
        raise ValueError(message % {"value": subdivision, "country": country, "codes": ", ".join(names)})

    @field_validator("holidays", mode="before")
    @classmethod
    def coerce_holidays(cls, holidays: object) -> object:
        return () if holidays is None else [holidays] if isinstance(holidays, str) else holidays

    @field_validator("holidays")
    @classmethod
    def sort_holidays(cls, holidays: tuple[date, ...]) -> tuple[date, ...]:
        return tuple(sorted(set(holidays)))

    def is_working_day(self, day: date) -> bool:
        index = bisect_left(self.holidays, day)
        if self.holidays[index : index + 1] == (day,):
            return False
        if self.country:
            return day in _get_public_working_days(self.country, self.subdivision, day.year)
        return day.weekday() not in DEFAULT_WEEKEND

    def is_working_day_at(self, at: datetime) -> bool:
        """Return whether `at` is on a working day in the installation's time zone, whichever zone is active."""
        return self.is_working_day(at.astimezone(timezone.get_default_timezone()).date())

    def compute_deadline(self, start: datetime, timeout: Timeout, fraction: float = 1) -> datetime:
        """Return when `fraction` of `timeout` has passed since `start`.

        Working days count local wall-clock time and skip each non-working day whole. So they end at the time of day of
        `start` or, if that is on a non-working day, at the end of the last working day.
        """
        if isinstance(timeout, timedelta):
            return start + timeout * fraction
        zone = timezone.get_default_timezone()
        local_start = start.astimezone(zone)
        day, remaining = local_start.date(), get_nominal_length(timeout) * fraction
        if self.is_working_day(day):
            remaining += local_start - datetime.combine(day, time.min, zone)
        while True:
            if self.is_working_day(day):
                if remaining <= ONE_DAY:
                    return (datetime.combine(day, time.min, zone) + remaining).astimezone(UTC)
                remaining -= ONE_DAY
            day += ONE_DAY
