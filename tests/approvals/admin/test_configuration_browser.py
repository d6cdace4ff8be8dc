"""Configuring approval limits with only the admin pages, in a browser."""

import io

from django.core.management import call_command
from playwright.sync_api import expect

from agents.models import Agent, User
from approvals.services.proposals import submit_proposal
from tests.support.browser import find_accessibility_violations


def test_new_installation_is_configured_with_approval_limits_in_browser(open_browser_page):
    call_command("init", stdout=io.StringIO())
    page = open_browser_page(User.objects.get(), "/admin/policy/")

    def fill_fields(fields):
        for label, text in fields.items():
            page.get_by_label(label, exact=True).fill(text)

    def click_and_wait(name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).first.click()

    def assert_accessible():
        """Check at a phone's width, where a page is most likely to overflow."""
        page.set_viewport_size({"width": 360, "height": 740})
        assert find_accessibility_violations(page) == [], page.url
        page.set_viewport_size({"width": 1440, "height": 900})

    fill_fields({"Set up an action": "pay_expense"})
    click_and_wait("Continue")
    fill_fields({"Argument with the amount": "amount", "Or always this currency": "CNY"})
    fill_fields({"Argument with the counterparty": "employee", "Let it pass up to": "5,000", "And above": "50,000"})
    click_and_wait("Write these as rules")
    fill_fields({"amount": "60,000"})
    click_and_wait("Try the draft")
    expect(page.locator("#try")).to_contain_text("ask 1 person in managers, then 2 people in controllers")
    assert_accessible()
    click_and_wait("Review the change")
    assert_accessible()
    click_and_wait("Put it in force")
    expect(page.locator(".caution").first).to_contain_text("Nobody decides in this queue.")
    assert_accessible()

    for name, group in (("mei", "managers"), ("omar", "controllers"), ("noor", "controllers")):
        click_and_wait("People", "link")
        click_and_wait("Add a person", "link")
        fill_fields({"Username": name})
        page.get_by_label(group).check()
        click_and_wait("Save")
        expect(page.locator("#link")).to_contain_text("/welcome/")
    click_and_wait("Policy", "link")
    expect(page.locator(".caution")).to_have_count(0)
    for path in ("people/", "queues/named/managers/", "agents/named/my-agent/", "policy/history/"):
        page.goto(f"/admin/{path}")
        assert_accessible()

    def get_review_steps(key, employee, amount):
        arguments = {"employee": employee, "amount": amount}
        proposal, _is_new = submit_proposal(
            agent=Agent.objects.get(), key=key, action="pay_expense", arguments=arguments
        )
        return [(step.queue, step.quorum) for step in proposal.steps]

    assert get_review_steps("1", "Li Si", 5000) == []
    assert get_review_steps("2", "Li Si", 2500) == [("managers", 1)]
    assert get_review_steps("3", "Wang Wu", 50001) == [("managers", 1), ("controllers", 2)]
