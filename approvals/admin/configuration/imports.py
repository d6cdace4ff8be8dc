"""The page that imports users or cost centres from a spreadsheet."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from agents.http import AdminRequest
from approvals.configuration.errors import InvalidConfigurationError
from approvals.configuration.organisation_import import import_entries
from common.exceptions import ServiceError
from common.tables.forms import TableUploadForm
from common.tables.types import TableError

MAX_LISTED_ITEMS = 50
_LIST_URL_NAMES = {"users": "admin:users", "cost_centres": "admin:costcentres"}


def import_view(request: AdminRequest, section: str) -> HttpResponse:
    """Apply the uploaded file to `section`. The button `check` only lists the changes."""
    form = TableUploadForm(request.POST, request.FILES) if request.method == "POST" else TableUploadForm()
    title = _("Import people") if section == "users" else _("Import cost centres")
    context = {"title": title, "section": section, "form": form, "list_url_name": _LIST_URL_NAMES[section]}
    if form.is_valid():
        file, options, dry_run = form.cleaned_data["file"], form.get_table_options(), "check" in request.POST
        try:
            actor = request.user.as_actor("admin")
            changes = import_entries(actor=actor, section=section, file=file, options=options, dry_run=dry_run)
        except TableError as error:
            form.add_table_error(error)
        except InvalidConfigurationError as error:
            for issue in error.issues[:MAX_LISTED_ITEMS]:
                form.add_error("file", _("Row %(row)s: %(cause)s") % {"row": issue.line, "cause": issue.message})
        except ServiceError as error:
            form.add_error("file", error.detail)
        else:
            added_count = sum(change.sign == "+" for change in changes)
            counts = {"added": added_count, "changed": len(changes) - added_count}
            if not dry_run:
                messages.success(request, _("Imported: %(added)d added, %(changed)d changed.") % counts)
                return redirect(_LIST_URL_NAMES[section])
            changes.sort(key=lambda change: change.sign == "+")  # Changes to existing entries need the closest look.
            context |= {"counts": counts, "changes": changes[:MAX_LISTED_ITEMS]}
    return TemplateResponse(request, "admin/configuration/import.html", context)
