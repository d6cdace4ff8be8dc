"""The event list's filter form."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db import connection
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from audit.search import EventCursor, EventSearch
from common.dates import DateRangeForm
from common.db.fields import compute_magnitude
from sayso import exactjson

STATES = (
    *("pending", "held", "approved", "executing", "succeeded", "failed", "unknown"),
    *("rejected", "answered", "taken_over", "expired", "cancelled", "rolled_back"),
)
MAX_DISTINCT_VALUES = 200
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_PROPOSAL_ID_PATTERN = re.compile(r"(?:\S*/)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/?")


def list_distinct_values(column: str) -> list[str]:
    """Return the distinct values of the indexed `column` by a loose index scan, which does one seek per value."""
    next_sql = f"SELECT {column} FROM audit_event WHERE seq IS NOT NULL AND {column} > {{}} ORDER BY {column} LIMIT 1"
    with connection.cursor() as cursor:
        cursor.execute(
            f"""WITH RECURSIVE seen(value) AS (
                SELECT ({next_sql.format("''")})
                UNION ALL SELECT ({next_sql.format("seen.value")}) FROM seen WHERE value IS NOT NULL
            ) SELECT value FROM seen WHERE value IS NOT NULL LIMIT {MAX_DISTINCT_VALUES}"""
        )
        return [name for (name,) in cursor.fetchall()]


def encode_cursor(cursor: EventCursor) -> str:
    return f"{(cursor[0] - _EPOCH) // _MICROSECOND}-{cursor[1]}"


class AmountField(forms.CharField):
    def to_python(self, value: object) -> Any:
        if not (text := unicodedata.normalize("NFKC", super().to_python(value) or "")):
            return None
        if not re.fullmatch(r"([0-9]{1,14}|[0-9]{1,3}(,[0-9]{3}){1,3})(\.[0-9]{1,8})?", text):
            raise forms.ValidationError(_("Write it like 5000 or 5,000.50, without a sign: sizes are compared."))
        return compute_magnitude(Decimal(text.replace(",", "")))


def _build_datalist_field(label: StrOrPromise, list_id: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.TextInput({"list": list_id}))


class EventFilterForm(DateRangeForm):
    q = forms.CharField(label=_("Search"), required=False, max_length=500, widget=forms.SearchInput)
    person = _build_datalist_field(_("Person"), "actors")
    agent = _build_datalist_field(_("Agent"), "agents")
    action = _build_datalist_field(_("Action"), "actions")
    name = _build_datalist_field(_("Kind of event"), "names")
    state = forms.ChoiceField(label=_("Outcome"), required=False, choices=[(state, state) for state in STATES])
    least = AmountField(label=_("Amount from"), required=False, widget=forms.TextInput({"inputmode": "decimal"}))
    most = AmountField(label=_("Amount up to"), required=False, widget=forms.TextInput({"inputmode": "decimal"}))
    currency = forms.CharField(label=_("Currency"), required=False)
    before = forms.RegexField(r"^[0-9]{1,17}-[0-9]{1,18}\Z", required=False, label=_("Page"))

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if None not in (data.get("least"), data.get("most")) and data["most"] < data["least"]:
            self.add_error("most", _("The range is reversed: this is less than the amount that it starts from."))
        return data

    def build_search(self) -> EventSearch:
        data = self.cleaned_data
        columns = {"actor": data["person"], **{name: data[name] for name in ("agent", "action", "name", "state")}}
        bounds = {"magnitude__gte": data["least"], "magnitude__lte": data["most"]}
        search = EventSearch(
            *self.get_datetime_range(timezone.get_current_timezone()),
            exact_filters={column: value for column, value in columns.items() if value},
            magnitude_filter=Q(**{lookup: bound for lookup, bound in bounds.items() if bound is not None}),
            unindexed_filter=Q(currency=data["currency"].upper()) if data["currency"] else Q(),
        )
        if proposal_id := _PROPOSAL_ID_PATTERN.fullmatch(data["q"].lower()):
            search.subject = proposal_id[1]
        elif text := data["q"]:
            escaped = exactjson.dumps(text)[1:-1]  # As it appears in stored JSON.
            matches_text = Q(subject__icontains=text) | Q(facts__icontains=escaped) | Q(body__icontains=escaped)
            search.unindexed_filter &= matches_text
        if data["before"]:
            microseconds, event_id = map(int, data["before"].split("-"))
            search.before = _EPOCH + microseconds * _MICROSECOND, event_id
        return search
