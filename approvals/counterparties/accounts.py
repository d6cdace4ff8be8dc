"""Check a line's account against the known ones, and keep those up to date as proposals are decided and paid."""

from collections.abc import Iterable, Iterator, Mapping

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from approvals.counterparties import queries
from approvals.models import AccountSource, Flag, KnownAccount, PaymentLine, Proposal, RejectionKey, State
from audit.log import Actor, record_event
from common.db.statements import fetch_joined_rows, insert_row

CONFIRMED_SOURCES = (AccountSource.APPROVAL, AccountSource.IMPORT)
REJECTION_KEY_PREFIX = "account:"


def iter_account_flags(line: PaymentLine, source: str | None, params: Mapping[str, object]) -> Iterator[Flag]:
    """Yield the flags of a `line` whose account no user has confirmed. `source` is that of its KnownAccount, if any."""
    any_payee_key, own_key = get_rejection_keys(line)
    if source == AccountSource.FIRST_PAYMENT:
        if rows := queries.LATEST_REJECTION.fetch_rows(**params, key=own_key):
            yield Flag("shared_account", str(rows[0][0]), line=line.index)
        return
    probes = [queries.LATEST_REJECTION]
    if line.counterparty_id:
        probes += [queries.ANY_ACCOUNT, queries.OTHER_ACCOUNT_HOLDER, queries.OTHER_ACCOUNT_PAYEE]
    rejection, *rows = fetch_joined_rows([(probe, {**params, "key": any_payee_key}) for probe in probes])
    has_accounts, holder, payee = rows or (None, None, None)
    if has_accounts or (line.counterparty_id and queries.OTHER_ACCOUNT_PAYMENT.fetch_rows(**params)):
        yield Flag("account_changed", line=line.index)
    if (other := holder or payee) or rejection:
        yield Flag("shared_account", rejection and str(rejection[0]), line=line.index, counterparty=other and other[0])


def get_rejection_keys(line: PaymentLine) -> tuple[str, str]:
    """Return the keys of a rejected payment to the account of `line`: to any counterparty, and to its own."""
    key = f"{REJECTION_KEY_PREFIX}{line.account_key}"
    return key, f"{key}:{line.counterparty_id}"


def track_accounts(proposal: Proposal, previous_state: object, actor: Actor) -> None:
    """Apply the new state of `proposal` to its accounts."""
    if not proposal.has_unconfirmed_account or proposal.state == State.EXECUTING:
        return
    state, is_user = proposal.state, actor.kind == "person"
    # Rows are written in one order, so that two payment runs cannot deadlock.
    lines = PaymentLine.objects.filter(proposal=proposal, is_payment=True, account_key__isnull=False)
    lines = lines.order_by("counterparty_id", "account_key")
    if state == State.TAKEN_OVER or (state == State.APPROVED and proposal.decision_count):
        # Only an approver who was shown the flag restores a withdrawn account.
        withdrawn = KnownAccount.objects.filter(key=OuterRef("account_key"), counterparty=OuterRef("counterparty"))
        is_withdrawn = Exists(withdrawn.filter(source=AccountSource.WITHDRAWN))
        flagged_indexes = [flag.line for flag in proposal.flags if flag.name == "account_changed"]
        _add_line_accounts(lines.filter(~is_withdrawn | Q(index__in=flagged_indexes)), AccountSource.APPROVAL, actor)
    elif state == State.SUCCEEDED:
        _add_line_accounts(lines.filter(counterparty__accounts=None), AccountSource.FIRST_PAYMENT, actor)
    elif state == State.REJECTED and is_user and not proposal.is_flagged_as_duplicate:
        keys = {key for line in lines for key in get_rejection_keys(line)}
        RejectionKey.objects.bulk_create(RejectionKey(key=key, proposal=proposal) for key in keys)
    is_approval_void = previous_state == State.APPROVED and state in (State.PENDING, State.REJECTED)
    if is_approval_void or state == State.ROLLED_BACK or (state in (State.CANCELLED, State.REJECTED) and is_user):
        withdraw_accounts(KnownAccount.objects.filter(proposal=proposal).order_by("counterparty_id", "key"), actor)


def _add_line_accounts(lines: Iterable[PaymentLine], source: AccountSource, actor: Actor) -> None:
    for (counterparty_id, key), line in {(line.counterparty_id, line.account_key): line for line in lines}.items():
        if counterparty_id and key:
            account = KnownAccount(key=key, suffix=line.account_suffix, source=source)
            account.counterparty_id, account.proposal_id = counterparty_id, line.proposal_id
            add_account(account, actor)


def add_account(account: KnownAccount, actor: Actor) -> None:
    """Store the unsaved `account` and record that, unless a user has already confirmed it."""
    stored = KnownAccount.objects.filter(key=account.key, counterparty=account.counterparty_id)
    if (source := stored.values_list("source", flat=True).first()) in CONFIRMED_SOURCES:
        return
    if source == AccountSource.FIRST_PAYMENT:  # It was known before this proposal, and does not depend on it.
        account.proposal = None
    account.known_at = timezone.now()
    KnownAccount.objects.bulk_create(
        [account],
        update_conflicts=True,
        unique_fields=["key", "counterparty"],
        update_fields=["source", "proposal", "known_at"],
    )
    _record_account_event("counterparty.account_added", account, actor)


def insert_account(account: KnownAccount, actor: Actor) -> None:
    """Store `account`, for which there is no row, and record that. The caller holds `block_proposal_writes`."""
    insert_row(account)
    _record_account_event("counterparty.account_added", account, actor)


def withdraw_accounts(accounts: Iterable[KnownAccount], actor: Actor) -> None:
    for account in accounts:
        if account.source != AccountSource.WITHDRAWN:
            _record_account_event("counterparty.account_withdrawn", account, actor)
            account.source = AccountSource.WITHDRAWN
            account.save(update_fields=["source"])


def _record_account_event(name: str, account: KnownAccount, actor: Actor) -> None:
    facts = {"suffix": account.suffix, "source": str(account.source), "proposal": account.proposal_id}
    record_event(name, actor=actor, subject=f"counterparty:{account.counterparty_id}", facts=facts)
