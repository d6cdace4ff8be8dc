"""Change requests on the detail page and in the inbox."""

import pytest

from tests.approvals.services.test_change_requests import request_changes, send_reply, send_revision
from tests.support.browser import find_accessibility_violations


def test_button_is_offered_only_when_a_request_is_possible(api, admin_pages):
    assert "Request changes" not in admin_pages.open_detail(api.propose()).buttons
    proposal = api.propose(accepts_changes=True)
    page = admin_pages.open_detail(proposal)
    assert "Say what the agent should change" in page.press_button("Request changes").text
    for _ in range(2):  # A double click.
        assert "Changes requested: “" in page.press_button("Request changes", comment="Why so much?").text
    assert api.get_event_names(proposal) == ["created", "changes_requested"]
    page = admin_pages.open_detail(proposal, "max")
    assert "Why so much?" in page.text and "The agent has not responded yet." in page.text
    assert "Request changes" not in page.buttons and "Reject" in page.buttons


def test_inbox_marks_an_open_request(api, admin_pages):
    proposal = request_changes(api, api.propose(accepts_changes=True))
    page = admin_pages.open_page("max", "rows/")
    assert page.row_ids == [proposal["id"]] and "Changes requested" in page.text
    send_reply(api, proposal)
    assert "Changes requested" not in admin_pages.open_page("max", "rows/").text


def test_conversation_is_masked_escaped_and_marked_as_unverified(api, admin_pages):
    api.update_action(sensitive=["account"])
    account = "6222021234567890123"
    proposal = request_changes(api, api.propose(accepts_changes=True, claim={"account": account}))
    request_changes(api, send_reply(api, proposal, f"<b>Checked</b> against {account}."), comment="Use the cap.")
    request_changes(api, send_revision(api, proposal, 7000), comment="One more thing.")
    api.decide(api.get_proposal(proposal))
    page = admin_pages.open_detail(proposal)
    assert account not in page.html and "<b>Checked" not in page.html
    expected_texts = (
        "Not verified <b>Checked</b> against",
        "It sent revision 2.",
        "Closed before the agent responded.",
        "mei requested changes",
        "expense-bot replied to the request for changes",
    )
    assert [text for text in expected_texts if text not in page.text] == []


@pytest.mark.parametrize("width", [360, 1440])
def test_conversation_is_accessible(api, open_browser_page, width):
    proposal = request_changes(api, api.propose(accepts_changes=True))
    revised = send_revision(api, proposal, 7000, comment="No economy seat was left. I have moved it to the next day.")
    path, viewport = f"/admin/proposals/{proposal['id']}/", {"width": width, "height": 900}
    page = open_browser_page(api.get_user("mei"), path, viewport=viewport)
    assert find_accessibility_violations(page) == []
    page.get_by_label("Comment", exact=True).fill("Attach the booking.")
    page.get_by_role("button", name="Request changes").click()
    page.get_by_text("Changes requested: “").wait_for()
    page.goto(path)
    assert find_accessibility_violations(page) == []
    assert api.get_proposal(revised)["change_request"]["comment"] == "Attach the booking."
