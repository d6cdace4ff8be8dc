"""The table of who approves what, on the policy overview and on its printable page."""

import re

import pytest
from playwright.sync_api import expect

from approvals.configuration.dump import dump_configuration_text
from approvals.models import Decision, Proposal
from approvals.policy import versions
from tests.support.browser import find_accessibility_violations
from tests.support.company import CompanyClient
from tests.support.organisation import MANAGER, OWNER, set_steps

RATES = {"base": "CNY", "rates": {"EUR": 7, "USD": 6}, "valid_until": "2099-12-31"}
ONE_MANAGER = "1 person in managers (members of managers)"
ONE_CONTROLLER = "1 person in controllers (members of controllers)"
PASSES, PRESENCE = "Nobody: it passes.", "With a fresh passkey, code or password"


def build_rule(op, figures, then, **fields):
    figures = figures if isinstance(figures, dict) else {"CNY": figures}
    return {
        "name": f"{op} {figures}",
        "when": [{"field": "amount", "op": op, "value": figures}],
        "then": then,
        **fields,
    }


@pytest.fixture
def read_rows(admin_pages):
    """Return a function that maps each row's amounts to its route, in the first table of `path`."""

    def read(path="policy/approvals/"):
        table = re.search(r'<table class="stacked matrix">.*?</table>', admin_pages.open_page("pat", path).html, re.S)
        rows = re.findall(r'<th scope="row">(.*?)</th>(.*?)</tr>', table[0], re.S)
        return {
            amounts: " ".join(re.sub("<.*?>", " ", route).replace("&#x27;", "'").split()) for amounts, route in rows
        }

    return read


@pytest.mark.parametrize("path", ["policy/", "policy/approvals/"])
def test_bands_with_the_same_route_are_merged_and_nothing_is_stored(read_rows, path):
    both = f"{ONE_MANAGER} then 2 people in controllers (members of controllers)"
    assert read_rows(path) == {
        "Up to CNY 5,000.00": PASSES,
        "Above CNY 5,000.00, up to CNY 50,000.00": ONE_MANAGER,
        "Above CNY 50,000.00": both,
        "Any amount in another currency": both,
    }
    assert not (Proposal.objects.exists() or Decision.objects.exists())


def test_only_policy_admins_and_auditors_open_the_printable_page(admin_pages):
    statuses = {name: admin_pages.open_page(name, "policy/approvals/").status for name in ("pat", "ada", "mei", "sam")}
    assert statuses == {"pat": 200, "ada": 200, "mei": 403, "sam": 403}


def test_labels_state_whether_a_boundary_is_included(api, read_rows):
    rules = [
        build_rule(">=", 10, "notify"),
        build_rule(">=", 20, "hold", **{"for": "10m"}),
        build_rule("==", 30, "review"),
        build_rule(">=", 40, "deny"),
    ]
    api.update_action(risk="harmless", currency=None, fixed_currency="CNY", rules=rules)
    held = "Nobody: it passes after 10 minutes, unless a person in managers stops it."
    assert read_rows() == {
        "Below CNY 10.00": PASSES,
        "From CNY 10.00, below CNY 20.00": "Nobody: it passes, and managers is told.",
        "From CNY 20.00, below CNY 30.00": held,
        "Exactly CNY 30.00": ONE_MANAGER,
        "Above CNY 30.00, below CNY 40.00": held,
        "From CNY 40.00": "Nobody: it is refused.",
    }


def test_manager_and_owner_have_the_limit_and_presence_threshold_of_the_actions_queue(api, read_rows):
    api.apply_setup({"queues": [{"name": "managers", "reauthenticate_above": {"CNY": 900}}]})
    set_steps(api, MANAGER, OWNER, currency=None, fixed_currency="CNY")
    with_presence = f"The requester's manager {PRESENCE} then the cost centre's owner {PRESENCE}"
    assert read_rows() == {
        "Up to CNY 900.00": "The requester's manager then the cost centre's owner",
        "Above CNY 900.00, up to CNY 200,000.00": with_presence,
        "Above CNY 200,000.00": f"{with_presence} then {ONE_CONTROLLER} {PRESENCE}",
    }


def test_step_that_nobody_can_approve_is_marked(api, read_rows):
    api.apply_setup({"queues": [{"name": "managers", "escalates_to": None}]})
    api.update_action(rules=[build_rule("<", 5, "review", steps=[{"queue": "managers", "quorum": 3}])])
    rows = read_rows()
    assert "Too few people" in rows["Below CNY 5.00"]
    assert rows["From CNY 5.00, up to CNY 200,000.00"] == ONE_MANAGER
    assert "nobody can approve it" in rows["Above CNY 200,000.00"]


