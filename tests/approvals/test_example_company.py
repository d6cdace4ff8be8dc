"""Run proposals through the fictional company of docs/examples/company.yaml."""

from datetime import UTC, datetime

import pytest

from agents.models import User
from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.dump import dump_configuration_text
from approvals.models import Queue
from approvals.policy import versions
from audit.log import OPERATOR_ACTOR
from tests.support.admin_pages import AdminPages
from tests.support.company import COMPANY_YAML, CompanyClient
from tests.support.organisation import get_route
from tests.support.presence import approve_as

MANAGER, OWNER = "clara.nunez", "marco.bruno"  # Of sam.ridley, and of the cost centre OPS.


@pytest.fixture
def company(db, time_machine):
    time_machine.move_to(datetime(2031, 3, 12, 10, tzinfo=UTC))
    return CompanyClient()


def list_reason_codes(company, proposal):
    return [reason["code"] for reason in company.load_row(proposal).reasons]


def assert_paid(company, proposal):
    company.claim(proposal)
    assert company.file_receipt(proposal)["state"] == "succeeded"


def test_example_applies_decades_later_without_warnings_and_within_its_size(db, time_machine):
    time_machine.move_to(datetime(2090, 1, 2, tzinfo=UTC))
    assert apply_configuration_text(COMPANY_YAML, actor=OPERATOR_ACTOR).warnings == []
    policy = versions.get_current_version().policy
    assert sum(len(action.rules) for action in policy.actions) <= 10
    assert Queue.objects.count() <= 5
    assert User.objects.count() == COMPANY_YAML.count("\n  - {username: ") == 300
    assert set(User.objects.filter(manager=None).values_list("groups__name", flat=True)) == {"directors"}
    assert apply_configuration_text(dump_configuration_text(), actor=OPERATOR_ACTOR).changes == []


def test_each_band_begins_at_its_boundary_in_each_currency(company):
    routes = [[], [MANAGER], [MANAGER, OWNER], [MANAGER, OWNER, "board"]]
    boundaries_by_currency = {
        "GBP": [("500.00", "500.01"), ("5000.00", "5000.01"), ("50000.00", "50000.01")],
        "EUR": [("588.23", "588.24"), ("5882.35", "5882.36"), ("58823.52", "58823.53")],
        "USD": [("625.00", "625.01"), ("6250.00", "6250.01"), ("62500.00", "62500.01")],
    }
    for currency, boundaries in boundaries_by_currency.items():
        for index, amounts in enumerate(boundaries):
            proposals = [company.propose_invoice(amount, currency=currency) for amount in amounts]
            assert [get_route(company, proposal) for proposal in proposals] == routes[index : index + 2], amounts


def test_each_band_is_paid_and_only_the_board_proves_presence(company):
    approvers_by_amount = {
        120: [],
        2400: [MANAGER],
        18000: [MANAGER, OWNER],
        75000: [MANAGER, OWNER, "omar.farouk", "grace.mbeki"],
    }
    for amount, usernames in approvers_by_amount.items():
        proposal = company.propose_invoice(amount, currency="EUR")
        for username in usernames:
            assert company.get_proposal(proposal)["state"] == "pending"
            assert approve_as(company, proposal, username) == (username not in (MANAGER, OWNER))
        assert_paid(company, proposal)


def test_currency_without_a_rate_takes_the_strictest_route(company):
    proposal = company.propose_invoice(20, currency="CHF")
    assert get_route(company, proposal) == ["finance", MANAGER, OWNER, "board"]


