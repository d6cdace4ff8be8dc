import contextlib
import uuid

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import URLPattern, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST, require_safe

from agents.http import AdminRequest
from approvals import permissions
from approvals.admin.proposals import batches, changes, colleagues, runs
from approvals.admin.proposals.changelist import ProposalChangeList
from approvals.admin.proposals.detail import ProposalDetail
from approvals.admin.proposals.edit import EditPage
from approvals.admin.proposals.forms import FORMS_BY_TYPE, ProposalActionForm, TextField
from approvals.admin.proposals.responses import describe_failure, redirect_to_next_proposal, render_inbox
from approvals.models import Proposal
from approvals.services.attachments import build_attachment_response
from approvals.services.reveal import record_reveal
from audit.admin.reveal import consume_reveal, grant_reveal
from common.admin import AuditedModelAdmin
from common.exceptions import InvalidInputError, NotFoundError, ServiceError


@admin.register(Proposal)
class ProposalAdmin(AuditedModelAdmin[Proposal]):
    """The inbox and the pages of a proposal.

    The stock views are not used: `changelist_view` counts the table, and `changeform_view` wraps a POST in `atomic`,
    whereas a service commits an expiry or a revalidation before it raises its error.
    """

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True  # Each view shows only what the user's grants allow.

    def get_urls(self) -> list[URLPattern]:
        prefix, search_view = "proposals/<uuid:proposal_id>/", require_safe(colleagues.search_view)
        return [
            self.build_path("", require_safe(self.inbox_view), "index"),
            self.build_path("rows/", require_safe(self.inbox_rows_view), "inbox_rows"),
            self.build_path("batch/", batches.batch_view, "batch"),
            self.build_path(prefix, self.detail_view, "card"),
            self.build_path(f"{prefix}edit/", self.edit_view, "edit"),
            self.build_path(f"{prefix}reveal/", require_POST(self.reveal_view), "reveal"),
            self.build_path(f"{prefix}recipients/", search_view, "search_recipients", role=colleagues.RECIPIENT_ROLE),
            self.build_path(f"{prefix}approvers/", search_view, "search_approvers", role=colleagues.APPROVER_ROLE),
            self.build_path(f"{prefix}withdraw/", require_POST(changes.withdraw_view), "withdraw_change"),
            self.build_path(f"{prefix}complete/", require_POST(changes.complete_view), "complete_change"),
            self.build_path(f"{prefix}rollback/", runs.rollback_view, "rollback"),
            self.build_path(f"{prefix}run/", runs.run_view, "run"),
            self.build_path(f"{prefix}run/rollback/", runs.rollback_view, "run_rollback", is_whole_run=True),
            self.build_path("attachments/<uuid:attachment_id>/", require_safe(self.attachment_view), "attachment"),
        ]

    def inbox_view(self, request: AdminRequest) -> HttpResponse:
        changelist = ProposalChangeList(request)
        rows = changelist.page.rows or changelist.page.exact_matches
        detail = ProposalDetail(changelist, rows[0].id) if rows else None
        return render_inbox(request, changelist, detail, is_list_page=True)

    def inbox_rows_view(self, request: AdminRequest) -> HttpResponse:
        """Render only the list, which the inbox polls."""
        changelist, proposal = ProposalChangeList(request), None
        with contextlib.suppress(ValueError, NotFoundError):
            proposal = permissions.get_visible_proposal(changelist.permissions, uuid.UUID(request.GET.get("open", "")))
        context = {"changelist": changelist, "open_proposal": proposal}
        return render(request, "admin/approvals/proposal/rows_update.html", context)

    def detail_view(self, request: AdminRequest, proposal_id: uuid.UUID) -> HttpResponse:
        changelist = ProposalChangeList(request)
        is_revealed = request.method == "GET" and consume_reveal(request, str(proposal_id))
        detail = ProposalDetail(changelist, proposal_id, is_revealed=is_revealed)
        if request.method != "POST":
            return render_inbox(request, changelist, detail)
        form = FORMS_BY_TYPE.get(request.POST.get("type", ""), ProposalActionForm)(request, detail)
        try:
            form.require_valid()
            message = form.save()
        except NotFoundError:
            raise
        except ServiceError as error:
            if isinstance(error, InvalidInputError) and detail.answer_form and detail.answer_form.is_bound:
                detail.answer_form.add_service_error(error)
                return render_inbox(request, changelist, detail, error.status)
            detail = ProposalDetail(changelist, proposal_id)
            detail.colleagues.restore_selection(form.submitted_values)
            failure = describe_failure(form, detail, error, form.get_unsaved_input(detail.available_actions))
            return render_inbox(request, changelist, detail, error.status, failure=failure, form=form)
        if not message:
            return render_inbox(request, changelist, detail, 200 if detail.answer_preview else 422)
        if form.redirects_to_next:
            return redirect_to_next_proposal(request, changelist, detail.proposal, message)
        messages.success(request, message)
        return redirect(changelist.build_url(detail.proposal))

    def edit_view(self, request: AdminRequest, proposal_id: uuid.UUID) -> HttpResponse:
        page = EditPage(request, proposal_id)
        return page.submit_form() if request.method == "POST" else page.render_form()

    def reveal_view(self, request: AdminRequest, proposal_id: uuid.UUID) -> HttpResponse:
        """Record a reveal, and redirect to the page that then shows the masked values."""
        record_reveal(by=request.user, via="admin", proposal_id=proposal_id)
        grant_reveal(request, str(proposal_id))
        next_url = TextField().clean(request.POST.get("next"))
        is_safe = url_has_allowed_host_and_scheme(next_url, allowed_hosts=None)
        return HttpResponseRedirect(next_url if is_safe else reverse("admin:card", args=[proposal_id]))

    def attachment_view(self, request: AdminRequest, attachment_id: uuid.UUID) -> HttpResponse:
        return build_attachment_response(request.user, attachment_id)
