"""Store the payments of a ledger, so that totals and flags see them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from django.db import transaction
from django.utils import timezone

from approvals.counterparties import lines as payment_lines
from approvals.ledgers.lines import (
    ProgressCallback,
    build_ledger_entries,
    build_ledger_lines,
    find_stored_copies,
    ignore_progress,
    iter_matching,
)
from approvals.ledgers.reading import Ledger
from approvals.models import AccountSource, KnownAccount, PaymentLine
from approvals.policy import versions
from audit.log import Actor, record_event
from common.db.backends import update_statistics
from common.db.statements import insert_rows
from common.exceptions import ConflictError, InvalidInputError

BATCH_SIZE = 5000


@dataclass(frozen=True)
class ImportResult:
    added_count: int
    totals: dict[str, Decimal]  # Of the added payments, by currency.
    account_count: int


def import_payments(
    *, ledger: Ledger, actor: Actor, dry_run: bool = False, progress: ProgressCallback = ignore_progress
) -> ImportResult:
    """Store the rows of `ledger` that are not stored yet, and make their accounts known, in one transaction."""
    action, row_count = ledger.action, len(ledger.rows)
    _validate_ledger(ledger)
    # Built before the transaction, which blocks the writes of proposals. Each stage is half of the progress.
    lines = build_ledger_lines(ledger, lambda completed, total: progress(completed // 2, total))
    with transaction.atomic():
        policy = versions.block_proposal_writes().policy
        if policy.get_action(action.name) != action:
            raise ConflictError(f"The action “{action.name}” changed during the import. Run it again.")
        copies, now = find_stored_copies(lines, only_paid=True), timezone.now()
        added = [line for position, line in enumerate(lines) if position not in copies]
        for line in added:
            line.counted_at = min(line.counted_at, now)
        payment_lines.resolve_counterparties(added)
        payment_lines.store_counterparties(added)
        accounts = _build_new_accounts(added)
        insert_rows(accounts)
        added_keys = {line.import_key for line in added}
        insert_rows([entry for entry in build_ledger_entries(ledger, lines, policy) if entry.import_key in added_keys])
        for start in range(0, len(added), BATCH_SIZE):
            insert_rows(added[start : start + BATCH_SIZE])
            progress((row_count + start) // 2, row_count)
        result = ImportResult(len(added), _sum_by_currency(added), len(accounts))
        if added:
            update_statistics(*(model._meta.db_table for model in (PaymentLine, KnownAccount)))
            facts = {
                "sha256": ledger.sha256,
                "rows": row_count,
                "added": result.added_count,
                "totals": result.totals,
                "accounts": result.account_count,
            }
            record_event("payments.imported", actor=actor, subject="ledger", action=action.name, facts=facts)
        transaction.set_rollback(dry_run)
    return result


def _validate_ledger(ledger: Ledger) -> None:
    if not ledger.action.amount:
        raise InvalidInputError(f"The action “{ledger.action.name}” has no `amount`, so its calls are not payments.")
    last_date = timezone.localdate() + timedelta(days=1)  # The ledger may come from a time zone that is ahead.
    if row := next((row for row in ledger.rows if row.date > last_date), None):
        raise InvalidInputError(f"Row {row.number}: {row.date} is in the future. Correct it, or check --date-order.")


def _build_new_accounts(lines: Sequence[PaymentLine]) -> list[KnownAccount]:
    """Return the accounts of `lines` that have no record, each dated by its first payment. A withdrawn one has."""
    records = KnownAccount.objects.values_list("key", "counterparty_id")
    recorded = set(iter_matching(records, "key", (line.account_key for line in lines)))
    accounts = []
    for line in sorted(lines, key=lambda line: line.counted_at):
        if line.account_key and line.counterparty_id and (line.account_key, line.counterparty_id) not in recorded:
            recorded.add((line.account_key, line.counterparty_id))
            account = KnownAccount(key=line.account_key, suffix=line.account_suffix, source=AccountSource.IMPORT)
            account.counterparty_id, account.known_at = line.counterparty_id, line.counted_at
            accounts.append(account)
    return accounts


def _sum_by_currency(lines: Sequence[PaymentLine]) -> dict[str, Decimal]:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for line in lines:
        totals[line.currency] += line.amount or 0
    return dict(sorted(totals.items()))
