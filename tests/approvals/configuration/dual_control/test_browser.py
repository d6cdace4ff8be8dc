"""Submitting and approving a change, in a browser."""

import pytest
from playwright.sync_api import expect

from approvals.configuration.edits import get_entry
from tests.support.browser import find_accessibility_violations
from tests.support.changes import get_displayed_change, submit_entry
from tests.support.configuration_writes import CONFIGURATION_WRITES


def test_change_is_submitted_listed_and_approved_in_browser(open_browser_page, api, tmp_path):
    api.decide(api.propose(8500), type="reject")
    submit_entry(api, "users", "lin", name="Lin Wei", email="lin@example.com", groups=["managers"])

    def check_page(page, name):
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        page.set_viewport_size({"width": 360, "height": 740})
        assert find_accessibility_violations(page) == [], page.url
        page.set_viewport_size({"width": 1440, "height": 900})

    page = open_browser_page(api.get_user("pat"), "/admin/policy/actions/pay_expense/")
    page.locator("[name=rule0-when0-value]").fill("CNY 9,000,000")
    page.get_by_role("button", name="Review the change").first.click()
    page.get_by_label("Why, for the history").fill("Year-end payments.")
    page.get_by_role("button", name="Submit for approval").click()
    expect(page.get_by_text("Submitted for approval.")).to_be_visible()
    card_url = page.url
    check_page(page, "submitted")
    page.goto("/admin/policy/")
    expect(page.locator("#open-changes li")).to_have_count(2)
    check_page(page, "notice")

    page = open_browser_page(api.get_user("quinn"), card_url)
    check_page(page, "card")
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_text("Approved: ")).to_be_visible()
    assert get_entry("actions", "pay_expense")["rules"][0]["when"][0]["value"] == {"CNY": 9000000}


@pytest.mark.parametrize("name", ["import counterparties", "change a rate"])
def test_card_is_accessible(open_browser_page, admin_pages, api, tmp_path, name):
    change = get_displayed_change(CONFIGURATION_WRITES[name](admin_pages))
    page = open_browser_page(api.get_user("quinn"), f"/admin/proposals/{change['id']}/")
    page.screenshot(path=tmp_path / "card.png", full_page=True)
    page.set_viewport_size({"width": 360, "height": 740})
    assert find_accessibility_violations(page) == []
