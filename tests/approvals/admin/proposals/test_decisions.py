from datetime import timedelta

import pytest
import time_machine
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from approvals.services import deadlines


def test_approve_redirects_to_next_proposal(api, admin_pages):
    skipped, first, second = (api.propose(claim={"employee": name}) for name in ("Ann", "Bo", "Cy"))
    next_page = admin_pages.open_detail(first).press_button("Approve CNY")
    assert api.get_proposal(first)["state"] == "approved"
    assert "Approved: “Pay CNY 8,500.00 to Bo for travel”. Still waiting for you: 2." in next_page.text
    assert "Approve CNY 8,500.00 to Cy" in next_page.buttons
    last = next_page.press_button("Approve CNY")
    assert (api.get_proposal(second)["state"], last.row_ids) == ("approved", [skipped["id"]])
    assert "Nothing else is waiting for you." in last.press_button("Approve CNY").text


def test_double_submit_decides_once_and_reports_success(api, admin_pages):
    proposal = api.propose()
    detail = admin_pages.open_detail(proposal)
    assert ["Approved:" in detail.press_button("Approve CNY").text for _ in range(2)] == [True, True]
    assert api.get_event_names(proposal) == ["created", "approved"]


def test_reject_requires_comment_and_passes_it_to_agent(api, admin_pages):
    proposal = api.propose()
    error_page = admin_pages.open_detail(proposal).press_button("Reject")
    assert error_page.status == 422 and "Say why you reject it." in error_page.text
    error_page.press_button("Reject", comment="缺少发票")
    assert "缺少发票" in api.get_proposal(proposal)["message"]


def test_stale_revision_is_rejected_with_diff(api, admin_pages):
    proposal = api.propose(8500)
    detail = admin_pages.open_detail(proposal)
    api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], "amount": 9500}
    )
    stale = detail.press_button("Approve CNY", comment="Checked.")
    assert (stale.status, api.get_event_names(proposal)) == (409, ["created", "revised"])
    assert "expense-bot revised it" in stale.text and "Amount CNY 8,500.00 CNY 9,500.00" in stale.text
    assert (stale.get_field_value("comment"), stale.get_field_value("revision")) == ("Checked.", "2")


def test_concurrent_decision_names_decider_and_preserves_comment(api, admin_pages):
    proposal = api.propose()
    detail = admin_pages.open_detail(proposal)
    api.decide(proposal, "max")
    stale = detail.press_button("Reject", comment="The hotel bill is missing.")
    assert (stale.status, api.get_proposal(proposal)["state"]) == (409, "approved")
    assert "max approved it" in stale.text and "What you typed: The hotel bill is missing." in stale.text


@pytest.mark.parametrize("revision", ["", "one", "9" * 30, "²"])
def test_invalid_revision_is_rejected(api, admin_pages, revision):
    proposal = api.propose()
    assert admin_pages.open_detail(proposal).press_button("Approve CNY", revision=revision).status == 422
    assert api.get_proposal(proposal)["state"] == "pending"


def test_edit_is_previewed_before_saving(api, admin_pages):
    proposal = api.propose("8500.00")
    review = admin_pages.open_editor(proposal).press_button("Review changes", {"value.amount": "８，０００.00"})
    assert "Amount CNY 8,500.00 CNY 8,000.00" in review.text and "Saving approves it" in review.text
    assert api.get_proposal(proposal)["revision"] == 1
    for _ in range(2):
        assert "Edited and approved" in review.press_button("Save and approve CNY 8,000.00").text
    assert api.claim(proposal)["arguments"] == {**proposal["arguments"], "amount": "8000.00"}


def test_change_after_preview_requires_new_preview(api, admin_pages):
    proposal = api.propose(8500)
    review = admin_pages.open_editor(proposal).press_button("Review changes", {"value.amount": "8000"})
    second_review = review.press_button("Save and approve", {"value.amount": "800"})
    assert "Save and approve CNY 800.00" in second_review.buttons and api.get_proposal(proposal)["revision"] == 1


