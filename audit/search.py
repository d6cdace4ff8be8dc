"""Search of the log, newest first, with a scan limit that bounds each page's cost."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from audit.event_rows import disable_index
from audit.event_types import REVISION_EVENTS
from audit.models import Event
from audit.payloads import parse_body_summary
from common.pagination import KeysetPaginator, SortKey

PAGE_SIZE = 50
MAX_SCANNED_ROWS = 20_000
MAX_SORTED_ROWS = 5_000
MAX_EVENT_ID = 10**18 - 1
NEWEST_FIRST = KeysetPaginator(("at", "id"), descending=True)
BY_TIME = KeysetPaginator(("at",), descending=True)

EventCursor = SortKey  # An exclusive upper bound on (`at`, `id`).


@dataclass
class EventSearch:
    starts_at: datetime | None = None
    ends_before: datetime | None = None
    exact_filters: dict[str, str] = field(default_factory=dict)  # On columns that have an index with `at`.
    subject: str = ""
    magnitude_filter: Q = field(default_factory=Q)
    unindexed_filter: Q = field(default_factory=Q)
    before: EventCursor | None = None


@dataclass
class EventPage:
    events: list[Event]
    next_cursor: EventCursor | None
    stopped_at: datetime | None  # Set if the scan limit was reached at this time, with older events unread.


def search_events(search: EventSearch) -> EventPage:
    # Only one upper bound on `at`: with two, SQLite may start its scan from the later one.
    if search.before and not (search.ends_before and search.ends_before <= search.before[0]):
        upper_bound, tie_breaker = NEWEST_FIRST.build_filters(search.before)
    else:
        upper_bound, tie_breaker = Q(at__lt=search.ends_before) if search.ends_before else Q(), Q()
    period = _build_lower_bound(search.starts_at) & upper_bound
    condition = Q(**search.exact_filters) & search.magnitude_filter & search.unindexed_filter & tie_breaker

    events, stopped_at = Event.objects.all(), None
    if search.subject:
        querysets = [events.filter(disable_index(period & condition), subject=search.subject)]
    else:
        sealed, stopped_at = _select_candidates(search, period, upper_bound)
        unsealed_ids = events.filter(seq__isnull=True).order_by("-seq", "-id").values("id")[:MAX_SORTED_ROWS]
        scanned_period = period & _build_lower_bound(stopped_at)
        unsealed = events.filter(disable_index(scanned_period & condition), id__in=unsealed_ids)
        # Unsealed events first: one that is sealed between the two queries is then returned twice, not missed.
        querysets = [unsealed, sealed.filter(disable_index(condition))]
    matches, next_key = NEWEST_FIRST.get_page((queryset.defer("body") for queryset in querysets), PAGE_SIZE)
    if next_key or not stopped_at:
        return EventPage(matches, next_key, None)
    return EventPage(matches, (stopped_at - timedelta.resolution, MAX_EVENT_ID), stopped_at)


def _build_lower_bound(at: datetime | None) -> Q:
    return Q(at__gte=at) if at else Q()


def _select_candidates(search: EventSearch, period: Q, upper_bound: Q) -> tuple[QuerySet[Event], datetime | None]:
    """Return a bounded superset of the sealed matches, and the time back to which it is complete (None for all)."""
    sealed = Event.objects.filter(seq__isnull=False)
    if search.magnitude_filter:
        ids = sealed.filter(search.magnitude_filter).order_by("magnitude").values("id")[:MAX_SORTED_ROWS]
        if ids.count() < MAX_SORTED_ROWS:
            return Event.objects.filter(disable_index(period), id__in=ids), None
    index_filters = [Q((column, value)) for column, value in search.exact_filters.items()] or [Q()]
    if len(index_filters) == 1 and not (search.magnitude_filter or search.unindexed_filter):
        return sealed.filter(index_filters[0], period), None
    scan_limits = []
    for index_filter in index_filters:
        candidates = sealed.filter(index_filter, period)
        if not (key := BY_TIME.find_key_at(candidates, MAX_SCANNED_ROWS)):
            return candidates, None
        scan_limits.append((key[0], index_filter))
    stopped_at, index_filter = min(scan_limits, key=lambda limit: limit[0])  # The index that reaches furthest back.
    # `stopped_at` replaces the period's lower bound: with two, SQLite may scan to the earlier one.
    return sealed.filter(index_filter, upper_bound, at__gte=stopped_at), stopped_at


def find_proposals_by_key(key: str) -> list[Event]:
    return list(Event.objects.filter(key=key, seq__isnull=False).defer("body")[:PAGE_SIZE])


def get_proposal_summaries(events: list[Event]) -> dict[int, str]:
    """Return, by event id, the summary that the event's proposal had at the time."""
    revisions = Event.objects.filter(
        disable_index(Q(name__in=REVISION_EVENTS, body__isnull=False)),
        subject__in={event.subject for event in events if event.state},
    )
    summaries: dict[int, str] = {}
    for revision_id, subject, body in sorted(revisions.values_list("id", "subject", "body")):
        later_ids = [event.id for event in events if event.subject == subject and event.id >= revision_id]
        summaries |= dict.fromkeys(later_ids, parse_body_summary(body or "{}").summary)
    return summaries
