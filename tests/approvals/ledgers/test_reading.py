import io
from decimal import Decimal

import pytest

from approvals.ledgers.reading import LedgerOptions, read_ledger
from approvals.policy.schema import Action
from common.tables.reader import TableError, TableOptions

MINOR = {"amount_in": "minor"}


def read(text, settings=None, **options):
    action = Action.model_validate({"name": "pay", "amount": "amount", "currency": "currency", **(settings or {})})
    return read_ledger(io.BytesIO(text.encode()), action=action, options=LedgerOptions(**options))


@pytest.mark.parametrize(
    ("cells", "settings", "options", "expected"),
    [
        ("12.50,gbp", {}, {}, ("12.50", "GBP")),
        ("€12.50,", {}, {"currency": "GBP"}, ("12.50", "EUR")),
        ("$12.50,", {}, {"currency": "CAD"}, ("12.50", "CAD")),
        ("¥12.50,人民币", {}, {}, ("12.50", "CNY")),
        ("1250,USD", MINOR, {}, ("12.50", "USD")),
        ("1250,JPY", MINOR, {}, ("1250", "JPY")),
        ("12.50,USD", MINOR, {"amount_in": "major"}, ("12.50", "USD")),
        ("1250,USD", {}, {"amount_in": "minor"}, ("12.50", "USD")),
    ],
)
def test_amount_and_currency(cells, settings, options, expected):
    [row] = read(f"date,amount,currency\n2026-01-05,{cells}", settings, **options).rows
    assert (row.payment.amount, row.payment.currency) == (Decimal(expected[0]), expected[1])


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        ("12,", {}, "Row 2: The currency is not stated. Use --currency"),
        ("$12,", {}, "--currency"),
        ("$12,GBP", {}, "in “\\$”, not in GBP"),
        ("12,pounds sterling", {}, "not a currency code"),
        ("12,EUR", {"currency": None, "fixed_currency": "GBP"}, "in “EUR”, not in GBP"),
        ("1250.00,USD", MINOR, "Row 2: .*“1250.00”.* Use --amount-in"),
    ],
)
def test_doubtful_amount_is_an_error(cells, settings, message):
    with pytest.raises(TableError, match=message):
        read(f"date,amount,currency\n2026-01-05,{cells}", settings)


def test_row_of_a_payment_run_is_one_line():
    settings = {"amount": "lines.*.amount", "counterparty": ["lines.*.payee.name"], "reference": "lines.*.invoice"}
    table = TableOptions(columns={"lines.*.amount": "价税合计", "reference": "DocNo"})
    [row] = read(
        "date,价税合计,currency,Supplier,DocNo,IBAN\n2026-01-05,5,EUR,Acme,07,DE01", settings, table=table
    ).rows
    line = {"amount": 5, "payee": {"name": "Acme"}, "invoice": "07", "iban": "DE01"}
    assert (row.arguments, row.payment.account) == ({"lines": [line], "currency": "EUR"}, "DE01")


def test_arguments_that_rules_read_get_the_type_of_their_operand():
    operands = {"units": 2, "is_urgent": True, "code": "007", "project": "X"}
    conditions = [{"field": f"arguments.{name}", "op": "==", "value": value} for name, value in operands.items()]
    settings = {"rules": [{"name": "all", "when": conditions, "then": "deny"}]}
    ledger = read("date;amount;Units;Is urgent;code;note\n2026-01-05;1;2,5;TRUE;007;a", settings, currency="GBP")
    expected = {"amount": 1, "currency": "GBP", "units": Decimal("2.5"), "is_urgent": True, "code": "007", "note": "a"}
    assert (ledger.rows[0].arguments, ledger.absent_columns) == (expected, ["project"])


def test_displaced_header_does_not_fill_its_argument():
    table = TableOptions(columns={"invoice": "DocNo"})
    ledger = read("date,amount,invoice,DocNo\n2026-01-05,1,yes,", {"reference": "invoice"}, currency="GBP", table=table)
    assert ledger.rows[0].arguments == {"amount": 1, "currency": "GBP"}


def test_counterparty_column_without_any_value_is_an_error():
    with pytest.raises(TableError, match="“Payee” is empty"):
        read("date,amount,Payee\n2026-01-05,1,", {"counterparty": ["vendor"]}, currency="GBP")


def test_reference_under_an_unrecognized_header_is_an_error():
    with pytest.raises(TableError, match=r"invoice.*DocNo.*--column"):
        read("date,amount,DocNo\n2026-01-05,1,7", {"reference": "invoice"}, currency="GBP")
