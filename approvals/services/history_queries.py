"""The prepared queries on earlier proposals that `history` joins into one statement."""

from decimal import Decimal
from functools import lru_cache

from django.db import models
from django.db.models import Case, Exists, F, Func, OuterRef, Q, QuerySet, Value, When
from django.db.models.functions import Concat, Lower, StrIndex
from django.db.models.lookups import Exact, GreaterThan

from approvals.counterparties.queries import UNFLAGGED_EXECUTION_FILTER
from approvals.models import LIVE_FILTER, OPEN_STATES, Proposal, RejectionKey, State, UnknownOutcomeKey
from approvals.policy.facts import AggregateWindow
from common.db.fields import MAGNITUDE_DECIMAL_PLACES
from common.db.statements import Param, PreparedQuery

SUM_SPLIT_FACTOR = 10**9  # Sums are taken in two halves, because SQLite's SUM overflows at 64 bits.
MAX_REPEAT_KEYS = 5  # The length of `MatchKeys.repeat_keys` for a payment with a reference and a counterparty.

_ID_PARAM, _NOW_PARAM = Param("id", models.UUIDField), Param("now", models.DateTimeField)
_SINCE_PARAM, _UNTIL_PARAM = Param("since", models.DateTimeField), Param("until", models.DateTimeField)


def _select_proposals() -> QuerySet:
    """Select all proposals, with aliases that no index serves, so that the planner can use only the selective one."""
    aliases = {
        f"unindexed_{column}": Func(F(column), template="(%(expressions)s || '')", output_field=models.TextField())
        for column in ("action", "agent", "state")
    }
    return Proposal.objects.alias(**aliases)


def _select_earlier_proposals() -> QuerySet:
    return _select_proposals().filter(counted_at__gt=_SINCE_PARAM, counted_at__lt=_UNTIL_PARAM).exclude(id=_ID_PARAM)


def _select_same_arguments() -> QuerySet:
    is_match = Q(match_key=Param("match_key"))
    return _select_earlier_proposals().filter(LIVE_FILTER, is_match).order_by("-counted_at").values_list("id")


def _select_latest_rejection() -> QuerySet:
    similarity_keys = [Param("first_similarity_key"), Param("last_similarity_key")]
    is_similar = Q(key__in=similarity_keys, at__gt=_SINCE_PARAM) & ~Q(proposal_id=_ID_PARAM)
    is_identical = Q(key=Param("run_rejection_key"))
    is_match = is_similar | is_identical | Q(key=Param("run_edit_key"))
    matching = RejectionKey.objects.filter(is_match, at__lt=_UNTIL_PARAM)
    return matching.order_by(Case(When(is_identical, then=0), default=1), "-at").values_list("proposal_id", "key")[:1]


def _select_run_compensation() -> QuerySet:
    compensations = _select_proposals().filter(run=Param("run"), agent_id=Param("agent"), compensates__isnull=False)
    is_run_rollback = Exists(Proposal.objects.filter(id=OuterRef("compensates"), undoes_run=True))
    return compensations.filter(unindexed_state__in=OPEN_STATES).filter(is_run_rollback).values_list("revision")[:1]


def _select_erased_duplicate() -> QuerySet:
    """Match by the first arguments, since an erased proposal cannot be reindexed when the policy changes."""
    is_match = Q(first_key=Param("content_key"), erased_at__isnull=False)
    return _select_earlier_proposals().filter(LIVE_FILTER, is_match).values_list("id")[:1]


def _select_unknown_outcome() -> QuerySet:
    keys = [Param(f"repeat_key_{index}") for index in range(MAX_REPEAT_KEYS)]
    is_compatible = Q(reference__in=["", Param("reference_key")]) | Q(Exact(Param("reference_key"), ""))
    is_current = Q(expires_at=None) | Q(expires_at__gt=_NOW_PARAM) | Q(proposal__state=State.UNKNOWN)
    is_earlier = Q(proposal__counted_at__lt=_UNTIL_PARAM)
    matching = UnknownOutcomeKey.objects.filter(is_compatible, is_current, is_earlier, key__in=keys)
    return matching.exclude(proposal_id=_ID_PARAM).order_by("-proposal__counted_at").values_list("proposal_id")[:1]


