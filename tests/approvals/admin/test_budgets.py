"""The page of all budgets, the budgets on a proposal's page, and budgets in the action editor."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals.configuration.edits import get_entry
from tests.support.browser import find_accessibility_violations


@pytest.fixture
def over_budget(api, spending):
    """Return a proposal that exceeds the budget of MKT."""
    spending.set_rates("2031-03-14", EUR="0.85", USD="0.79")
    spending.set_cost_centre_budgets(MKT=10000)
    budget = {"GBP": 60000, "count": 40, "within": "quarter"}
    api.apply_setup({"cost_centres": [{"code": "IT", "name": "<b>Systems</b>", "budget": budget}]})
    api.update_action("buy", budget={"GBP": 25000, "within": "year", "per": "arguments.project"})
    spending.pay(9000, project="Launch"), spending.pay(20, "CHF", project="Launch")
    spending.pay(12000, centre="IT", project="Laptops"), spending.pay(75, centre="MTK", project="Laptops")
    return spending.propose(2000, "EUR", project="launch")


def test_card_shows_spent_own_and_remaining(admin_pages, over_budget):
    text = admin_pages.open_detail(over_budget).text
    figures = "Spent before GBP 9,000.00 This one GBP 1,700.00 Remaining"
    assert f"Budget: MKT GBP 10,000.00 per calendar month {figures} Over by GBP 700.00" in text
    assert f"launch GBP 25,000.00 per calendar year, for the same “project” {figures} GBP 14,300.00" in text
    assert "Not included, for lack of a valid exchange rate: CHF 20.00." in text


def test_page_shows_each_budget_and_unassigned_spending(admin_pages, over_budget):
    text = admin_pages.open_page("ada", "budgets/").text
    assert "CHF 20.00. GBP 10,000.00 GBP 10,700.00 Over by GBP 700.00" in text
    assert "IT <b>Systems</b> per calendar quarter GBP 60,000.00 GBP 12,000.00 GBP 48,000.00" in text
    assert "number of proposals 40 1 39" in text
    assert "Laptops per calendar year, for the same “project” GBP 25,000.00 GBP 12,075.00 GBP 12,925.00" in text
    assert "GBP 75.00 this month; GBP 75.00 this year" in text


@pytest.mark.parametrize(
    ("per", "label", "spent"),
    [
        (None, "Buy", 50),
        ("counterparty", "Acme", 50),
        ("agent", "expense-bot", 30),
        ("requester", "sam", 30),
        ("run", "r1", 30),
    ],
)
def test_page_and_card_show_a_budget_of_each_scope(api, admin_pages, spending, per, label, spent):
    api.update_action("buy", budget={"GBP": 100, "count": 9, "within": "7d", "per": per})
    fields = {"requested_by": "sam", "run": "r1"}
    spending.import_payment(20, supplier="Acme"), spending.pay(10, supplier="Acme", fields=fields)
    proposal = spending.propose(20, supplier="Acme Ltd", fields=fields | {"requested_by": "sam@example.com"})
    text = admin_pages.open_page("pat", "budgets/").text
    assert f"{label} in any 7 days" in text and f"GBP 100.00 GBP {spent}.00 GBP {100 - spent}.00" in text
    assert f"Remaining GBP {100 - spent}.00" in admin_pages.open_detail(proposal).text


@pytest.mark.parametrize("is_marked_first", [True, False])
def test_sensitive_value_is_masked(api, admin_pages, spending, is_marked_first):
    budget = {"GBP": 100, "within": "month", "per": "arguments.patient"}
    api.update_action("buy", budget=budget, sensitive=["patient"] * is_marked_first)
    proposal = spending.propose(10, patient="Li Si")
    api.update_action("buy", sensitive=["patient"])
    for page in (admin_pages.open_page("pat", "budgets/"), admin_pages.open_detail(proposal)):
        assert "GBP 90.00" in page.text and "Li Si" not in page.html


def test_page_queries_do_not_grow_with_cost_centres(api, spending):
    spending.set_rates(EUR="0.5")
    client, query_counts = api.create_admin_client("pat"), []
    for count in (5, 500):
        spending.set_cost_centre_budgets(**{f"C{index}": 100 for index in range(count)})
        spending.import_payment(10, "EUR", centre=f"C{count - 1}")
        with CaptureQueriesContext(connection) as captured:
            assert client.get("/admin/budgets/").content.decode().count("<progress") == count
        query_counts.append(len(captured))
    assert query_counts[1] <= query_counts[0] <= 15


def test_editor_saves_and_reloads_periods_and_scopes(admin_pages, spending):
    page = admin_pages.open_page("pat", "policy/actions/buy/").press_button("Add a rule")
    condition = {"field": "total", "within": "calendar quarter", "per": "arguments", "op": ">", "value": "GBP 10,000"}
    fields = {f"rule1-when0-{name}": value for name, value in condition.items()}
    fields |= {"budget": "GBP 500", "budget_within": "Month", "budget_per": "arguments", "budget_per_path": "project"}
    page = page.press_button("Review the change", fields)
    assert "Something is missing" in page.text
    page = page.press_button("Review the change", {"rule1-when0-per_path": "centre"})
    assert "the total this calendar quarter for the same “centre” is more than GBP 10,000.00" in page.text
    page.press_button("Put it in force")
    entry = get_entry("actions", "buy")
    assert entry["budget"] == {"GBP": 500, "within": "month", "per": "arguments.project"}
    assert entry["rules"][1]["when"][0].items() >= {"within": "quarter", "per": "arguments.centre"}.items()
    assert "As it is in force." in admin_pages.open_page("pat", "policy/actions/buy/").text


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("width", [360, 1440])
def test_pages_are_accessible(api, open_browser_page, over_budget, spending, width):
    spending.add_total_rule(50000, per="arguments.centre")
    pages = [("pat", "budgets/"), ("pat", "exchange-rates/"), ("pat", "policy/actions/buy/")]
    for username, path in [*pages, ("mei", f"proposals/{over_budget['id']}/")]:
        page = open_browser_page(api.get_user(username), f"/admin/{path}", viewport={"width": width, "height": 900})
        assert find_accessibility_violations(page) == []
