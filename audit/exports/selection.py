"""The filters of an export, and the range of events that they select."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

from django import forms
from django.conf import settings
from django.db.models import F, Max, Min, Q, QuerySet
from django.utils.translation import gettext_lazy as _

from audit.event_rows import EVENTS_IN_WINDOW, disable_index, split_into_windows
from audit.models import Event
from common.dates import DateRangeForm, TimeZoneField
from common.exceptions import InvalidInputError
from sayso.logformat import GENESIS_LINK, ChainPosition

SHAPE_CHOICES = [("plain", _("Plain")), ("inspect", _("Inspect AI samples")), ("trl", _("TRL preference pairs"))]


class ExportFilterForm(DateRangeForm):
    tz = TimeZoneField(label=_("Time zone"), required=False, widget=forms.TextInput({"list": "zones"}))
    action = forms.CharField(label=_("Action"), required=False, widget=forms.TextInput({"list": "actions"}))
    agent = forms.CharField(label=_("Agent"), required=False, widget=forms.TextInput({"list": "agents"}))
    shape = forms.ChoiceField(
        label=_("Shape"),
        required=False,
        choices=SHAPE_CHOICES,
        error_messages={"invalid_choice": _("“%(value)s” is not a shape. Use plain, inspect or trl.")},
    )
    # Not a checkbox, which reads "no" and "0" as checked.
    sensitive = forms.ChoiceField(
        label=_("Sensitive fields"),
        required=False,
        choices=[("masked", _("Masked")), ("shown", _("Shown"))],
        error_messages={"invalid_choice": _("Sensitive fields are either masked or shown, not “%(value)s”.")},
    )


@dataclass
class ExportSelection:
    requested_filters: dict[str, str]
    zone: ZoneInfo
    starts_at: datetime | None
    ends_before: datetime | None
    cut_off: ChainPosition = field(default=ChainPosition(0, GENESIS_LINK))
    exported_by: str = ""
    progress: Callable[[int, int], None] = lambda completed, total: None

    @classmethod
    def from_filters(cls, filters: Mapping[str, object]) -> "ExportSelection":
        form = ExportFilterForm(filters)
        for name in filters:
            if name not in form.fields:
                message = _("“%(name)s” is not a filter. Use any of: %(known)s.")
                raise InvalidInputError(message % {"name": name, "known": ", ".join(form.fields)}, field=name)
        for name, errors in form.errors.items():
            raise InvalidInputError(str(errors[0]), field=name)
        zone = form.cleaned_data["tz"] or ZoneInfo(settings.TIME_ZONE)
        requested_filters = {name: str(value) for name, value in form.cleaned_data.items() if value}
        return cls(requested_filters, zone, *form.get_datetime_range(zone))

    @property
    def period_filter(self) -> Q:
        bounds = {"at__gte": self.starts_at, "at__lt": self.ends_before}
        return Q(**{lookup: bound for lookup, bound in bounds.items() if bound})

    def get_seq_range(self) -> tuple[int, int]:
        """Return the `seq` range (`after`, `last`] that contains every event of the period."""
        after, last = 0, self.cut_off.seq
        if self.period_filter:
            sealed = Event.objects.filter(seq__isnull=False)
            # `+ 0` keeps the planner on the index of `at`, not that of `seq`.
            bounds = sealed.filter(self.period_filter).aggregate(first=Min(F("seq") + 0), last=Max(F("seq") + 0))
            if bounds["first"] is None:
                earlier_events = sealed.filter(at__lt=self.starts_at or self.ends_before).order_by("-at")
                bounds["last"] = earlier_events.values_list("seq", flat=True).first() or 0
                bounds["first"] = bounds["last"] + 1
            last = min(last, bounds["last"]) if self.ends_before else last
            after = min(last, bounds["first"] - 1) if self.starts_at else 0
        return after, last

    def filter_events(self, condition: Q) -> QuerySet[Event]:
        """Return a query for the selected events that meet `condition`, in a window from `iter_windows`."""
        names = {field: value for field, value in self.requested_filters.items() if field in ("action", "agent")}
        return EVENTS_IN_WINDOW.filter(disable_index(self.period_filter & Q(**names) & condition))

    def iter_windows(self) -> Iterator[dict[str, int]]:
        after, last = self.get_seq_range()
        for window in split_into_windows(after, last):
            yield window
            self.progress(window["last"] - after, last - after)

    def to_local_time(self, at: datetime | str) -> datetime:
        return (datetime.fromisoformat(at) if isinstance(at, str) else at).astimezone(self.zone)


def filter_histories(events: QuerySet[Event], condition: Q) -> QuerySet[Event]:
    """Return a query for the events, in any window, that meet `condition` and share a subject with `events`."""
    return Event.objects.filter(disable_index(condition), subject__in=events.values("subject"))