def test_preview_shows_route_change_for_raised_amount(api, admin_pages):
    proposal = api.propose(8500)
    review = admin_pages.open_editor(proposal).press_button("Review changes", {"value.amount": "90,000"})
    assert "someone else must approve it" in review.text
    assert "from “managers” to “managers → controllers × 2”" in review.text
    review.press_button("Save and send for approval")
    assert (
        "last by mei Field Before After Amount CNY 8,500.00 CNY 90,000.00"
        in admin_pages.open_detail(proposal, "max").text
    )


@pytest.mark.parametrize(
    ("amount", "error"), [("8,00", "“8,00” is not a clear number"), ("", "Fill this in."), ("8500", None)]
)
def test_invalid_edit_preserves_input_and_shows_error(api, admin_pages, amount, error):
    purpose = "a conference" if error else "travel"
    page = admin_pages.open_editor(api.propose(8500)).press_button(
        "Review changes", {"value.amount": amount, "value.purpose": purpose}
    )
    assert (page.status, page.get_field_value("value.amount"), page.get_field_value("value.purpose")) == (
        422,
        amount,
        purpose,
    )
    assert (error or "To accept it as it is, approve it.") in page.text


def test_stale_edit_merges_modified_fields_into_new_revision(api, admin_pages):
    proposal = api.propose(8500)
    review = admin_pages.open_editor(proposal).press_button("Review changes", {"value.purpose": "a fair"})
    api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], "amount": 7000}
    )
    stale = review.press_button("Save and approve")
    assert (stale.status, stale.get_field_value("value.amount"), stale.get_field_value("value.purpose")) == (
        409,
        "7000",
        "a fair",
    )
    assert api.get_proposal(proposal)["state"] == "pending"


def test_edit_of_decided_proposal_redisplays_input(api, admin_pages):
    proposal = api.propose()
    form = admin_pages.open_editor(proposal)
    api.decide(proposal, "max", "reject")
    stale = form.press_button("Review changes", {"value.purpose": "a fair"})
    assert stale.status == 409 and "max rejected it" in stale.text and "Purpose: a fair" in stale.text


@pytest.mark.parametrize(
    "form_input", ["[1]", "{", "[" * 5000 + "]" * 5000, '{"a":' * 200 + "1" + "}" * 200, ""], ids=len
)
def test_invalid_arguments_json_is_rejected(api, admin_pages, form_input):
    form = admin_pages.open_detail(api.propose(action="send", arguments={"to": "x"}), page="edit/?as=json")
    assert form.press_button("Review changes", value=form_input).status == 422


@pytest.mark.parametrize(
    ("schema", "form_input", "result"),
    [
        (None, "Book it to\r\nSales", "Book it to\nSales"),
        ({"enum": ["R&D", "Sales"]}, '"R&D"', "R&D"),
        ({"type": "boolean"}, "false", False),
        ({"type": "integer"}, "12", 12),
        ({"type": "string", "format": "date"}, "2027-02-01", "2027-02-01"),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, ['"b"'], ["b"]),
    ],
)
def test_answer_is_parsed_to_schema_type(api, admin_pages, schema, form_input, result):
    question = api.propose(question="Which?", **{"answer_schema": schema} if schema else {})
    detail = admin_pages.open_detail(question)
    assert "Fill this in." in detail.press_button("Send answer").text
    detail.press_button("Send answer", value=form_input)
    assert api.get_proposal(question)["result"] == result


def test_normalized_number_in_answer_requires_confirmation_and_preserves_upload(api, admin_pages):
    fields = {"limit": {"type": "number"}, "contract": {"type": "object", "format": "file"}}
    question = api.propose(question="Terms?", answer_schema={"properties": fields, "required": list(fields)})
    upload = SimpleUploadedFile("合同.pdf", b"%PDF-1.4 fictional")
    confirmation = admin_pages.open_detail(question).press_button(
        "Send answer", {"value.limit": "8,000", "value.contract": upload}
    )
    assert (
        "Send it again to confirm. Limit 8000" in confirmation.text and api.get_proposal(question)["state"] == "pending"
    )
    confirmation.press_button("Send answer")
    result = api.get_proposal(question)["result"]
    assert (result["limit"], result["contract"]["name"]) == (8000, "合同.pdf")
    assert f"/admin/attachments/{result['contract']['id']}/" in admin_pages.open_detail(question).links