def _select_overdue_executions() -> QuerySet[Proposal]:
    """Select the action's proposals whose receipt is overdue, but which no job has marked `unknown` yet."""
    is_overdue = Q(wake_at__lte=_NOW_PARAM, unindexed_state=State.EXECUTING, unindexed_action=Param("action"))
    return _select_proposals().filter(is_overdue).exclude(id=_ID_PARAM)


LATEST_REJECTION_QUERY = PreparedQuery(_select_latest_rejection)
SAME_ARGUMENTS_QUERY = PreparedQuery(lambda: _select_same_arguments()[:1])
UNFLAGGED_EXECUTION_QUERY = PreparedQuery(lambda: _select_same_arguments().filter(UNFLAGGED_EXECUTION_FILTER)[:1])
RUN_COMPENSATION_QUERY = PreparedQuery(_select_run_compensation)
ERASED_DUPLICATE_QUERY = PreparedQuery(_select_erased_duplicate)
UNKNOWN_OUTCOME_QUERY = PreparedQuery(_select_unknown_outcome)
OVERDUE_EXECUTIONS_QUERY = PreparedQuery(_select_overdue_executions)
ANY_OVERDUE_EXECUTION_QUERY = PreparedQuery(lambda: _select_overdue_executions().values_list("revision")[:1])


@lru_cache(maxsize=1024)
def prepare_aggregate_query(field: str, per: str | None, actions: tuple[str, ...]) -> PreparedQuery:
    same_requester = Q(requester_id=Param("requester", models.BigIntegerField))
    same_requester |= Q(Exact(Lower("requested_by"), Lower(Param("requested_by"))))
    delimited_key = Concat(Value(" "), "requester_key", Value(" "), output_field=models.TextField())
    same_requester |= Q(GreaterThan(StrIndex(Param("requester_keys"), delimited_key), 0))
    in_scope = {
        "counterparty": Q(counterparty_key=Param("counterparty_key"), unindexed_action__in=actions),
        "run": Q(run=Param("run"), unindexed_agent=Param("agent"), unindexed_action__in=actions),
        "agent": Q(unindexed_agent=Param("agent"), action__in=actions),
        "requester": same_requester & Q(action__in=actions),
        None: Q(action__in=actions),
    }[per]
    columns = [Func(F("counted_at"), function="COUNT", output_field=models.BigIntegerField())]
    if field == "total":
        in_scope &= Q(currency__in=[Param("currency"), ""])  # An unreadable currency could be this one.
        unreadable = Case(When(magnitude=None, match_key__isnull=False, then=F("counted_at")))
        halves = (
            f"SUM(%(expressions)s / {SUM_SPLIT_FACTOR})",
            f"SUM(%(expressions)s - %(expressions)s / {SUM_SPLIT_FACTOR} * {SUM_SPLIT_FACTOR})",
        )
        columns = [
            Func(unreadable, function="COUNT", output_field=models.BigIntegerField()),
            *(Func(F("magnitude"), template=half, output_field=models.BigIntegerField()) for half in halves),
        ]
    return PreparedQuery(lambda: _select_earlier_proposals().filter(LIVE_FILTER, in_scope).values_list(*columns))


def parse_aggregate_row(window: AggregateWindow, row: tuple[int, ...]) -> Decimal:
    if window.field == "total":
        return Decimal(int(row[1] or 0) * SUM_SPLIT_FACTOR + int(row[2] or 0)).scaleb(-MAGNITUDE_DECIMAL_PLACES)
    return Decimal(row[0])
