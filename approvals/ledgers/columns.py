"""The columns that a ledger has for an action."""

from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal

from approvals.policy.payments import DEFAULT_ACCOUNT_NAMES
from approvals.policy.schema import Action, Condition
from common.tables.reader import Column, TableOptions
from common.tables.types import ColumnType

SYNONYMS = {
    "date": "payment date, paid on, date paid, paid, 日期, 付款日期, 支付日期, 交易日期",
    "amount": "amount, amount paid, payment amount, 金额, 付款金额, 支付金额, 金額",
    "currency": "currency, currency code, ccy, 币种, 货币, 币别",
    "counterparty": "counterparty, vendor, vendor name, supplier, supplier name, payee, beneficiary, "
    "供应商, 供应商名称, 收款人, 收款方, 收款单位, 对方户名",
    "reference": "reference, ref, invoice, invoice no, invoice number, 发票号, 发票号码, 发票编号, 单据号",
    "account": "iban, account, account number, bank account, bank account number, "
    "银行账号, 收款账号, 收款账户, 对方账号, 账号",
    "cost_centre": "cost centre, cost center, 成本中心",
    "requested_by": "requester, 申请人",
}


@dataclass(frozen=True)
class LedgerColumn:
    column: Column
    path: str = ""  # The argument that it holds. Empty for the date and for a field of the proposal.
    role: str = ""  # A key of SYNONYMS, or a field of the proposal.
    is_boolean: bool = False
    is_expected: bool = True  # The policy reads it, so its absence changes results.


def list_columns(action: Action) -> list[LedgerColumn]:
    """Return a column for the date, for each argument that the policy or the schema names, and for the requester."""
    roles = _get_roles_by_path(action)
    conditions: dict[str, Condition | None] = dict.fromkeys(roles)
    for condition in action.conditions:
        for operand in (condition.field, condition.per or ""):
            if operand.startswith("arguments."):
                path = operand.removeprefix("arguments.")
                conditions[path] = conditions.get(path) or (condition if operand == condition.field else None)
    roots = {path.partition(".")[0] for path in conditions}
    schema_paths = [name for name in (action.json_schema or {}).get("properties", {}) if name not in roots]
    name_counts = Counter(map(_get_short_name, [*conditions, *schema_paths]))
    columns = [LedgerColumn(Column("date", "date", required=True, synonyms=_get_synonyms("date")), role="date")]
    for path in [*conditions, *schema_paths]:
        if path == "date":  # The argument gets the row's date.
            columns[0] = replace(columns[0], path=path)
            continue
        short_name, role, value = _get_short_name(path), roles.get(path, ""), _get_operand(conditions.get(path))
        is_number = isinstance(value, int | Decimal) and not isinstance(value, bool)
        column_type: ColumnType = "number" if role == "amount" or (is_number and not role) else "text"
        column = Column(
            short_name if name_counts[short_name] == 1 and short_name != "date" else path,
            column_type,
            required=role in ("amount", "counterparty"),
            allow_empty=role != "amount",
            synonyms=[path, *(_get_synonyms(role) if list(roles.values()).count(role) == 1 else ())],
        )
        is_default_account = action.account is None and short_name in DEFAULT_ACCOUNT_NAMES
        is_expected = path in conditions and not is_default_account
        columns.append(LedgerColumn(column, path, role, isinstance(value, bool), is_expected))
    return [*columns, *_list_other_columns(action, {item.column.name for item in columns})]


def resolve_column_names(options: TableOptions, columns: list[LedgerColumn]) -> TableOptions:
    """Return `options` with each column that it names by path or by role under the column's own name."""
    names = {item.role: item.column.name for item in reversed(columns)}
    names |= dict.fromkeys(DEFAULT_ACCOUNT_NAMES, names["account"]) if "account" in names else {}
    names |= {item.path: item.column.name for item in columns}
    names |= {item.column.name: item.column.name for item in columns}
    return replace(options, columns={names.get(name, name): header for name, header in options.columns.items()})


def _get_roles_by_path(action: Action) -> dict[str, str]:
    roles: dict[str | None, str] = {action.amount: "amount", action.currency: "currency"}
    roles |= dict.fromkeys(action.counterparty, "counterparty")
    roles |= {action.reference: "reference", action.cost_centre: "cost_centre"}
    roles.setdefault(_get_account_path(action), "account")
    return {path: role for path, role in roles.items() if path}


def _get_account_path(action: Action) -> str | None:
    """Return the stated path, or else the default name that the action mentions, or else the first default name."""
    if action.account is not None or not action.amount:
        return action.account or None
    fields = [condition.field.removeprefix("arguments.") for condition in action.conditions]
    mentioned = [*action.counterparty, *fields, *(action.json_schema or {}).get("properties", {})]
    default_path = action.amount[: action.amount.rfind(".") + 1] + DEFAULT_ACCOUNT_NAMES[0]
    return next((path for path in mentioned if _get_short_name(path) in DEFAULT_ACCOUNT_NAMES), default_path)


def _list_other_columns(action: Action, used_names: set[str]) -> list[LedgerColumn]:
    """Return the columns that hold no argument: fields of the proposal, and a currency to check a fixed one against."""
    operands = {operand for condition in action.conditions for operand in (condition.field, condition.per)}
    is_read: dict[str, bool] = {
        "requested_by": bool(operands & {"requested_by", "requester"}),
        **dict.fromkeys([name for name in ("agent", "run", "confidence") if name in operands], True),
    }
    if action.fixed_currency:
        is_read["currency"] = False
    return [
        LedgerColumn(
            Column(name, "number" if name == "confidence" else "text", synonyms=_get_synonyms(name)),
            role=name,
            is_expected=is_expected,
        )
        for name, is_expected in is_read.items()
        if name not in used_names
    ]


def _get_synonyms(role: str) -> list[str]:
    return SYNONYMS[role].split(", ") if role in SYNONYMS else []


def _get_short_name(path: str) -> str:
    """Return the last named segment of `path`: `amount` for `lines.*.amount`."""
    return next((segment for segment in reversed(path.split(".")) if segment != "*" and not segment.isdecimal()), path)


def _get_operand(condition: Condition | None) -> object:
    if not condition or condition.op == "is set":
        return None
    return condition.value[0] if isinstance(condition.value, list | tuple) and condition.value else condition.value
