"""Evaluate the rows of a ledger as proposals, in a scratch database."""

from collections import defaultdict
from datetime import timedelta
from itertools import takewhile

from agents.models import Agent
from approvals import digests, user_matching
from approvals.counterparties import lines as payment_lines
from approvals.counterparties.accounts import CONFIRMED_SOURCES
from approvals.counterparties.splits import SPLIT_WINDOW
from approvals.ledgers.history import load_history
from approvals.ledgers.lines import ProgressCallback, ignore_progress
from approvals.ledgers.reading import Ledger, LedgerRow, get_payment_time
from approvals.ledgers.report import RaisedFlag, SimulatedRow
from approvals.models import AccountSource, Flag, KnownAccount, PaymentLine, Proposal
from approvals.policy import versions
from approvals.services import revisions, routing
from common.db.scratch import copy_rows, use_scratch_database
from common.db.statements import insert_row, update_row

# A proposal sees what was counted strictly before it. Every row of a date is evaluated one tick after they are all
# counted, so it sees the rows of that date that are already stored, and none from exactly a window's length earlier.
TICK = timedelta(microseconds=1)


def simulate_ledger(*, ledger: Ledger, progress: ProgressCallback = ignore_progress) -> list[SimulatedRow]:
    """Return the result of each row, in file order. Rows are evaluated by date; each is then paid unless denied."""
    results, history = [], load_history(ledger)
    with use_scratch_database():
        copy_rows(history.records)
        simulator = _Simulator(ledger)
        for row in sorted(ledger.rows, key=lambda row: row.date):
            copy_rows(history.pop_payments_before(get_payment_time(row.date) + TICK))
            results.append(simulator.simulate_row(row))
            progress(len(results), len(ledger.rows))
    return sorted(results, key=lambda result: result.row.index)


class _Simulator:
    def __init__(self, ledger: Ledger) -> None:
        self.action_name, self.version = ledger.action.name, versions.get_current_version()
        self.agents = Agent.objects.in_bulk()
        self.rows_by_proposal_id: dict[str, LedgerRow] = {}
        self.paid_rows_by_counterparty_id: dict[str | None, list[tuple[LedgerRow, PaymentLine]]] = defaultdict(list)
        self.accounts_by_counterparty_id: dict[str, dict[str, KnownAccount]] = defaultdict(dict)
        for account in KnownAccount.objects.all():
            self.accounts_by_counterparty_id[account.counterparty_id][account.key] = account

    def simulate_row(self, row: LedgerRow) -> SimulatedRow:
        proposal = self._build_proposal(row)
        routing.evaluate_proposal(proposal, self.version, keep_position=True)
        routing.escalate_over_limit_steps(proposal, self.version.policy)
        line = next(iter(proposal.unsaved_lines or ()), None)
        flags = tuple(
            self._convert_flag(flag, row, line) for flag in {flag.name: flag for flag in proposal.flags}.values()
        )
        if proposal.outcome != "deny":
            self._record_payment(proposal)
            self.rows_by_proposal_id[str(proposal.id)] = row
            if line:
                self.paid_rows_by_counterparty_id[line.counterparty_id].append((row, line))
        steps = tuple((step.approver if step.assignee else step.queue, step.quorum) for step in proposal.steps)
        return SimulatedRow(row, proposal.outcome, flags, steps, proposal.rules)

    def _build_proposal(self, row: LedgerRow) -> Proposal:
        fields, at = dict(row.fields), get_payment_time(row.date) + TICK
        agent_name = fields.pop("agent", "")
        agent = self.agents.get(agent_name) or Agent(name=agent_name)
        proposal = Proposal(agent=agent, action=self.action_name, created_at=at, counted_at=at, **fields)
        proposal.key, proposal.policy_version = str(proposal.id), self.version.number
        revisions.set_arguments(proposal, row.arguments)
        proposal.first_key = digests.compute_content_key(proposal, proposal.arguments)
        proposal.requester, proposal.cached_decisions = user_matching.identify_user(proposal.requested_by), []
        return proposal

    def _record_payment(self, proposal: Proposal) -> None:
        """Store `proposal` as approved and paid."""
        proposal.counted_at -= TICK
        proposal.queue_id = proposal.home_queue
        proposal.approve()
        proposal.claim("simulation")
        proposal.succeed()
        proposal.save_changed_fields()
        for line in proposal.unsaved_lines or ():
            self._record_account(line, is_reviewed=bool(proposal.steps))
        payment_lines.save_lines(proposal, is_new=True)

    def _record_account(self, line: PaymentLine, *, is_reviewed: bool) -> None:
        """Make the account of `line` known as `accounts.track_accounts` would, without its queries and events."""
        if not (line.is_payment and line.counterparty_id and line.account_key):
            return
        accounts = self.accounts_by_counterparty_id[line.counterparty_id]
        source = AccountSource.APPROVAL if is_reviewed else AccountSource.FIRST_PAYMENT
        if account := accounts.get(line.account_key):
            if is_reviewed and account.source not in CONFIRMED_SOURCES:
                account.source = source
                update_row(account, [KnownAccount._meta.get_field("source")])
        elif is_reviewed or not accounts:
            account = KnownAccount(key=line.account_key, counterparty_id=line.counterparty_id, source=source)
            insert_row(accounts.setdefault(line.account_key, account))

    def _convert_flag(self, flag: Flag, row: LedgerRow, line: PaymentLine | None) -> RaisedFlag:
        earlier_row = self.rows_by_proposal_id.get(flag.earlier or "")
        if earlier_row := earlier_row or (self._find_related_row(flag, row, line) if line else None):
            return RaisedFlag(flag.name, earlier_row)
        return RaisedFlag(flag.name, earlier_payment="imported" if flag.imported else flag.earlier or "")

    def _find_related_row(self, flag: Flag, row: LedgerRow, line: PaymentLine) -> LedgerRow | None:
        """Return the row to compare with `row`, for a flag that names no payment: a split, or one on the account."""
        paid = reversed(self.paid_rows_by_counterparty_id[flag.counterparty or line.counterparty_id])
        if flag.name == "split":
            window = takewhile(lambda pair: row.date - pair[0].date < SPLIT_WINDOW, paid)
            parts = {abs(part.amount or 0): other for other, part in window if part.is_credit == line.is_credit}
            return parts.get(max((amount for amount in parts if amount <= (flag.threshold or 0)), default=0))
        if flag.name == "account_changed":
            return next((other for other, paid_line in paid if paid_line.account_key != line.account_key), None)
        if flag.name == "shared_account" and flag.counterparty:
            return next((other for other, paid_line in paid if paid_line.account_key == line.account_key), None)
        return None
