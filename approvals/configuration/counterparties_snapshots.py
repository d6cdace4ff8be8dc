"""Snapshot the counterparties that one write concerns, and describe their differences for dual control.

A snapshot has only keys and the last four characters of accounts. Unlike a dump, it includes unmanaged records.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from approvals.configuration.counterparties_keys import is_verified_iban, parse_account
from approvals.models import AccountSource, Counterparty, CounterpartyName, KnownAccount

SNAPSHOT_SECTION = "counterparty_records"
BATCH_SIZE = 900

RecordData = dict[str, Any]
RecordsById = dict[str, RecordData]


@dataclass(frozen=True)
class CounterpartyScope:
    name_keys: Sequence[str] = ()  # The write changes only the records that have these. A record's id is one.
    accounts: Sequence[str] = ()  # The results of `normalize_account` that it stores.


def snapshot_records(name_keys: Collection[str]) -> RecordsById:
    """Return each record that has one of `name_keys`."""
    record_ids: set[str] = set()
    for keys in _iter_batches(name_keys):
        record_ids.update(CounterpartyName.objects.filter(key__in=keys).values_list("counterparty", flat=True))
    records: RecordsById = {}
    for ids in _iter_batches(record_ids):
        for record_id, name, is_blocked in Counterparty.objects.filter(id__in=ids).values_list(
            "id", "name", "is_blocked"
        ):
            records[record_id] = {"name": name, "blocked": is_blocked, "names": {}, "accounts": {}}
        names = CounterpartyName.objects.filter(counterparty__in=ids).order_by("key")
        for record_id, key, text in names.values_list("counterparty", "key", "text"):
            records[record_id]["names"][key] = text
        accounts = KnownAccount.objects.filter(counterparty__in=ids).order_by("key")
        for record_id, key, suffix, source in accounts.values_list("counterparty", "key", "suffix", "source"):
            records[record_id]["accounts"][key] = {"suffix": suffix, "source": source}
    return dict(sorted(records.items(), key=lambda item: (item[1]["name"], item[0])))


def collect_name_keys(*snapshots: RecordsById) -> set[str]:
    return {key for records in snapshots for record in records.values() for key in record["names"]}


def add_iban_checks(records: RecordsById, accounts: Iterable[str]) -> None:
    """Set `iban_checks` in each of `records`: for each of `accounts` that it has, whether that is a verified IBAN."""
    checks = {parse_account(text).key: is_verified_iban(text) for text in accounts}
    for record in records.values():
        record["iban_checks"] = {key: checks[key] for key in record["accounts"] if key in checks}


def get_record_name(record: RecordData) -> str:
    return record["name"] or _("Erased name")


def diff_records(old: RecordData, new: RecordData) -> Iterator[tuple[str, str, str]]:
    """Yield (label, before, after) for each difference. `old` or `new` is empty if the record does not exist."""
    if old and new and old["name"] != new["name"]:
        yield _("Name"), get_record_name(old), get_record_name(new)
    old_aliases, new_aliases = _get_aliases(old), _get_aliases(new)
    for key in old_aliases | new_aliases:
        if old_aliases.get(key) != new_aliases.get(key):
            yield _("Alias"), old_aliases.get(key, ""), new_aliases.get(key, "")
    old_accounts, new_accounts = old.get("accounts", {}), new.get("accounts", {})
    for key, account in (old_accounts | new_accounts).items():
        if (before := old_accounts.get(key)) != (after := new_accounts.get(key)):
            is_iban = new.get("iban_checks", {}).get(key)
            yield _("Account …%s") % account["suffix"], _describe_account(before), _describe_account(after, is_iban)
    if old.get("blocked", False) != new.get("blocked", False):
        yield _("Blocking"), _describe_block(old), _describe_block(new)


def _get_aliases(record: RecordData) -> dict[str, str]:
    names = record.get("names", {})
    return {key: text or _("Erased name") for key, text in names.items() if text != record["name"]}


def _describe_account(account: dict[str, str] | None, is_iban: bool | None = None) -> str:
    if not account:
        return ""
    label = str(AccountSource(account["source"]).label)
    if is_iban is None or account["source"] == AccountSource.WITHDRAWN:
        return label
    if is_iban:
        return _("%s. It is an IBAN, and its check digits are correct.") % label
    return _("%s. It was not entered as an IBAN, so no check digits were verified.") % label


def _describe_block(record: RecordData) -> str:
    if not record:
        return ""
    return _("Blocked") if record["blocked"] else _("Not blocked")


def _iter_batches(values: Collection[str]) -> Iterator[list[str]]:
    items = list(values)
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