def test_long_question_is_not_truncated(api, admin_pages):
    assert "the very end?" in admin_pages.open_detail(api.propose(question="Well, " * 100 + "the very end?")).text


def test_take_over_reserves_proposal_and_can_be_given_back(api, admin_pages):
    proposal = api.propose()
    reserved = admin_pages.open_detail(proposal).press_button("Take over")
    assert "mei has taken this over." in admin_pages.open_detail(proposal, "max").text
    reserved = reserved.press_button("Give it back").press_button("Take over")
    assert reserved.press_button("I have done it", result=" ").status == 422
    error_page = reserved.press_button("I have done it", result="{oops", is_json="on")
    assert (error_page.status, error_page.get_field_value("result")) == (422, "{oops")
    error_page.press_button("I have done it", result='{"transfer": 12345678901234567890}')
    assert api.get_proposal(proposal)["result"] == {"transfer": 12345678901234567890}


def test_approval_is_revocable_until_claimed(api, admin_pages):
    unclaimed, claimed = api.decide(api.propose()), api.decide(api.propose())
    stale = admin_pages.open_detail(claimed)
    api.claim(claimed)
    assert stale.press_button("Revoke").status == 409
    admin_pages.open_detail(unclaimed).press_button("Revoke", comment="Wrong account.")
    assert [api.get_proposal(proposal)["state"] for proposal in (unclaimed, claimed)] == ["cancelled", "executing"]


def test_expired_proposal_can_be_reopened(api, admin_pages):
    proposal = api.propose(action="send", arguments={})
    with time_machine.travel(timezone.now() + timedelta(days=6)):
        deadlines.process_deadlines([proposal["id"]])
        assert "Approve" in admin_pages.open_detail(proposal).press_button("Reopen").buttons


def test_held_proposal_can_be_rejected(api, admin_pages):
    api.update_action(rules=[{"name": "wait", "then": "hold", "for": "10m", "overrides_risk": True}])
    proposal = api.propose()
    detail = admin_pages.open_detail(proposal)
    assert "It goes ahead" in detail.text and "Let it go ahead now" in detail.buttons
    detail.press_button("Stop it", comment="Not yet.")
    assert api.get_proposal(proposal)["state"] == "rejected"


def test_unknown_outcome_and_alarm_each_appear_in_inbox(api, admin_pages):
    proposal = api.claim(api.propose(1200))
    api.file_receipt(proposal, "unknown")
    admin_pages.open_page().press_button("It did not happen", comment="Not on the statement.")
    assert (api.get_proposal(proposal)["state"], admin_pages.open_page().row_ids) == ("failed", [])
    api.file_receipt(proposal, "succeeded", result="TRF-9")
    inbox = admin_pages.open_page()
    assert "contradicts this record" in inbox.text and "TRF-9" in inbox.text
    assert inbox.press_button("Clear the alarm", comment="It was paid a day later.").row_ids == []


def test_late_success_is_confirmed_on_detail_page(api, admin_pages):
    proposal = api.file_receipt(api.propose(100, claimant="first"), "failed")
    api.file_receipt(proposal, result={"transfer": "TRF-9"})
    detail = admin_pages.open_detail(proposal)
    assert not {"Reopen for a new decision", "It did not happen"} & set(detail.buttons)
    result_page = detail.press_button("It happened", comment="It is on the statement.")
    assert "Roll back…" in result_page.text and "Clear the alarm" not in result_page.buttons
    assert api.get_proposal(proposal)["result"] == {"transfer": "TRF-9"}
