"""The page on which the working-day calendar is read and edited."""

from datetime import date, timedelta
from typing import Any, NamedTuple

from babel import Locale
from babel.dates import format_date
from babel.lists import format_list
from django import forms
from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from agents.http import AdminRequest
from approvals.admin.configuration.entries import load_original_entry, remove_blank_values, sign_entry
from approvals.admin.configuration.fields import DayField
from approvals.configuration.calendars import get_calendar_entry, save_calendar
from approvals.configuration.edits import EditConflictError, EntryData
from approvals.policy import calendars, versions
from approvals.policy.calendars import Calendar, get_subdivision_names
from approvals.templatetags.display import get_active_locale
from common.admin import ServiceForm
from common.exceptions import ServiceError

MAX_RANGE_DAYS = 62
PREVIEW_DAYS = 366


class SpecialDay(NamedTuple):
    """A day that differs from the ordinary week: a holiday on a weekday, or a working day on a weekend."""

    label: str
    name: str
    is_working_day: bool


class CalendarForm(ServiceForm):
    region = forms.ChoiceField(
        label=_("Public holidays of"),
        required=False,
        help_text=_("Choose your region if it is listed. A country alone has only its nationwide holidays."),
    )
    holidays = forms.MultipleChoiceField(
        label=_("Company holidays"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=_("Untick a day to remove it."),
    )
    first_day = DayField(label=_("Add a company holiday on"), required=False)
    last_day = DayField(label=_("Up to and including"), required=False, help_text=_("Leave it empty for one day."))

    def __init__(self, data: QueryDict | None = None, *, original: EntryData, initial_entry: EntryData | None = None):
        entry = original if initial_entry is None else initial_entry
        region = "/".join(entry[key] for key in ("country", "subdivision") if key in entry)
        super().__init__(data, initial={"region": region, "holidays": entry.get("holidays", [])}, label_suffix="")
        self.original_entry, self.signed_entry = original, sign_entry(original)
        fields: dict[str, Any] = self.fields
        fields["region"].choices = [("", _("No country: Monday to Friday")), *_build_region_choices()]
        # After a conflict, the form offers days that `original` lacks.
        days = {*original.get("holidays", ()), *entry.get("holidays", ()), *(data.getlist("holidays") if data else ())}
        fields["holidays"].choices = [(text, _format_day(day)) for text in sorted(days) if (day := _parse_day(text))]
        if not days:
            del fields["holidays"]

    def clean(self) -> None:
        first_day, last_day = self.cleaned_data.get("first_day"), self.cleaned_data.get("last_day")
        if not last_day or "first_day" in self.errors:
            return
        if not first_day:
            self.add_error("first_day", _("Give the first day too."))
        elif not 0 <= (last_day - first_day).days < MAX_RANGE_DAYS:
            self.add_error("last_day", _("Give a day from the first day on, for at most %d days.") % MAX_RANGE_DAYS)

    def build_entry(self) -> EntryData:
        cleaned = self.cleaned_data
        country, _separator, subdivision = cleaned["region"].partition("/")
        holidays = set(cleaned.get("holidays", ()))
        if first_day := cleaned["first_day"]:
            day_count = ((cleaned["last_day"] or first_day) - first_day).days + 1
            holidays |= {day.isoformat() for day in _list_days(first_day, day_count)}
        return remove_blank_values({"country": country, "subdivision": subdivision, "holidays": sorted(holidays)})


def calendar_view(request: AdminRequest) -> HttpResponse:
    context: dict[str, object] = {}
    if request.method == "POST":
        form = CalendarForm(request.POST, original=load_original_entry(request))
    else:
        form = CalendarForm(original=get_calendar_entry())
    if form.is_valid():
        try:
            save_calendar(actor=request.user.as_actor("admin"), original=form.original_entry, edited=form.build_entry())
        except EditConflictError as conflict:
            form = CalendarForm(original=conflict.current_entry, initial_entry=conflict.merged_entry)
            context["conflict"] = conflict
        except ServiceError as error:
            form.add_service_error(error)
        else:
            messages.success(request, _("The calendar is saved. Deadlines that are already running do not move."))
            return redirect("admin:calendar")
    calendar = versions.get_current_version().policy.calendar
    context |= {
        "title": _("Working days"),
        "form": form,
        "description": describe_calendar(calendar),
        "time_zone": timezone.get_default_timezone_name(),
        "special_days": _list_special_days(calendar, timezone.localdate(timezone=timezone.get_default_timezone())),
    }
    return TemplateResponse(request, "admin/approvals/policyversion/calendar.html", context)


def describe_calendar(calendar: Calendar) -> str:
    """Describe `calendar`, as in: Every day is a working day except Saturday, Sunday and public holidays in China."""
    locale = Locale.parse(get_active_locale())
    days_off = [locale.days["format"]["wide"][weekday] for weekday in sorted(_get_weekend(calendar))]
    if calendar.country:
        days_off.append(gettext("public holidays in %s") % _format_region(calendar.country, calendar.subdivision))
    if count := len(calendar.holidays):
        days_off.append(ngettext("%d company holiday", "%d company holidays", count) % count)
    return gettext("Every day is a working day except %s.") % format_list(days_off, locale=locale)


def _get_weekend(calendar: Calendar) -> set[int]:
    if not calendar.country:
        return set(calendars.DEFAULT_WEEKEND)
    public_holidays = calendars.load_public_holidays(calendar.country, calendar.subdivision)
    return {day.weekday() for day in _list_days(timezone.localdate(), 7) if public_holidays.is_weekend(day)}


def _list_special_days(calendar: Calendar, first_day: date) -> list[SpecialDay]:
    weekend, names = _get_weekend(calendar), _load_holiday_names(calendar)
    special_days = []
    for day in _list_days(first_day, PREVIEW_DAYS):
        is_working_day = calendar.is_working_day(day)
        if is_working_day == (day.weekday() in weekend):
            name = "" if is_working_day else names.get(day) or gettext("Company holiday")
            special_days.append(SpecialDay(_format_day(day), name, is_working_day))
    return special_days


def _load_holiday_names(calendar: Calendar) -> dict[date, str]:
    if not calendar.country:
        return {}
    supported = calendars.load_public_holidays(calendar.country).supported_languages
    preferred = (get_active_locale().replace("zh_Hans", "zh_CN"), "en_US")
    language = next((language for language in preferred if language in supported), None)
    return calendars.load_public_holidays(calendar.country, calendar.subdivision, language=language)


def _build_region_choices() -> list[tuple[str, str]]:
    """Return each country followed by its subdivisions. One list needs no script to keep the two consistent."""
    choices = []
    for country in sorted(calendars.get_country_codes(), key=_format_region):
        regions = [(f"{country}/{code}", _format_region(country, code)) for code in get_subdivision_names(country)]
        choices += [(country, _format_region(country)), *sorted(regions, key=lambda choice: choice[1])]
    return choices


def _format_region(country: str, subdivision: str | None = None) -> str:
    name = Locale.parse(get_active_locale()).territories.get(country, country)
    return f"{name} ({get_subdivision_names(country)[subdivision]})" if subdivision else name


def _format_day(day: date) -> str:
    return format_date(day, "full", locale=get_active_locale())


def _parse_day(text: str) -> date | None:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None


def _list_days(first_day: date, count: int) -> list[date]:
    return [first_day + timedelta(days=offset) for offset in range(count)]
