"""Build the ledger lines of payments, find their counterparties, and store them."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from approvals import digests
from approvals.counterparties import references
from approvals.formatting import format_single_line
from approvals.models import (
    Counterparty,
    CounterpartyName,
    ExchangeRate,
    KnownAccount,
    PaymentLine,
    Proposal,
    TotalEntry,
)
from approvals.policy.company_names import normalize_company_name
from approvals.policy.payments import Payment, read_payments
from approvals.policy.schema import Action
from approvals.policy.values import MAX_AMOUNT, fold_text, normalize_name
from audit.masking.mask import PLACEHOLDER, Mask
from common.db.fields import compute_magnitude
from common.db.statements import Param, PreparedQuery, batch_writes, fetch_joined_rows, insert_row

MAX_TEXT_LENGTH = 200

_NAME_QUERY = PreparedQuery(
    lambda: CounterpartyName.objects.filter(key=Param("key")).values_list(
        "counterparty_id", "counterparty__is_blocked", "text"
    )
)
_FIELD_GROUPS = {
    "counterparty_id": ("counterparty_id", "name_key", "payee_key"),
    "account_key": ("account_key", "account_suffix"),
    "reference_key": ("reference", "reference_key", "variant_key", "lookup_key"),
}


def compute_name_key(parts: Iterable[str]) -> str:
    return digests.compute_counterparty_key(map(normalize_company_name, parts))


def compute_account_key(account: str) -> str:
    return digests.compute_keyed_digest("account", normalize_name(account))


def get_account_suffix(account: str) -> str:
    return normalize_name(account)[-4:].upper()[-4:]


def build_lines(
    action: Action, arguments: dict[str, Any], payments: Sequence[Payment], mask: Mask
) -> list[PaymentLine]:
    """Return an unsaved line for each of `payments`, without a query. Texts are taken from the masked `arguments`."""
    if not (action.amount or action.counterparty):
        return []
    masked = read_payments(action, mask.mask_arguments(arguments)) if mask.has_secrets else payments
    masked_by_indexes = {payment.indexes: payment for payment in masked}
    lines = [
        _build_line(action, index, payment, masked_by_indexes.get(payment.indexes, Payment()))
        for index, payment in enumerate(payments)
    ]
    if len(lines) > 1:
        _set_run_magnitudes(lines)
    return lines


def _set_run_magnitudes(lines: list[PaymentLine]) -> None:
    totals: Counter[object] = Counter()
    for line in lines:
        totals[line.name_key, line.is_credit] += line.magnitude or 0
    for line in lines:
        line.run_magnitude = min(totals[line.name_key, line.is_credit], compute_magnitude(MAX_AMOUNT))


def _build_line(action: Action, index: int, payment: Payment, masked: Payment) -> PaymentLine:
    line = PaymentLine(index=index, action=action.name, is_payment=bool(action.amount), currency=payment.currency)
    if payment.amount is not None:
        line.amount, line.is_credit = payment.amount, payment.amount < 0
        line.magnitude = compute_magnitude(payment.amount)
    if normalize_name(payment.account):
        line.account_key = compute_account_key(payment.account)
        line.account_suffix = get_account_suffix(payment.account)
    if payment.name:
        line.counterparty_id = line.name_key = compute_name_key(payment.name)
        line.payee_key = digests.compute_keyed_digest("payee", [fold_text(part) for part in payment.counterparty])
        name = f"…{line.account_suffix}" if payment.name == (payment.account,) else ", ".join(masked.name)
        line.name = format_single_line(name, MAX_TEXT_LENGTH)
    if len(payment.counterparty) > 1:
        line.part_keys = tuple(compute_name_key([part]) for part in payment.counterparty if part)
    if reference := payment.reference:
        line.reference = format_single_line(reference, MAX_TEXT_LENGTH) if masked.reference == reference else ""
        line.reference_key = digests.compute_keyed_digest("line", references.normalize_reference(reference))
        line.variant_key = digests.compute_keyed_digest("variant", references.split_reference(reference))
        line.lookup_key = digests.compute_keyed_digest("lookup", references.reduce_reference(reference))
    return line


def resolve_counterparties(lines: Sequence[PaymentLine]) -> None:
    """Point each of `lines` at the counterparty that has its name, if one does."""
    keys = list({key for line in lines for key in (line.name_key, *line.part_keys) if key})
    rows = dict(zip(keys, fetch_joined_rows([(_NAME_QUERY, {"key": key}) for key in keys]), strict=True))
    for line in lines:
        if line.name_key and (row := rows[line.name_key]):
            line.counterparty_id, line.is_blocked, line.is_name_stored = row[0], row[1], bool(row[2])
        line.is_blocked |= any(rows[key] and rows[key][1] for key in line.part_keys)


def store_counterparties(lines: Iterable[PaymentLine]) -> None:
    """Create the counterparties that the resolved `lines` name for the first time, or again after an erasure."""
    new_lines = {line.name_key: line for line in lines if line.name_key and not line.is_name_stored}
    for key, line in new_lines.items():
        record = Counterparty(id=line.counterparty_id or key, name=line.name)
        with batch_writes():
            insert_row(record, fill_empty="name")
            insert_row(CounterpartyName(key=key, counterparty_id=record.id, text=line.name), fill_empty="text")


def save_lines(proposal: Proposal, *, is_new: bool = False, keep_missing: bool = False) -> None:
    """Replace the stored lines of `proposal` with its `unsaved_lines`, if it has been evaluated since it was loaded.

    With `keep_missing`, a value that the policy no longer finds stays: the agent may have renamed its argument.
    """
    if (lines := proposal.unsaved_lines) is None:
        return
    proposal.unsaved_lines = None
    stored_lines: list[PaymentLine] = []
    if not is_new:
        stored = PaymentLine.objects.filter(proposal=proposal)
        stored_lines = list(stored.order_by("index"))
        lines = _complete_lines(lines, stored_lines) if keep_missing else lines
        stored.delete()
    store_counterparties(lines)
    for line, stored_line in zip(lines, stored_lines if keep_missing else (), strict=False):
        _move_known_account(stored_line, line)
    if len(lines) == 1:
        _keep_counted_amount(lines[0], proposal)
    if (entries := proposal.unsaved_entries) is not None:
        proposal.unsaved_entries = None
        save_entries({proposal: entries}, is_new=is_new, keep_missing=keep_missing)
    for line in lines:
        line.exchange_rate = _get_exchange_rate(proposal, line.currency)
        line.proposal_id, line.counted_at = proposal.id, proposal.counted_at
        line.is_live, line.is_unreviewed = proposal.is_live, proposal.is_unreviewed
        insert_row(line)
    if replaced_ids := {line.counterparty_id for line in stored_lines} - {line.counterparty_id for line in lines}:
        _erase_unused_names(replaced_ids)  # An erasure would no longer find them.


def save_entries(
    entries_by_proposal: Mapping[Proposal, list[TotalEntry]], *, is_new: bool = False, keep_missing: bool = False
) -> None:
    """Replace the stored total entries of each proposal. With `keep_missing`, a scope without a value keeps its own."""
    new_entries = []
    for proposal, entries in entries_by_proposal.items():
        for entry in entries:
            entry.proposal_id, entry.counted_at, entry.is_live = proposal.id, proposal.counted_at, proposal.is_live
            entry.exchange_rate = _get_exchange_rate(proposal, entry.currency)
        new_entries += entries
    if keep_missing and new_entries and not is_new:
        stored = TotalEntry.objects.filter(proposal__in=entries_by_proposal)
        found = {(entry.proposal_id, entry.scope) for entry in new_entries if not entry.is_missing}
        scopes_by_id = {row[0]: row[1:] for row in stored.values_list("id", "proposal_id", "scope")}
        kept = set(scopes_by_id.values()) - found
        stored.filter(id__in=[id for id, scope in scopes_by_id.items() if scope in found]).delete()
        new_entries = [entry for entry in new_entries if (entry.proposal_id, entry.scope) not in kept]
    elif not (is_new or keep_missing):
        TotalEntry.objects.filter(proposal__in=entries_by_proposal).delete()
    for entry in new_entries:
        insert_row(entry)


def _get_exchange_rate(proposal: Proposal, currency: str) -> ExchangeRate | None:
    rate = proposal.exchange_rate
    return rate if rate and rate.currency == currency else None


def _keep_counted_amount(line: PaymentLine, proposal: Proposal) -> None:
    """Make totals count the only `line` of `proposal` as they count the proposal, which a new mapping never lowers."""
    if proposal.magnitude is not None and line.currency != proposal.currency:
        line.amount, line.magnitude, line.currency = proposal.amount, proposal.magnitude, proposal.currency
    line.counted_magnitude = proposal.magnitude if proposal.magnitude != line.magnitude else None


def _complete_lines(lines: list[PaymentLine], stored_lines: list[PaymentLine]) -> list[PaymentLine]:
    has_amounts = bool(lines) and all(line.magnitude is not None for line in lines)
    for line, stored in zip(lines, stored_lines, strict=False):
        for key, names in _FIELD_GROUPS.items():
            for name in names if getattr(line, key) is None else ():
                setattr(line, name, getattr(stored, name))
        line.is_name_stored |= not line.name
        if line.magnitude is None:
            line.amount, line.is_credit, line.currency = stored.amount, stored.is_credit, stored.currency
            line.magnitude = stored.magnitude
    for stored in (remaining_lines := [] if has_amounts else stored_lines[len(lines) :]):
        stored.is_name_stored = True
    return [*lines, *remaining_lines]


def _move_known_account(stored: PaymentLine, line: PaymentLine) -> None:
    """Let a known account follow its payment, if the policy now reads another counterparty from that."""
    if stored.account_key and stored.counterparty_id != line.counterparty_id:
        accounts = KnownAccount.objects.filter(key=stored.account_key)
        if not accounts.filter(counterparty=line.counterparty_id).exists():
            accounts.filter(counterparty=stored.counterparty_id).update(counterparty=line.counterparty_id)


def update_line_status(proposal: Proposal) -> None:
    PaymentLine.objects.filter(proposal=proposal).update(is_live=proposal.is_live, is_unreviewed=proposal.is_unreviewed)
    TotalEntry.objects.filter(proposal=proposal).update(is_live=proposal.is_live)


def erase_lines(proposal_ids: Sequence[uuid.UUID]) -> None:
    """Erase the references of the erased `proposal_ids`, and the names that nothing else holds. Digests stay."""
    lines = PaymentLine.objects.filter(proposal__in=proposal_ids)
    lines.update(reference="")
    TotalEntry.objects.filter(proposal__in=proposal_ids).update(label="")
    _erase_unused_names(lines.values("counterparty"))


def mask_names(action_name: str) -> None:
    """Mask the names that proposals of `action_name` gave, now that the policy marks them sensitive."""
    counterparty_ids = PaymentLine.objects.filter(action=action_name).values("counterparty")
    _replace_names(Counterparty.objects.filter(id__in=counterparty_ids).exclude(name=""), PLACEHOLDER)


def _erase_unused_names(counterparty_ids: Iterable[object]) -> None:
    is_retained = Exists(PaymentLine.objects.filter(counterparty=OuterRef("id"), proposal__erased_at=None))
    _replace_names(Counterparty.objects.filter(~is_retained, Q(id__in=counterparty_ids)), "")


def _replace_names(counterparties: QuerySet[Counterparty], text: str) -> None:
    """Replace the names of those of `counterparties` that no user has entered or changed."""
    unmanaged = counterparties.filter(is_managed=False)
    CounterpartyName.objects.filter(counterparty__in=unmanaged).update(text=text)
    unmanaged.update(name=text)
