"""Import users or cost centres from a spreadsheet, as one `Configuration`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import BinaryIO

from django.db import transaction
from django.utils.translation import gettext as _

from approvals.configuration.apply import apply_configuration, exclude_unchanged_users
from approvals.configuration.diff import EntryChange, diff_sections
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.dump import EntriesByName, EntryData, dump_section
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError, validate_model
from approvals.configuration.guards import guard_configuration_change
from approvals.configuration.schema import Configuration
from approvals.cost_centres import find_cost_centre_by_code
from approvals.policy.schema import Policy
from approvals.policy.values import fold_text
from audit.log import Actor
from common.tables.reader import Column, Row, Table, TableError, TableOptions, read_table

MAX_ROWS = 20_000
COLUMNS_BY_SECTION = {
    "users": [
        Column("username", required=True, synonyms=["user", "login", "用户名"]),
        Column("name", synonyms=["full name", "display name", "姓名"]),
        Column("email", synonyms=["email address", "mail", "邮箱"]),
        Column("manager", synonyms=["line manager", "reports to", "上级"]),
        Column("aliases", synonyms=["alias", "别名"]),
        Column("groups", synonyms=["group", "组"]),
        Column("active", synonyms=["启用"]),
    ],
    "cost_centres": [
        Column("code", required=True, synonyms=["cost centre", "cost center", "代码", "成本中心"]),
        Column("name", synonyms=["description", "名称"]),
        Column("owner", synonyms=["budget holder", "负责人"]),
        Column("budget", "number", synonyms=["预算"]),
        Column("currency", synonyms=["币种"]),
        Column("within", synonyms=["period", "期间"]),
    ],
}
USER_COLUMNS = {"users": "manager", "cost_centres": "owner"}  # An empty cell clears these, and no other key.
_BOOLEANS = dict.fromkeys(["true", "yes", "y", "1", "是"], True) | dict.fromkeys(["false", "no", "n", "0", "否"], False)
_CURRENCIES_BY_SYMBOL = {"£": "GBP", "€": "EUR"}


def import_entries(
    *, actor: Actor, section: str, file: BinaryIO, options: TableOptions | None = None, dry_run: bool = False
) -> list[EntryChange]:
    """Apply each row of `file` as an entry of `section`, and return the changes.

    Raise TableError, or InvalidConfigurationError in which the `line` of an issue is its row number.
    """
    table = read_table(file, columns=COLUMNS_BY_SECTION[section], options=options, max_rows=MAX_ROWS)
    if not table.rows:
        raise TableError(_("The file has no rows below its header."))
    try:
        entries = build_entries(section, table, dump_section("users", Policy()))
        return _apply_entries(actor=actor, section=section, entries=entries, dry_run=dry_run)
    except InvalidConfigurationError as error:
        issues = [replace(issue, line=table.rows[int(issue.path[1])].number) for issue in error.issues]
        raise InvalidConfigurationError(*issues) from None


@register_operation("import_entries", is_exempt=lambda dry_run, **_parameters: dry_run)
def _apply_entries(*, actor: Actor, section: str, entries: list[EntryData], dry_run: bool) -> list[EntryChange]:
    configuration = validate_model(Configuration, {section: entries})
    with guard_configuration_change(actor):
        before = dump_section(section, Policy())
        if section == "users":
            configuration = exclude_unchanged_users(configuration, before)
        apply_configuration(configuration=configuration, actor=actor)
        changes = diff_sections({section: before}, {section: dump_section(section, Policy())})
        if dry_run:
            transaction.set_rollback(True)
    return changes


def build_entries(section: str, table: Table, stored_users: EntriesByName) -> list[EntryData]:
    """Return the rows of `table` as entries of `section`. A manager or owner may be given by any unique name."""
    entries = [_build_user_entry(row) if section == "users" else _build_cost_centre_entry(row) for row in table.rows]
    usernames_by_name = _index_usernames([*stored_users.values(), *(entries if section == "users" else ())])
    key, issues = USER_COLUMNS[section], []
    for index, (row, entry) in enumerate(zip(table.rows, entries, strict=True)):
        usernames = usernames_by_name.get(fold_text(row[key] or ""), set())
        if key in table.headers:
            entry[key] = min(usernames, default=None)
        if row[key] and len(usernames) != 1:
            message = _("“%(name)s” under “%(header)s” for %(entry)s names no person, or more than one.")
            values = {"name": row[key], "header": table.headers[key], "entry": entry.get("username") or entry["code"]}
            issues.append(ConfigurationIssue((section, index, key), message % values))
    if issues:
        raise InvalidConfigurationError(*issues)
    return entries


def _index_usernames(users: Iterable[EntryData]) -> dict[str, set[str]]:
    """Map each folded name of `users` to the usernames that have it. A username outranks any other name."""
    spellings: dict[str, str] = {}
    usernames_by_name = defaultdict(set)
    for user in users:
        username = spellings.setdefault(fold_text(user["username"]), user["username"])
        for name in filter(None, [user.get("email"), user.get("name"), *user.get("aliases", ())]):
            usernames_by_name[fold_text(name)].add(username)
    return usernames_by_name | {key: {username} for key, username in spellings.items()}


def _build_user_entry(row: Row) -> EntryData:
    entry = {key: row[key] for key in ("username", "name", "email") if row[key]}
    for key, separator in (("aliases", r"[;；\n]"), ("groups", r"[;；,，\n]")):
        if row[key]:
            entry[key] = [item.strip() for item in re.split(separator, row[key]) if item.strip()]
    if row["active"]:
        entry["active"] = _BOOLEANS.get(row["active"].lower(), row["active"])
    return entry


def _build_cost_centre_entry(row: Row) -> EntryData:
    entry = {key: row[key] for key in ("code", "name") if row[key]}
    if row["budget"] is None:
        return entry
    stated = filter(None, [row["currency"], row.currencies.get("budget")])
    currencies = {_CURRENCIES_BY_SYMBOL.get(currency, currency.upper()) for currency in stated}
    currencies = {currency for currency in currencies if currency.isalnum()}  # $ and ¥ stand for several currencies.
    stored = find_cost_centre_by_code(row["code"])
    budget = (stored and stored.budget) or {}
    within = row["within"] or budget.get("within")
    if len(currencies) != 1 or not within:
        cause = _("The budget of %s needs one currency, and a period such as month.") % row["code"]
        raise TableError(cause, row_number=row.number)
    settings = {key: value for key, value in budget.items() if key.islower()}  # Every key but a currency code.
    return entry | {"budget": {currencies.pop(): row["budget"], **settings, "within": within}}
