"""Credentials and `sensitive` values on pages, in notifications and in exports. All values are fictional."""

import io
import json
import re
import zipfile

import pytest

from approvals.models import Notification, Proposal
from approvals.notifications.formatting import compose_message
from audit.chain.sealing import seal_events
from audit.masking import mask
from audit.models import Event
from tests.support.admin_pages import AdminPages
from tests.support.browser import (
    find_accessibility_violations,
    open_browser_page,  # noqa: F401
)
from tests.support.export_files import export_rows, run_export

PASSWORD = "correct horse; battery"
API_KEY = "Zq7" + "fictional9Key" * 5  # Longer than a summary's limit for one value.
CARD_NUMBER = "4111111111111111"
SECRET_FRAGMENTS = re.compile(r"horse|fictional9|4111[ -]?1111[ -]?1111", re.IGNORECASE)
CREDENTIALS = {"host": "db.example.com", "password": PASSWORD, "api_key": API_KEY}
TABLE_EXPORTS = [f"{table}.{extension}" for table in ("proposals", "decisions") for extension in ("csv", "jsonl")]
CHARGE = {
    "risk": "irreversible",
    "summary": "Charge {amount} to {card}",
    "amount": "amount",
    "fixed_currency": "CNY",
    "counterparty": ["card"],
    "undone_by": "refund",
    "rules": [
        {"name": "test card", "when": [{"field": "arguments.card", "op": "==", "value": True}], "then": "review"}
    ],
}


@pytest.fixture
def admin_pages(api):
    return AdminPages(api)


def propose_credentials(api, **fields):
    return api.propose(action="connect", arguments=CREDENTIALS, run="run-1", **fields)


def propose_charge(api, *, sensitive=("card",)):
    api.update_action("refund", risk="irreversible")
    api.update_action("charge", **CHARGE, sensitive=list(sensitive))
    arguments = {"amount": 50, "card": CARD_NUMBER, "memo": "Card 4111 1111 1111 1111"}
    return api.propose(action="charge", arguments=arguments, run="run-1", reason="Use 4111-1111-1111-1111.")


def collect_outputs(admin_pages):
    """Return the text of every page, notification and table export that shows a stored proposal, by name."""
    seal_events()
    paths = ["?tab=all", "rows/?tab=all", "audit/"]
    for proposal_id in Proposal.objects.values_list("id", flat=True):
        paths += [f"proposals/{proposal_id}/{page}" for page in ("", "run/", "rollback/")]
        paths.append(f"audit/proposals/{proposal_id}/")
    paths += [f"audit/events/{event.id}/" for event in Event.objects.filter(name__startswith="proposal.")]
    pages = {path: admin_pages.open_page("ada", path) for path in paths}
    for proposal in Proposal.objects.filter(state="pending"):
        pages |= {
            f"edit {mode}": admin_pages.open_page("mei", f"proposals/{proposal.id}/edit/?as={mode}")
            for mode in ("", "json")
        }
        pages["batch"] = admin_pages.open_page("mei").press_button("Reject several")
    assert {page.status for page in pages.values()} == {200}
    outputs = {name: page.html for name, page in pages.items()}
    outputs |= {name: run_export(name).decode() for name in [*TABLE_EXPORTS, "evals.jsonl"]}
    for name in ("proposals.xlsx", "decisions.xlsx"):
        with zipfile.ZipFile(io.BytesIO(run_export(name))) as workbook:
            outputs[name] = "".join(workbook.read(member).decode() for member in workbook.namelist())
    notifications = [Notification(kind="new", proposal=proposal) for proposal in Proposal.objects.all()]
    for index, group in enumerate([notifications, *([notification] for notification in notifications)]):
        outputs |= {
            f"notification {index} {for_chat}": str(compose_message(group, for_chat=for_chat))
            for for_chat in (True, False)
        }
    return outputs


def find_leaks(admin_pages):
    matches = {name: SECRET_FRAGMENTS.search(text) for name, text in collect_outputs(admin_pages).items()}
    return {name: match.string[max(match.start() - 60, 0) : match.end()] for name, match in matches.items() if match}


def complete_proposal(api, proposal):
    api.decide(proposal, comment=f"Checked {json.dumps(list(proposal['arguments'].values()))}")
    claimed = api.claim(proposal)
    api.file_receipt(proposal, result={"echo": list(proposal["arguments"].values()), "session_token": "fictional9-new"})
    return claimed


def test_credentials_are_masked_except_in_the_claim_and_the_bundle(api, admin_pages):
    context = {"messages": [{"role": "user", "content": f"Log in with {PASSWORD}"}], "client_secret": "fictional9-x"}
    fields = {"reason": f"With {PASSWORD}", "description": API_KEY.upper(), "labels": {"host": f"for {API_KEY}"}}
    proposal = propose_credentials(api, context=context, key=f"connect-{API_KEY}", **fields)
    assert proposal["summary"] == "Connect: host db.example.com, password [masked], api key [masked]"
    assert find_leaks(admin_pages) == {}
    assert complete_proposal(api, proposal)["arguments"] == CREDENTIALS
    assert find_leaks(admin_pages) == {}
    assert json.loads(export_rows("proposals.csv")[0]["arguments"])["host"] == "db.example.com"
    with zipfile.ZipFile(io.BytesIO(run_export("evidence.zip"))) as bundle:
        assert PASSWORD in bundle.read("events.jsonl").decode()


