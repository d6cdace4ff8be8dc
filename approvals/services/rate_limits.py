"""Limit the number of undecided proposals per agent, and the request rate per caller."""

import math
import threading
import time
from dataclasses import dataclass

from django.conf import settings
from django.db.models import Count, Q
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from agents.models import Agent
from approvals.models import UNDECIDED_STATES, Proposal
from common.exceptions import TooManyRequestsError

RECOUNT_SECONDS = 5
CAPACITY_DIVISOR = 100  # Each process admits this fraction of the remaining capacity before it recounts.
BURST_SECONDS = 5


@dataclass
class _Allowance:
    admissions: int
    is_full: bool
    expires_at: float


_allowances: dict[tuple[str, int], _Allowance] = {}
_buckets: dict[tuple[str, object], tuple[float, float]] = {}
_lock = threading.Lock()


def require_waiting_capacity(*, agent: Agent) -> None:
    """Raise if `agent` has SAYSO_MAX_WAITING_PER_AGENT undecided proposals. Recounts are rare far below the limit."""
    limit = settings.SAYSO_MAX_WAITING_PER_AGENT
    with _lock:
        allowance = _allowances.get((agent.name, limit))
        if allowance and time.monotonic() >= allowance.expires_at:
            allowance = None
        if allowance and allowance.admissions:
            allowance.admissions -= 1
            return
    if not (allowance and allowance.is_full):
        capacity = limit - _count_waiting_proposals(agent)
        allowance = _Allowance(max(capacity, 0) // CAPACITY_DIVISOR, capacity <= 0, time.monotonic() + RECOUNT_SECONDS)
        _allowances[agent.name, limit] = allowance
    if allowance.is_full:
        raise TooManyRequestsError(
            f"The agent “{agent.name}” has reached the limit of {limit:,} pending or held proposals. "
            "The proposal was not stored. Cancel some, or retry after they are decided.",
            code="too_many_waiting",
            retry_after=RECOUNT_SECONDS,
        )


def _count_waiting_proposals(agent: Agent) -> int:
    # With the agent in WHERE, the planner may scan its whole history instead of the open proposals.
    waiting = Proposal.objects.filter(state__in=UNDECIDED_STATES)
    return waiting.aggregate(count=Count("state", filter=Q(agent=agent)))["count"]


class CallerRateThrottle(BaseThrottle):
    """A token bucket for each agent or user, kept in process memory so that refusing a request costs no query."""

    def allow_request(self, request: Request, view: object) -> bool:
        if (caller := request.user) is None:
            return True
        rate, name = settings.SAYSO_MAX_REQUESTS_PER_SECOND, (type(caller).__name__, caller.pk)
        with _lock:
            now = time.monotonic()
            tokens, filled_at = _buckets.get(name, (math.inf, now))
            tokens = min(tokens + (now - filled_at) * rate, rate * BURST_SECONDS)
            _buckets[name] = (tokens - 1 if tokens >= 1 else tokens, now)
        if tokens < 1:
            detail = f"“{caller}” exceeded the limit of {rate:,} requests per second."
            raise TooManyRequestsError(detail, code="too_many_requests", retry_after=1)
        return True
