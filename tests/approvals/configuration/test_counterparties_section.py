"""The set-up file's `counterparties` section."""

import pytest
from django.db import transaction

from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.counterparties import block_counterparty
from approvals.configuration.dump import dump_configuration_text, dump_sections
from approvals.configuration.errors import InvalidConfigurationError
from approvals.models import Counterparty, KnownAccount
from audit.models import Event
from tests.support.api_client import OPERATOR_ACTOR
from tests.support.payables import ACME_IBAN, OTHER_IBAN, THIRD_IBAN, get_warnings

ACME_ENTRY = f"{{name: Acme Ltd, aliases: [Acme Trading], accounts: [{ACME_IBAN}]}}"


def apply_entries(*entries, **options):
    text = "counterparties:\n" + "".join(f"  - {entry}\n" for entry in entries)
    return apply_configuration_text(text, actor=OPERATOR_ACTOR, **options)


def get_sources():
    return dict(KnownAccount.objects.values_list("suffix", "source"))


def test_entries_govern_flags_and_no_account_is_disclosed(payables):
    entries = ACME_ENTRY, "{name: Blocked Trading Ltd, blocked: true}", f"{{name: {THIRD_IBAN}, blocked: true}}"
    diff = "\n".join(map(str, apply_entries(*entries).changes))
    assert "+ counterparty Acme Ltd\n    + aliases: Acme Trading\n    + accounts: …6819\n" in diff
    assert "+ counterparty …5555\n" in diff
    log = str(list(Event.objects.values_list("facts", "body")))
    assert not any(iban in diff + log + dump_configuration_text() for iban in (ACME_IBAN, THIRD_IBAN))
    assert apply_entries(*entries).changes == []
    assert get_warnings(payables.propose(supplier="ACME TRADING")) == set()
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed"}
    for name in ("Blocked Trading Limited", THIRD_IBAN):
        assert payables.propose(supplier=name, iban=None)["state"] == "rejected"


def test_dump_has_only_managed_records_and_rebuilds_them(payables, api, settings):
    api.update_action("pay_by_card", counterparty=["supplier", "city"])
    with transaction.atomic():
        payables.pay(), payables.pay(iban=OTHER_IBAN), payables.pay(supplier="Unmanaged", iban="1")
        apply_entries(f"{{name: Acme Ltd, aliases: ['007'], accounts: [0042], withdrawn_accounts: [{THIRD_IBAN}]}}")
        payables.pay(action="pay_by_card", supplier="Beta", city="Leeds", iban=None)
        block_counterparty(actor=OPERATOR_ACTOR, counterparty_id=Counterparty.objects.get(name="Beta, Leeds").id)
        dumped, event_count = dump_configuration_text(), Event.objects.count()
        assert "Unmanaged" not in dumped
        assert apply_configuration_text(dumped, actor=OPERATOR_ACTOR).changes == []
        assert Event.objects.count() == event_count
        transaction.set_rollback(True)
    apply_configuration_text(dumped, actor=OPERATOR_ACTOR)
    assert dump_configuration_text() == dumped
    assert get_sources() == {"6819": "first_payment", "3459": "approval", "0042": "import", "5555": "withdrawn"}
    api.keys.clear()  # The API keys were rolled back.
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == set()
    assert payables.propose(action="pay_by_card", supplier="Beta", city="Leeds", iban=None)["state"] == "rejected"
    settings.SAYSO_DIGEST_KEY = "another key"
    with pytest.raises(InvalidConfigurationError, match="another SAYSO_DIGEST_KEY"):
        apply_configuration_text(dumped, actor=OPERATOR_ACTOR)