def test_sensitive_value_is_masked_in_summary_counterparty_reasons_and_rollback(api, admin_pages):
    proposal = propose_charge(api)
    row = api.load_row(proposal)
    assert (row.summary, row.counterparty) == ("Charge CNY 50.00 to [masked]", "[masked]")
    assert row.reasons[-1]["doubts"][0]["value"] == "[masked]"
    assert find_leaks(admin_pages) == {}
    assert complete_proposal(api, proposal)["arguments"]["card"] == CARD_NUMBER
    compensation = api.post_operation("mei", "rollback", proposal, comment="Charged in error.")
    assert compensation["arguments"]["arguments"]["card"] == CARD_NUMBER
    assert find_leaks(admin_pages) == {}


def test_marking_a_path_masks_stored_proposals(api, admin_pages):
    complete_proposal(api, paid := propose_charge(api, sensitive=()))
    api.post_operation("mei", "rollback", paid, comment="Charged in error.")
    assert CARD_NUMBER in propose_charge(api, sensitive=())["summary"]
    api.update_action("charge", sensitive=["card"])
    assert find_leaks(admin_pages) == {}


def test_unmarking_a_path_leaves_earlier_proposals_masked(api, admin_pages):
    complete_proposal(api, propose_charge(api))
    api.update_action("charge", sensitive=[])
    assert find_leaks(admin_pages) == {}


