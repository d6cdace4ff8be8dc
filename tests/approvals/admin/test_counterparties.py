"""The counterparty pages, and the effect of each of their writes on flags."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from approvals.admin.counterparties import queries
from approvals.configuration.counterparties import merge_counterparties
from approvals.counterparties.lines import compute_account_key, compute_name_key
from approvals.models import Counterparty, CounterpartyName, KnownAccount, PaymentLine
from approvals.policy import versions
from audit.models import Event
from tests.support.browser import find_accessibility_violations
from tests.support.changes import get_displayed_change
from tests.support.interleaving import run_interleaved
from tests.support.payables import ACME_IBAN, OTHER_IBAN, THIRD_IBAN, get_warnings

TRADING = {"supplier": "Acme Trading", "iban": OTHER_IBAN}


@pytest.fixture(autouse=True)
def first_payment(payables):
    return payables.pay(1200, invoice="INV-001")


def get_record_id(name):
    return CounterpartyName.objects.get(key=compute_name_key([name])).counterparty_id


@pytest.fixture
def open_record(admin_pages):
    def open_page(name="Acme", page="", username="pat"):
        return admin_pages.open_page(username, f"counterparties/{get_record_id(name)}/{page}")

    return open_page


@pytest.fixture
def merge(open_record):
    def merge_through_pages(source="Acme Trading", target="Acme Ltd"):
        return open_record(source, "merge/").press_button("Search", q=target).press_button("Merge into this")

    return merge_through_pages


@pytest.fixture
def split(open_record):
    def split_through_pages(*names, accounts=()):
        keys = {"name_keys": [compute_name_key([name]) for name in names]}
        keys["account_keys"] = list(map(compute_account_key, accounts))
        return open_record(page="split/").press_button("Move to a new", keys)

    return split_through_pages


@pytest.fixture
def upload(admin_pages):
    def upload_text(text, **fields):
        page = admin_pages.open_page("pat", "counterparties/import/")
        return page.press_button("Import", file=SimpleUploadedFile("suppliers.csv", text.encode()), **fields)

    return upload_text


def get_event(name):
    return Event.objects.get(name=f"counterparty.{name}")


@pytest.mark.parametrize("query", ["acm", "ACME Limited", "widget", "6819", "gb29 nwbk 6016 1331 9268 19"])
def test_search_finds_name_alias_and_account(payables, admin_pages, open_record, query):
    payables.pay(supplier="Other plc", iban=OTHER_IBAN)
    open_record().press_button("Add the alias", value="Widget World")
    page = admin_pages.open_page("mei", "counterparties/").press_button("Search", q=query)
    assert ("Acme Ltd" in page.text, "Other plc" in page.text) == (True, False)
    assert "nwbk" not in page.response.wsgi_request.get_full_path() + page.html


def test_history_is_paginated_and_has_only_visible_proposals(payables, open_record, monkeypatch):
    payables.pay(invoice="INV-777")
    imported = {"import_key": "1", "reference": "OLD-5", "account_key": compute_account_key(ACME_IBAN)}
    PaymentLine.objects.create(counterparty_id=get_record_id("Acme"), counted_at=timezone.now(), **imported)
    text = open_record(username="omar").text
    assert ("OLD-5" in text, "INV-" in text, "Paid 3 times" in text) == (True, False, True)
    monkeypatch.setattr(queries, "HISTORY_PAGE_SIZE", 2)
    first = open_record(username="mei")
    second = open_record(page=next(link for link in first.links if "after=" in link), username="mei")
    assert [("INV-777" in page.text, "INV-001" in page.text) for page in (first, second)] == [
        (True, False),
        (False, True),
    ]
    assert first.buttons == ["Sign out"]
    assert "OLD-5" in open_record(page="?after=²", username="ada").text


def test_added_account_passes_and_withdrawn_account_is_flagged(payables, open_record):
    page = open_record().press_button("Add the account", value=OTHER_IBAN)
    assert ("…3459 Entered or imported Never paid" in page.text, OTHER_IBAN in page.html) == (True, False)
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == set()
    page = page.press_button("Withdraw account …3459")
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed"}
    page.press_button("Add the account", value=OTHER_IBAN)
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == set()


@pytest.mark.parametrize(
    ("button", "value", "expected_text"),
    [
        ("Add the account", ACME_IBAN[:-1] + "0", "The IBAN ending in 6810 has wrong check digits"),
        ("Add the account", "****6819", "empty or incomplete"),
        ("Add the alias", "ACME Limited", "already matches this counterparty"),
        ("Add the alias", "Other Ltd", "belongs to the counterparty “Other plc”"),
        ("Rename", "Other Ltd", "belongs to the counterparty “Other plc”"),
        ("Rename", "---", "has no letter or digit"),
    ],
)
def test_invalid_value_changes_nothing(admin_pages, open_record, button, value, expected_text):
    admin_pages.open_page("pat", "counterparties/add/").press_button("Save", name="Other plc")
    page = open_record()
    event_count = Event.objects.count()
    assert expected_text in page.press_button(button, value=value).text
    assert (Event.objects.count(), Counterparty.objects.filter(is_managed=True).count()) == (event_count, 1)


def test_block_denies_new_waiting_and_approved_payments(payables, api, open_record):
    pending, approved, executing = payables.propose(9000), payables.propose(), payables.propose()
    unrelated = payables.propose(9100, supplier="Other plc", iban=OTHER_IBAN)
    api.claim(executing)
    page = open_record().press_button("Block payments", value="Sanctioned.")
    states = [api.get_proposal(proposal)["state"] for proposal in (pending, approved, executing, unrelated)]
    assert states == ["rejected", "rejected", "executing", "pending"]
    assert payables.propose(supplier="ACME LIMITED")["state"] == "rejected"
    page.press_button("Unblock")
    assert payables.propose()["state"] == "approved"
    assert get_event("blocked").parsed_body == {"name": "Acme Ltd", "comment": "Sanctioned."}
    assert get_event("unblocked").actor == "pat"


@pytest.mark.parametrize("button", ["Add the alias", "Rename"])
def test_both_names_share_duplicates_after_alias_or_rename(payables, open_record, button):
    open_record().press_button(button, value="Widget World")
    assert get_warnings(payables.propose(900, supplier="Widget World", invoice="INV-001")) == {"duplicate"}
    assert get_warnings(payables.propose(901, invoice="INV-001")) == {"duplicate"}
    assert Counterparty.objects.get().name == ("Widget World" if button == "Rename" else "Acme Ltd")


def test_alias_takes_history_of_first_sight_record_but_not_its_unconfirmed_account(payables, open_record):
    payables.pay(invoice="T-9", **TRADING)
    open_record().press_button("Add the alias", value="Acme Trading")
    assert get_warnings(payables.propose(invoice="T-9")) == {"duplicate"}
    assert get_warnings(payables.propose(**TRADING)) == {"account_changed"}


def test_removed_alias_no_longer_matches(payables, open_record):
    open_record().press_button("Add the alias", value="Typo").press_button("Remove Typo")
    assert list(CounterpartyName.objects.values_list("text", flat=True)) == ["Acme Ltd"]
    page = open_record().press_button("Rename", value="Widget World").press_button("Remove Acme Ltd")
    assert "Widget World Merge into another" in page.text
    assert PaymentLine.objects.get().counterparty.name == "Acme Ltd"
    assert get_warnings(payables.propose(supplier="Widget World", invoice="INV-001")) == set()


def test_merge_joins_history_and_accounts(payables, admin_pages, merge):
    payables.pay(invoice="T-9", **TRADING)
    source_id = get_record_id("Acme Trading")
    assert "T-9" not in merge().text  # A policy admin sees no proposal.
    assert get_warnings(payables.propose(invoice="T-9", iban=OTHER_IBAN)) == {"duplicate"}
    assert get_warnings(payables.propose(supplier="Acme Trading")) == set()
    assert "INV-001" in admin_pages.open_page("mei", f"counterparties/{source_id}/").text
    event = get_event("merged")
    assert ("Acme" in event.facts, event.parsed_body) == (False, {"name": "Acme Ltd", "source_name": "Acme Trading"})


@pytest.mark.parametrize("blocked_name", ["Acme Ltd", "Acme Trading"])
def test_block_survives_merge_and_split(payables, api, open_record, merge, split, blocked_name):
    proposals = [payables.propose(9000), payables.propose(9100, **TRADING)]
    open_record(blocked_name).press_button("Block payments")
    merge()
    assert {api.get_proposal(proposal)["state"] for proposal in proposals} == {"rejected"}
    split("Acme Trading")
    assert {payables.propose()["state"], payables.propose(**TRADING)["state"]} == {"rejected"}


@pytest.mark.parametrize("withdrawing_name", ["Acme Ltd", "Acme Trading"])
def test_withdrawal_survives_merge_and_split(payables, open_record, merge, split, withdrawing_name):
    payables.pay(**TRADING)
    for name in ("Acme Ltd", "Acme Trading"):
        open_record(name).press_button("Add the account", value=THIRD_IBAN)
    open_record(withdrawing_name).press_button("Withdraw account …5555")
    merge()
    assert get_warnings(payables.propose(iban=THIRD_IBAN)) == {"account_changed"}
    split("Acme Trading")
    assert list(KnownAccount.objects.filter(suffix="5555").values_list("source", flat=True)) == ["withdrawn"] * 2


def test_rejected_account_survives_merge_and_split(payables, api, merge, split):
    payables.pay(**TRADING)
    api.decide(payables.propose(9000, **TRADING), type="reject", comment="Not their account.")
    api.decide(get_displayed_change(merge()))  # The rejection has put dual control in force.
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"shared_account"}
    api.decide(get_displayed_change(split("Acme Trading")))
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"shared_account"}


@pytest.mark.parametrize(("name", "account"), [("Acme Trading", OTHER_IBAN), ("Acme Ltd", ACME_IBAN)])
def test_split_moves_chosen_names_lines_and_accounts(payables, merge, split, name, account):
    payables.pay(invoice="T-9", **TRADING)
    merge()
    assert f"{name} Merge into another" in split(name, accounts=[account]).text
    assert dict(KnownAccount.objects.values_list("suffix", "counterparty__name")) == {
        "6819": "Acme Ltd",
        "3459": "Acme Trading",
    }
    assert get_warnings(payables.propose(invoice="T-9")) == set()
    assert get_warnings(payables.propose(invoice="INV-001", **TRADING)) == set()
    assert get_warnings(payables.propose(invoice="T-9", **TRADING)) == {"duplicate"}
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed", "shared_account"}
    assert get_event("split").parsed_body["moved_names"] == [name]


def test_split_must_leave_a_name(split):
    assert "leave at least one" in split("Acme").text
    assert Counterparty.objects.count() == 1


def test_write_from_a_page_opened_before_a_merge_is_refused(payables, open_record, merge):
    payables.pay(**TRADING)
    stale_page = open_record("Acme Trading")
    merge()
    assert "nothing was changed" in stale_page.press_button("Add the account", value=THIRD_IBAN).text
    assert KnownAccount.objects.count() == 2


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("is_merge_first", [True, False])
def test_merge_does_not_interleave_with_a_proposal(payables, api, is_merge_first):
    payables.pay(**TRADING)
    ids = {"source_id": get_record_id("Acme Trading"), "target_id": get_record_id("Acme")}
    actor = api.get_user("pat").as_actor("command")
    jobs = [lambda: payables.propose(invoice="T-9", **TRADING), lambda: merge_counterparties(actor=actor, **ids)]
    run_interleaved(*(jobs[::-1] if is_merge_first else jobs))
    assert list(PaymentLine.objects.values_list("counterparty", flat=True)) == [ids["target_id"]] * 3


def test_import_groups_rows_and_is_idempotent(payables, upload):
    text = (
        "Fictional suppliers\nSupplier,IBAN,Aliases,Blocked,City\nBeta Shop,12345678,,,\n"
        f"Beta Ltd,{OTHER_IBAN},Beta Shop; Beta Online,no,Leeds\nBETA LIMITED,{THIRD_IBAN},,,\nBad plc,n/a,,Yes,\n"
    )
    page = upload(text)
    assert "New counterparties: 2. New accounts: 3. New aliases: 2. Newly blocked: 1." in page.text
    assert "These columns were not read: City." in page.text
    assert "New counterparties: 0. New accounts: 0. New aliases: 0. Newly blocked: 0." in upload(text).text
    assert get_warnings(payables.propose(supplier="Beta Online", iban=THIRD_IBAN)) == set()
    assert get_warnings(payables.propose(supplier="Beta", iban="999")) == {"account_changed"}
    assert payables.propose(supplier="Bad", iban=None)["state"] == "rejected"
    assert not any(OTHER_IBAN in event.facts + event.body for event in Event.objects.filter(actor="pat"))


def test_import_does_not_undo_a_withdrawal_or_a_block(open_record, upload):
    open_record().press_button("Withdraw account").press_button("Block payments")
    assert "were withdrawn, and stay so: 2." in upload(f"name,account,blocked\nAcme,{ACME_IBAN},no\n").text
    assert KnownAccount.objects.values_list("source", "counterparty__is_blocked").get() == ("withdrawn", True)


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (f"name,iban\nBeta,{OTHER_IBAN}\nGamma,{THIRD_IBAN[:-1]}0\n", "Row 3: The IBAN ending in 5550"),
        ("name,aliases\nBeta,Shop\nGamma,Shop\n", "Row 3: “Shop” belongs to the counterparty “Beta”"),
        ("name,blocked\nBeta,no\nGamma,maybe\n", "Row 3: “maybe” does not say"),
        (f"Beta,{OTHER_IBAN}\n", "The headers are: Beta, …3459"),
        ("name,iban\n", "no rows"),
    ],
)
def test_failed_import_stores_nothing(upload, text, expected_text):
    assert expected_text in upload(text).text
    assert (Counterparty.objects.count(), KnownAccount.objects.count()) == (1, 1)


@pytest.mark.parametrize("account", ["bank.number", False, None])
def test_action_editor_sets_and_keeps_the_account(api, admin_pages, account):
    def save_action(**fields):
        page = admin_pages.open_page("pat", "policy/actions/pay_invoice/").press_button("Review the change", fields)
        page.press_button("Put it in force", comment="Agreed.")
        return versions.get_current_version().policy.get_action("pay_invoice")

    api.update_action("pay_invoice", account="previous")
    assert save_action(account=account or "", ignore_account="on" * (account is False)).account == account
    action = save_action(title="Pay")
    assert (action.title, action.account) == ("Pay", account)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("width", [1440, 360])
def test_pages_are_accessible(payables, api, open_record, open_browser_page, width):
    payables.pay(supplier="Acme Holdings", iban=OTHER_IBAN)
    open_record().press_button("Add the alias", value="Acme Trading").press_button("Add the account", value=THIRD_IBAN)
    api.apply_setup({"users": [{"username": "pat", "groups": ["policy-admins", "managers"]}]})
    open_record().press_button("Withdraw account …5555")
    record_id = get_record_id("Acme")
    for path in ("", "import/", f"{record_id}/", f"{record_id}/merge/?q=acme", f"{record_id}/split/"):
        viewport = {"width": width, "height": 900}
        page = open_browser_page(api.get_user("pat"), f"/admin/counterparties/{path}", viewport=viewport)
        assert find_accessibility_violations(page) == []