@pytest.mark.parametrize(
    ("entry", "expected_text"),
    [
        (f"{{name: Beta, accounts: [{OTHER_IBAN[:-1]}0]}}", "Line 3: The IBAN ending in 3450 has wrong check digits"),
        ("{name: Beta, aliases: [Shop, shop]}", "Line 3: The counterparty “Beta” lists “shop” twice"),
        (f"{{name: Beta, accounts: {OTHER_IBAN}, withdrawn_accounts: {OTHER_IBAN}}}", "lists “…3459” twice"),
        ("{name: Beta, aliases: [Gamma Ltd]}", "Line 3: “Gamma Ltd” matches two counterparties: “Gamma” and “Beta”"),
        ("{name: Beta, aliases: [Acme Trading]}", "Line 3: counterparty Beta: “Acme Trading” belongs to the counter"),
        ("{name: Acme Trading, aliases: []}", "This is an alias of the counterparty “Acme Ltd”"),
        (f"{{name: Beta, accounts: 1, {OTHER_IBAN}}}", "“…3459” is not a known key"),
        ("{name: Beta, accounts: [10201530,01530093]}", "“…1530,…0093” as two values"),
    ],
)
def test_invalid_entry_changes_nothing(api, entry, expected_text):
    apply_entries(ACME_ENTRY)
    before = dump_sections(with_counterparties=True)
    with pytest.raises(InvalidConfigurationError) as raised:
        apply_entries("{name: Gamma}", entry)
    assert expected_text in raised.value.detail
    assert "10201530" not in raised.value.detail
    assert dump_sections(with_counterparties=True) == before


def test_alias_merges_a_first_sight_record(payables):
    payables.pay(supplier="Acme Trading", invoice="T-9", iban=OTHER_IBAN)
    apply_entries(ACME_ENTRY)
    assert get_warnings(payables.propose(invoice="T-9")) == {"duplicate"}
    assert get_warnings(payables.propose(iban=OTHER_IBAN)) == {"account_changed"}


def test_alias_moves_between_entries_with_its_payments(payables):
    apply_entries(ACME_ENTRY)
    payables.pay(supplier="Acme Trading", invoice="T-9")
    apply_entries("{name: Beta, aliases: [Acme Trading]}", "{name: Acme Ltd, aliases: []}")
    assert get_warnings(payables.propose(supplier="Beta", invoice="T-9", iban=None)) == {"duplicate"}
    assert get_warnings(payables.propose(invoice="T-9")) == set()


def test_swapping_name_and_alias_renames(api):
    apply_entries(ACME_ENTRY)
    apply_entries("{name: Acme Trading, aliases: [Acme Ltd]}")
    assert (Counterparty.objects.get().name, get_sources()) == ("Acme Trading", {"6819": "import"})


def test_accounts_replace_entered_ones_and_keep_approved_ones(payables):
    apply_entries(ACME_ENTRY)
    payables.pay(iban=OTHER_IBAN)
    apply_entries(f"{{name: Acme Ltd, accounts: [{THIRD_IBAN}]}}")
    assert get_sources() == {"6819": "withdrawn", "3459": "approval", "5555": "import"}
    with pytest.raises(InvalidConfigurationError, match="ending in 6819 was withdrawn"):
        apply_entries(ACME_ENTRY)
    apply_entries(f"{{name: Acme Ltd, accounts: [{ACME_IBAN}, {OTHER_IBAN}], withdrawn_accounts: []}}")
    assert get_sources() == {"6819": "import", "3459": "import", "5555": "withdrawn"}


def test_omitted_keys_are_kept_and_dry_run_denies_nothing(payables, api):
    apply_entries(ACME_ENTRY)
    pending = payables.propose(9000)
    assert apply_entries("{name: Acme Ltd, blocked: true}", dry_run=True).changes
    assert api.get_proposal(pending)["state"] == "pending"
    apply_entries("{name: Acme Ltd, blocked: true}")
    assert apply_entries("{name: Acme Ltd}").changes == []
    assert set(dump_sections(with_counterparties=True)["counterparties"]["Acme Ltd"]) == {
        "name",
        "aliases",
        "accounts",
        "blocked",
    }
    apply_entries("{name: Acme Ltd, blocked: false}")
    assert payables.propose()["state"] == "approved"
