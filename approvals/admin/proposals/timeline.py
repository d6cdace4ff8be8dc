"""The timelines of proposals, read from the audit log."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from approvals.formatting import format_single_line
from approvals.masking import get_mask
from approvals.models import Proposal, State
from approvals.templatetags.display import get_severity
from audit.event_types import describe_event
from audit.models import PROPOSAL_EVENT_FILTER, Event
from sayso import exactjson

MAX_EVENTS_PER_PROPOSAL = 100
ROUTINE_EVENTS = (
    "proposal.renewed",
    "proposal.checkpointed",
    "proposal.noted",
    "proposal.window_started",
    "proposal.revealed",
)
LATE_RECEIPT_EVENTS = ("proposal.alarm", "proposal.receipt_noted")


@dataclass(frozen=True)
class ProposalTimelineEntry:
    description: str
    comment: str
    at: datetime
    severity: str


def get_timelines(proposals: list[Proposal]) -> dict[str, list[ProposalTimelineEntry]]:
    """Return the entries of `proposals` by proposal id, oldest first, in one query."""
    masks = {str(proposal.id): get_mask(proposal) for proposal in proposals}
    events = Event.objects.filter(PROPOSAL_EVENT_FILTER, subject__in=masks).exclude(name__in=ROUTINE_EVENTS)
    timelines: dict[str, list[ProposalTimelineEntry]] = defaultdict(list)
    for event in reversed(events.order_by("-subject", "-id")[: MAX_EVENTS_PER_PROPOSAL * len(proposals)]):
        body = exactjson.loads(event.body or "{}")
        comment = masks[event.subject].mask_text(body.get("comment") or "")
        if event.name in LATE_RECEIPT_EVENTS and body.get("result") is not None:
            result = masks[event.subject].mask_document(body["result"])
            comment = format_single_line(result, 1000)  # The proposal keeps no other copy.
        severity = "" if event.state == State.PENDING else get_severity(event.state)
        timelines[event.subject].append(ProposalTimelineEntry(describe_event(event), comment, event.at, severity))
    return timelines
