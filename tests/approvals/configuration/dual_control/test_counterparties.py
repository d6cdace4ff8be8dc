"""Counterparty writes under dual control. All names and accounts are fictional."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from approvals.configuration import counterparties
from approvals.configuration.apply import apply_configuration
from approvals.configuration.counterparties_keys import normalize_account
from approvals.configuration.counterparties_section import dump_counterparties
from approvals.configuration.errors import InvalidConfigurationError, validate_model
from approvals.configuration.schema import Configuration
from approvals.counterparties.lines import compute_name_key
from approvals.models import ConfigurationChange
from audit.log import OPERATOR_ACTOR
from common.exceptions import ChangeSubmitted
from tests.support.changes import get_displayed_change
from tests.support.configuration_writes import CONFIGURATION_WRITES, SECRETS
from tests.support.payables import ACME_IBAN, OTHER_IBAN, THIRD_IBAN, get_warnings

IBAN_TEXT = "Entered or imported. It is an IBAN, and its check digits are correct."
OTHER_ACCOUNT_TEXT = "Entered or imported. It was not entered as an IBAN"


def open_acme(admin_pages):
    return admin_pages.open_page("pat", f"counterparties/{compute_name_key(['Acme'])}/")


def submit_write(admin_pages, name):
    return get_displayed_change(CONFIGURATION_WRITES[name](admin_pages))


@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [
        ("add an account", ["Add an account to the counterparty “Acme Ltd”", f"Account …3459 {IBAN_TEXT}"]),
        ("add an alias", ["Counterparty Acme Ltd Alias Pat Consulting"]),
        ("remove an alias", ["Counterparty Acme Ltd Alias Acme Trading"]),
        ("rename a counterparty", ["Name Acme Ltd Pat Consulting Alias Acme Ltd"]),
        ("unblock a counterparty", ["Blocking Blocked Not blocked", "Cleared."]),
        ("merge counterparties", ["Acme Ltd Removed", "Blocked Trading Ltd Alias", "Account …6819"]),
        ("split a counterparty", ["Counterparty Acme Trading Added Account …6819"]),
        ("import counterparties", [f"…5555 {IBAN_TEXT}", f"Beta Ltd Added Account …5678 {OTHER_ACCOUNT_TEXT}"]),
    ],
)
def test_card_shows_the_effect_before_and_after_approval(admin_pages, api, name, expected_texts):
    change = submit_write(admin_pages, name)
    stored_text = str(ConfigurationChange.objects.values().get())
    assert not [secret for secret in (*SECRETS, "12345678") if secret in stored_text]
    card = admin_pages.open_detail(change, "quinn")
    for page in (card, card.press_button("Approve") and admin_pages.open_detail(change, "quinn")):
        assert [text for text in expected_texts if text not in page.text] == []


def test_payment_to_an_added_account_is_flagged_until_the_approval(admin_pages, api, payables):
    change = submit_write(admin_pages, "add an account")
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed"}
    api.decide(change, "quinn")
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == set()


def test_tightening_applies_at_once(admin_pages, api):
    open_acme(admin_pages).press_button("Withdraw account").press_button("Block payments")
    admin_pages.open_page("pat", "counterparties/add/").press_button("Save", name="Beta Ltd")
    file = SimpleUploadedFile("blocked.csv", b"name,blocked\nGamma Ltd,yes\nBlocked Trading Ltd,no\n")
    admin_pages.open_page("pat", "counterparties/import/").press_button("Import", file=file)
    entries = dump_counterparties()
    assert [name for name, entry in entries.items() if not entry.get("blocked")] == ["Beta Ltd"]
    assert ("Gamma Ltd" in entries, "accounts" in entries["Acme Ltd"]) == (True, False)
    assert not ConfigurationChange.objects.exists()


def test_withdrawal_does_not_clear_the_account_for_another_name(admin_pages, payables):
    open_acme(admin_pages).press_button("Withdraw account")
    assert get_warnings(payables.propose(supplier="Pat Consulting", iban=ACME_IBAN)) == {"shared_account"}


def test_change_is_outdated_only_by_a_change_to_its_records(admin_pages, api):
    changes = [submit_write(admin_pages, name) for name in ("add an account", "unblock a counterparty")]
    open_acme(admin_pages).press_button("Withdraw account")
    cards = [admin_pages.open_detail(change, "quinn") for change in changes]
    assert ["can no longer be applied" in card.text for card in cards] == [True, False]
    assert [api.decide(change, "quinn")["state"] for change in changes] == ["failed", "succeeded"]


@pytest.mark.parametrize("name", ["add an alias", "rename a counterparty"])
def test_new_name_is_outdated_by_a_first_payment_under_it(admin_pages, api, payables, name):
    change = submit_write(admin_pages, name)
    payables.pay(supplier="Pat Consulting", iban=THIRD_IBAN)
    assert "can no longer be applied" in admin_pages.open_detail(change, "quinn").text
    assert api.decide(change, "quinn")["state"] == "failed"
    card = admin_pages.open_detail(submit_write(admin_pages, name), "quinn")
    assert "Counterparty Pat Consulting Removed Account …5555 The first payment" in card.text


def test_change_to_a_merged_record_is_not_applied(admin_pages, api):
    change = submit_write(admin_pages, "add an account")
    ids = {"source_id": compute_name_key(["Acme"]), "target_id": compute_name_key(["Blocked Trading"])}
    counterparties.merge_counterparties(actor=OPERATOR_ACTOR, **ids)
    assert api.decide(change, "quinn")["state"] == "failed"


@pytest.mark.parametrize(
    ("entry", "expected_text"),
    [
        ({"name": "Acme Ltd", "accounts": [ACME_IBAN, OTHER_IBAN]}, f"Account …3459 {IBAN_TEXT}"),
        ({"name": "Acme Ltd", "approved_accounts": ["12345678"]}, "Account …5678 A payment that a person approved"),
        ({"name": "Acme Ltd", "aliases": []}, "Alias Acme Trading"),
        ({"name": "Blocked Trading Ltd", "blocked": False}, "Blocked Not blocked"),
    ],
)
def test_section_does_not_pass_with_a_tightening(admin_pages, api, entry, expected_text):
    data = {"agents": [{"name": "other-bot", "active": False}], "counterparties": [entry]}
    before, actor = dump_counterparties(), api.get_user("pat").as_actor("admin")
    with pytest.raises(ChangeSubmitted) as submitted:
        apply_configuration(actor=actor, configuration=validate_model(Configuration, data))
    change = {"id": submitted.value.proposal_id, "revision": 1}
    assert expected_text in admin_pages.open_detail(change, "quinn").text
    assert not [secret for secret in SECRETS if secret in str(ConfigurationChange.objects.values().get())]
    assert dump_counterparties() == before
    assert api.decide(change, "quinn")["state"] == "succeeded"
    assert dump_counterparties() != before


def test_iban_mark_cannot_be_added_by_hand(admin_pages):
    page = open_acme(admin_pages).press_button("Add the account", value=f"IBAN {normalize_account('12345678')}")
    assert "was edited" in page.text


def test_whole_iban_and_its_digest_are_one_account(api):
    [digest] = dump_counterparties()["Acme Ltd"]["accounts"]
    with pytest.raises(InvalidConfigurationError, match="lists “…6819” twice"):
        api.apply_setup({"counterparties": [{"name": "Acme", "accounts": [ACME_IBAN], "withdrawn_accounts": [digest]}]})
