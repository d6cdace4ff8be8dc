"""The exports page: the download form and the recent exports."""

from django import forms
from django.http import HttpRequest, HttpResponseBase
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods

from audit.admin.forms import list_distinct_values
from audit.exports.registry import EXPORT_SUBJECT, get_unsupported_filters, start_export
from audit.exports.selection import ExportFilterForm
from audit.log import get_request_actor
from audit.models import Event
from common.dates import get_time_zone_names
from common.exceptions import ServiceError

RECENT_EVENT_COUNT = 40
FORMAT_CHOICES = [("xlsx", "Excel"), ("csv", "CSV"), ("jsonl", "JSON Lines")]
TABLE_CHOICES = [
    ("decisions", _("Decisions"), _("A row for each decision by a person, by policy or by a deadline.")),
    ("proposals", _("Proposals"), _("A row for each proposal, however it ended, with its approvers and receipt.")),
    ("access", _("Access rights"), _("Who could decide in which queue, from when to when. Filtered by date only.")),
]


class ExportForm(ExportFilterForm):
    export = forms.CharField(required=False, widget=forms.HiddenInput)  # The value of the button that was pressed.

    def get_filters(self) -> dict[str, str | None]:
        """Return the filters that the chosen export supports. One form serves every export, and says which apply."""
        excluded = ("export", *get_unsupported_filters(self.cleaned_data["export"]))
        return {name: self.data.get(name) for name in self.fields if name not in excluded}


@require_http_methods(["GET", "HEAD", "POST"])
def exports_view(request: HttpRequest) -> HttpResponseBase:
    form, status = ExportForm(initial={"tz": timezone.get_current_timezone_name()}), 200
    if request.method == "POST":
        form, status, actor = ExportForm(request.POST), 422, get_request_actor(request, "admin")
        try:
            if form.is_valid():
                export = start_export(actor=actor, name=form.cleaned_data["export"], filters=form.get_filters())
                return export.build_response()
        except ServiceError as error:
            form.add_error(None, error.detail)
            status = error.status
    export_events = Event.objects.filter(subject=EXPORT_SUBJECT, name__startswith="export.")
    events = export_events.order_by("-id")[:RECENT_EVENT_COUNT]
    end_events = {event.parsed_facts["started"]: event for event in events if event.name == "export.finished"}
    datalists = {f"{column}s": list_distinct_values(column) for column in ("action", "agent")}
    context = {
        "form": form,
        "tables": TABLE_CHOICES,
        "formats": FORMAT_CHOICES,
        "datalists": {"zones": get_time_zone_names().values(), **datalists},
        "recent_exports": [(event, end_events.get(event.id)) for event in events if event.name == "export.started"],
    }
    return TemplateResponse(request, "admin/audit/event/exports.html", context, status=status)
