"""Template filters and tags for a proposal's masked text, labels, badges and deadline."""

from datetime import timedelta

from babel.dates import format_timedelta
from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from approvals.formatting import escape_invisible, format_money
from approvals.masking import get_mask
from approvals.models import Proposal, State
from approvals.templatetags.display import format_timestamp, get_active_locale, get_severity, render_relative_time

register = template.Library()

DUE_SOON_THRESHOLD = timedelta(hours=4)
PRIORITY_LABELS = {
    "urgent": gettext_lazy("Urgent"),
    "high": gettext_lazy("High priority"),
    "normal": gettext_lazy("Normal"),
    "low": gettext_lazy("Low priority"),
}
FLAG_BADGES = {
    "possible_duplicate": ("bad", gettext_lazy("Similar invoice")),
    "account_changed": ("bad", gettext_lazy("Account changed")),
    "shared_account": ("bad", gettext_lazy("Shared account")),
    "split": ("bad", gettext_lazy("Possible split")),
    "duplicate": ("bad", gettext_lazy("Possible duplicate")),
    "repeat": ("bad", gettext_lazy("Refused before")),
    "restored": ("bad", gettext_lazy("May have run")),
    "new_counterparty": ("warn", gettext_lazy("New counterparty")),
}


@register.filter
def format_summary(proposal: Proposal) -> str:
    if proposal.erased_at:
        return _("Erased proposal")
    return escape_invisible(get_mask(proposal).mask_excerpt(proposal.summary))


@register.filter
def format_counterparty(proposal: Proposal) -> str:
    return escape_invisible(get_mask(proposal).mask_excerpt(proposal.counterparty))


@register.filter
def format_approve_label(proposal: Proposal) -> str:
    if proposal.state == State.HELD:
        return _("Let it go ahead now")
    if proposal.amount is None:
        return _("Approve")
    params = {"amount": format_money(proposal.amount, proposal.currency), "counterparty": format_counterparty(proposal)}
    return (_("Approve %(amount)s to %(counterparty)s") if proposal.counterparty else _("Approve %(amount)s")) % params


@register.filter
def mask_text(text: str, proposal: Proposal) -> str:
    """Return `text`, which belongs to `proposal`, with its secrets masked and invisible characters escaped."""
    return escape_invisible(get_mask(proposal).mask_text(text))


@register.filter
def get_detail_url(proposal: Proposal) -> str:
    return reverse("admin:card", args=[proposal.id])


@register.filter
def get_version_token(proposal: Proposal) -> str:
    """Return a token that changes whenever the subject of a decision on `proposal` does."""
    return f"{proposal.revision} {proposal.state} {proposal.queue_id} {len(proposal.flags)}"


@register.filter
def format_queue(proposal: Proposal) -> str:
    queues = [step.queue for step in proposal.steps]
    if proposal.state != State.PENDING or len(queues) < 2 or queues.count(proposal.queue_id) != 1:
        return proposal.queue_id
    params = {"queue": proposal.queue_id, "step": queues.index(proposal.queue_id) + 1, "steps": len(queues)}
    return _("%(queue)s, step %(step)s of %(steps)s") % params


@register.simple_tag
def render_badges(proposal: Proposal, with_state: bool = False) -> str:
    badges: list[tuple[str, object]] = [("bad", _("Alarm"))] if proposal.alarm else []
    if with_state or proposal.state != State.PENDING:
        badges.append((get_severity(proposal.state), State(proposal.state).label))
    if proposal.is_awaiting_user and proposal.priority != "normal":
        severity = {"urgent": "bad", "high": "warn"}.get(proposal.priority, "")
        badges.append((severity, PRIORITY_LABELS[proposal.priority]))
    if proposal.is_question:
        badges.append(("info", _("Question")))
    if proposal.compensates_id:
        badges.append(("info", _("Rollback")))
    if proposal.stuck:
        badges.append(("bad", _("Stuck")))
    if proposal.is_awaiting_user:
        badges += [FLAG_BADGES[name] for name in proposal.flag_names]
    return format_html_join(" ", '<span class="badge {}">{}</span>', badges)


@register.simple_tag
def render_time_left(proposal: Proposal) -> str:
    if not (proposal.is_awaiting_user and proposal.due_at):
        return format_html('<span class="end">{}</span>', render_relative_time(proposal.changed_at))
    remaining = proposal.due_at - timezone.now()
    duration = format_timedelta(remaining, threshold=1.5, format="short", locale=get_active_locale())
    text = _("runs in %(time)s") if proposal.state == State.HELD else _("%(time)s left")
    return format_html(
        '<span class="end {}" title="{}">{}</span>',
        "bad" if remaining < DUE_SOON_THRESHOLD else "",
        format_timestamp(proposal.due_at),
        text % {"time": duration} if remaining > timedelta(0) else _("overdue"),
    )
