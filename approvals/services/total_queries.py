"""The queries that add up earlier proposals, ledger lines and total entries."""

from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

from django.db import models
from django.db.models import Case, Count, F, Func, Q, QuerySet, Sum, Value, When
from django.db.models.functions import Cast, Coalesce, Concat, Lower, StrIndex
from django.db.models.lookups import Exact, GreaterThan

from approvals.models import LIVE_FILTER, ExchangeRate, PaymentLine, Proposal, TotalEntry
from common.db.fields import MAGNITUDE_DECIMAL_PLACES
from common.db.statements import Param, PreparedQuery

SUM_SPLIT_FACTOR = 10**9  # Sums are taken in two halves, because SQLite's SUM overflows at 64 bits.

Source = Literal["proposals", "imports", "lines", "entries"]
_SOURCES_BY_SCOPE: dict[str | None, tuple[Source, ...]] = {
    None: ("proposals", "imports"),
    "counterparty": ("lines",),
    **dict.fromkeys(["requester", "agent", "run"], ("proposals",)),  # An imported payment has none of these.
}
_INTEGER = models.BigIntegerField()


class Subtotal(NamedTuple):
    unreadable_count: int
    amount: Decimal
    currency: str
    exchange_rate: ExchangeRate | None

    @classmethod
    def from_row(cls, row: tuple, currency: str, exchange_rate: ExchangeRate | None = None) -> "Subtotal":
        magnitude = int(row[1] or 0) * SUM_SPLIT_FACTOR + int(row[2] or 0)
        return cls(row[0], Decimal(magnitude).scaleb(-MAGNITUDE_DECIMAL_PLACES), currency, exchange_rate)


def get_sources(per: str | None) -> tuple[Source, ...]:
    return _SOURCES_BY_SCOPE.get(per, ("entries",))


def select_live_rows(source: Source) -> QuerySet:
    """Select the rows of `source` that count, with the aliases `counted`, `is_money` and `call`."""
    if source == "proposals":
        is_money = Q(match_key__isnull=False)
        return Proposal.objects.filter(LIVE_FILTER).alias(counted=F("magnitude"), is_money=is_money, call=F("id"))
    call = Coalesce("import_key", Cast("proposal_id", models.TextField()))
    if source == "entries":
        is_money = Q(magnitude=None)
        return TotalEntry.objects.filter(is_live=True).alias(counted=F("magnitude"), is_money=is_money, call=call)
    lines = PaymentLine.objects.filter(is_live=True, **{"import_key__isnull": False} if source == "imports" else {})
    return lines.alias(counted=Coalesce("counted_magnitude", "magnitude"), is_money=Q(is_payment=True), call=call)


def select_subtotals(rows: QuerySet, *group_columns: str) -> QuerySet:
    """Select the three sums that `Subtotal.from_row` reads, the currency, the exchange rate and `group_columns`."""
    unreadable, high, low = _build_summands()
    sums = {"unreadable": Count(unreadable), "high": Sum(high), "low": Sum(low)}
    columns = ("currency", "exchange_rate", *group_columns)
    return rows.values(*columns).annotate(**sums).values_list(*sums, *columns)


@lru_cache(maxsize=1024)
def prepare_count_query(source: Source, per: str | None, actions: tuple[str, ...] | None) -> PreparedQuery:
    template = "COUNT(DISTINCT %(expressions)s)" if source == "lines" else "COUNT(%(expressions)s)"
    count = Func(F("call"), template=template, output_field=_INTEGER)
    return PreparedQuery(lambda: _select_group(source, per, actions).values_list(count))


@lru_cache(maxsize=1024)
def prepare_single_currency_query(source: Source, per: str | None, actions: tuple[str, ...] | None) -> PreparedQuery:
    """Return a query for one row, which can be joined to others."""
    functions = zip(_build_summands(), ("COUNT", "SUM", "SUM"), strict=True)
    sums = [Func(summand, function=function, output_field=_INTEGER) for summand, function in functions]
    in_currency = Q(currency__in=[Param("currency"), ""])  # An unreadable currency could be this one.
    return PreparedQuery(lambda: _select_group(source, per, actions).filter(in_currency).values_list(*sums))


@lru_cache(maxsize=1024)
def prepare_subtotals_query(source: Source, per: str | None, actions: tuple[str, ...] | None) -> PreparedQuery:
    return PreparedQuery(lambda: select_subtotals(_select_group(source, per, actions)))


def _build_summands() -> tuple[Case, Func, Func]:
    high = f"%(expressions)s / {SUM_SPLIT_FACTOR}"
    return (
        Case(When(counted=None, is_money=True, then=F("counted_at"))),
        Func(F("counted"), template=f"({high})", output_field=_INTEGER),
        Func(F("counted"), template=f"(%(expressions)s - {high} * {SUM_SPLIT_FACTOR})", output_field=_INTEGER),
    )


def _select_group(source: Source, per: str | None, actions: tuple[str, ...] | None) -> QuerySet:
    """Select one group's rows in the period, other than the proposal's own. `actions` is None for all actions."""
    since, until = Param("since", models.DateTimeField), Param("until", models.DateTimeField)
    rows = select_live_rows(source).filter(counted_at__gt=since, counted_at__lt=until)
    own_id = Param("id", models.UUIDField)
    if source == "proposals":
        rows = rows.exclude(id=own_id).alias(unindexed_agent=_hide_from_planner("agent"))
    elif source != "imports":
        rows = rows.alias(owner=Coalesce("proposal_id", "proposal_id", output_field=models.UUIDField()))
        rows = rows.filter(Q(import_key__isnull=False) | ~Q(owner=own_id))
    if actions:
        is_indexed = source in ("proposals", "imports") and per != "run"
        rows = rows.alias(name=F("action") if is_indexed else _hide_from_planner("action")).filter(name__in=actions)
    return rows.filter(Q(key=Param("key")) if source == "entries" else _build_scope_filter(per))


def _build_scope_filter(per: str | None) -> Q:
    match per:
        case "counterparty":
            # Lines that were erased before the ledger existed have only the key of their spelling.
            same_account = Q(Exact(Param("account"), "")) | Q(
                Exact(_hide_from_planner("account_key"), Param("account"))
            )
            return (Q(counterparty=Param("counterparty")) & same_account) | Q(counterparty=Param("spelling_key"))
        case "run":
            return Q(run=Param("run"), unindexed_agent=Param("agent"))
        case "agent":
            return Q(unindexed_agent=Param("agent"))
        case "requester":
            delimited_key = Concat(Value(" "), "requester_key", Value(" "), output_field=models.TextField())
            return (
                Q(requester_id=Param("requester", models.BigIntegerField))
                | Q(Exact(Lower("requested_by"), Lower(Param("requested_by"))))
                | Q(GreaterThan(StrIndex(Param("requester_keys"), delimited_key), 0))
            )
    return Q()


def _hide_from_planner(column: str) -> Func:
    """Return `column` as an expression that no index serves, so that the planner can use only the selective one."""
    return Func(F(column), template="(%(expressions)s || '')", output_field=models.TextField())
