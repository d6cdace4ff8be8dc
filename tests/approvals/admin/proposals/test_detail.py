import re
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals.services.attachments import store_attachment
from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR
from audit.models import Event

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


def test_detail_shows_arguments_reasons_and_consequences_in_order(api, admin_pages):
    proposal = api.propose(
        8500, claim={"employee": "Li Si"}, requested_by="sam", reason="Receipts match.", confidence=Decimal("0.4")
    )
    detail = admin_pages.open_detail(proposal)
    expected_texts = [
        "acting for sam",
        "Employee Li Si Amount CNY 8,500.00",
        "The rule “unsure” asks for a review.",
        "The transfer cannot be recalled.",
        "The claim goes back to the employee unpaid.",
        "It goes to controllers on",
        "Not verified Receipts match.",
        "confidence at 40%",
    ]
    positions = [detail.text.index(text) for text in expected_texts]
    assert positions == sorted(positions)
    assert "Approve CNY 8,500.00 to Li Si" in detail.buttons


def test_unconfigured_action_shows_every_value_and_lists_as_tables(api, admin_pages):
    arguments = {"orderId": "#W1", "rush": False, "note": "", "lines": [{"sku": "A", "qty": 2}, {"sku": "B"}]}
    detail = admin_pages.open_detail(api.propose(action="create_order", arguments=arguments))
    assert "Order ID #W1 Rush No Note Empty text Lines Sku Qty A 2 B Not set" in detail.text
    assert "Unclassified" in detail.text


def test_agent_text_is_escaped_including_invisible_characters(api, admin_pages):
    text = "<b>{{ 7|add:7 }} %(x)s \u202e"
    api.send_request(
        "expense-bot",
        "PUT",
        "actions/send",
        {"description": text, "schema": {"properties": {"to": {"title": text, "description": text}}}},
    )
    proposal = api.propose(
        action="send",
        arguments={"to": text, text: [{text: text}]},
        reason=text,
        description=text,
        run=text,
        requested_by=text,
        labels={"to": text},
        context={"messages": [{"role": text, "content": text}]},
    )
    pages = [
        admin_pages.open_detail(proposal),
        admin_pages.open_detail(proposal, page="run/"),
        admin_pages.open_page().press_button("Approve several"),
    ]
    for page in [*pages, admin_pages.open_detail(proposal).press_button("Approve")]:
        assert "<b>{{ 7|add:7 }} %(x)s ‹U+202E›" in page.text
        assert "<b>" not in page.html and "\u202e" not in page.html
    assert (
        "<b>"
        not in admin_pages.open_editor(api.propose(action="send", arguments={"to": text, text: [{text: text}]})).html
    )


def test_declared_title_is_shown_with_key(api, admin_pages):
    api.send_request("expense-bot", "PUT", "actions/wire", {"schema": {"properties": {"iban": {"title": "Remark"}}}})
    assert "Remark iban DE89" in admin_pages.open_detail(api.propose(action="wire", arguments={"iban": "DE89"})).text


def test_ambiguous_headings_include_keys(api, admin_pages):
    detail = admin_pages.open_detail(api.propose(action="wire", arguments={"pay_to": "A", "payTo": "B"}))
    assert "Pay to pay_to A Pay to payTo B" in detail.text


def test_agent_label_is_shown_until_value_is_edited(api, admin_pages):
    proposal = api.propose(claim={"employee": "E-17"}, labels={"employee": "Li Si"})
    assert "Employee E-17 the agent calls it “Li Si”" in admin_pages.open_detail(proposal).text
    api.edit(proposal, employee="E-99")
    assert "Employee E-99 Amount" in admin_pages.open_detail(proposal, "max").text


def test_duplicate_links_to_earlier_proposal_and_requires_comment(api, admin_pages):
    claim = {"employee": "Li Si", "invoice": "INV-7"}
    first = api.pay(1200, claim=claim)
    second = api.propose(1200, claim=claim)
    detail = admin_pages.open_detail(second)
    assert "Possible duplicate." in detail.text
    assert re.search("Earlier with this counterparty CNY 1,200.00 .{0,20} Done", detail.text)
    assert f"/admin/proposals/{first['id']}/" in detail.links
    error_page = detail.press_button("Approve CNY")
    assert (error_page.status, api.get_proposal(second)["state"]) == (422, "pending")
    error_page.press_button("Approve CNY", comment="A second instalment.")
    assert api.get_proposal(second)["state"] == "approved"


