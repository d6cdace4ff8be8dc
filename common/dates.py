"""Form fields for ranges of whole days in a time zone."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django import forms
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

MIN_DATE, MAX_DATE = date(1900, 1, 1), date(9000, 1, 1)  # Users enter 9999-12-31 for "no end".


@cache
def get_time_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime", "Factory"})}


class DayField(forms.DateField):
    # The year comes first, because 01/02/2027 is a different day in London and New York.
    input_formats = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日"]
    default_error_messages = {"invalid": _("Give a whole day that exists, with the year first, like 2027-01-31.")}

    def __init__(self, label: StrOrPromise, *, required: bool = False, **kwargs: Any) -> None:
        super().__init__(label=label, required=required, widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"), **kwargs)


class TimeZoneField(forms.CharField):
    def to_python(self, value: object) -> Any:
        if not (text := super().to_python(value)):
            return None
        if name := get_time_zone_names().get(text.lower().replace(" ", "_")):
            return ZoneInfo(name)
        raise forms.ValidationError(_("“%s” is not a time zone. Name one like Asia/Shanghai or UTC.") % text)


class DateRangeForm(forms.Form):
    """A form with the inclusive date fields `from` and `to`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"label_suffix": "", **kwargs})
        self.fields = {"from": DayField(_("From")), "to": DayField(_("To")), **self.fields}

    def clean(self) -> dict[str, Any]:
        first, last = self.cleaned_data.get("from"), self.cleaned_data.get("to")
        if first and last and last < first:
            message = _("The range is reversed: it ends on %(last)s, before it starts on %(first)s.")
            self.add_error("to", message % {"first": first, "last": last})
        return self.cleaned_data

    def get_datetime_range(self, zone: tzinfo) -> tuple[datetime | None, datetime | None]:
        """Return the start of the day `from` and the start of the day after `to`, in `zone`."""
        first, last = self.cleaned_data["from"], self.cleaned_data["to"]
        return first and _get_start_of_day(first, 0, zone), last and _get_start_of_day(last, 1, zone)


def _get_start_of_day(day: date, day_offset: int, zone: tzinfo) -> datetime:
    return datetime.combine(min(max(day, MIN_DATE), MAX_DATE) + timedelta(day_offset), time(), zone).astimezone(UTC)
