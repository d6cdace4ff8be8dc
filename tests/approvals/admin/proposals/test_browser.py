import pytest
from playwright.sync_api import expect

from tests.support.browser import find_accessibility_violations

pytestmark = pytest.mark.django_db(transaction=True)


def get_detail_path(proposal, page=""):
    return f"/admin/proposals/{proposal['id']}/{page}"


def click_button(page, label):
    page.get_by_role("button", name=label).click()


def expect_visible_text(page, text):
    expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()


@pytest.mark.parametrize("width", [1440, 360])
def test_hand_over_and_added_approver_controls_are_accessible(api, open_browser_page, width):
    proposal = api.post_operation("mei", "hand-over", api.propose(), to="omar")
    page = open_browser_page(api.get_user("mei"), get_detail_path(proposal), viewport={"width": width, "height": 900})
    for summary in ("Hand over to a colleague", "Add an approver"):
        page.get_by_text(summary).click()
    assert find_accessibility_violations(page) == []
    page.get_by_label("Who must also approve").select_option("sam")
    click_button(page, "Add approver")
    expect_visible_text(page, "sam is added as an approver")
    page.goto(get_detail_path(proposal))
    assert find_accessibility_violations(page) == []
    click_button(page, "Remove this approver")
    expect_visible_text(page, "sam is no longer an approver.")


def test_every_decision_type_works_without_javascript(api, open_browser_page):
    approved, rejected, edited = (api.propose("8500.00", claim={"employee": name}) for name in ("Ann", "Bo", "Cy"))
    question = api.propose(question="Which cost centre?", answer_schema={"enum": ["R&D", "Sales"]})
    taken_over = api.propose()
    page = open_browser_page(api.get_user("mei"), java_script_enabled=False)

    click_button(page, "Approve CNY 8,500.00 to Ann")
    page.get_by_label("Comment").fill("No receipt.")
    page.get_by_role("button", name="Reject", exact=True).click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Amount").fill("8,000.00")
    click_button(page, "Review changes")
    click_button(page, "Save and approve CNY 8,000.00")
    page.get_by_label("R&D").check()
    click_button(page, "Send answer")
    click_button(page, "Take over")
    page.get_by_label("Result").fill("Paid in cash")
    click_button(page, "I have done it")
    expect_visible_text(page, "Nothing else is waiting for you.")

    results = [api.get_proposal(proposal) for proposal in (approved, rejected, edited, question, taken_over)]
    assert [proposal["state"] for proposal in results] == ["approved", "rejected", "approved", "answered", "taken_over"]
    assert (results[2]["arguments"]["amount"], results[3]["result"], results[4]["result"]) == (
        "8000.00",
        "R&D",
        "Paid in cash",
    )


def test_edit_preserves_unmodified_fields_in_chromium(api, open_browser_page):
    edge_cases = {
        "lines": "\nfirst\r\nsecond\r",
        "padded": " x ",
        "nul": "a\0b",
        "c1": "\x85\x80",
        "big": 10**25,
        "none": None,
    }
    proposal = api.propose(action="send", arguments={**edge_cases, "to": "old"})
    page = open_browser_page(api.get_user("mei"), get_detail_path(proposal, "edit/"))
    for _ in range(2):  # Enter only previews the changes.
        page.get_by_label("To", exact=True).fill("new")
        with page.expect_navigation():
            page.keyboard.press("Enter")
    assert api.get_proposal(proposal)["state"] == "pending"
    click_button(page, "Save and approve")
    expect_visible_text(page, "Edited and approved")
    assert api.get_proposal(proposal)["arguments"] == {**edge_cases, "to": "new"}


def test_polling_adds_new_rows_and_batch_excludes_them(api, open_browser_page):
    selected, unselected = api.propose(claim={"employee": "Ann"}), api.propose()
    page = open_browser_page(api.get_user("mei"))
    page.get_by_label("Select: Pay CNY 8,500.00 to Ann").check()
    early = api.propose(claim={"employee": "Newcomer"})
    page.evaluate("refreshRows()")
    expect_visible_text(page, "to Newcomer")
    expect(page.locator("#waiting-count")).to_have_text("3")

    click_button(page, "Approve selected")
    late = api.propose()
    click_button(page, "Approve 1 proposal")
    expect_visible_text(page, "You approved 1 proposal. Still waiting for you: 3.")
    assert [api.get_proposal(proposal)["state"] for proposal in (selected, unselected, early, late)] == ["approved"] + [
        "pending"
    ] * 3