def test_legacy_plaintext_summaries_are_masked(api, admin_pages, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("approvals.services.history.build_mask", lambda *_: mask.NO_MASK)
        complete_proposal(api, propose_credentials(api))
        pending = propose_credentials(api)
        api.propose(question=f"{'Well. ' * 45}Is api_key={API_KEY} right?", run="run-1")
    assert pending["summary"].endswith(f"password {PASSWORD}, api key {API_KEY[:40]}…")
    assert find_leaks(admin_pages) == {}
    assert "host db.example.com, password [masked], api key [masked]" in export_rows("decisions.csv")[0]["summary"]


def test_replaced_secret_stays_masked_and_the_change_is_shown(api, admin_pages):
    proposal = propose_credentials(api, reason=f"With {PASSWORD}")
    for revision, password in enumerate(["second horse", "third horse"], 1):
        arguments = {**CREDENTIALS, "password": password}
        proposal = api.post_operation("expense-bot", "revisions", proposal, revision=revision, arguments=arguments)
    api.decide(proposal, type="reject", comment="Use second horse.")
    assert find_leaks(admin_pages) == {}
    assert "Password [masked] [masked]" in admin_pages.open_detail(proposal).text
    assert "password [masked] → [masked]" in admin_pages.open_page("ada", f"audit/proposals/{proposal['id']}/").text


def test_sensitive_amount_is_omitted_from_notifications(api):
    api.update_action(sensitive=["amount"])
    notifications = [Notification(kind="new", proposal=api.load_row(api.propose(amount))) for amount in (8500, 9700)]
    for group in (notifications, notifications[:1]):
        assert not re.search(r"8,500|9,700|18,200", str(compose_message(group, for_chat=True)))


def test_validation_error_does_not_quote_a_secret(api):
    schema = {"properties": {name: {"maxLength": 3} for name in ("password", "card", "host")}}
    api.update_action("connect", schema=schema, sensitive=["card"])
    for name, value, expected in [("password", API_KEY * 9, "[masked]"), ("card", CARD_NUMBER, "[masked]")]:
        detail = api.propose(action="connect", arguments={name: value}, expect=422)["detail"]
        assert expected in detail and "is too long" in detail and not SECRET_FRAGMENTS.search(detail)
    assert "example" in api.propose(action="connect", arguments={"host": "example"}, expect=422)["detail"]


def test_detail_page_shows_a_command_also_sent_as_a_password(api, admin_pages):
    arguments = {"command": "rm -rf data --password=$(reboot)", "password": "rm -rf data"}
    page = admin_pages.open_detail(api.propose(action="shell", arguments=arguments))
    assert "Command rm -rf data --password=$(reboot) Password [masked]" in page.text


@pytest.mark.parametrize("user, page", [("mei", "proposals/{}/"), ("ada", "audit/proposals/{}/")])
def test_reveal_is_recorded_and_lasts_one_page_view(api, admin_pages, user, page):
    proposal = propose_credentials(api)
    revealed = admin_pages.open_page(user, page.format(proposal["id"])).press_button("Reveal")
    assert PASSWORD in revealed.text and API_KEY in revealed.text
    event = Event.objects.get(name="proposal.revealed")
    assert (event.actor, event.subject, event.parsed_facts["revision"]) == (user, proposal["id"], 1)
    assert PASSWORD not in revealed.client.get(revealed.response.wsgi_request.path).content.decode()
    assert (
        f"{user} revealed its masked values" in admin_pages.open_page("ada", f"audit/proposals/{proposal['id']}/").text
    )


def test_reveal_requires_post_and_view_permission(api):
    path = f"/admin/proposals/{propose_credentials(api)['id']}/reveal/"
    assert api.create_admin_client("mei").get(path).status_code == 405
    assert [api.create_admin_client(user).post(path).status_code for user in ("sam", "omar", "pat")] == [404] * 3
    assert not Event.objects.filter(name="proposal.revealed").exists()
    assert api.create_admin_client("mei").post(path, {"next": "https://example.com/"}).url == path.removesuffix(
        "reveal/"
    )


def test_detail_page_without_secrets_has_no_reveal_button(api, admin_pages):
    assert not [label for label in admin_pages.open_detail(api.propose()).buttons if label.startswith("Reveal")]


def test_search_does_not_confirm_part_of_a_secret(api, admin_pages):
    proposal = propose_credentials(api)
    seal_events()
    for text, is_match in [("db.example", True), ("fictional9", False), (API_KEY, True)]:
        assert admin_pages.open_page("mei", f"?q={text}").row_ids == [proposal["id"]] * is_match
        assert (proposal["id"] in admin_pages.open_page("ada", f"audit/?q={text}").html) == is_match


EDITED = {
    "host": "a",
    "password": " two\r\nlines\0 ",
    "pin": 1234,
    "command": "deploy --token=fictional9 --fast",
    "note": "[masked] and [masked-0123abcd]",
    "accounts": [{"name": "x", "secret": "1234"}, {"name": "y", "secret": "horse"}],
}


def save_edit(api, proposal, page, fields):
    page.press_button("Review changes", fields).press_button("Save")
    return api.get_proposal(proposal)["arguments"]


@pytest.mark.parametrize(
    "fields, changes",
    [
        ({"value.host": "b"}, {"host": "b"}),
        ({"value.pin": "4321", "value.password": "new"}, {"pin": 4321, "password": "new"}),
        ({"value.accounts.0~remove": "on"}, {"accounts": EDITED["accounts"][1:]}),
    ],
)
def test_edit_preserves_untouched_secrets(api, admin_pages, fields, changes):
    proposal = api.propose(action="connect", arguments=EDITED)
    page = admin_pages.open_editor(proposal)
    assert not SECRET_FRAGMENTS.search(page.html)
    assert save_edit(api, proposal, page, fields) == EDITED | changes


@pytest.mark.parametrize("query, field", [("", "value.command"), ("?as=json", "value")])
def test_edit_around_a_placeholder_preserves_its_secret(api, admin_pages, query, field):
    proposal = api.propose(action="connect", arguments=EDITED)
    page = admin_pages.open_detail(proposal, page=f"edit/{query}")
    assert "fictional9" not in page.html
    arguments = save_edit(api, proposal, page, {field: page.get_field_value(field).replace("--fast", "--slow")})
    assert arguments == EDITED | {"command": "deploy --token=fictional9 --slow"}


@pytest.mark.parametrize("field, template", [("host", "{}"), ("password", "{}x"), ("password", "[masked-00000000]")])
def test_moved_or_altered_placeholder_is_rejected(api, admin_pages, field, template):
    page = admin_pages.open_editor(propose_credentials(api))
    error_page = page.press_button(
        "Review changes", {f"value.{field}": template.format(page.get_field_value("value.password"))}
    )
    assert error_page.status == 422 and "stands for a masked value" in error_page.text
    assert not SECRET_FRAGMENTS.search(error_page.html)


def test_edit_rebased_on_a_newer_revision_uses_its_secret(api, admin_pages):
    proposal = propose_credentials(api)
    page = admin_pages.open_editor(proposal)
    revised = {**CREDENTIALS, "password": "second horse"}
    api.post_operation("expense-bot", "revisions", proposal, revision=1, arguments=revised)
    conflict = page.press_button("Review changes", {"value.host": "b"})
    assert conflict.status == 409 and not SECRET_FRAGMENTS.search(conflict.html)
    assert save_edit(api, proposal, conflict, {}) == revised | {"host": "b"}


@pytest.mark.django_db(transaction=True)
def test_reveal_works_without_javascript(api, open_browser_page):  # noqa: F811
    path = f"/admin/proposals/{propose_credentials(api)['id']}/"
    mobile_page = open_browser_page(api.get_user("mei"), path, viewport={"width": 360, "height": 800})
    assert find_accessibility_violations(mobile_page) == []
    page = open_browser_page(api.get_user("mei"), path, java_script_enabled=False)
    assert PASSWORD not in page.content()
    page.get_by_role("button", name="Reveal").click()
    assert PASSWORD in page.locator("article.detail").inner_text()
