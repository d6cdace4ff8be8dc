"""The run page, and the rollback page, which shows the plan before the user requests it."""

import contextlib
import hashlib
import uuid

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django_fsm import can_proceed

from agents.http import AdminRequest
from approvals import permissions
from approvals.admin.proposals.forms import TextField
from approvals.admin.proposals.timeline import get_timelines
from approvals.admin.proposals.value_display import render_result
from approvals.masking import attach_full_masks
from approvals.models import Proposal
from approvals.policy import versions
from approvals.policy.summaries import get_action_title
from approvals.services import rollback
from approvals.services.cancellation import cancel_run
from approvals.services.runs import get_run_proposals
from approvals.templatetags.proposals import get_detail_url, mask_text
from common.admin import ServiceForm
from common.exceptions import ConflictError, ForbiddenError
from common.pagination import KeysetPaginator

PAGE_SIZE = 100


class RunForm(ServiceForm):
    comment = TextField()
    shown = TextField()  # The digest of the rollback plan that the user saw.


def run_view(request: AdminRequest, proposal_id: uuid.UUID) -> HttpResponse:
    user, form = request.user, RunForm(request.POST)
    proposal = permissions.get_visible_proposal(user, proposal_id)
    run = _get_run_or_404(proposal)
    if request.method == "POST" and form.is_valid():
        with form.catch_service_error():
            comment = form.cleaned_data["comment"]
            cancelled = cancel_run(by=user, via="admin", run=run, agent_name=proposal.agent_id, comment=comment)
            _report_cancelled(request, len(cancelled))
            return redirect("admin:run", proposal.id)
    queryset = get_run_proposals(proposal.agent_id, run) & permissions.get_visible_proposals(user)
    after = None
    with contextlib.suppress(ValueError):
        after = (uuid.UUID(request.GET.get("after", "")),)
    steps, next_key = KeysetPaginator().get_page([queryset.defer("checkpoint_json")], PAGE_SIZE, after)
    attach_full_masks(steps, versions.get_current_version().policy)
    timelines, can_act = get_timelines(steps), permissions.can_act_on_proposal(user, proposal)
    context = {
        "proposal": proposal,
        "form": form,
        "steps": [(step, timelines[str(step.id)], render_result(step)) for step in steps],
        "next_cursor": next_key and next_key[0],
        "can_cancel": can_act and any(can_proceed(step.cancel) for step in steps),
        "can_roll_back": can_act and any(can_proceed(step.roll_back) for step in steps),
    }
    return TemplateResponse(request, "admin/approvals/proposal/run.html", context, status=form.status)


def rollback_view(request: AdminRequest, proposal_id: uuid.UUID, is_whole_run: bool = False) -> HttpResponse:
    user, form = request.user, RunForm(request.POST)
    proposal = permissions.get_visible_proposal(user, proposal_id)
    plan = _build_rollback_plan(proposal, is_whole_run)
    # `plan.cancel` is excluded, or an agent that keeps proposing would make the page stale for ever.
    step_keys = [step.id.bytes for step in plan.reversible]
    step_keys += [b"!" + step.id.bytes for step, _reason in plan.irreversible]
    plan_digest = hashlib.sha256(b"".join(step_keys)).hexdigest()
    if request.method == "POST" and form.is_valid():
        with form.catch_service_error():
            if form.cleaned_data["shown"] != plan_digest:
                raise ConflictError(_("What can be undone has changed since you opened this page. Look again."))
            return _request_rollback(request, proposal, is_whole_run, form.cleaned_data["comment"])
    visible_plan, permission_error = rollback.restrict_plan(plan, user), ""
    try:
        rollback.authorize_plan(user, plan)
    except ForbiddenError as error:
        permission_error = error.detail
    get_action = versions.get_current_version().policy.get_action
    undo_actions = [(step, get_action(get_action(step.action).undone_by or "")) for step in visible_plan.reversible]
    run = mask_text(proposal.run or "", proposal)
    context = {
        "proposal": proposal,
        "form": form,
        "heading": _("Roll back the run %(run)s") % {"run": run} if is_whole_run else _("Roll back one step"),
        "is_whole_run": is_whole_run,
        "plan": visible_plan,
        "plan_digest": plan_digest,
        "reversible_steps": [(step, get_action_title(action)) for step, action in undo_actions],
        "hidden_step_count": len(step_keys) - len(visible_plan.reversible) - len(visible_plan.irreversible),
        "permission_error": permission_error,
    }
    return TemplateResponse(request, "admin/approvals/proposal/rollback.html", context, status=form.status)


def _build_rollback_plan(proposal: Proposal, is_whole_run: bool) -> rollback.RollbackPlan:
    if is_whole_run:
        return rollback.plan_run_rollback(proposal.agent_id, _get_run_or_404(proposal))
    if reason := rollback.get_irreversible_reason(proposal):
        return rollback.RollbackPlan(irreversible=[(proposal, reason)])
    return rollback.RollbackPlan(reversible=[proposal])


def _request_rollback(request: AdminRequest, proposal: Proposal, is_whole_run: bool, comment: str) -> HttpResponse:
    user = request.user
    if is_whole_run:
        run, agent = _get_run_or_404(proposal), proposal.agent_id
        compensation, plan = rollback.roll_back_run(by=user, via="admin", run=run, agent_name=agent, comment=comment)
        if plan.cancel_count or not compensation:
            _report_cancelled(request, plan.cancel_count)
    else:
        compensation = rollback.roll_back_proposal(by=user, via="admin", proposal_id=proposal.id, comment=comment)
    if compensation:
        messages.success(request, _("The rollback is proposed. It runs once a person confirms it."))
        if permissions.UserPermissions(user).can_view(compensation):
            return redirect(get_detail_url(compensation))
    return redirect(get_detail_url(proposal))


def _get_run_or_404(proposal: Proposal) -> str:
    if not proposal.run:
        raise Http404
    return proposal.run


def _report_cancelled(request: AdminRequest, count: int) -> None:
    template = ngettext("%(number)d proposal is cancelled.", "%(number)d proposals are cancelled.", count)
    messages.success(request, template % {"number": count})
