"""Load the totals and counts that a proposal's rules and budgets compare."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from approvals import digests
from approvals.models import CostCentre, PaymentLine, Proposal, TotalEntry
from approvals.policy.aggregates import list_cost_centre_conditions, measure_group
from approvals.policy.facts import AggregateWindow, PolicyFacts
from approvals.policy.groups import ARGUMENT_PREFIX, COST_CENTRE_SCOPE, MISSING_GROUP
from approvals.policy.payments import compute_gross_amount
from approvals.policy.periods import get_period_bounds
from approvals.policy.schema import Action, Budget, Condition, Policy
from approvals.policy.values import EvaluationError
from approvals.services import total_entries, total_queries
from approvals.services.exchange_rates import SpendingConverter, Total
from approvals.services.total_queries import Source, Subtotal
from audit.masking.mask import Mask
from common.db.statements import BoundQuery, Param, PreparedQuery, fetch_joined_rows

ENTRY_LOCK_PREFIX_LENGTH = 2  # Keys share 256 locks, so that a long payment run cannot fill PostgreSQL's lock table.

_COST_CENTRE_QUERY = PreparedQuery(lambda: CostCentre.objects.filter(key=Param("key")).values_list("code", "budget"))
_ANY_BUDGET_QUERY = PreparedQuery(lambda: CostCentre.objects.filter(budget__isnull=False).values_list("code")[:1])


class ProposalTotals:
    """The groups to which a proposal adds, and their totals. The constructor sets `facts.shares`, without a query."""

    def __init__(
        self,
        proposal: Proposal,
        action: Action,
        facts: PolicyFacts,
        *,
        policy: Policy,
        lines: Sequence[PaymentLine],
        mask: Mask,
    ) -> None:
        self.proposal, self.action, self.facts, self.policy = proposal, action, facts, policy
        self.entries: dict[tuple[str | None, str], TotalEntry] = {}  # By scope and group.
        self.lines: dict[str, PaymentLine] = {}  # The first of each group of the scope `counterparty`.
        self.totals: dict[AggregateWindow, Total] = {}
        self._counting = policy.aggregate_conditions_by_action.get(action.name, [])
        self._bound_queries: dict[tuple[AggregateWindow, Source], BoundQuery] = {}
        for scope in total_entries.exclude_compensated_scopes(proposal, total_entries.get_entry_scopes(policy, action)):
            groups = total_entries.read_scope_groups(action, facts.arguments, scope)
            facts.shares[scope] = {value: compute_gross_amount(group.payments) for value, group in groups.items()}
            entries = total_entries.build_entries(action, facts.arguments, scope, groups, mask)
            self.entries |= {(scope, value): entry for value, entry in entries.items()}
        if action.counterparty:
            self._divide_among_counterparties(lines)

    def list_lock_names(self) -> set[str]:
        """Return the lock of each total or count that includes the proposal, so that its reader misses no proposal.

        A total per counterparty needs none: every line takes the lock of its counterparty, for the flags.
        """
        # The spellings of one requester have no value in common.
        groups = {"run": self.proposal.run, "agent": self.proposal.agent_id, "requester": "all", None: "all"}
        scopes = {(owner, condition.per) for owner, condition in self._counting}
        return {
            *(f"sum:{owner}:{per}:{groups[per]}" for owner, per in scopes if groups.get(per)),
            *(f"sum:{entry.key[:ENTRY_LOCK_PREFIX_LENGTH]}" for entry in self.entries.values()),
        }

    def build_queries(self, until: datetime, *, by_currency: bool = False) -> dict[Any, BoundQuery]:
        """Return the one-row queries, whose rows `set_totals` needs. `facts.rates` must be set.

        With `by_currency`, or with exchange rates, `set_totals` itself queries each total by currency and rate.
        """
        self._load_cost_centres()
        self._by_currency = by_currency or bool(self.policy.exchange_rates)
        for condition, group in self._iter_measured_groups():
            with suppress(EvaluationError):  # Evaluation reports it.
                window = measure_group(condition, self.facts, group).window
                for source in total_queries.get_sources(window.per):
                    self._bound_queries[window, source] = self._bind_query(window, source, until)
        return {key: query for key, query in self._bound_queries.items() if not self._has_subtotals(key[0])}

    def set_totals(self, rows: Mapping[Any, Any]) -> None:
        """Complete `facts`, given the row of each query of `build_queries`."""
        facts, subtotals = self.facts, dict[AggregateWindow, list[Subtotal]]()
        converters: dict[object, SpendingConverter] = {}
        for (window, source), (query, params) in self._bound_queries.items():
            since: Any = params["since"]
            converters.setdefault(window.within, SpendingConverter(self.policy, facts.rates, since))
            if self._has_subtotals(window):
                new = [Subtotal.from_row(row, *row[3:]) for row in query.fetch_rows(**params)]
            elif window.field == "total":
                new = [Subtotal.from_row(rows[window, source], window.currency)]
            else:
                new = [Subtotal(0, Decimal(rows[window, source][0]), "", None)]
            subtotals.setdefault(window, []).extend(new)
        for window, parts in subtotals.items():
            self.totals[window] = converters[window.within].add_subtotals(parts, window.currency)
        facts.prior_aggregates = {window: total.amount for window, total in self.totals.items()}
        facts.incomplete_windows = {window for window, total in self.totals.items() if total.is_incomplete}
        facts.unattributed_scopes = self._find_unattributed_scopes()

    def get_group_label(self, per: str | None, group: str) -> str:
        """Return the counterparty or the argument's value that `group` stands for, masked; or else ""."""
        if per == "counterparty":
            return self.lines[group].name
        return self.entries[per, group].label if (per, group) in self.entries else ""

    def _has_subtotals(self, window: AggregateWindow) -> bool:
        return self._by_currency and window.field == "total"

    def _divide_among_counterparties(self, lines: Sequence[PaymentLine]) -> None:
        shares = self.facts.shares["counterparty"] = {}
        for line in lines:
            group = f"{line.counterparty_id}:{self._get_account_key(line)}" if line.counterparty_id else MISSING_GROUP
            self.lines.setdefault(group, line)
            shares[group] = shares.get(group, Decimal(0)) + abs(line.amount or Decimal(0))

    def _get_account_key(self, line: PaymentLine) -> str:
        """Return the account key of `line` if the account is one of the action's `counterparty` paths, or else ""."""
        payment = self.facts.payments[line.index]
        return line.account_key or "" if payment.name != payment.counterparty else ""

    def _load_cost_centres(self) -> None:
        facts, groups = self.facts, list(self.facts.shares.get(COST_CENTRE_SCOPE, ()))
        if not groups:
            return
        lookups = [(_COST_CENTRE_QUERY, {"key": group.replace("\0", "\n")}) for group in groups]  # No key has either.
        any_budget, *rows = fetch_joined_rows([(_ANY_BUDGET_QUERY, {}), *lookups])
        for group, row in zip(groups, rows, strict=True):
            if row and row[1]:
                facts.cost_centre_budgets[group] = row[0], Budget.model_validate(row[1])
            elif any_budget and not row:
                facts.unknown_cost_centres.append(self.entries[COST_CENTRE_SCOPE, group].label)

    def _iter_measured_groups(self) -> Iterator[tuple[Condition, str]]:
        for condition in self.action.conditions:
            if condition.within:
                yield from ((condition, group) for group in self.facts.get_shares(condition.per))
        for group, (_code, budget) in self.facts.cost_centre_budgets.items():
            yield from ((condition, group) for condition in list_cost_centre_conditions(budget))

    def _bind_query(self, window: AggregateWindow, source: Source, until: datetime) -> BoundQuery:
        proposal = self.proposal
        since, until = get_period_bounds(window.within, proposal.counted_at, until)
        params: dict[str, object] = {
            "id": proposal.id,
            "since": since,
            "until": until,
            "currency": window.currency,
            "agent": proposal.agent_id,
            "run": proposal.run,
            "requester": proposal.requester_id,
            "requested_by": proposal.requested_by,
            "requester_keys": self.facts.requester_keys,
        }
        if source == "entries":
            params["key"] = self.entries[window.per, window.group].key
        elif source == "lines":
            line = self.lines[window.group]
            params["counterparty"], params["account"] = line.counterparty_id, self._get_account_key(line)
            params["spelling_key"] = digests.compute_counterparty_key(self.facts.payments[line.index].counterparty)
        if window.field == "count":
            prepare = total_queries.prepare_count_query
        elif self._by_currency:
            prepare = total_queries.prepare_subtotals_query
        else:
            prepare = total_queries.prepare_single_currency_query
        actions = None if window.per == COST_CENTRE_SCOPE else tuple(sorted({self.action.name, *window.across}))
        return prepare(source, window.per, actions), params

    def _find_unattributed_scopes(self) -> list[str]:
        """Return the scopes of the totals that include this payment but cannot find it, since it lacks their value.

        The action's own conditions on an argument are indeterminate instead, so that `is set` can guard them.
        """
        scopes = {
            per
            for owner, condition in self._counting
            if self.action.amount and condition.field == "total" and (per := condition.per)
            if not (per.startswith(ARGUMENT_PREFIX) and owner == self.action.name)
        }
        return sorted(scope for scope in scopes if MISSING_GROUP in self.facts.shares.get(scope, ()))
