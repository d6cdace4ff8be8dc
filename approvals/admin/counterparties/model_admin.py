"""The counterparty pages. Policy admins change records; auditors and deciders read them."""

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Page
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from agents.admin.base import ConfigurationModelAdmin, submit_button_form
from agents.http import AdminRequest
from agents.models import User
from approvals.admin.counterparties import forms, queries
from approvals.configuration.counterparties_import import import_counterparties, read_counterparty_rows
from approvals.configuration.counterparties_records import find_record
from approvals.models import Counterparty
from common.tables.reader import TableError

MAX_MERGE_CANDIDATES = 20
MAX_LISTED_ROW_NUMBERS = 20


@admin.register(Counterparty)
class CounterpartyAdmin(ConfigurationModelAdmin[Counterparty]):
    changelist_forms = (forms.SearchForm,)
    list_per_page = 50
    ordering = queries.ORDERING

    def has_module_permission(self, request: HttpRequest) -> bool:
        return isinstance(request.user, User) and queries.can_view_counterparties(request.user)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("counterparties/", self.changelist_view, "counterparties"),
            self.build_path("counterparties/add/", self.create_view, "add_counterparty"),
            self.build_path("counterparties/import/", self.import_view, "import_counterparties"),
            self.build_path("counterparties/<slug:pk>/", self.detail_view, "counterparty"),
            self.build_path("counterparties/<slug:pk>/merge/", self.merge_view, "merge_counterparty"),
            self.build_path("counterparties/<slug:pk>/split/", self.split_view, "split_counterparty"),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Counterparty]:
        return queries.search_counterparties(request.GET.get("q", "").strip()[:200], request.GET.getlist("key")[:2])

    def get_changelist_context(self, page: Page[Counterparty]) -> dict[str, object]:
        return {"title": _("Counterparties")}

    def detail_view(self, request: AdminRequest, pk: str) -> HttpResponse:
        if not (record := Counterparty.objects.filter(pk=pk).first()):
            if not (successor := find_record(pk)):
                raise Http404
            if request.method == "POST":
                messages.error(request, _("The counterparty has been merged into another, so nothing was changed."))
            return redirect("admin:counterparty", successor.id)
        if request.method == "POST":
            _require_policy_admin(request)
            return submit_button_form(request, record, forms.RECORD_FORMS) or redirect("admin:counterparty", pk)
        lines, next_after_id = queries.get_history_page(record, request.user, request.GET.get("after", ""))
        names = sorted(record.names.all(), key=lambda name: (name.text != record.name, name.text))
        return _render_page(
            request,
            "change_form",
            title=record.name or _("Erased name"),
            record=record,
            aliases=names[1:],
            account_rows=queries.list_account_rows(record),
            lines=lines,
            next_after_id=next_after_id,
        )

    def create_view(self, request: AdminRequest) -> HttpResponse:
        _require_policy_admin(request)
        form = forms.CreateForm(request.POST or None, label_suffix="")
        if form.is_valid():
            with form.catch_service_error():
                return redirect("admin:counterparty", form.save(request))
        return _render_page(request, "form", title=_("Add a counterparty"), form=form, button=_("Save"))

    def merge_view(self, request: AdminRequest, pk: str) -> HttpResponse:
        _require_policy_admin(request)
        record = get_object_or_404(Counterparty, pk=pk)
        if response := submit_button_form(request, record, [forms.MergeForm, forms.SearchForm]):
            return response
        query = request.GET.get("q", "").strip()
        candidates = list(self.get_queryset(request).exclude(pk=pk)[: MAX_MERGE_CANDIDATES + 1]) if query else []
        return _render_page(
            request,
            "merge",
            title=_("Merge “%s” into another counterparty") % record.name,
            record=record,
            query=query,
            candidates=candidates[:MAX_MERGE_CANDIDATES],
            has_more=len(candidates) > MAX_MERGE_CANDIDATES,
        )

    def split_view(self, request: AdminRequest, pk: str) -> HttpResponse:
        _require_policy_admin(request)
        record = get_object_or_404(Counterparty, pk=pk)
        form = forms.SplitForm(request.POST or None, record)
        if form.is_valid():
            with form.catch_service_error():
                new_id = form.save(request)
                messages.success(request, _("This is now a counterparty of its own."))
                return redirect("admin:counterparty", new_id)
        title, button = _("Split “%s”") % record.name, _("Move to a new counterparty")
        return _render_page(request, "form", title=title, record=record, form=form, button=button)

    def import_view(self, request: AdminRequest) -> HttpResponse:
        _require_policy_admin(request)
        form = forms.ImportForm(*((request.POST, request.FILES) if request.method == "POST" else ()))
        if form.is_valid():
            try:
                _import_file(request, form)
                return redirect("admin:counterparties")
            except TableError as error:
                form.add_table_error(error)
                form.add_error(None, _("Nothing was imported."))
        return _render_page(request, "import", title=_("Import counterparties"), form=form)


def _import_file(request: AdminRequest, form: forms.ImportForm) -> None:
    rows, unused_headers = read_counterparty_rows(form.cleaned_data["file"], form.get_table_options())
    if unused_headers:
        messages.warning(request, _("These columns were not read: %s.") % ", ".join(unused_headers)[:400])
    result = import_counterparties(actor=request.user.as_actor("admin"), rows=rows)
    message = _(
        "Imported. New counterparties: %(created_count)s. New accounts: %(account_count)s. "
        "New aliases: %(alias_count)s. Newly blocked: %(blocked_count)s."
    )
    messages.success(request, message % vars(result))
    if numbers := sorted(result.withdrawn_row_numbers):
        listed = ", ".join(map(str, numbers[:MAX_LISTED_ROW_NUMBERS])) + "…" * (len(numbers) > MAX_LISTED_ROW_NUMBERS)
        messages.warning(request, _("The accounts in these rows were withdrawn, and stay so: %s.") % listed)


def _require_policy_admin(request: AdminRequest) -> None:
    if not request.user.is_policy_admin:
        raise PermissionDenied


def _render_page(request: AdminRequest, template_name: str, **context: object) -> HttpResponse:
    return TemplateResponse(request, f"admin/approvals/counterparty/{template_name}.html", context)
