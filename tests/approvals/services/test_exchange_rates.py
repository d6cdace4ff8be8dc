"""Limits, totals and splits in several currencies."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from approvals.policy.rates import NO_RATES, RateTable
from audit.chain.sealing import seal_events
from audit.models import Event
from tests.support.export_files import export_rows
from tests.support.spending import ALLOW_RULE

RATES = RateTable("GBP", {"EUR": Decimal("0.85"), "USD": Decimal("0.79")})


def get_states(*proposals):
    return [proposal["state"] for proposal in proposals]


@pytest.fixture
def banded_limits(api, spending):
    """Allow up to GBP 1,000, ask the controllers too above 50,000, and deny above 1,000,000."""

    def build_rule(op, limit, then, **settings):
        when = [{"field": "amount", "op": op, "value": {"GBP": limit}}]
        return {"name": f"{then} {limit}", "when": when, "then": then, **settings}

    steps = [{"queue": "controllers", "quorum": 2}]
    rules = [build_rule("<=", 1000, "allow"), build_rule(">", 50000, "review", steps=steps)]
    api.update_action("buy", rules=[*rules, build_rule(">", 1000000, "deny")])


@pytest.mark.parametrize(
    ("amount", "source", "target", "expected"),
    [
        ("99999999999999.99", "EUR", "GBP", "84999999999999.9915"),
        ("-10", "EUR", "GBP", "-8.5"),
        ("1", "GBP", "EUR", "1.1765"),
        ("100", "USD", "EUR", "92.9412"),
        ("5", "CHF", "CHF", "5"),
        ("5", "CHF", "GBP", None),
    ],
)
def test_conversion_is_exact_or_rounded_up(amount, source, target, expected):
    assert RATES.convert_amount(Decimal(amount), source, target) == (expected and Decimal(expected))


@pytest.mark.parametrize(
    ("rates", "amount", "currency", "expected"),
    [
        (RATES, 1000, "EUR", False),
        (RATES, -1001, "EUR", True),
        (RATES, 900, "USD", True),
        (RATES, 1, "CHF", True),
        (RATES, None, "GBP", True),
        (NO_RATES, 1, "EUR", True),
    ],
)
def test_limit_uses_the_own_figure_and_then_the_base(rates, amount, currency, expected):
    limit = {"GBP": Decimal(850), "USD": Decimal(800)}
    assert rates.exceeds_limit(amount and Decimal(amount), currency, limit) == expected


def test_small_foreign_payments_pass_under_limits_in_the_base_currency(spending, banded_limits):
    assert get_states(spending.propose(20, "CHF"), spending.propose(10, "EUR")) == ["rejected", "rejected"]
    spending.set_rates(CHF="0.8", EUR="0.85")
    proposals = [spending.propose(*money) for money in ((20, "CHF"), (10, "EUR"), (1250, "CHF"), ("1250.01", "CHF"))]
    assert get_states(*proposals) == ["approved", "approved", "approved", "pending"]
    assert [len(spending.propose(amount, "CHF")["steps"]) for amount in (62500, 62501)] == [1, 2]
    assert get_states(spending.propose(1250001, "CHF"), spending.propose(1, "USD")) == ["rejected", "rejected"]


def test_rates_apply_through_their_last_day_in_the_installation_time_zone(spending, settings, time_machine):
    settings.TIME_ZONE = "Asia/Shanghai"
    spending.set_rates(EUR="0.85")
    time_machine.move_to(datetime(2031, 3, 31, 15, 59, tzinfo=UTC))
    assert spending.propose(10, "EUR")["state"] == "approved"
    time_machine.move_to(datetime(2031, 3, 31, 16, tzinfo=UTC))
    late = spending.propose(10, "EUR")
    assert (late["state"], late["exchange_rate"]) == ("pending", None) and "no figure for EUR" in late["message"]


def test_queue_limit_covers_listed_currencies(api, spending, django_capture_on_commit_callbacks):
    api.apply_setup({"queues": [{"name": "default", "limit": {"GBP": 40000}, "escalates_to": "controllers"}]})
    spending.set_rates(EUR="0.8")
    proposals = [spending.propose(*money) for money in ((50000, "EUR"), (50001, "EUR"), (1, "USD"))]
    assert [proposal["queue"] for proposal in proposals] == ["default", "controllers", "controllers"]
    with django_capture_on_commit_callbacks(execute=True):
        spending.set_rates(EUR="0.9")
    assert api.get_proposal(proposals[0])["queue"] == "controllers"


@pytest.mark.parametrize("per", [None, "agent", "counterparty", "arguments.centre"])
def test_total_adds_across_currencies_at_the_recorded_rates(spending, per):
    spending.add_total_rule(1000, per=per)
    spending.set_rates(EUR="0.8", USD="0.5")
    spending.pay(500, "EUR", supplier="Acme"), spending.pay(100, supplier="Acme")
    for rate in ("0.1", "2"):
        spending.set_rates(EUR=rate, USD="0.5")
        assert "the total is GBP 1,000.50" in spending.propose(1001, "USD", supplier="Acme")["message"]
    assert spending.propose(1000, "USD", supplier="Acme")["state"] == "approved"


def test_own_figure_wins_and_its_total_includes_other_currencies(api, spending):
    allow_rule = {**ALLOW_RULE, "when": [{"field": "amount", "op": "<=", "value": {"GBP": 1000, "EUR": 300}}]}
    api.update_action("buy", rules=[allow_rule], budget={"GBP": 1000, "EUR": 500, "within": "month"})
    spending.set_rates(EUR="0.5")
    api.decide(spending.propose(301, "EUR"), type="reject")
    spending.pay(200)
    spending.set_rates(EUR="1")  # The pounds must not shrink from EUR 400 to EUR 200.
    assert spending.propose(100, "EUR")["state"] == "approved"
    assert "the total is EUR 501.00" in spending.propose(1, "EUR")["message"]


def test_spending_without_a_recorded_rate_counts_at_the_highest_rate_of_the_period(spending, time_machine):
    spending.set_cost_centre_budgets(MKT=100)
    spending.pay(50, "EUR"), spending.import_payment(50, "EUR")
    spending.set_rates(EUR="0.9")
    spending.set_rates("2031-04-30", EUR="0.1")
    assert "the total is GBP 101.00" in spending.propose(11)["message"]
    time_machine.move_to(datetime(2031, 4, 2, tzinfo=UTC))
    spending.import_payment(100, "EUR")
    assert get_states(spending.propose(90), spending.propose(1)) == ["approved", "pending"]


def test_new_base_currency_converts_earlier_spending(api, spending):
    spending.set_rates(USD="0.8")
    spending.pay(100, "USD"), spending.pay(100)
    spending.set_rates(base="EUR", USD="0.9", GBP="1.2")
    api.update_action("buy", budget={"EUR": 210, "within": "month"})
    assert "the total is EUR 211.00" in spending.propose(1, "EUR")["message"]


def test_expiry_keeps_an_approval_and_what_was_counted(api, spending, banded_limits, advance_time):
    spending.set_cost_centre_budgets(MKT=100)
    spending.set_rates("2031-03-10", EUR="0.8")
    proposal = spending.propose(100, "EUR")
    advance_time(days=1)
    assert api.claim(proposal)["exchange_rate"] == {"currency": "EUR", "base": "GBP", "rate": "0.8"}
    assert get_states(spending.propose(20), spending.propose(1)) == ["approved", "pending"]


@pytest.mark.parametrize(
    ("new_rate", "state", "recorded"),
    [("0.5", "executing", "0.8"), ("1", "executing", "1"), ("1.01", "pending", "1.01")],
)
def test_claim_uses_the_higher_of_the_recorded_and_the_new_rate(
    api, spending, banded_limits, new_rate, state, recorded
):
    spending.set_cost_centre_budgets(MKT=1500)
    spending.set_rates(EUR="0.8")
    proposal = spending.propose(1000, "EUR")
    spending.set_rates(EUR=new_rate)
    api.claim(proposal, expect=None)
    proposal = api.get_proposal(proposal)
    assert (proposal["state"], proposal["exchange_rate"]["rate"]) == (state, recorded)
    assert f"the total is GBP {1000 + 1000 * Decimal(recorded):,.2f}" in spending.propose(1000)["message"]


def test_removed_rate_no_longer_covers_an_unclaimed_proposal(api, spending):
    spending.set_rates(EUR="0.8")
    proposal = spending.propose(10, "EUR")
    spending.set_rates(USD="0.8")
    api.claim(proposal, expect=409)


def test_edit_to_another_currency_replaces_the_rate(api, spending):
    spending.set_rates(EUR="0.8")
    assert api.edit(spending.propose(10, "EUR", fields={"review": True}), currency="GBP")["exchange_rate"] is None


def test_rate_is_in_the_event_on_the_card_and_in_the_export(api, spending, admin_pages):
    spending.set_rates(EUR="0.8512")
    paid, _domestic = spending.pay("100.10", "EUR"), spending.pay(5)
    spending.set_rates(EUR="0.9")
    created = Event.objects.get(subject=paid["id"], name="proposal.created")
    assert created.parsed_facts["exchange_rate"] == {"currency": "EUR", "base": "GBP", "rate": Decimal("0.8512")}
    assert "GBP 85.21 at EUR 1 = GBP 0.8512" in admin_pages.open_detail(paid).text
    seal_events()
    rows = export_rows("proposals.csv")
    cells = [[row[name] for name in ("exchange_rate", "base_currency", "base_amount")] for row in rows]
    assert cells == [["0.8512", "GBP", "85.205120"], ["", "", ""]]


@pytest.mark.parametrize(
    ("first", "second", "is_split"),
    [
        ((1900, "EUR"), (1800, "EUR"), True),
        ((1900, "EUR"), (900, "GBP"), True),
        ((900, "GBP"), (1900, "EUR"), True),
        ((900, "EUR"), (900, "GBP"), False),
        ((9000, "EUR"), (900, "GBP"), False),
    ],
)
def test_split_detection_converts_parts_and_thresholds(spending, banded_limits, first, second, is_split):
    spending.set_rates(EUR="0.5")
    spending.pay(*first, supplier="Acme")
    assert ("split" in spending.propose(*second, supplier="Acme")["flags"]) == is_split


def test_higher_rate_at_the_claim_counts_later_spending(spending):
    spending.set_rates(EUR=Decimal("0.5"))
    spending.set_cost_centre_budgets(MKT=10000)
    first = spending.propose(8000, "EUR")
    spending.pay(5900)
    spending.set_rates(EUR=Decimal("1.0"))
    assert spending.api.claim(first, expect=409)["proposal"]["state"] == "pending"