def test_decider_of_two_queues_is_kept_for_the_step_that_needs_them(api, read_rows):
    api.apply_setup({"users": [{"username": "mei", "groups": ["managers", "controllers"]}]})
    set_steps(api, {"queue": "managers"}, {"queue": "controllers", "quorum": 3})
    assert read_rows() == {"Any amount": f"{ONE_MANAGER} then 3 people in controllers (members of controllers)"}


def test_currency_has_rows_if_it_has_figures_and_a_rate_counts_until_it_expires(api, admin_pages, read_rows, clock):
    api.apply_setup({"exchange_rates": RATES})
    api.update_action(rules=[build_rule("<=", {"CNY": 5000, "EUR": 600}, "allow")])
    rows = read_rows()
    assert list(rows)[3:] == [
        "Up to EUR 600.00",
        "Above EUR 600.00, up to EUR 28,571.42",
        "From EUR 28,571.43",
        "Any amount in a currency other than CNY, EUR or USD",
    ]
    assert rows["From EUR 28,571.43"] == ONE_CONTROLLER
    text = admin_pages.open_page("ada", "policy/approvals/").text
    assert "An amount in USD is converted, and follows the rows in CNY." in text and "USD 1 = CNY 6" in text
    clock.move_to("2100-01-05")
    text = admin_pages.open_page("ada", "policy/approvals/").text
    assert "USD 1 =" not in text and "The exchange rates expired" in text
    assert read_rows()["Above EUR 600.00"] == ONE_CONTROLLER


def test_page_states_the_version_and_what_the_table_omits_as_text(api, admin_pages):
    api.apply_setup({"cost_centres": [{"code": "<b>", "owner": "sam", "budget": {"CNY": 70, "within": "month"}}]})
    api.update_action(cost_centre="cost_centre", budget={"CNY": 90000, "within": "year"}, self_approval=True)
    page = admin_pages.open_page("ada", "policy/approvals/")
    for expected in (
        f"Policy version {versions.get_current_version().number}, in force since",
        "the agent's confidence is less than 60%, ask 1 person in managers.",
        "If the total over 7 days for the same counterparty is more than CNY 10,000.00",
        "Beyond a budget of CNY 90,000.00 per calendar year",
        "If its cost centre is missing, unknown or possibly over budget, first ask 1 person in managers.",
        "The requester may approve their own request.",
        "Reclaim a paid expense reclaim_expense Always ask 1 person in controllers.",
        "<b> sam CNY 70.00 per calendar month",
    ):
        assert expected in page.text
    assert "<b>" not in page.html and "<time" in page.html and "If the amount is at most" not in page.text


def test_example_company_prints_black_on_white_and_survives_the_editor(open_browser_page):
    company = CompanyClient()
    page = open_browser_page(company.get_user("ada.whitlock"), color_scheme="dark")
    page.get_by_role("link", name="Who approves what").click()
    expect(page.locator(".matrix").first.locator("tbody th")).to_have_text(
        [
            "Up to GBP 500.00",
            "Above GBP 500.00, up to GBP 5,000.00",
            "Above GBP 5,000.00, up to GBP 50,000.00",
            "Above GBP 50,000.00",
            "Any amount in a currency other than GBP, EUR or USD",
        ]
    )
    page.evaluate("() => { window.print = () => { document.title = 'printed'; }; }")
    page.get_by_role("button", name="Print").click()
    expect(page).to_have_title("printed")
    page.set_viewport_size({"width": 360, "height": 740})
    assert find_accessibility_violations(page) == []
    page.emulate_media(media="print")
    for selector in ("nav", "#print"):
        expect(page.locator(selector)).to_be_hidden()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
    expect(page.locator(".matrix .muted").first).to_have_css("color", "rgb(0, 0, 0)")
    expect(page.locator(".matrix tr").last).to_have_css("break-inside", "avoid")

    before = dump_configuration_text()
    page = open_browser_page(company.get_user("noor.rahman"))
    for name in ("pay_invoice", "pay_expense"):
        page.goto(f"/admin/policy/actions/{name}/")
        page.get_by_role("button", name="Review the change").evaluate("button => button.value = 'save'")
        page.get_by_role("button", name="Review the change").click()
        expect(page.locator(".messages")).to_contain_text("is in force")
    assert dump_configuration_text() == before