def test_stale_detail_page_warns_and_preserves_comment(api, open_browser_page):
    proposal = api.propose(8500)
    page = open_browser_page(api.get_user("mei"), get_detail_path(proposal))
    page.get_by_label("Comment").fill("Looks right.")
    api.edit(proposal, "max", amount=9900)
    page.evaluate("refreshRows()")
    expect_visible_text(page, "This proposal has changed since you opened it.")
    click_button(page, "Approve CNY 8,500.00")
    expect(page.get_by_role("alert").filter(has_text="Nothing was changed.")).to_contain_text("max edited it")
    expect(page.get_by_label("Comment")).to_have_value("Looks right.")
    assert api.get_proposal(proposal)["state"] == "pending"


def test_keyboard_shortcuts_navigate_and_require_ctrl_enter_to_decide(api, open_browser_page):
    first, second = api.propose(), api.propose()
    page = open_browser_page(api.get_user("mei"))
    for key, expected_path in [
        ("j", get_detail_path(second)),
        ("k", get_detail_path(first)),
        ("e", get_detail_path(first, "edit/")),
    ]:
        page.keyboard.press(key)
        page.wait_for_url(f"**{expected_path}")
    page.goto(get_detail_path(first))

    page.get_by_label("Comment").press("Control+Enter")
    page.keyboard.press("Escape")
    page.keyboard.type("a stray sentence\n")
    expect(page.get_by_label("Comment")).to_have_value(" stray sentence\n")
    assert api.get_proposal(first)["state"] == "pending"
    page.keyboard.press("Control+Enter")
    page.wait_for_url(f"**{get_detail_path(second)}")
    page.keyboard.type("rNo receipt.")
    page.keyboard.press("Control+Enter")
    expect_visible_text(page, "Rejected:")
    assert [api.get_proposal(proposal)["state"] for proposal in (first, second)] == ["approved", "rejected"]


def test_double_click_does_not_approve_next_proposal(api, open_browser_page):
    first, second = api.propose(), api.propose()
    page = open_browser_page(api.get_user("mei"))
    click_button(page, "Approve CNY")
    page.wait_for_url(f"**{get_detail_path(second)}")
    page.get_by_role("button", name="Approve CNY").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_label("Comment").fill("Not this one.")
    page.get_by_role("button", name="Reject", exact=True).click()
    expect_visible_text(page, "Rejected:")
    assert [api.get_proposal(proposal)["state"] for proposal in (first, second)] == ["approved", "rejected"]


@pytest.mark.parametrize(("width", "scheme"), [(1440, "light"), (360, "dark")])
def test_pages_meet_wcag_aa_and_fit_viewport(api, open_browser_page, width, scheme):
    claim = {
        "employee": "Li Si",
        "invoice": "INV-7",
        "lines": [{"item": "A very long " * 4, "price": 1}],
        "url": "x" * 90,
    }
    api.apply_setup({"queues": [{"name": "managers", "limit": {"CNY": 200000, "USD": 20000}}]})
    api.pay(claim=claim, run="r")
    proposal = api.propose(60000, claim=claim, run="r", priority="urgent", reason="Because.", labels={"INV-7": "Hotel"})
    api.propose(125000)
    api.propose(9000, claim={"currency": "USD"})
    page = open_browser_page(api.get_user("mei"), viewport={"width": width, "height": 800}, color_scheme=scheme)
    violations = {"inbox": find_accessibility_violations(page)}
    click_button(page, "Approve several")
    expect_visible_text(page, "Left out")
    violations["batch"] = find_accessibility_violations(page)
    for name in ("", "run/", "edit/"):
        page.goto(get_detail_path(proposal, name))
        page.evaluate("document.querySelectorAll('main details').forEach(part => part.open = true)")
        violations[name or "detail"] = find_accessibility_violations(page)
    page.get_by_label("Amount").fill("100")
    click_button(page, "Review changes")
    expect_visible_text(page, "Check your changes")
    violations["review"] = find_accessibility_violations(page)
    assert not {name: errors for name, errors in violations.items() if errors}


def test_api_reference_works_under_content_security_policy(api, open_browser_page):
    api.propose(claim={"employee": "Newcomer"})
    page = open_browser_page(None, "/api/v1/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.get_by_label("auth-bearer-value").fill(api.get_key("mei"))
    click_button(page, "Apply credentials")
    page.get_by_role("button", name="Close", exact=True).last.click()
    page.locator(".opblock-get [data-path='/api/v1/proposals']").click()
    click_button(page, "Try it out")
    click_button(page, "Execute")
    expect_visible_text(page, "to Newcomer")


def test_consecutive_exports_both_download(api, open_browser_page):
    page = open_browser_page(api.get_user("ada"), "/admin/audit/exports/")
    for name in ("Decisions", "Proposals"):
        with page.expect_download() as download:
            click_button(page, f"{name}: CSV")
        assert download.value.suggested_filename == f"{name.lower()}.csv"
