"""The `exchange_rates` section, and the page that edits it."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.dump import dump_configuration_text, dump_sections
from approvals.configuration.edits import get_entry, remove_action, remove_queue
from approvals.configuration.errors import InvalidConfigurationError
from approvals.models import Queue
from approvals.policy import versions
from audit.log import OPERATOR_ACTOR
from audit.models import Event

RATES_YAML = "exchange_rates: {base: GBP, rates: {EUR: 0.85, usd: 0.790, IDR: 0.0000005}, valid_until: 2031-03-31}"
RATES = {"EUR": Decimal("0.85"), "USD": Decimal("0.79"), "IDR": Decimal("0.0000005")}


@pytest.fixture(autouse=True)
def start_in_march(time_machine):
    time_machine.move_to(datetime(2031, 3, 10, 12, tzinfo=UTC))


def apply_yaml(text):
    return apply_configuration_text(text, actor=OPERATOR_ACTOR)


def get_rates():
    rates = versions.get_current_version().policy.exchange_rates
    return rates and rates.rates


def test_rates_are_described_and_survive_a_dump(api):
    assert str(apply_yaml(RATES_YAML).changes[0]).splitlines() == [
        "+ exchange rates",
        "    + base: GBP",
        "    + EUR: EUR 1 = GBP 0.85",
        "    + USD: USD 1 = GBP 0.790",
        "    + IDR: IDR 1 = GBP 0.0000005",
        "    + valid_until: 2031-03-31",
    ]
    dumped = dump_configuration_text()
    apply_yaml("exchange_rates: null")
    assert get_rates() is None
    apply_yaml(dumped)
    assert (get_rates(), dump_configuration_text()) == (RATES, dumped)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("0.85", "0", "The rate for EUR cannot be “0”"),
        ("0.85", "-0.85", "The rate for EUR cannot be “-0.85”"),
        ("0.85", "high", "The rate for EUR cannot be “high”"),
        ("0.85", "true", "The rate for EUR cannot be “True”"),
        ("0.85", "1e30", "The rate for EUR cannot be"),
        ("0.85", "0,85", "YAML reads “0,85” as two values"),
        ("usd", "eur", "“EUR” is named twice"),
        ("usd", "GBP", "GBP is the base currency"),
        ("usd", "€", "“€” is not a currency code"),
        ("2031-03-31", "2031-03-09", "The exchange rates for EUR, USD, IDR expired on 2031-03-09"),
        ("2031-03-31", "31/03/2031", "“valid_until” cannot be “31/03/2031”"),
        (", valid_until: 2031-03-31", "", "“valid_until” is missing"),
        ("valid_until", "valid_till", "Did you mean “valid_until”?"),
    ],
)
def test_invalid_rates_are_named_and_change_nothing(api, old, new, expected):
    before, event_count = dump_sections(), Event.objects.count()
    with pytest.raises(InvalidConfigurationError) as raised:
        apply_yaml("users: [{username: new}]\n" + RATES_YAML.replace(old, new))
    assert expected in raised.value.detail and "Line 2" in raised.value.detail
    assert (dump_sections(), Event.objects.count()) == (before, event_count)


def test_expired_rates_block_no_other_change(api, admin_pages, advance_time):
    apply_yaml(RATES_YAML)
    advance_time(days=40)
    versions._load_version.cache_clear()
    result = apply_yaml(dump_configuration_text())
    assert result.changes == []
    assert "The exchange rates expired on 2031-03-31" in result.warnings[-1].message
    apply_yaml("queues: [{name: spare}]")
    remove_queue(actor=OPERATOR_ACTOR, queue=Queue.objects.get(name="spare"))
    remove_action(actor=OPERATOR_ACTOR, name="reclaim_expense", original=get_entry("actions", "reclaim_expense"))
    editor = admin_pages.open_page("pat", "policy/actions/pay_expense/")
    assert "is in force" in editor.press_button("Review the change", title="Pay").press_button("Put it in force").text
    assert get_rates() == RATES
    with pytest.raises(InvalidConfigurationError, match="expired on 2031-03-31"):
        apply_yaml(RATES_YAML.replace("0.85", "0.86"))


def test_page_saves_pasted_rates_and_removes_them(api, admin_pages):
    page = admin_pages.open_page("pat", "exchange-rates/")
    lines = "EUR\t0.85\r\n\r\nusd = 0.79\r\nIDR 0.0000005"
    page = page.press_button("Save", base="gbp", rates=lines, valid_until="2031-03-31", comment="Month-end fixing")
    assert "The rates are in force." in page.text and "EUR 1 = GBP 0.85" in page.text
    assert get_rates() == RATES
    history = admin_pages.open_page("pat", "policy/history/").text
    assert "Month-end fixing" in history and "EUR 1 = GBP 0.85" in history
    number = versions.get_current_version().number
    page = page.press_button("Save")
    assert versions.get_current_version().number == number
    assert "The rates are removed." in page.press_button("Remove all rates").text
    assert get_rates() is None


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"rates": "EUR 0"}, "The rate for EUR cannot be “0”"),
        ({"rates": "EUR 0,85"}, "The rate for EUR cannot be “0,85”"),
        ({"rates": "0.85"}, "“0.85” is not a currency and a rate"),
        ({"rates": "EUR 1\neur 2"}, "“EUR” is named twice"),
        ({"valid_until": "2031-03-01"}, "expired on 2031-03-01"),
    ],
)
def test_page_keeps_invalid_input_and_saves_nothing(api, admin_pages, fields, expected):
    fields = {"base": "GBP", "rates": "EUR 0.85", "valid_until": "2031-03-31", **fields}
    page = admin_pages.open_page("pat", "exchange-rates/").press_button("Save", fields)
    assert expected in page.text
    assert page.get_field_value("rates").split() == fields["rates"].split()
    assert get_rates() is None


def test_page_shows_a_concurrent_change_before_replacing_it(api, admin_pages):
    apply_yaml(RATES_YAML)
    page = admin_pages.open_page("pat", "exchange-rates/")
    apply_yaml(RATES_YAML.replace("0.85", "0.88"))
    page = page.press_button("Save", rates="EUR 0.9")
    assert "Someone else changed this" in page.text and get_rates()["EUR"] == Decimal("0.88")
    page.press_button("Save")
    assert get_rates() == {"EUR": Decimal("0.9")}


@pytest.mark.parametrize("path", ["exchange-rates/", "policy/", "budgets/"])
def test_pages_warn_from_a_week_before_the_expiry(api, admin_pages, advance_time, path):
    apply_yaml(RATES_YAML)
    advance_time(days=13)
    assert "The exchange rates e" not in admin_pages.open_page("pat", path).text
    advance_time(days=1)
    assert "The exchange rates end on 2031-03-31" in admin_pages.open_page("pat", path).text
    advance_time(days=8)
    assert "The exchange rates expired on 2031-03-31" in admin_pages.open_page("pat", path).text
