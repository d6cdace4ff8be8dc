"""The audited writes to one counterparty. Apart from `actor`, every parameter is JSON data.

An `account` may be a result of `normalize_account`, so that a stored call holds no account number.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django_stubs_ext import StrOrPromise

from approvals.configuration import counterparties_records as records
from approvals.configuration.counterparties_keys import parse_account, parse_name
from approvals.configuration.counterparties_snapshots import CounterpartyScope
from approvals.configuration.dual_control.submission import FunctionT, register_operation
from approvals.counterparties.accounts import CONFIRMED_SOURCES, withdraw_accounts
from approvals.models import AccountSource, Counterparty
from audit.log import Actor
from common.exceptions import ConflictError, InvalidInputError


@contextmanager
def _edit_record(actor: Actor, counterparty_id: str) -> Iterator[Counterparty]:
    with records.guard_counterparty_change(actor):
        record = _get_record(counterparty_id)
        records.mark_managed(record)
        yield record


def _get_record(counterparty_id: str) -> Counterparty:
    if not (record := Counterparty.objects.filter(id=counterparty_id).first()):
        raise ConflictError(_("The counterparty has been merged into another, so nothing was changed."))
    return record


def _get_name(counterparty_id: str) -> str:
    return _get_record(counterparty_id).name or _("Erased name")


def _get_scope(*, counterparty_id: str, **parameters: Any) -> CounterpartyScope:
    """Return the record and, since a new name merges it, the record that has the parameter `name` or `alias`."""
    name_keys = [parse_name(parameters[key]).key for key in ("name", "alias") if key in parameters]
    return CounterpartyScope([counterparty_id, *name_keys], [parameters["account"]] if "account" in parameters else [])


def _register_edit(name: str, template: StrOrPromise) -> Callable[[FunctionT], FunctionT]:
    """Register a write that needs a second person. `template` is its summary, with %s for the counterparty."""

    def describe(*, counterparty_id: str, **_parameters: object) -> str:
        return template % _get_name(counterparty_id)

    return register_operation(name, describe=describe, get_scope=_get_scope)


def _describe_merge(*, source_id: str, target_id: str) -> str:
    values = {"source": _get_name(source_id), "target": _get_name(target_id)}
    return _("Merge the counterparty “%(source)s” into “%(target)s”") % values


def _register_tightening(name: str) -> Callable[[FunctionT], FunctionT]:
    return register_operation(name, is_exempt=lambda **_parameters: True)


@_register_tightening("create_counterparty")  # A record without accounts or aliases changes no flag.
def create_counterparty(*, actor: Actor, name: str) -> str:
    """Create a counterparty without accounts, and return its id."""
    parsed_name = parse_name(name)
    with records.guard_counterparty_change(actor):
        if existing := records.find_record(parsed_name.key):
            raise ConflictError(_("“%s” already exists.") % (existing.name or parsed_name.text))
        return records.create_record(parsed_name, actor).id


@_register_edit("rename_counterparty", gettext_lazy("Rename the counterparty “%s”"))
def rename_counterparty(*, actor: Actor, counterparty_id: str, name: str) -> None:
    """Display the counterparty as `name`. A `name` that it does not have yet is added as by `add_alias`."""
    with _edit_record(actor, counterparty_id) as record:
        records.set_name(record, parse_name(name), actor)


@_register_edit("add_alias", gettext_lazy("Add an alias to the counterparty “%s”"))
def add_alias(*, actor: Actor, counterparty_id: str, alias: str) -> None:
    name = parse_name(alias)
    with _edit_record(actor, counterparty_id) as record:
        if not records.add_name(record, name, actor):
            raise ConflictError(_("“%s” already matches this counterparty.") % name.text)


@_register_edit("remove_alias", gettext_lazy("Remove an alias of the counterparty “%s”"))
def remove_alias(*, actor: Actor, counterparty_id: str, name_key: str) -> str:
    """Remove the alias `name_key`, and return the counterparty's id, which may have changed."""
    with _edit_record(actor, counterparty_id) as record:
        _require_separable_names(record, [name_key])
        return records.remove_name(record, name_key, actor).id


@_register_edit("add_known_account", gettext_lazy("Add an account to the counterparty “%s”"))
def add_known_account(*, actor: Actor, counterparty_id: str, account: str) -> None:
    """Make `account` known, even if it was withdrawn."""
    parsed_account = parse_account(account)
    with _edit_record(actor, counterparty_id) as record:
        stored = record.accounts.filter(key=parsed_account.key).first()
        if stored and stored.source in CONFIRMED_SOURCES:
            raise ConflictError(_("The account ending in %s is already known.") % parsed_account.text)
        records.store_account(record, parsed_account, AccountSource.IMPORT, actor, replaced=stored)


@_register_tightening("withdraw_known_account")
def withdraw_known_account(*, actor: Actor, counterparty_id: str, account_key: str) -> None:
    with _edit_record(actor, counterparty_id) as record:
        _require_known_accounts(record, [account_key])
        withdraw_accounts(record.accounts.filter(key=account_key), actor)


@_register_tightening("block_counterparty")
def block_counterparty(*, actor: Actor, counterparty_id: str, comment: str = "") -> None:
    """Deny every payment to the counterparty, including those that are proposed and not yet claimed."""
    with _edit_record(actor, counterparty_id) as record:
        records.set_blocked(record, True, actor, comment)


@_register_edit("unblock_counterparty", gettext_lazy("Unblock the counterparty “%s”"))
def unblock_counterparty(*, actor: Actor, counterparty_id: str, comment: str = "") -> None:
    with _edit_record(actor, counterparty_id) as record:
        records.set_blocked(record, False, actor, comment)


@register_operation(
    "merge_counterparties",
    describe=_describe_merge,
    get_scope=lambda source_id, target_id: CounterpartyScope([source_id, target_id]),
)
def merge_counterparties(*, actor: Actor, source_id: str, target_id: str) -> None:
    """Move the names, accounts and payments of `source_id` to `target_id`."""
    if source_id == target_id:
        raise InvalidInputError(_("A counterparty cannot be merged into itself."))
    with _edit_record(actor, target_id) as target:
        records.merge_records(_get_record(source_id), target, actor)


@_register_edit("split_counterparty", gettext_lazy("Split the counterparty “%s”"))
def split_counterparty(*, actor: Actor, counterparty_id: str, name_keys: list[str], account_keys: list[str]) -> str:
    """Move `name_keys`, their payments and `account_keys` to a record of their own, and return its id."""
    with _edit_record(actor, counterparty_id) as record:
        _require_separable_names(record, name_keys)
        _require_known_accounts(record, account_keys)
        remaining, split_off = records.split_record(record, name_keys, account_keys)
        records.record_split(remaining, split_off, actor)
        return split_off.id


def _require_separable_names(record: Counterparty, name_keys: list[str]) -> None:
    stored_keys = set(record.names.values_list("key", flat=True))
    if not stored_keys.issuperset(name_keys):
        raise ConflictError(_("That name no longer belongs to this counterparty."))
    if not name_keys or stored_keys == set(name_keys):
        raise InvalidInputError(_("Choose at least one name, and leave at least one."))


def _require_known_accounts(record: Counterparty, account_keys: list[str]) -> None:
    known_keys = record.accounts.exclude(source=AccountSource.WITHDRAWN).values_list("key", flat=True)
    if not set(known_keys).issuperset(account_keys):
        raise ConflictError(_("That account is no longer known for this counterparty."))
