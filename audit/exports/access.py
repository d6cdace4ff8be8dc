"""The access export: each user's permissions and their intervals, replayed from the log's permission events."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

from django.db.models import Q, QuerySet

from audit.event_rows import disable_index
from audit.event_types import Trait, get_event_names
from audit.exports.selection import ExportSelection
from audit.exports.tables import ExportRow, ExportTable
from audit.models import PROPOSAL_EVENT_FILTER, Event

MIN_DATETIME = datetime.min.replace(tzinfo=UTC)
MAX_DATETIME = datetime.max.replace(tzinfo=UTC)
_HAND_OVER_EVENTS = ("proposal.handed_over", "proposal.hand_over_withdrawn")


class Interval(NamedTuple):
    starts_at: datetime
    ends_at: datetime
    granted_by: str  # The actor of the event that started it.


ALWAYS = Interval(MIN_DATETIME, MAX_DATETIME, "")
Grants = list[tuple[str, Interval]]  # Each has the name of its queue.


class AccessRight(NamedTuple):
    username: str
    right: str
    queue: str
    through: str
    source: str  # The group, or the delegating user.
    proposal: str = ""


class IntervalMap(defaultdict[tuple[str, ...], list[Interval]]):
    def __init__(self) -> None:
        super().__init__(list)

    def set_active(self, key: tuple[str, ...], is_active: bool, event: Event) -> None:
        intervals = self[key]
        was_active = bool(intervals) and intervals[-1].ends_at == MAX_DATETIME
        if is_active and not was_active:
            intervals.append(Interval(event.at, MAX_DATETIME, event.actor))
        elif was_active and not is_active:
            intervals[-1] = intervals[-1]._replace(ends_at=event.at)


def _intersect_intervals(*conditions: list[Interval]) -> Iterator[Interval]:
    """Yield the intervals that every list in `conditions` covers."""
    for intervals in product(*conditions):
        interval = max(intervals)._replace(ends_at=min(interval.ends_at for interval in intervals))
        if interval.starts_at < interval.ends_at:
            yield interval


def _merge_intervals(intervals: list[Interval]) -> list[Interval]:
    """Return the union of `intervals` as disjoint intervals in chronological order."""
    merged: list[Interval] = []
    for interval in sorted(intervals):
        if merged and interval.starts_at <= merged[-1].ends_at:
            merged[-1] = merged[-1]._replace(ends_at=max(interval.ends_at, merged[-1].ends_at))
        else:
            merged.append(interval)
    return merged


class PermissionHistory:
    def __init__(self, events: QuerySet[Event]) -> None:
        self.events = events
        self.active_users, self.members, self.grants = IntervalMap(), IntervalMap(), IntervalMap()
        self.delegations: dict[int, tuple[AccessRight, Interval]] = {}
        self.hand_overs: list[tuple[AccessRight, Interval]] = []
        self.step_hand_overs: list[tuple[AccessRight, Interval]] = []  # Those of a step that is assigned to the giver.
        self.assignments: list[tuple[AccessRight, Interval]] = []
        self.default_delegation = IntervalMap()
        self.unrestricted_delegation: list[Interval] = []  # Until the upgrade from 0.1.0, anyone could be a delegate.
        changes = events.filter(name__in=get_event_names(Trait.PERMISSION), seq__isnull=False)
        for event in changes.defer("body").order_by("at", "id"):
            self._apply_event(event)

    def _apply_event(self, event: Event) -> None:
        facts, is_added = event.parsed_facts, event.name.endswith(".added")
        match event.name.partition(".")[0]:
            case "person":
                self.active_users.set_active((event.subject,), facts.get("active", True), event)
            case "member":
                self.members.set_active((facts["group"], event.subject), is_added, event)
            case "grant":
                holder = ("group", facts["group"]) if "group" in facts else ("grant", facts["user"])
                self.grants.set_active((event.subject, facts["right"], *holder), is_added, event)
                if facts["right"] == "delegate":
                    self._update_default_delegation(event)
            case "delegation":
                self.unrestricted_delegation = [Interval(MIN_DATETIME, event.at, "")]
            case "queue":
                for key in self.grants:
                    if key[0] == event.subject:
                        self.grants.set_active(key, False, event)
            case "cover":
                previous = self.delegations.get(facts["cover"])
                start, end = (datetime.fromisoformat(facts[key]).astimezone(UTC) for key in ("starts_at", "ends_at"))
                interval = Interval(start, end, previous[1].granted_by if previous else event.actor)
                right = AccessRight(facts["deputy"], "decide", "", "cover", facts["absent"])
                self.delegations[facts["cover"]] = right, interval
            case "proposal" if event.name == "proposal.assigned":
                right = AccessRight(facts["assignee"], "decide", facts["queue"], "step", "", event.subject)
                granted_by = facts.get("added_by", event.actor)
                self.assignments.append((right, Interval(event.at, self._get_step_exit_time(event), granted_by)))
            case "proposal":
                self._replay_hand_over(event)

    def _update_default_delegation(self, event: Event) -> None:
        """Record whether the queue `event.subject` is left without a delegate grant, so that the default applies."""
        grants = (intervals for key, intervals in self.grants.items() if key[:2] == (event.subject, "delegate"))
        has_grant = any(interval.ends_at == MAX_DATETIME for intervals in grants for interval in intervals)
        self.default_delegation.setdefault((event.subject,), [ALWAYS])
        self.default_delegation.set_active((event.subject,), not has_grant, event)

    def _get_eligible_intervals(self, queue: str, decider_grants: Grants, delegate_grants: Grants) -> list[Interval]:
        """Return when a user with `decider_grants` and `delegate_grants` was eligible as a delegate in `queue`."""
        default_intervals = self.default_delegation.get((queue,), [ALWAYS])
        by_default = _intersect_intervals(default_intervals, [interval for _queue, interval in decider_grants])
        by_grant = [interval for name, interval in decider_grants + delegate_grants if name == queue]
        return _merge_intervals([*by_default, *by_grant, *self.unrestricted_delegation])

    def _replay_hand_over(self, hand_over: Event) -> None:
        """Record when `hand_over` applied: while the proposal waited in its queue, until withdrawn or overwritten."""
        recipient, queue = hand_over.parsed_facts["to"], hand_over.parsed_facts["queue"]
        right = AccessRight(recipient, "decide", queue, "hand-over", hand_over.actor, hand_over.subject)
        periods, waits_in, assignee = IntervalMap(), queue, ""
        events = self.events.filter(PROPOSAL_EVENT_FILTER, subject=hand_over.subject, id__gte=hand_over.id)
        for event in events.defer("body").order_by("id"):
            facts = event.parsed_facts
            if "waits_in" in facts:
                waits_in, assignee = facts["waits_in"], facts.get("assignee", "")
            is_ended = event != hand_over and event.name in _HAND_OVER_EVENTS and facts["to"] == recipient
            applies = event.state in ("pending", "held") and waits_in == queue and not is_ended
            periods.set_active(("queue",), applies and not assignee, event)
            periods.set_active(("step",), applies and assignee == hand_over.actor, event)
            if is_ended:
                break
        for key, rights in (("queue", self.hand_overs), ("step", self.step_hand_overs)):
            rights.extend((right, period._replace(granted_by=hand_over.actor)) for period in periods[key,])

    def _get_step_exit_time(self, assignment: Event) -> datetime:
        later_events = self.events.filter(PROPOSAL_EVENT_FILTER, subject=assignment.subject, id__gt=assignment.id)
        for event in later_events.defer("body").order_by("id"):
            facts = event.parsed_facts
            is_reassigned = "waits_in" in facts and facts.get("assignee") != assignment.parsed_facts["assignee"]
            if event.state != "pending" or is_reassigned:
                return event.at
        return MAX_DATETIME

    def _get_active_intervals(self, username: str) -> list[Interval]:
        # An account created outside Sayso's commands has no `person.*` event, and counts as always active.
        return self.active_users.get((username,), [ALWAYS])

    def iter_access_rights(self) -> Iterator[tuple[AccessRight, Interval]]:
        yield from self.assignments
        assignments_by_username = defaultdict(list)
        for assignment in self.assignments:
            assignments_by_username[assignment[0].username].append(assignment)
        members_by_group = defaultdict(list)
        grants: dict[tuple[str, str], Grants] = defaultdict(list)  # By username and right.
        for (group, username), intervals in self.members.items():
            members_by_group[group].append((username, intervals))
        for (queue, right, through, holder), intervals in self.grants.items():
            for username, memberships in members_by_group[holder] if through == "group" else [(holder, intervals)]:
                for interval in _intersect_intervals(intervals, memberships, self._get_active_intervals(username)):
                    yield AccessRight(username, right, queue, through, holder if through == "group" else ""), interval
                    grants[username, right].append((queue, interval))
        # A delegate has a permission only while the delegating user does, and while eligible in the queue.
        for delegated, period in [*self.delegations.values(), *self.hand_overs]:
            active = self._get_active_intervals(delegated.username)
            own_grants = grants[delegated.username, "decide"], grants[delegated.username, "delegate"]
            for queue, source_interval in grants[delegated.source, "decide"]:
                if delegated.queue in ("", queue):
                    eligible = self._get_eligible_intervals(queue, *own_grants)
                    for interval in _intersect_intervals([period], [source_interval], eligible, active):
                        yield delegated._replace(queue=queue), interval
        for delegated, period in [*self.delegations.values(), *self.step_hand_overs]:
            own_grants = grants[delegated.username, "decide"], grants[delegated.username, "delegate"]
            for assigned, assigned_interval in assignments_by_username[delegated.source]:
                if delegated.proposal in ("", assigned.proposal):
                    eligible = self._get_eligible_intervals(assigned.queue, *own_grants)
                    active = self._get_active_intervals(delegated.username)
                    for interval in _intersect_intervals([period], [assigned_interval], eligible, active):
                        step_right = delegated._replace(queue=assigned.queue, proposal=assigned.proposal)
                        yield step_right, interval._replace(granted_by=period.granted_by)


def _iter_rows(selection: ExportSelection) -> Iterator[ExportRow]:
    events = Event.objects.filter(disable_index(Q(seq__lte=selection.cut_off.seq)))
    starts_at, ends_before = selection.starts_at or MIN_DATETIME, selection.ends_before or MAX_DATETIME
    rights = set(PermissionHistory(events).iter_access_rights())
    in_period = [pair for pair in rights if pair[1].starts_at < ends_before and pair[1].ends_at > starts_at]
    for row_number, (right, interval) in enumerate(sorted(in_period), 1):
        ends_at = None if interval.ends_at == MAX_DATETIME else selection.to_local_time(interval.ends_at)
        yield [row_number, *right, selection.to_local_time(interval.starts_at), ends_at, interval.granted_by]


_HEADER = "row person right queue through source proposal from to granted_by"
ACCESS_TABLE = ExportTable("access", _HEADER, _iter_rows, grouped_by="right")
