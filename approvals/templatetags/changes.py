"""The notice of open configuration changes on the set-up pages."""

from django import template

from agents.models import User
from approvals import permissions
from approvals.models import State
from common.built_ins import CHANGE_QUEUE

register = template.Library()

MAX_LISTED_CHANGES = 5


@register.inclusion_tag("admin/configuration/open_changes.html")
def render_open_changes(user: User) -> dict[str, object]:
    visible = permissions.get_visible_proposals(user)
    proposals = visible.filter(queue=CHANGE_QUEUE, state__in=[State.PENDING, State.APPROVED]).order_by("-id")
    rows = list(proposals.only("summary", "state", "requested_by")[: MAX_LISTED_CHANGES + 1])
    return {"proposals": rows[:MAX_LISTED_CHANGES], "has_more": len(rows) > MAX_LISTED_CHANGES, "queue": CHANGE_QUEUE}
