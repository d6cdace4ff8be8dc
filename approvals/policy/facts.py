"""The inputs of policy evaluation."""

from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple, Self

from approvals.models import Flag
from approvals.policy.groups import MISSING_GROUP
from approvals.policy.payments import Payment, add_amounts, compute_gross_amount, read_payments
from approvals.policy.rates import NO_RATES, RateTable
from approvals.policy.schema import Action, Budget
from approvals.policy.values import EvaluationError


class AggregateWindow(NamedTuple):
    """The proposals that a `total` or `count` condition adds up."""

    field: str
    within: timedelta | str
    per: str | None
    across: tuple[str, ...]
    group: str
    currency: str  # That in which a total is expressed. Empty for a count.


@dataclass(slots=True)
class PolicyFacts:
    arguments: dict[str, Any]
    agent: str = ""
    run: str | None = None
    requested_by: tuple[str, ...] = ()  # Each name of the requester: as sent, and those of the identified user.
    possible_requester_names: tuple[str, ...] = ()  # Every name of each user that the requester may be.
    requester_keys: str = ""  # The values of `Proposal.requester_key` that count as this requester, space-delimited.
    confidence: Decimal | None = None
    attachment_count: int = 0
    is_working_day: bool | None = None  # None unless a condition of the action reads it.
    asked_review: bool = False
    required_review_before: bool = False
    earlier_step_names: tuple[str, ...] = ()  # The policy's steps at its last evaluation.
    was_split: bool = False  # Its last evaluation flagged it as a split.
    rates: RateTable = NO_RATES

    # Read from the arguments.
    payments: tuple[Payment, ...] = ()
    amount: Decimal | None = None
    routed_amount: Decimal | None = None  # Replaces the amount in `amount` conditions, to route the sum of a split.
    currency: str = ""
    amount_error: EvaluationError | None = None
    counterparty: tuple[str, ...] = ()  # Empty unless every part is set.
    reference: str = ""
    has_line_references: bool = False  # Each line of a payment run has a reference of its own.
    name_paths: tuple[str, ...] = ()  # The arguments that hold the counterparty and the reference.
    shares: dict[str, dict[str, Decimal]] = field(default_factory=dict)  # By scope, if it divides the amount.

    # Read from earlier proposals.
    flags: tuple[Flag, ...] = ()
    has_blocked_counterparty: bool = False
    prior_aggregates: dict[AggregateWindow, Decimal] = field(default_factory=dict)  # Excludes this proposal; absent: 0.
    incomplete_windows: set[AggregateWindow] = field(default_factory=set)  # Totals that omit an unreadable amount.
    unattributed_scopes: list[str] = field(default_factory=list)  # Of totals that include the call but cannot find it.
    cost_centre_budgets: dict[str, tuple[str, Budget]] = field(default_factory=dict)  # Code and budget, by group.
    unknown_cost_centres: list[str] = field(default_factory=list)  # "" is a missing one. Only if some have budgets.

    @classmethod
    def from_arguments(cls, action: Action, arguments: dict[str, Any], **fields: Any) -> Self:
        payments = read_payments(action, arguments)
        facts = cls(arguments, name_paths=(*action.counterparty, action.reference or ""), payments=payments, **fields)
        facts.amount, facts.currency, facts.amount_error = add_amounts(payments)
        if all(payment.name for payment in payments):
            facts.counterparty = _join_counterparties(payments)
        facts.reference = " ".join(sorted({payment.reference for payment in payments} - {""}))
        facts.has_line_references = "*" in (action.reference or "")
        return facts

    @property
    def gross_amount(self) -> Decimal:
        """Return the size of a readable amount, which limits compare. A run's credits do not offset its payments."""
        return compute_gross_amount(self.payments) if len(self.payments) > 1 else abs(self.amount or Decimal(0))

    def get_shares(self, per: str | None) -> dict[str, Decimal]:
        """Return what the proposal adds to each group of the scope `per`. MISSING_GROUP has what is in no group."""
        if per in self.shares:
            return self.shares[per]
        values = {"counterparty": self.counterparty, "requester": self.requested_by, "run": self.run}
        has_value = per in (None, "agent") or values.get(per or "")
        return {"own" if has_value else MISSING_GROUP: self.gross_amount}


def get_counterparty_parts(action: Action, arguments: dict[str, Any]) -> tuple[str, ...]:
    """Return the value at each counterparty path, or "" if there is none; for each counterparty of a payment run."""
    return _join_counterparties(read_payments(action, arguments)) if action.counterparty else ()


def _join_counterparties(payments: tuple[Payment, ...]) -> tuple[str, ...]:
    return tuple(part for parts in dict.fromkeys(payment.counterparty for payment in payments) for part in parts)
