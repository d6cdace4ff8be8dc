"""Report how much of each budget is spent: before one proposal, or in the current period."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Count, F, Max, QuerySet, TextField, Value
from django.db.models.functions import Cast, Coalesce
from django.utils import timezone

from approvals.counterparties.queries import MAX_DATETIME
from approvals.models import CostCentre, Proposal
from approvals.policy.aggregates import list_cost_centre_conditions, measure_group
from approvals.policy.groups import ARGUMENT_PREFIX, COST_CENTRE_SCOPE
from approvals.policy.periods import get_period_bounds
from approvals.policy.schema import Action, Budget, Policy
from approvals.policy.values import EvaluationError
from approvals.services import routing, total_queries
from approvals.services.exchange_rates import SpendingConverter, Total, get_proposal_rates
from approvals.services.total_entries import compute_entry_key
from approvals.services.total_queries import Subtotal
from audit.masking.mask import PLACEHOLDER, Mask
from common.db.statements import fetch_joined_rows

MAX_GROUPS = 50  # Listed for one budget with `per`, or on one card.

# The column that identifies a group, and the one that names it.
_GROUP_COLUMNS: dict[str | None, tuple[Any, Any]] = {
    None: (F("action"), Value("")),
    "counterparty": (F("counterparty_id"), F("counterparty__name")),
    "agent": (F("agent_id"), F("agent_id")),
    "run": (F("run"), F("run")),
    "requester": (
        Coalesce(Cast("requester_id", TextField()), "requester_key"),
        Coalesce("requester__username", "requested_by", output_field=TextField()),
    ),
}


@dataclass(frozen=True)
class BudgetUsage:
    """One limit of a budget, for one group."""

    budget: Budget
    cost_centre: str  # Its code, or "" for an action's budget.
    action: str
    label: str  # The cost centre's name, or the group's value if the budget has `per`.
    currency: str  # Empty for a limit on the number of proposals.
    limit: Decimal
    spent: Total
    own: Decimal = Decimal(0)

    @property
    def remaining(self) -> Decimal:
        return self.limit - self.spent.amount - self.own


@dataclass
class _GroupSpending:
    label: str = ""
    count: int = 0
    subtotals: list[Subtotal] = field(default_factory=list)


def list_proposal_usages(proposal: Proposal, policy: Policy) -> list[BudgetUsage]:
    """Return the budgets of `policy` that cover `proposal`, with what preceded it. Exceeded ones come first."""
    action = policy.get_action(proposal.action)
    if not (action.budget or action.cost_centre) or proposal.erased_at or not proposal.is_live:
        return []
    history = routing.build_history_aggregates(proposal, action)
    facts, totals = history.facts, history.build_totals(policy)
    facts.rates = get_proposal_rates(proposal, policy)
    queries = totals.build_queries(proposal.counted_at, by_currency=True)
    totals.set_totals(dict(zip(queries, fetch_joined_rows(list(queries.values())), strict=True)))
    limits = [
        (budget, code, condition, group)
        for group, (code, budget) in facts.cost_centre_budgets.items()
        for condition in list_cost_centre_conditions(budget)
    ]
    if budget := action.budget:
        limits += [(budget, "", limit, group) for group in facts.get_shares(budget.per) for limit in budget.conditions]
    usages = []
    for budget, code, condition, group in limits:
        with suppress(EvaluationError):  # The proposal's reasons say why.
            window, _prior, own, limit = measure_group(condition, facts, group)
            label = "" if code else totals.get_group_label(condition.per, group)
            usages.append(
                BudgetUsage(budget, code, action.name, label, window.currency, limit, totals.totals[window], own)
            )
    return sorted(usages, key=lambda usage: usage.remaining >= 0)[:MAX_GROUPS]


class BudgetReport:
    """Every budget in its current period. The number of queries depends on the periods, not on the cost centres."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.now = policy, timezone.now()
        self.cost_centres = list(CostCentre.objects.order_by("code"))
        self._converters: dict[timedelta | str, SpendingConverter] = {}
        self._cost_centre_spending: dict[timedelta | str, dict[str, _GroupSpending]] = {}

    def iter_cost_centre_usages(self) -> Iterator[BudgetUsage]:
        for cost_centre in self.cost_centres:
            if cost_centre.budget:
                budget = Budget.model_validate(cost_centre.budget)
                key = compute_entry_key(COST_CENTRE_SCOPE, cost_centre.key)
                spending = self._get_cost_centre_spending(budget.within).get(key, _GroupSpending())
                for limit in self._iter_limits(budget, spending):
                    yield BudgetUsage(budget, cost_centre.code, "", cost_centre.name, *limit)

    def sum_unassigned_spending(self, period: str) -> dict[str, Decimal]:
        """Return, by currency, what was spent in the calendar `period` with a missing or unknown cost centre."""
        known_keys = {compute_entry_key(COST_CENTRE_SCOPE, cost_centre.key) for cost_centre in self.cost_centres}
        amounts: dict[str, Decimal] = defaultdict(Decimal)
        for key, spending in self._get_cost_centre_spending(period).items():
            for subtotal in spending.subtotals if key not in known_keys else ():
                amounts[subtotal.currency] += subtotal.amount
        return {currency: amount for currency, amount in sorted(amounts.items()) if amount}

    def iter_action_usages(self) -> Iterator[BudgetUsage]:
        for action in sorted(self.policy.actions, key=lambda action: action.name):
            if budget := action.budget:
                groups = self._load_spending(budget.per, budget.within, action=action.name)
                usages = [
                    BudgetUsage(budget, "", action.name, _mask_label(action, budget.per, spending.label), *limit)
                    for spending in groups.values() or [_GroupSpending()]
                    for limit in self._iter_limits(budget, spending)
                ]
                yield from sorted(usages, key=lambda usage: usage.remaining / (usage.limit or 1))[:MAX_GROUPS]

    def _iter_limits(self, budget: Budget, spending: _GroupSpending) -> Iterator[tuple[str, Decimal, Total]]:
        figures = budget.model_extra or {}
        for currency, limit in figures.items():
            total = self._converters[budget.within].add_subtotals(spending.subtotals, currency)
            total.unconverted = {code: amount for code, amount in total.unconverted.items() if code not in figures}
            yield currency, limit, total
        if budget.count:
            yield "", Decimal(budget.count), Total(Decimal(spending.count))

    def _get_cost_centre_spending(self, within: timedelta | str) -> dict[str, _GroupSpending]:
        if within not in self._cost_centre_spending:
            self._cost_centre_spending[within] = self._load_spending(COST_CENTRE_SCOPE, within)
        return self._cost_centre_spending[within]

    def _load_spending(self, per: str | None, within: timedelta | str, **filters: str) -> dict[str, _GroupSpending]:
        since, until = get_period_bounds(within, self.now, MAX_DATETIME)
        self._converters.setdefault(within, SpendingConverter(self.policy, self.policy.get_rates(self.now), since))
        groups: dict[str, _GroupSpending] = defaultdict(_GroupSpending)
        key_column, label_column = _GROUP_COLUMNS.get(per, (F("key"), F("label")))
        for source in total_queries.get_sources(per):
            rows = _select_period(source, per, since, until).filter(**filters).annotate(group=key_column)
            summaries = rows.values_list("group").annotate(name=Max(label_column), count=Count("call", distinct=True))
            for key, label, count in summaries:
                groups[key].label, groups[key].count = label or "", groups[key].count + count
            for row in total_queries.select_subtotals(rows, "group"):
                groups[row[5]].subtotals.append(Subtotal.from_row(row, *row[3:5]))
        # Calls without a value are in no group of an action's budget.
        missing_keys = () if per == COST_CENTRE_SCOPE else (None, "", compute_entry_key(per or "", ""))
        return {key: spending for key, spending in groups.items() if key not in missing_keys}


def _select_period(source: total_queries.Source, per: str | None, since: datetime, until: datetime) -> QuerySet:
    rows = total_queries.select_live_rows(source).filter(counted_at__gt=since, counted_at__lt=until)
    return rows.filter(scope=per) if source == "entries" else rows


def _mask_label(action: Action, per: str | None, label: str) -> str:
    """Mask `label` under the current policy, which may mark more as sensitive than the one that stored it."""
    mask = Mask(action.sensitive, [])
    paths = action.counterparty if per == "counterparty" else [(per or "").removeprefix(ARGUMENT_PREFIX)]
    return PLACEHOLDER if label and any(map(mask.is_sensitive_path, paths)) else mask.mask_text(label)
