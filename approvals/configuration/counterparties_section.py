"""Apply and dump the set-up file's `counterparties` section."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.utils.translation import gettext as _

from approvals.configuration import counterparties_records as records
from approvals.configuration.counterparties_keys import KeyedText, format_account, format_name, strip_digest
from approvals.configuration.counterparties_schema import ACCOUNT_FIELDS_BY_SOURCE, CounterpartyEntry
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError
from approvals.counterparties.accounts import withdraw_accounts
from approvals.models import AccountSource, Counterparty, CounterpartyName, KnownAccount
from audit.log import Actor
from common.exceptions import ConflictError


def dump_counterparties() -> dict[str, dict[str, Any]]:
    """Return the entry of each managed counterparty by name, omitting default values."""
    names_by_id = defaultdict(list)
    names = CounterpartyName.objects.filter(counterparty__is_managed=True)
    for record_id, *name in names.values_list("counterparty", "key", "text"):
        names_by_id[record_id].append(KeyedText(*name))
    accounts_by_id: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    accounts = KnownAccount.objects.filter(counterparty__is_managed=True)
    for record_id, source, *account in accounts.values_list("counterparty", "source", "key", "suffix"):
        accounts_by_id[record_id][source].append(format_account(KeyedText(*account)))
    entries = {}
    managed = Counterparty.objects.filter(is_managed=True)
    for record_id, display_name, is_blocked in managed.values_list("id", "name", "is_blocked"):
        if record_id not in names_by_id:  # Another transaction created it between the queries.
            continue
        own_name, *aliases = sorted(names_by_id[record_id], key=lambda name: (name.text != display_name, name.key))
        entry = {
            "name": (entry_name := format_name(own_name)),
            "aliases": sorted(map(format_name, aliases)),
            **{field: sorted(accounts_by_id[record_id][source]) for source, field in ACCOUNT_FIELDS_BY_SOURCE.items()},
            "blocked": is_blocked,
        }
        entries[entry_name] = {key: value for key, value in entry.items() if value}
    return dict(sorted(entries.items()))


def apply_counterparties(*, actor: Actor, entries: Sequence[CounterpartyEntry]) -> None:
    """Apply the fields that `entries` set. Raise InvalidConfigurationError for one that contradicts a record."""
    if not entries:
        return
    with records.guard_counterparty_change(actor):
        for entry in entries:  # First, so that one file can move an alias between two entries.
            if "aliases" in entry.model_fields_set:
                _remove_unlisted_aliases(entry, actor)
        for index, entry in enumerate(entries):
            try:
                _apply_entry(entry, actor)
            except ConflictError as error:
                message = f"{_('counterparty %s') % strip_digest(entry.name)}: {error.detail}"
                raise InvalidConfigurationError(ConfigurationIssue(("counterparties", index), message)) from None


def _is_entry_of(entry: CounterpartyEntry, record: Counterparty) -> bool:
    """Return whether `entry` lists the record's own name, rather than only one of its aliases."""
    names = entry.names
    if any(name.text == record.name for name in names):
        return True
    return record.names.filter(key__in=[name.key for name in names], text=record.name).exists()


def _remove_unlisted_aliases(entry: CounterpartyEntry, actor: Actor) -> None:
    listed_keys = [name.key for name in entry.names]
    if (record := records.find_record(listed_keys[0])) and _is_entry_of(entry, record):
        for key in list(record.names.exclude(key__in=listed_keys).values_list("key", flat=True)):
            record = records.remove_name(record, key, actor)


def _apply_entry(entry: CounterpartyEntry, actor: Actor) -> None:
    name, *aliases = entry.names
    record = records.find_record(name.key) or records.create_record(name, actor)
    if record.is_managed and not _is_entry_of(entry, record):
        raise ConflictError(_("This is an alias of the counterparty “%s”. Use that name.") % record.name)
    records.mark_managed(record)
    records.set_name(record, name, actor)
    for alias in aliases:
        records.add_name(record, alias, actor)
    _apply_accounts(entry, record, actor)
    if "blocked" in entry.model_fields_set:
        records.set_blocked(record, entry.blocked, actor)


def _apply_accounts(entry: CounterpartyEntry, record: Counterparty, actor: Actor) -> None:
    """Apply the accounts of `entry`. An account that a payment made known is withdrawn only if `entry` says so."""
    unlisted = records.get_accounts_by_key(record)
    for account, source in entry.sources_by_account.items():
        stored = unlisted.pop(account.key, None)
        if source == AccountSource.WITHDRAWN:
            stored = stored or record.accounts.create(key=account.key, suffix=account.text, source=AccountSource.IMPORT)
            withdraw_accounts([stored], actor)
        elif not stored:
            records.store_account(record, account, source, actor)
        elif source == AccountSource.IMPORT and stored.source != source:
            # A file that was written before the withdrawal must not undo it.
            if stored.source == AccountSource.WITHDRAWN and "withdrawn_accounts" not in entry.model_fields_set:
                message = _(
                    "The account ending in %s was withdrawn. Remove it from “accounts” or, "
                    "to make it known again, add “withdrawn_accounts: []”."
                )
                raise ConflictError(message % account.text)
            records.store_account(record, account, source, actor, replaced=stored)
    if "accounts" in entry.model_fields_set:
        withdraw_accounts([row for row in unlisted.values() if row.source == AccountSource.IMPORT], actor)
