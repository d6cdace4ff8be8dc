"""Load a proposal's totals, counts and flags from earlier proposals, in one indexed query."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from django.utils import timezone
from django.utils.functional import cached_property

from approvals.counterparties import duplicates, flags, lines
from approvals.counterparties.queries import MAX_DATETIME
from approvals.masking import build_mask
from approvals.models import DUPLICATE_FLAGS, Flag, PaymentLine, Proposal
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Action, Policy
from approvals.policy.versions import VersionedPolicy, get_current_version
from approvals.services import history_queries
from approvals.services.exchange_rates import get_proposal_rates, select_exchange_rate
from approvals.services.match_keys import MatchKeys, compute_repeat_keys
from approvals.services.totals import ProposalTotals
from audit.masking.mask import Mask
from common.db.locks import acquire_advisory_locks
from common.db.statements import BoundQuery, fetch_joined_rows

SAME_ARGUMENTS_WINDOW = timedelta(days=7)
MIN_DATETIME = datetime(2000, 1, 1, tzinfo=UTC)


class HistoryAggregates:
    def __init__(self, proposal: Proposal, action: Action, facts: PolicyFacts) -> None:
        self.proposal, self.action, self.facts = proposal, action, facts
        self.keys = MatchKeys(proposal, action, facts)
        self.identical_rejection_id: uuid.UUID | None = None  # An identical proposal of this run that a user rejected.
        self.is_run_rolling_back = False

    @cached_property
    def mask(self) -> Mask:
        return build_mask(self.proposal, self.action, self.facts.arguments)

    @cached_property
    def lines(self) -> list[PaymentLine]:
        """Return the proposal's ledger lines, unsaved, each with the counterparty that has its name."""
        payment_lines = lines.build_lines(self.action, self.facts.arguments, self.facts.payments, self.mask)
        for line in payment_lines if self.proposal.compensates_id else ():
            line.is_payment = False
        lines.resolve_counterparties(payment_lines)
        return payment_lines

    def build_totals(self, policy: Policy) -> ProposalTotals:
        return ProposalTotals(self.proposal, self.action, self.facts, policy=policy, lines=self.lines, mask=self.mask)

    def load_history(self, *, keep_position: bool, version: VersionedPolicy | None = None) -> None:
        """Complete `facts`. Unless `keep_position` is set, move `counted_at` to now and count every other proposal.

        `version` is the current policy. A simulation passes None: it takes no lock and sees no later proposal.
        """
        proposal, action, facts = self.proposal, self.action, self.facts
        policy = (version or get_current_version()).policy
        totals = self.build_totals(policy)
        # Without an upper bound, a new proposal also sees those from a node whose clock is ahead.
        until = proposal.counted_at if keep_position else MAX_DATETIME
        params = self._build_query_params(until)
        if not keep_position:
            lock_names = [*totals.list_lock_names(), *flags.list_lock_names(self.lines), proposal.match_key]
            acquire_advisory_locks(*filter(None, lock_names))
            proposal.counted_at, proposal.exchange_rate = timezone.now(), None
        if action.has_working_day_condition:
            facts.is_working_day = policy.calendar.is_working_day_at(proposal.counted_at)
        facts.rates = get_proposal_rates(proposal, policy)
        proposal.exchange_rate = select_exchange_rate(proposal, facts.rates)
        proposal.unsaved_entries = list(totals.entries.values())

        queries = totals.build_queries(until)
        queries |= self._build_flag_queries(params, keep_position, version)
        rows = dict(zip(queries, fetch_joined_rows(list(queries.values())), strict=True))
        self.is_run_rolling_back = bool(rows.get("rollback"))
        if rows.get("overdue"):
            rows["overdue"] = self._find_overdue_repeat(params)
        totals.set_totals(rows)
        facts.has_blocked_counterparty = any(line.is_payment and line.is_blocked for line in self.lines)
        checker = flags.LineChecker(proposal, self.lines, facts, until, includes_later=keep_position and bool(version))
        facts.flags = _combine_flags(list(self._iter_flags(rows)), checker.find_flags())
        facts.flags += checker.find_splits(policy, action)  # It evaluates the rules, which read the other flags.

    def _build_query_params(self, until: datetime) -> dict[str, object]:
        proposal, keys = self.proposal, self.keys
        return {
            "id": proposal.id,
            "now": timezone.now(),
            "until": until,
            "action": self.action.name,
            "content_key": keys.content_key,
            "match_key": keys.match_key,
            "reference_key": keys.reference_key,
            "first_similarity_key": keys.similarity_keys[0],
            "last_similarity_key": keys.similarity_keys[-1],
            "run_rejection_key": keys.run_rejection_key,
            "run_edit_key": keys.run_edit_key,
            "agent": proposal.agent_id,
            "run": proposal.run,
        }

    def _build_flag_queries(
        self, params: dict[str, object], keep_position: bool, version: VersionedPolicy | None
    ) -> dict[str, BoundQuery]:
        proposal, action, has_reference = self.proposal, self.action, bool(self.keys.reference_key)
        params = params | {"since": MIN_DATETIME if has_reference else proposal.counted_at - SAME_ARGUMENTS_WINDOW}
        queries: dict[str, BoundQuery] = {"rejection": (history_queries.LATEST_REJECTION_QUERY, params)}
        if action.amount:
            queries["erased"] = history_queries.ERASED_DUPLICATE_QUERY, params
        if action.amount and not has_reference:  # References are compared in the ledger.
            queries["duplicate"] = history_queries.SAME_ARGUMENTS_QUERY, params
            if keep_position and version and version.number != proposal.policy_version:
                # Under the old policy, a later proposal may have run without being recognized as a duplicate.
                later_params = params | {"since": proposal.counted_at, "until": MAX_DATETIME}
                queries["later"] = history_queries.UNFLAGGED_EXECUTION_QUERY, later_params
        if action.risk != "harmless" and not proposal.is_question:
            keys = dict(enumerate(self.keys.repeat_keys))
            key_params = {f"repeat_key_{index}": keys.get(index) for index in range(history_queries.MAX_REPEAT_KEYS)}
            until = MAX_DATETIME if version else params["until"]
            queries["unknown"] = history_queries.UNKNOWN_OUTCOME_QUERY, {**params, **key_params, "until": until}
            if version:
                queries["overdue"] = history_queries.ANY_OVERDUE_EXECUTION_QUERY, params
        if proposal.run:
            queries["rollback"] = history_queries.RUN_COMPENSATION_QUERY, params
        return queries

    def _find_overdue_repeat(self, params: dict[str, object]) -> tuple[uuid.UUID] | None:
        """Return a row with the id of an overdue execution that this call repeats, or None."""
        own_keys = self.keys.repeat_keys
        for overdue in history_queries.OVERDUE_EXECUTIONS_QUERY.fetch_objects(**params):
            keys = compute_repeat_keys(self.action, overdue.arguments) | {overdue.first_key: ""}
            if any(len({keys[key], own_keys[key]} - {""}) < 2 for key in keys.keys() & own_keys):
                return (overdue.id,)
        return None

    def _iter_flags(self, rows: dict[Any, Any]) -> Iterator[Flag]:
        matches = [rows.get(name) for name in ("unknown", "overdue", "duplicate", "erased", "later")]
        matched_flags = [
            Flag("duplicate", str(row[0])) for row in [*matches, self._find_completed_compensation()] if row
        ]
        yield from (duplicates.exclude_dismissed(self.lines[0], matched_flags) if self.lines else matched_flags)[:1]
        if rejection := rows["rejection"]:
            if rejection[1] == self.keys.run_rejection_key:
                self.identical_rejection_id = rejection[0]
            if not self.proposal.is_question:
                yield Flag("repeat", str(rejection[0]))
        if self.proposal.restored:
            yield Flag("restored")

    def _find_completed_compensation(self) -> tuple[uuid.UUID] | None:
        """Return a row with the id of an earlier compensation, which may report success after this one was opened."""
        if not self.proposal.compensates_id:
            return None
        completed = Proposal.objects.filter(compensates=self.proposal.compensates_id, reported_done=True)
        return completed.exclude(id=self.proposal.id).values_list("id").first()


def _combine_flags(proposal_flags: list[Flag], line_flags: list[Flag]) -> tuple[Flag, ...]:
    """Return both lists, in which a flag of the whole proposal replaces the like of its first line."""
    names = {flag.name for flag in proposal_flags}
    replaced_names = names.union(DUPLICATE_FLAGS) if "duplicate" in names else names
    line_flags = [flag for flag in line_flags if flag.line or flag.name not in replaced_names]
    return tuple(
        sorted([*proposal_flags, *line_flags], key=lambda flag: (flag.name not in DUPLICATE_FLAGS, not flag.is_warning))
    )
