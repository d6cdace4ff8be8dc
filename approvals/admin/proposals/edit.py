"""The edit page: the user changes the arguments, previews the effect, then confirms."""

import uuid

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from agents.http import AdminRequest
from approvals.admin.fields import ValueField
from approvals.admin.proposals import warnings
from approvals.admin.proposals.changelist import ProposalChangeList
from approvals.admin.proposals.detail import ProposalDetail
from approvals.admin.proposals.forms import DecisionForm, TextField
from approvals.admin.proposals.placeholders import Placeholders
from approvals.admin.proposals.responses import describe_failure, redirect_to_next_proposal, render_inbox
from approvals.admin.proposals.value_form import ValueForm
from approvals.masking import attach_full_masks, collect_paths
from approvals.models import Proposal, Revision, State
from approvals.services.decisions import preview_edit
from approvals.services.locking import require_revision
from approvals.templatetags.proposals import format_summary
from common.exceptions import ConflictError, InvalidInputError, ServiceError


class EditForm(DecisionForm):
    shown = TextField()  # The token of the preview that the user confirmed.


class EditPage:
    """Handles one request for the edit page."""

    def __init__(self, request: AdminRequest, proposal_id: uuid.UUID) -> None:
        self.request, self.detail = request, ProposalDetail(ProposalChangeList(request), proposal_id)
        self.form = EditForm(request, self.detail)

    def render_form(self) -> HttpResponse:
        if "edit" not in self.detail.available_actions:
            return redirect(self.detail.changelist.build_url(self.detail.proposal))
        return self._render_page(self._build_value_form())

    def submit_form(self) -> HttpResponse:
        value_form = self._build_value_form(self.request.POST, self.form.get_stale_revision(self.detail.proposal))
        try:
            self.form.require_valid()
            require_revision(self.detail.proposal, self.form.cleaned_data["revision"])
            if not value_form.is_valid():
                return self._render_page(value_form, 422)
            if not isinstance(value_form.value, dict):
                raise InvalidInputError(_("The arguments must be a JSON object, in curly brackets."), field="arguments")
            preview = self._build_preview(value_form)
            if self.form.cleaned_data["shown"] != preview["token"]:
                return self._render_page(value_form, preview=preview)
            return self._redirect_after_save(self.form.save_decision("edit", arguments=value_form.value))
        except ServiceError as error:
            self.detail = ProposalDetail(self.detail.changelist, self.detail.proposal.id)
            return self._render_error(value_form, error)

    def _build_value_form(self, data: QueryDict | None = None, revision: Revision | None = None) -> ValueForm:
        """Return the form for the arguments of `revision`, which defaults to the current one."""
        detail, arguments = self.detail, (revision or self.detail.proposal).arguments
        sensitive_paths = collect_paths(detail.proposal, detail.policy, detail.evaluated_policy)
        placeholders = Placeholders(str(detail.proposal.id), sensitive_paths, arguments)
        return ValueForm(
            data,
            schema=detail.schema,
            value=placeholders.masked_arguments,
            label=_("Arguments"),
            action=detail.action,
            as_json=self.request.GET.get("as") == "json",
            placeholders=placeholders,
        )

    def _build_preview(self, value_form: ValueForm) -> dict[str, object]:
        detail = self.detail
        edit = preview_edit(by=detail.user, proposal=detail.proposal, arguments=value_form.value)
        return {
            "changes": detail.build_renderer(detail.proposal.arguments).render_changes(edit.arguments),
            "summary": detail.mask.mask_excerpt(edit.summary),
            "effects": warnings.describe_edit_effects(detail.proposal, edit),
            "severity": "info" if edit.counts_as_vote else "warn",
            "button_label": warnings.format_save_label(detail.action, edit),
            # A confirmation is valid only for these arguments, with this effect.
            "token": f"{value_form.digest}-{edit.approves:d}{edit.counts_as_vote:d}{edit.makes_editor_maker:d}",
        }

    def _render_page(self, value_form: ValueForm, status: int = 200, **context: object) -> HttpResponse:
        context |= {"changelist": self.detail.changelist, "proposal": self.detail.proposal}
        context |= {"form": self.form, "value_form": value_form}
        return TemplateResponse(self.request, "admin/approvals/proposal/edit.html", context, status=status)

    def _redirect_after_save(self, proposal: Proposal) -> HttpResponse:
        attach_full_masks([proposal], self.detail.policy)
        template = _("Edited and approved: “%(what)s”.")
        if proposal.state == State.PENDING:
            template = _("Edited: “%(what)s”. It now waits in %(queue)s.")
        message = template % {"what": format_summary(proposal), "queue": proposal.queue_id}
        return redirect_to_next_proposal(self.request, self.detail.changelist, self.detail.proposal, message)

    def _render_error(self, value_form: ValueForm, error: ServiceError) -> HttpResponse:
        form, detail = self.form, self.detail
        is_saved = value_form.is_valid() and value_form.value == detail.proposal.arguments
        if is_saved and isinstance(error, ConflictError) and form.is_duplicate(detail.proposal, "edit"):
            return self._redirect_after_save(detail.proposal)
        if isinstance(error, InvalidInputError) and error.field != "comment":
            value_form.add_service_error(error)
            return self._render_page(value_form, error.status)
        if isinstance(error, InvalidInputError):
            failure = describe_failure(form, detail, error)
            return self._render_page(value_form, error.status, failure=failure, preview=self._build_preview(value_form))
        modified_input = {
            name: f"{field.label}: {' '.join(self.request.POST.getlist(name))}"
            for name, field in value_form.fields.items()
            if isinstance(field, ValueField) and field.is_modified(value_form[name].data)
        }
        if "edit" not in detail.available_actions:
            failure = describe_failure(form, detail, error, [*modified_input.values(), form.cleaned_data["comment"]])
            return render_inbox(self.request, detail.changelist, detail, error.status, failure=failure)
        current_form = self._build_value_form()
        unsaved_input = [text for name, text in modified_input.items() if name not in current_form.fields]
        merged_form = self._build_value_form(value_form.merge_input_into(current_form))
        failure = describe_failure(form, detail, error, unsaved_input)
        return self._render_page(merged_form, error.status, failure=failure)
