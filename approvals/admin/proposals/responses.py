"""The responses that several of the proposal admin's views share."""

from collections.abc import Iterable

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from approvals.admin.proposals.changelist import ProposalChangeList
from approvals.admin.proposals.detail import ProposalDetail
from approvals.admin.proposals.forms import ProposalActionForm
from approvals.models import Proposal
from approvals.templatetags.display import format_timestamp
from common.exceptions import ConflictError, ServiceError


def render_inbox(
    request: HttpRequest,
    changelist: ProposalChangeList,
    detail: ProposalDetail | None,
    status: int = 200,
    **context: object,
) -> HttpResponse:
    """Render the list of `changelist` with `detail` beside it."""
    rows = changelist.page.rows
    index = rows.index(detail.proposal) if detail and detail.proposal in rows else -1
    context |= {
        "changelist": changelist,
        "detail": detail,
        "previous_proposal": rows[index - 1] if index > 0 else None,
        "next_proposal": rows[index + 1] if index + 1 < len(rows) else None,
    }
    return TemplateResponse(request, "admin/approvals/proposal/inbox.html", context, status=status)


def redirect_to_next_proposal(
    request: HttpRequest, changelist: ProposalChangeList, proposal: Proposal | None, message: str
) -> HttpResponse:
    """Report `message` and the waiting count on the next detail page. `proposal` is as it was before the decision."""
    count = changelist.format_waiting_count()
    template = _("Nothing else is waiting for you.") if count == "0" else _("Still waiting for you: %(number)s.")
    messages.success(request, f"{message} {template % {'number': count}}")
    return redirect(changelist.build_url(proposal and changelist.get_next_proposal(proposal)))


def describe_failure(
    form: ProposalActionForm, detail: ProposalDetail, error: ServiceError, unsaved_input: Iterable[str] = ()
) -> dict[str, object]:
    """Return the context of failure.html: `error`, any concurrent change, and input that no field can redisplay."""
    failure: dict[str, object] = {"error": error, "unsaved_input": list(filter(None, unsaved_input))}
    if isinstance(error, ConflictError) and detail.timeline:
        params = {"time": format_timestamp(detail.timeline[-1].at), "what": detail.timeline[-1].description}
        failure["concurrent_change"] = _("The last change, on %(time)s: %(what)s") % params
        if revision := form.get_stale_revision(detail.proposal):
            failure["changes"] = detail.build_renderer(revision.arguments).render_changes(detail.proposal.arguments)
    return failure
