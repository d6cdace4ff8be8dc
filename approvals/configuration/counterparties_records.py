"""Change stored counterparties. Every caller is inside `guard_counterparty_change`.

A record's id is always the key of one of its own names. So a name seen for the first time never gets the id of an
unrelated record, and the id of a merged record still leads to its successor.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from django.db.models import TextField, Value
from django.db.models.functions import Concat
from django.utils.translation import gettext as _

from approvals.configuration.counterparties_keys import KeyedText
from approvals.configuration.guards import guard_configuration_change
from approvals.counterparties.accounts import REJECTION_KEY_PREFIX, insert_account
from approvals.models import AccountSource, Counterparty, CounterpartyName, KnownAccount, PaymentLine, RejectionKey
from approvals.models.proposal import Proposal, get_source_states
from approvals.policy import versions
from approvals.services.persistence import update_proposals
from approvals.services.revalidation import return_or_deny_if_invalid
from audit.log import Actor, record_event
from common.db.statements import Param, PreparedQuery, insert_row
from common.exceptions import ConflictError

# Of two rows for one account, a merge keeps the one whose source is later here.
_SOURCE_PRECEDENCE = [
    AccountSource.FIRST_PAYMENT,
    AccountSource.APPROVAL,
    AccountSource.IMPORT,
    AccountSource.WITHDRAWN,
]
_RECORD_QUERY = PreparedQuery(lambda: Counterparty.objects.filter(names__key=Param("key")))
_ACCOUNTS_QUERY = PreparedQuery(lambda: KnownAccount.objects.filter(counterparty=Param("id")))


@contextmanager
def guard_counterparty_change(actor: Actor) -> Iterator[None]:
    """Run the block as one configuration change, during which no proposal is written."""
    with guard_configuration_change(actor):
        versions.block_proposal_writes()
        yield


def find_record(name_key: str) -> Counterparty | None:
    return _RECORD_QUERY.fetch_first(key=name_key)


def get_accounts_by_key(record: Counterparty) -> dict[str, KnownAccount]:
    return {account.key: account for account in _ACCOUNTS_QUERY.fetch_objects(id=record.id)}


def record_change(
    event: str, record: Counterparty, actor: Actor, facts: Mapping[str, object] | None = None, **body: object
) -> None:
    """Record the event `counterparty.<event>`. Names belong in `body`, since `facts` can never be erased."""
    subject = f"counterparty:{record.id}"
    record_event(f"counterparty.{event}", actor=actor, subject=subject, facts=facts, body={"name": record.name, **body})


def create_record(name: KeyedText, actor: Actor) -> Counterparty:
    record = Counterparty(id=name.key, name=name.text, is_managed=True)
    insert_row(record)
    insert_row(CounterpartyName(key=name.key, counterparty_id=record.id, text=name.text))
    record_change("created", record, actor)
    return record


def mark_managed(record: Counterparty) -> None:
    if not record.is_managed:
        record.is_managed = True
        record.save(update_fields=["is_managed"])


def add_name(record: Counterparty, name: KeyedText, actor: Actor) -> bool:
    """Make `name` an alias of `record`, and return whether it is new. Raise ConflictError if a managed record has it.

    A record that only payments created is merged into `record`, so that its history counts.
    """
    if not (owner := find_record(name.key)):
        insert_row(CounterpartyName(key=name.key, counterparty_id=record.id, text=name.text))
        record_change("alias_added", record, actor, alias=name.text)
        return True
    if owner.id == record.id:
        return False
    if owner.is_managed:
        message = _("“%(alias)s” belongs to the counterparty “%(owner)s”. If they are the same, merge them.")
        raise ConflictError(message % {"alias": name.text, "owner": owner.name})
    # Nobody confirmed this account. With the alias in place, its payment would have been checked against `record`.
    owner.accounts.filter(source=AccountSource.FIRST_PAYMENT).delete()
    owner.names.filter(key=name.key).update(text=name.text)
    merge_records(owner, record, actor)
    return True


def remove_name(record: Counterparty, name_key: str, actor: Actor) -> Counterparty:
    """Remove an alias, and return the record of the other names. An alias that has payments is split off with them."""
    has_lines = record.lines.filter(name_key=name_key).exists()
    remaining, removed = split_record(record, [name_key], [])
    if has_lines:
        removed.is_managed = removed.is_blocked
        removed.save(update_fields=["is_managed"])
        record_split(remaining, removed, actor)
    else:
        record_change("alias_removed", remaining, actor, alias=removed.name)
        removed.accounts.all().delete()
        removed.names.all().delete()
        removed.delete()
    return remaining


def set_name(record: Counterparty, name: KeyedText, actor: Actor) -> None:
    """Display `record` as `name`. Its previous name stays as an alias."""
    add_name(record, name, actor)
    if name.text != (previous_name := record.name):
        record.names.filter(key=name.key).update(text=name.text)
        record.name = name.text
        record.save(update_fields=["name"])
        record_change("renamed", record, actor, previous_name=previous_name)


def set_blocked(record: Counterparty, is_blocked: bool, actor: Actor, comment: str = "") -> None:
    if record.is_blocked != is_blocked:
        record.is_blocked = is_blocked
        record.save(update_fields=["is_blocked"])
        record_change("blocked" if is_blocked else "unblocked", record, actor, comment=comment)
        _deny_proposals_if_blocked(record)


def store_account(
    record: Counterparty, account: KeyedText, source: AccountSource, actor: Actor, replaced: KnownAccount | None = None
) -> None:
    """Make `account` known for `record`. `replaced` is its stored row, if it has one."""
    if replaced:
        replaced.delete()
    insert_account(KnownAccount(counterparty_id=record.id, key=account.key, suffix=account.text, source=source), actor)


def merge_records(source: Counterparty, target: Counterparty, actor: Actor) -> None:
    """Move everything of `source` to `target`, and delete it. A block or a withdrawal in either record applies."""
    _copy_rejection_keys(source, target)
    target_accounts = get_accounts_by_key(target)
    for key, account in get_accounts_by_key(source).items():
        if other := target_accounts.get(key):
            min(account, other, key=lambda row: _SOURCE_PRECEDENCE.index(AccountSource(row.source))).delete()
    suffixes = sorted(source.accounts.exclude(source=AccountSource.WITHDRAWN).values_list("suffix", flat=True))
    for rows in (source.names, source.accounts, source.lines):
        rows.update(counterparty=target)
    target.name, target.is_managed = target.name or source.name, True
    target.created_at = min(target.created_at, source.created_at)
    target.save()
    record_change("merged", target, actor, {"source": source.id, "suffixes": suffixes}, source_name=source.name)
    source.delete()
    if source.is_blocked and not target.is_blocked:
        set_blocked(target, True, actor)
    else:
        _deny_proposals_if_blocked(target)


def split_record(
    record: Counterparty, name_keys: Collection[str], account_keys: Collection[str]
) -> tuple[Counterparty, Counterparty]:
    """Return the record of the remaining names, and that of `name_keys` with their lines and `account_keys`.

    Both keep the block, the withdrawn accounts and the rejected accounts of `record`.
    """
    names = [KeyedText(*row) for row in record.names.order_by("text", "key").values_list("key", "text")]
    names.sort(key=lambda name: (name.text != record.name, not name.text))
    chosen, others = ([name for name in names if (name.key in name_keys) == is_chosen] for is_chosen in (True, False))
    keeps_id = record.id not in name_keys
    staying, moving = (others, chosen) if keeps_id else (chosen, others)
    new_record = Counterparty.objects.create(
        id=moving[0].key,
        name=moving[0].text,
        is_blocked=record.is_blocked,
        is_managed=True,
        created_at=record.created_at,
    )
    record.name, record.is_managed = staying[0].text, True
    record.save()
    _copy_rejection_keys(record, new_record)
    moving_keys = [name.key for name in moving]
    record.names.filter(key__in=moving_keys).update(counterparty=new_record)
    record.lines.filter(name_key__in=moving_keys).update(counterparty=new_record)
    for account in get_accounts_by_key(record).values():
        if account.source == AccountSource.WITHDRAWN:
            account.pk = None  # Saving inserts a copy.
        elif (account.key in account_keys) != keeps_id:
            continue
        account.counterparty = new_record
        account.save()
    return (record, new_record) if keeps_id else (new_record, record)


def record_split(remaining: Counterparty, split_off: Counterparty, actor: Actor) -> None:
    suffixes = sorted(split_off.accounts.exclude(source=AccountSource.WITHDRAWN).values_list("suffix", flat=True))
    moved_names = sorted(split_off.names.values_list("text", flat=True))
    record_change("split", remaining, actor, {"target": split_off.id, "suffixes": suffixes}, moved_names=moved_names)


def _copy_rejection_keys(source: Counterparty, target: Counterparty) -> None:
    """Make each account to which a user rejected a payment for `source` count as rejected for `target`."""
    own_key = Concat(Value(REJECTION_KEY_PREFIX), "account_key", Value(f":{source.id}"), output_field=TextField())
    own_keys = source.lines.filter(account_key__isnull=False).annotate(key=own_key).values("key")
    for rejection in RejectionKey.objects.filter(key__in=own_keys):
        key = rejection.key.removesuffix(source.id) + target.id
        RejectionKey.objects.get_or_create(key=key, proposal_id=rejection.proposal_id, at=rejection.at)


def _deny_proposals_if_blocked(record: Counterparty) -> None:
    """Deny the proposals to a blocked `record` that have not been claimed, so that nobody reviews them in vain."""
    if not record.is_blocked:
        return
    states = get_source_states(Proposal.reject)
    lines = PaymentLine.objects.filter(counterparty=record, is_payment=True, proposal__state__in=states)
    version = versions.get_current_version()

    def deny_proposal(proposal: Proposal) -> None:
        return_or_deny_if_invalid(proposal, version, skip_resumption=False)

    update_proposals(sorted(set(lines.values_list("proposal_id", flat=True))), deny_proposal)