def test_budget_adds_up_currencies_and_actions_and_starts_again_next_month(company, time_machine):
    def propose_support_invoice(amount, currency="GBP"):
        return company.propose_invoice(amount, currency=currency, cost_centre="SUP")

    within_budget = [
        propose_support_invoice(5000, "EUR"),
        propose_support_invoice(5000, "USD"),
        company.propose_claim(1750, cost_centre="SUP"),
    ]
    assert [get_route(company, proposal) for proposal in within_budget] == [[MANAGER]] * 3  # GBP 10,000 in all.
    over_budget = propose_support_invoice("0.01")
    assert (get_route(company, over_budget), list_reason_codes(company, over_budget)) == (
        ["finance"],
        ["over_cost_centre_budget"],
    )
    assert get_route(company, propose_support_invoice(900)) == ["finance", MANAGER]
    assert company.propose_invoice(100)["state"] == "approved"
    company.decide(over_budget, "tom.baker")
    assert_paid(company, over_budget)
    time_machine.move_to(datetime(2031, 4, 1, 0, 1, tzinfo=UTC))
    assert propose_support_invoice(100)["state"] == "approved"


def test_nobody_approves_their_own_request(company):
    by_manager = company.propose_invoice(18000, requested_by=MANAGER)
    assert get_route(company, by_manager) == [OWNER, "ingrid.olsen"]
    by_owner = company.propose_invoice(75000, requested_by=OWNER)
    assert get_route(company, by_owner) == ["ingrid.olsen", "helen.archer", "board"]
    company.decide(by_owner, OWNER, expect=404)
    for username in ("ingrid.olsen", "helen.archer", "omar.farouk", "walter.hess"):
        approve_as(company, by_owner, username)
    assert_paid(company, by_owner)
    assert get_route(company, company.propose_invoice(2400, requested_by="helen.archer")) == ["finance"]
    assert get_route(company, company.propose_claim(80, employee="Clara Nunez")) == [OWNER]


def test_inactive_manager_is_replaced_by_their_own(company, django_capture_on_commit_callbacks):
    waiting = company.propose_invoice(2400)
    with django_capture_on_commit_callbacks(execute=True):
        company.apply_setup({"users": [{"username": MANAGER, "active": False}]})
    for proposal in (waiting, company.propose_invoice(2500)):
        assert get_route(company, proposal) == [OWNER]
        assert "approver_inactive" in list_reason_codes(company, proposal)


@pytest.mark.parametrize(("cost_centre", "code"), [(None, "no_cost_centre"), ("OPS1", "unknown_cost_centre")])
def test_missing_or_unknown_cost_centre_goes_to_finance_once(company, cost_centre, code):
    small, large = (company.propose_invoice(amount, cost_centre=cost_centre) for amount in (100, 18000))
    assert (get_route(company, small), list_reason_codes(company, small)) == (["finance"], [code])
    assert get_route(company, large) == ["finance", MANAGER]
    assert {code, f"approver_{code}"} <= set(list_reason_codes(company, large))
    for username in ("mei.chen", MANAGER):
        company.decide(large, username)
    assert_paid(company, large)


def test_split_is_routed_as_its_sum(company):
    for amount, expected_route in ((450, [MANAGER]), (4900, [MANAGER, OWNER]), (49000, [MANAGER, OWNER, "board"])):
        first, second = (company.propose_invoice(amount + offset, supplier=f"Acme {amount}") for offset in (0, 1))
        assert get_route(company, first) == expected_route[:-1]
        assert get_route(company, second) == expected_route
        assert "split" in company.load_row(second).flag_names


def test_converted_amounts_are_shown_in_pence(company):
    proposal, pages = company.propose_invoice("588.24", currency="EUR"), AdminPages(company)  # GBP 500.004.
    card = pages.open_detail(proposal, MANAGER).text
    assert "GBP 500.01 at EUR 1 = GBP 0.85" in card and "This one GBP 500.01 Remaining GBP 399,499.99" in card
    assert "GBP 400,000.00 GBP 500.01 GBP 399,499.99" in pages.open_page("ada.whitlock", "budgets/").text


def test_rules_on_more_than_the_amount(company):
    assert get_route(company, company.propose_invoice(100, invoice=None)) == ["control"]
    claims = [company.propose_claim(amount) for amount in (1900, 100, 1)]
    assert [get_route(company, claim) for claim in claims] == [[MANAGER], [MANAGER], [MANAGER, "control"]]
    assert get_route(company, company.propose_claim(60000)) == [MANAGER, OWNER, "control", "board"]
    assert company.propose_claim(60, purpose="fine")["state"] == "rejected"