def test_pages_omit_proposals_without_view_permission(api, admin_pages):
    claim = {"employee": "Li Si", "invoice": "INV-7"}
    api.update_action(queue="controllers")
    hidden = api.pay(1200, claim={**claim, "purpose": "a secret"}, run="shared")
    api.update_action(queue="managers")
    visible = api.propose(1200, claim=claim, run="shared")
    pages = [
        admin_pages.open_detail(visible),
        admin_pages.open_detail(visible, page="run/"),
        admin_pages.open_detail(visible, page="run/rollback/"),
    ]
    for page in [
        *pages,
        admin_pages.open_page(path="?tab=all&q=INV-7"),
        admin_pages.open_page(path="?tab=all&state=succeeded"),
    ]:
        assert page.status == 200 and hidden["id"] not in page.html and "a secret" not in page.html
    statuses = [admin_pages.open_detail(hidden, page=page).status for page in ("", "edit/", "run/", "rollback/")]
    assert statuses == [404] * 4


def test_barred_user_sees_reason_and_no_decision_buttons(api, admin_pages):
    proposal = api.propose(requested_by="mei")
    detail = admin_pages.open_detail(proposal)
    assert "The agent is acting for you" in detail.text
    assert detail.buttons == [
        "Sign out",
        "Apply",
        "Approve several…Approve selected…",
        "Reject several…Reject selected…",
        "Save note",
    ]
    assert detail.press_button("Save note", text="Mine, so over to max.").status == 200
    assert "Mine, so over to max." in admin_pages.open_detail(proposal, "max").text
    assert "over to max" not in str(api.get_proposal(proposal))


def test_only_allowed_decisions_are_offered(api, admin_pages):
    api.update_action(decisions=["approve"])
    proposal = api.propose()
    detail = admin_pages.open_detail(proposal)
    assert "Take over" not in detail.buttons and f"/admin/proposals/{proposal['id']}/edit/" not in detail.links
    assert "Review changes" not in admin_pages.open_editor(proposal).buttons


def test_steps_show_voters(api, admin_pages):
    proposal = api.propose(60000)
    assert "It now waits in controllers." in admin_pages.open_detail(proposal).press_button("Approve CNY").text
    text = admin_pages.open_detail(proposal, "omar").text
    assert "managers 1 of 1 mei" in text and "controllers 0 of 2 Now" in text and "More approvals follow" in text


def test_attachment_is_previewed_and_requires_view_permission(api, admin_pages):
    file = store_attachment(by=api.get_agent(), agent_name="expense-bot", name="invoice.png", content=PNG)
    url = f"/admin/attachments/{file.id}/"
    assert f'<img src="{url}"' in admin_pages.open_detail(api.propose(attachments=[str(file.id)])).html
    assert api.create_admin_client("mei").get(url).content == PNG
    assert api.create_admin_client("sam").get(url).status_code == 404


def test_erased_proposal_has_detail_page_without_content(api, admin_pages):
    proposal = api.propose(claim={"employee": "Li Si"}, run="r", reason="Li Si asked.")
    admin_pages.open_detail(proposal).press_button("Save note", text="Li Si again.")
    api.edit(proposal, purpose="a visit", comment="Li Si agreed.")
    api.file_receipt(api.claim(proposal), result="Paid to Li Si")
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[proposal["id"]], reason="On request.")
    for page in (
        admin_pages.open_detail(proposal),
        admin_pages.open_detail(proposal, page="run/"),
        admin_pages.open_page(path="?tab=decided"),
    ):
        assert "Erased proposal" in page.text and "Li Si" not in page.html


def test_checkpoint_is_never_rendered(api, admin_pages):
    proposal = api.propose(run="r", checkpoint={"version": "1", "state": "private-state"})
    assert all(
        "private-state" not in admin_pages.open_detail(proposal, page=page).html for page in ("", "edit/", "run/")
    )


def test_get_requests_record_no_events(api, admin_pages):
    api.pay(6000, run="r")
    proposal = api.propose(run="r")
    client, event_count = api.create_admin_client("mei"), Event.objects.count()
    links = {*admin_pages.open_detail(proposal).links, *admin_pages.open_detail(proposal, page="run/").links}
    for link in links - {"#content"}:
        assert client.get(link, {"type": "approve", "revision": 1}, follow=True).status_code == 200
    assert Event.objects.count() == event_count


@pytest.mark.parametrize("path", ["", "?tab=queues", "?tab=all&q=Li", "?tab=decided"])
def test_inbox_query_count_is_independent_of_row_count(api, path):
    client = api.create_admin_client("mei")

    def count_queries_after_adding(count):
        for _ in range(count):
            api.pay(6000, claim={"employee": "Li Si"})
            api.propose(claim={"employee": "Li Si"})
        with CaptureQueriesContext(connection) as queries:
            assert client.get(f"/admin/{path}").status_code == 200
        assert not any("COUNT(" in str(query["sql"]) for query in queries)
        return len(queries)

    assert count_queries_after_adding(2) == count_queries_after_adding(6)


def test_over_budget_proposal_shows_budget(api, admin_pages):
    api.update_action("buy", risk="costly", amount="amount", fixed_currency="USD", budget={"USD": 50, "within": "1d"})
    assert "a budget of USD 50" in admin_pages.open_detail(api.propose(action="buy", arguments={"amount": 60})).text
