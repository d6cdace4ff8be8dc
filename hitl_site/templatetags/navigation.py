"""Template tags for the base template: the navigation links, and the stale-jobs check."""

from django import template
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from agents.heartbeat import jobs_are_stale
from agents.http import AdminRequest
from approvals.admin.counterparties.queries import can_view_counterparties

register = template.Library()

# Each link is a URL name, an icon and a label.
REVIEW_LINKS = [("admin:index", "inbox", _("Inbox")), ("admin:covers", "calendar", _("Absence cover"))]
CONFIGURATION_LINKS = [
    ("admin:policy", "policy", _("Policy")),
    ("admin:declarations", "file", _("Declarations")),
    ("admin:policy_history", "history", _("Policy history")),
    ("admin:queues", "queues", _("Queues")),
    ("admin:exchange_rates", "globe", _("Exchange rates")),
    ("admin:users", "people", _("People")),
    ("admin:costcentres", "list", _("Cost centres")),
    ("admin:agents", "agent", _("Agents")),
    ("admin:deliveries", "send", _("Deliveries")),
]
COUNTERPARTIES_LINK = ("admin:counterparties", "search", _("Counterparties"))
INSIGHTS_LINK = ("admin:insights", "chart", _("Insights"))
BUDGETS_LINK = ("admin:budgets", "chart", _("Budgets"))
AUDIT_LINKS = [
    ("admin:events", "list", _("Audit log")),
    ("admin:exports", "download", _("Exports")),
    INSIGHTS_LINK,
    BUDGETS_LINK,
    ("admin:approval_matrix", "policy", _("Who approves what")),
    ("admin:chain", "shield", _("Integrity")),
    ("admin:holds", "lock", _("Legal holds")),
]


@register.simple_tag
def get_navigation(request: AdminRequest) -> dict[str, object]:
    """Return the `sections` that the user's roles allow, and the `current_url`: the longest prefix of the path."""
    sections: list[tuple[object, list]] = [("", REVIEW_LINKS)]
    if can_view_counterparties(request.user):
        sections = [("", [*REVIEW_LINKS, COUNTERPARTIES_LINK])]
    if request.user.is_policy_admin:
        sections.append(
            (_("Set-up"), CONFIGURATION_LINKS + ([] if request.user.is_auditor else [INSIGHTS_LINK, BUDGETS_LINK]))
        )
    if request.user.is_auditor:
        sections.append((_("Audit"), AUDIT_LINKS))
    urls = [reverse(url_name) for _heading, links in sections for url_name, _icon, _label in links]
    return {"sections": sections, "current_url": max(filter(request.path.startswith, urls), key=len, default="")}


register.simple_tag(jobs_are_stale)
