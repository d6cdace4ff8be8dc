"""Batch approval and rejection, after a confirmation page that lists exactly which revisions are decided."""

import contextlib
import uuid
from collections import defaultdict
from decimal import Decimal, localcontext

from django import forms
from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from agents.http import AdminRequest
from agents.models import User
from approvals.admin.proposals.changelist import ProposalChangeList
from approvals.admin.proposals.forms import TextField
from approvals.admin.proposals.responses import redirect_to_next_proposal
from approvals.admin.proposals.value_display import ValueRenderer
from approvals.masking import attach_full_masks, attach_masks, get_mask
from approvals.models import Proposal, State
from approvals.services.change_proposals import require_individual_approval
from approvals.services.decisions import authorize_decision, decide_proposal
from approvals.services.locking import LockedProposal, require_revision, require_transition
from approvals.services.presence import require_batch_presence
from common.exceptions import ConflictError, ServiceError

TEMPLATE_NAME = "admin/approvals/proposal/batch.html"


class RevisionsField(forms.Field):
    """Cleans values of the form `<id>` or `<id>:<revision>` to {id: revision or 0}, and drops malformed ones."""

    widget = forms.MultipleHiddenInput

    def clean(self, value: list[str]) -> dict[uuid.UUID, int]:
        revisions = {}
        for item in value[: settings.SAYSO_MAX_BATCH]:
            proposal_id, _colon, revision = item.partition(":")
            with contextlib.suppress(ValueError):
                revisions[uuid.UUID(proposal_id)] = int(revision or 0)
        return revisions


class BatchSelectionForm(forms.Form):
    type = forms.ChoiceField(choices={"approve": "approve", "reject": "reject"})
    picked = RevisionsField()


class BatchDecisionForm(BatchSelectionForm):
    pinned = RevisionsField()  # The revisions that the confirmation page listed.
    comment = TextField()

    def clean(self) -> None:
        if self.cleaned_data.get("type") == "reject" and not self.cleaned_data["comment"]:
            self.add_error("comment", _("Say why you reject them. The agents are told."))

    def save(self, user: User) -> dict[uuid.UUID, str]:
        """Decide each proposal in its own transaction, and return the error messages by proposal id."""
        errors, kwargs = {}, {name: self.cleaned_data[name] for name in ("type", "comment")}
        if kwargs["type"] == "approve":
            require_batch_presence(by=user, via="admin", proposal_ids=self.cleaned_data["pinned"])
        for proposal_id, revision in self.cleaned_data["pinned"].items():
            try:
                decide_proposal(
                    by=user, via="admin", proposal_id=proposal_id, revision=revision, in_batch=True, **kwargs
                )
            except ServiceError as error:
                errors[proposal_id] = error.detail
        return errors


def batch_view(request: AdminRequest) -> HttpResponse:
    changelist = ProposalChangeList(request)
    form = (BatchDecisionForm if "pinned" in request.POST else BatchSelectionForm)(request.POST)
    if form.has_error("type"):
        return redirect("admin:index")
    if form.errors or not isinstance(form, BatchDecisionForm):
        context = _build_confirmation_context(changelist, form)
        return TemplateResponse(request, TEMPLATE_NAME, context, status=422 if form.errors else 200)
    errors = form.save(request.user)
    count = len(form.cleaned_data["pinned"]) - len(errors)
    if form.cleaned_data["type"] == "approve":
        template = ngettext("You approved %(number)d proposal.", "You approved %(number)d proposals.", count)
    else:
        template = ngettext("You rejected %(number)d proposal.", "You rejected %(number)d proposals.", count)
    if not errors:
        return redirect_to_next_proposal(request, changelist, None, template % {"number": count})
    proposals = changelist.visible_proposals.in_bulk(list(errors))
    attach_masks(proposals.values(), changelist.policy)
    skipped = [(proposals.get(proposal_id), reason) for proposal_id, reason in errors.items()]
    context = {"changelist": changelist, "heading": template % {"number": count}, "skipped": skipped}
    return TemplateResponse(request, TEMPLATE_NAME, context)


def _build_confirmation_context(changelist: ProposalChangeList, form: BatchSelectionForm) -> dict[str, object]:
    """Return the confirmation page's context for the proposals of `form`, or for the whole list if it has none."""
    decision_type, is_truncated = form.cleaned_data["type"], False
    revisions = form.cleaned_data.get("pinned") or form.cleaned_data["picked"]
    if not revisions:
        page = changelist.get_page(settings.SAYSO_MAX_BATCH)
        revisions, is_truncated = {row.id: 0 for row in page.rows}, bool(page.next_cursor)
    proposals = changelist.visible_proposals.defer("checkpoint_json").in_bulk(list(revisions))
    attach_full_masks(proposals.values(), changelist.policy)
    rows, skipped = [], []
    for proposal in filter(None, map(proposals.get, revisions)):
        try:
            _require_eligible(LockedProposal(proposal, changelist.permissions), decision_type, revisions[proposal.id])
        except ServiceError as error:
            skipped.append((proposal, error.detail))
        else:
            action = changelist.policy.get_action(proposal.action)
            renderer = ValueRenderer(proposal.arguments, action.json_schema, action, mask=get_mask(proposal))
            rows.append((proposal, renderer.render()))
    if decision_type == "approve":
        template = ngettext("Approve %(number)d proposal", "Approve %(number)d proposals", len(rows))
    else:
        template = ngettext("Reject %(number)d proposal", "Reject %(number)d proposals", len(rows))
    return {
        "changelist": changelist,
        "form": form,
        "heading": template % {"number": len(rows)} if rows else _("None of these can be decided together"),
        "rows": rows,
        "totals": _compute_totals([proposal for proposal, _arguments in rows]),
        "skipped": skipped,
        "is_truncated": is_truncated,
    }


def _require_eligible(locked_proposal: LockedProposal, decision_type: str, revision: int) -> None:
    """Raise ServiceError unless a batch may make this decision. A `revision` of 0 means the current one."""
    proposal, is_approval = locked_proposal.proposal, decision_type == "approve"
    if proposal.state == State.UNKNOWN:
        raise ConflictError(_("Its outcome is unknown. Say on its card whether it happened."))
    require_transition(proposal, proposal.approve)
    require_revision(proposal, revision or proposal.revision)
    if is_approval and proposal.is_question:
        raise ConflictError(_("It is a question, so it needs an answer of its own."))
    authorize_decision(locked_proposal, decision_type)
    if is_approval:
        require_individual_approval(proposal)
    if is_approval and proposal.is_flagged:
        raise ConflictError(_("It is flagged, so it must be approved on its own."))
    if is_approval and locked_proposal.action.amount and proposal.amount is None:
        raise ConflictError(_("Its amount cannot be read, so it would be missing from the total."))


def _compute_totals(proposals: list[Proposal]) -> list[tuple[str, Decimal, str]]:
    """Return (label, total, currency) by currency and sign, so that a credit cannot hide an equal payment."""
    totals: dict[tuple[str, bool], Decimal] = defaultdict(Decimal)
    with localcontext(prec=60):
        for proposal in proposals:
            if proposal.amount is not None:
                totals[proposal.currency, proposal.amount < 0] += proposal.amount
    labels = {False: _("Total in %(currency)s"), True: _("Negative amounts in %(currency)s")}
    return [(labels[total < 0] % {"currency": code}, total, code) for (code, _sign), total in sorted(totals.items())]
