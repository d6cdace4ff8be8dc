"""The prepared queries on earlier ledger lines. Each is served by one index."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache

from django.db import models
from django.db.models import Q, QuerySet, Sum
from django.db.models.functions import Cast, Coalesce

from approvals.models import AccountSource, KnownAccount, PaymentLine, RejectionKey, State
from common.db.statements import Param, PreparedQuery

MAX_CANDIDATES = 50
MAX_DATETIME = datetime(9000, 1, 1, tzinfo=UTC)

_EXECUTED_STATES = (State.EXECUTING, State.UNKNOWN, State.TAKEN_OVER, State.SUCCEEDED)
UNFLAGGED_EXECUTION_FILTER = (Q(state__in=_EXECUTED_STATES) | Q(reported_done=True)) & ~Q(flags__contains='duplicate"')

_ID_PARAM = Param("proposal", models.UUIDField)
_MAGNITUDE_PARAM = Param("magnitude", models.BigIntegerField)
_IS_OTHER_PROPOSAL = Q(proposal=None) | ~Q(owner=_ID_PARAM)
PAID_FILTER = Q(proposal=None) | Q(proposal__state__in=[State.SUCCEEDED, State.TAKEN_OVER])
_IS_IN_WINDOW = Q(counted_at__gt=Param("since", models.DateTimeField))
_SAME_COUNTERPARTY = Q(counterparty=Param("counterparty"))
_SAME_SIGN = Q(is_credit=Param("is_credit", models.BooleanField))


def _hide_from_planner(column: str, field: models.Field) -> Coalesce:
    """Return `column` as an expression that no index serves, so that the planner can use only the selective one."""
    return Coalesce(column, column, output_field=field)


def _select_live_lines() -> QuerySet:
    lines = PaymentLine.objects.alias(
        owner=_hide_from_planner("proposal_id", models.UUIDField()),
        unindexed_counterparty=_hide_from_planner("counterparty_id", models.TextField()),
        unindexed_magnitude=_hide_from_planner("magnitude", models.BigIntegerField()),
        unindexed_time=_hide_from_planner("counted_at", models.DateTimeField()),
    )
    return lines.filter(_IS_OTHER_PROPOSAL, is_live=True, unindexed_time__lt=Param("until", models.DateTimeField))


def _select_payments() -> QuerySet:
    return _select_live_lines().filter(is_payment=True)


def _select_same_reference() -> QuerySet:
    same_amount = Q(unindexed_magnitude=_MAGNITUDE_PARAM, currency=Param("currency"))
    is_related = Q(unindexed_counterparty__in=[Param("counterparty"), Param("spelling_key")]) | same_amount
    keys = [Param("lookup_key"), Param("action_reference_key")]  # A line erased by 0.1.0 has only the second.
    return _select_payments().filter(is_related, lookup_key__in=keys)


def _select_same_amount() -> QuerySet:
    return _select_payments().filter(_SAME_COUNTERPARTY, _SAME_SIGN, magnitude=_MAGNITUDE_PARAM)


def _select_other_account_payment() -> QuerySet:
    """Select a payment by which a counterparty with no known account is known, or is about to get another."""
    has_other_account = Q(account_key__isnull=False) & ~Q(account_key=Param("account"))
    is_same = _SAME_COUNTERPARTY | Q(counterparty=Param("spelling_key"))  # For lines that 0.1.0 erased.
    return _select_payments().filter(is_same, has_other_account | (Q(account_key=None) & PAID_FILTER))


def _select_accounts() -> QuerySet:
    """Select known accounts, except those that the proposal itself made known: its claim must not rest on them."""
    return KnownAccount.objects.filter(Q(proposal=None) | ~Q(proposal=_ID_PARAM))


def _select_window() -> QuerySet:
    return _select_payments().filter(_SAME_COUNTERPARTY, _SAME_SIGN, _IS_IN_WINDOW)


@cache
def prepare_recent_payments(limit: int) -> PreparedQuery:
    columns = "currency", "magnitude", "run_magnitude"
    return PreparedQuery(lambda: _select_window().order_by("-counted_at").values_list(*columns)[:limit])


def _select_unreviewed_totals() -> QuerySet:
    # SQLite's integer SUM can overflow. A float is exact below 900,000 million, and these sums only choose a route.
    total = Sum(Cast("magnitude", models.FloatField()))
    return _select_window().filter(is_unreviewed=True).values_list("currency").annotate(total=total)


def _prepare_probe(select: Callable[[], QuerySet], *columns: str) -> PreparedQuery:
    return PreparedQuery(lambda: select().values_list(*columns)[:1])


def _prepare_candidates(select: Callable[[], QuerySet]) -> tuple[PreparedQuery, PreparedQuery]:
    """Return a probe for any row of `select`, which can be joined to others, and the query for its latest rows."""
    return _prepare_probe(select, "index"), PreparedQuery(lambda: select().order_by("-counted_at")[:MAX_CANDIDATES])


ANY_SAME_REFERENCE, SAME_REFERENCE = _prepare_candidates(_select_same_reference)
ANY_SAME_AMOUNT, SAME_AMOUNT = _prepare_candidates(_select_same_amount)
PAID_PAYEE = _prepare_probe(lambda: _select_live_lines().filter(PAID_FILTER, payee_key=Param("payee_key")), "index")
PAID_COUNTERPARTY = _prepare_probe(lambda: _select_payments().filter(PAID_FILTER, _SAME_COUNTERPARTY), "index")
OWN_ACCOUNT = _prepare_probe(lambda: _select_accounts().filter(_SAME_COUNTERPARTY, key=Param("account")), "source")
ANY_ACCOUNT = _prepare_probe(lambda: _select_accounts().filter(_SAME_COUNTERPARTY), "source")
OTHER_ACCOUNT_PAYMENT = _prepare_probe(_select_other_account_payment, "index", "proposal_id")
# An entered account still counts once it is withdrawn: a withdrawal must not remove another counterparty's flag.
_IS_HELD = ~Q(source=AccountSource.WITHDRAWN) | Q(proposal=None)
OTHER_ACCOUNT_HOLDER = _prepare_probe(
    lambda: _select_accounts().filter(~_SAME_COUNTERPARTY, _IS_HELD, key=Param("account")), "counterparty_id"
)
OTHER_ACCOUNT_PAYEE = _prepare_probe(
    lambda: _select_payments().filter(
        ~Q(unindexed_counterparty=Param("counterparty")), account_key=Param("account"), name_key__isnull=False
    ),
    "counterparty_id",
)
LATEST_REJECTION = _prepare_probe(
    lambda: RejectionKey.objects.filter(key=Param("key"), at__lt=Param("until", models.DateTimeField)).order_by("-at"),
    "proposal_id",
)
UNREVIEWED_TOTALS = PreparedQuery(_select_unreviewed_totals)
