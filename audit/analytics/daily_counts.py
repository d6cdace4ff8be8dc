"""The daily counts that the insights page reads, aggregated during sealing."""

import re
from bisect import bisect_left
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal

from django.db import connection

from audit.event_types import PROPOSAL_CREATED, RESOLUTIONS, USER_DECISIONS, Trait, get_event_names
from audit.models import Event
from audit.payloads import EventFacts
from common.built_ins import CHANGE_ACTION
from common.text import strip_nul
from sayso.logformat import SealedEvent

# The upper bound of each bucket. A last bucket has none.
WAIT_BUCKET_SECONDS = (10, 60, 300, 900, 3600, 4 * 3600, 86400, 3 * 86400, 7 * 86400)
AMOUNT_BANDS = tuple(digit * 10**power for power in range(19) for digit in (1, 2, 5))
QUICK_DECISION_THRESHOLD = timedelta(seconds=5)
QUEUE_ARRIVAL_EVENTS = get_event_names(Trait.QUEUE_ARRIVAL)
DECISION_LABELS = {
    "approve": "approved",
    "edit": "edited",
    "reject": "rejected",
    "take_over": "taken_over",
    "answer": "answered",
}
_LIST_INDEX_PATTERN = re.compile(r"(?<=\.)\d+(?=\.|$)")  # All items of a list count as one field.


class DailyCountAggregator:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str, str, str]] = Counter()
        self.last_decided_at: dict[str, datetime | None] = {}

    def add_event(self, event: SealedEvent, facts: EventFacts) -> None:
        if event.decision in RESOLUTIONS or event.action == CHANGE_ACTION:
            return
        if event.name == PROPOSAL_CREATED:
            self._increment(event, "proposed", event.action, event.decision or "review")
        for flag in facts.new_flags:
            self._increment(event, "flag", flag, "raised")
        is_next_step = event.decision and facts.waits_in != facts.queue
        if facts.waits_in and (event.name in QUEUE_ARRIVAL_EVENTS or is_next_step):
            self._increment(event, "queue", facts.waits_in, "arrived")
        if event.decision == "expire":
            self._increment(event, "verdict", event.action, "expired")
            self._increment(event, "queue", facts.queue, "expired")
        elif event.decision in USER_DECISIONS:
            self._add_decision(event, facts)

    def _add_decision(self, event: SealedEvent, facts: EventFacts) -> None:
        if event.decision != "approve":  # Even if not final: an edit is an objection though the review may never end.
            self._increment_band(event, facts, "objected")
        if event.decision == "revoke":
            return
        self._increment(event, "queue", facts.queue, "decided")
        is_quick = self._is_quick(event, facts)
        if event.decision != "answer":
            label = "other" if event.decision != "approve" else "quick" if is_quick else "considered"
            self._increment(event, "reviewer", event.actor, label)
        for path in {_LIST_INDEX_PATTERN.sub("*", path) for path in facts.changed or ()}:
            self._increment(event, "field", event.action, path)
        if facts.final:  # One result per proposal, however many users voted on it.
            result = "edited" if event.decision == "approve" and facts.edited else DECISION_LABELS[event.decision]
            self._increment(event, "verdict", event.action, result)
            for flag in facts.flags:
                self._increment(event, "flag", flag, "rejected" if result == "rejected" else "accepted")
            self._increment(event, "wait", event.action, str(bisect_left(WAIT_BUCKET_SECONDS, facts.waited or 0)))
            if result == "approved" and not is_quick:  # A quick approval is no evidence of a sound proposal.
                self._increment_band(event, facts, "clean")

    def _increment_band(self, event: SealedEvent, facts: EventFacts, label: str) -> None:
        # By the proposed amount, since that is what a looser rule would have allowed.
        if amount := facts.proposed_amount or event.amount:
            band = AMOUNT_BANDS[bisect_left(AMOUNT_BANDS, abs(Decimal(amount)), hi=len(AMOUNT_BANDS) - 1)]
            self._increment(event, "band", event.action, f"{event.currency} {band} {label}")
        else:
            self._increment(event, "band", event.action, f"- 0 {label}")

    def _is_quick(self, event: SealedEvent, facts: EventFacts) -> bool:
        """Return whether `event` came within seconds of the proposal's arrival or of its actor's previous decision."""
        decided_at = datetime.fromisoformat(event.at)
        if event.actor not in self.last_decided_at:
            period = (decided_at - QUICK_DECISION_THRESHOLD, decided_at)
            recent = Event.objects.filter(seq__isnull=False, actor=event.actor, at__range=period)
            times = recent.exclude(decision__in=["", *RESOLUTIONS]).order_by("-at").values_list("at", flat=True)
            self.last_decided_at[event.actor] = times.first()
        previous_at, self.last_decided_at[event.actor] = self.last_decided_at[event.actor], decided_at
        is_immediate = facts.waited is not None and facts.waited < QUICK_DECISION_THRESHOLD.total_seconds()
        return is_immediate or (previous_at is not None and abs(decided_at - previous_at) < QUICK_DECISION_THRESHOLD)

    def _increment(self, event: SealedEvent, measure: str, about: str | None, label: str) -> None:
        # An agent chooses its field names, and PostgreSQL rejects NUL and long index entries.
        self.counts[event.at[:10], measure, about or "", strip_nul(label[:200])] += 1

    def save(self) -> None:
        with connection.cursor() as cursor:
            cursor.executemany(
                """INSERT INTO audit_dailycount (day, measure, about, label, count) VALUES (%s, %s, %s, %s, %s)
                ON CONFLICT (day, measure, about, label)
                DO UPDATE SET count = audit_dailycount.count + excluded.count""",
                [(*key, count) for key, count in self.counts.items()],
            )
