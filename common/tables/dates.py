"""Reading one date under a given order of day, month and year."""

import re
import unicodedata
from datetime import date
from functools import cache

from babel.dates import get_month_names

MIN_YEAR, MAX_YEAR = 1900, 2999
_MONTH_NAME_LOCALES = ("nl", "pt", "it", "es", "fr", "de", "en_GB", "en")
_TIME_SUFFIX = re.compile(
    r"(?:t|,? +|(?<=日))(?:[上下]午 ?)?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?"
    r"(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?$"
)
_WEEKDAY_PREFIX = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?) ?[日号]?|(\d{4})(\d\d)(\d\d)")
_NUMERIC = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)")
_DAY, _MONTH, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[^\W\d]+)", r"(?P<y>\d{4}|\d\d)"
_WITH_MONTH_NAME = [
    re.compile("[-/., ]*".join([_DAY, _MONTH, _YEAR])),
    re.compile("[-/., ]+".join([_MONTH, _DAY, _YEAR])),
    re.compile("[-/., ]+".join([r"(?P<y>\d{4})", _MONTH, _DAY])),
]


def parse_date(text: str, order: str) -> date | None:
    """Return the date in `text` as it is written, ignoring a time of day; None if it is not one under `order`.

    `order` (dmy, mdy or ymd) applies only to a date that has neither a month name nor a four-digit year first.
    """
    if len(text) > 60:
        return None
    text = _WEEKDAY_PREFIX.sub("", _TIME_SUFFIX.sub("", unicodedata.normalize("NFKC", text).lower()))
    if match := _YEAR_FIRST.fullmatch(text):
        return _build_date(*filter(None, match.groups()))
    if match := _NUMERIC.fullmatch(text):
        parts = dict(zip(order, match.groups(), strict=True))
        return _build_date(parts["y"], parts["m"], parts["d"])
    for pattern in _WITH_MONTH_NAME:
        if (match := pattern.fullmatch(text)) and (month := _get_month_numbers().get(match["m"])):
            return _build_date(match["y"], month, match["d"])
    return None


def _build_date(year: str, month: str | int, day: str) -> date | None:
    full_year = int(year) + ((2000 if int(year) < 69 else 1900) if len(year) == 2 else 0)  # As strptime's %y.
    try:
        return date(full_year, int(month), int(day)) if MIN_YEAR <= full_year <= MAX_YEAR else None
    except ValueError:
        return None


@cache
def _get_month_numbers() -> dict[str, int]:
    return {
        name.lower().rstrip("."): number
        for locale in _MONTH_NAME_LOCALES
        for names in (get_month_names("wide", locale=locale), get_month_names("abbreviated", locale=locale))
        for number, name in names.items()
    }
