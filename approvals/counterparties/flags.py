"""Raise the flags that a proposal's lines get from the ledger and from each other."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from approvals import digests
from approvals.counterparties import accounts, duplicates, queries, rejections, splits
from approvals.counterparties.run_lines import EarlierRunLines
from approvals.models import AccountSource, Flag, PaymentLine, Proposal
from approvals.policy.facts import PolicyFacts
from approvals.policy.payments import Payment
from approvals.policy.schema import Action, Policy
from common.db.statements import PreparedQuery, fetch_joined_rows

LOCK_COUNT = 1024  # Keys share locks, so that a long payment run cannot fill PostgreSQL's lock table.

ProbeRows = dict[PreparedQuery, Any]


def list_lock_names(lines: Sequence[PaymentLine]) -> set[str]:
    """Return locks of which any two proposals that could flag each other share one."""
    keys = {key for line in lines for key in (line.counterparty_id, line.lookup_key, line.account_key) if key}
    return {f"payment:{zlib.crc32(key.encode()) % LOCK_COUNT}" for key in keys}


@dataclass
class LineChecker:
    proposal: Proposal
    lines: Sequence[PaymentLine]
    facts: PolicyFacts
    until: datetime  # Only lines that were counted before this are earlier.
    includes_later: bool  # A later line that was paid without being flagged is a duplicate too.

    def __post_init__(self) -> None:
        self._earlier_lines = EarlierRunLines()
        self._lines_with_params = [
            (line, self._build_params(line, self.facts.payments[line.index])) for line in self.lines
        ]

    def find_flags(self) -> list[Flag]:
        """Return the flags of every line, except splits. Set `has_unconfirmed_account` on the proposal."""
        self.proposal.has_unconfirmed_account = False
        return [flag for line, params in self._lines_with_params for flag in self._iter_line_flags(line, params)]

    def find_splits(self, policy: Policy, action: Action) -> tuple[Flag, ...]:
        payments = [(line, params) for line, params in self._lines_with_params if line.is_payment]
        return tuple(splits.find_splits(policy, action, self.facts, payments))

    def _build_params(self, line: PaymentLine, payment: Payment) -> dict[str, Any]:
        return {
            "proposal": self.proposal.id,
            "since": self.proposal.counted_at - splits.SPLIT_WINDOW,
            "until": self.until,
            "counterparty": line.counterparty_id,
            "spelling_key": digests.compute_counterparty_key(payment.counterparty),
            "payee_key": line.payee_key,
            "account": line.account_key,
            "lookup_key": line.lookup_key,
            "action_reference_key": digests.compute_reference_key(line.action, payment.reference),
            "magnitude": line.magnitude,
            "is_credit": line.is_credit,
            "currency": line.currency,
        }

    def _iter_line_flags(self, line: PaymentLine, params: dict[str, Any]) -> Iterator[Flag]:
        line.proposal_id, line.counted_at = self.proposal.id, self.proposal.counted_at
        candidate_params = params | {"until": queries.MAX_DATETIME} if self.includes_later else params
        has_account, invoice_key = line.is_payment and line.account_key, rejections.get_invoice_key(line)
        rows = _run_probes(
            {
                queries.PAID_PAYEE: line.payee_key and params,
                queries.ANY_SAME_REFERENCE: line.is_payment and line.lookup_key and candidate_params,
                queries.ANY_SAME_AMOUNT: line.is_payment and line.counterparty_id and candidate_params,
                queries.OWN_ACCOUNT: has_account and params,
                queries.LATEST_REJECTION: invoice_key and params | {"key": invoice_key},
            }
        )
        if flag := self._find_duplicate(line, rows, candidate_params):
            yield flag
        if (rejection := rows.get(queries.LATEST_REJECTION)) and rejection[0] != self.proposal.id:
            yield Flag("repeat", str(rejection[0]), line=line.index)
        [source] = rows.get(queries.OWN_ACCOUNT, [None])
        if has_account and source not in accounts.CONFIRMED_SOURCES:
            self.proposal.has_unconfirmed_account = True
            run_flags = () if source else self._earlier_lines.iter_account_flags(line)
            yield from {
                flag.name: flag for flag in [*run_flags, *accounts.iter_account_flags(line, source, params)]
            }.values()
        if line.payee_key and queries.PAID_PAYEE not in rows:
            # Another spelling may be a look-alike, unless the money goes to a known account.
            is_known_account = source not in (None, AccountSource.WITHDRAWN)
            if not (is_known_account and queries.PAID_COUNTERPARTY.fetch_rows(**params)):
                yield Flag("new_counterparty", line=line.index)
        self._earlier_lines.add_line(line)

    def _find_duplicate(self, line: PaymentLine, rows: ProbeRows, params: dict[str, Any]) -> Flag | None:
        candidates = self._exclude_harmless_later_lines(
            [
                *(queries.SAME_REFERENCE.fetch_objects(**params) if queries.ANY_SAME_REFERENCE in rows else ()),
                *(queries.SAME_AMOUNT.fetch_objects(**params) if queries.ANY_SAME_AMOUNT in rows else ()),
            ]
        )
        if line.is_payment and (self.facts.has_line_references or not line.reference_key):  # Else all share one.
            candidates += self._earlier_lines.list_candidates(line)
        finder = duplicates.DuplicateFinder(line, candidates, params["action_reference_key"], len(self.lines) > 1)
        return finder.find_flag()

    def _exclude_harmless_later_lines(self, candidates: list[PaymentLine]) -> list[PaymentLine]:
        """Drop later proposals that have not run, or that were flagged: those answer for the pair themselves."""
        later_ids = {line.proposal_id for line in candidates if line.proposal_id and line.counted_at >= self.until}
        if later_ids:
            executed = Proposal.objects.filter(queries.UNFLAGGED_EXECUTION_FILTER, id__in=later_ids)
            later_ids -= set(executed.list_ids())
        return [line for line in candidates if line.proposal_id not in later_ids]


def _run_probes(params_by_probe: dict[PreparedQuery, Any]) -> ProbeRows:
    """Run each probe that has parameters, in one statement. Return the row of those that found one."""
    probes = [(probe, params) for probe, params in params_by_probe.items() if params]
    return {probe: row for (probe, _params), row in zip(probes, fetch_joined_rows(probes), strict=True) if row}
