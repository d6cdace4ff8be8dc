"""Which writes need a second person, and which apply at once."""

import pytest
from django.db import transaction

from agents.models import Agent
from approvals.configuration import apply
from approvals.configuration.dual_control import execution
from approvals.configuration.dual_control.operations import OPERATIONS
from approvals.configuration.edits import get_entry
from approvals.configuration.errors import validate_model
from approvals.configuration.guards import DualControlBypassError, record_permission_event
from approvals.configuration.schema import Configuration
from approvals.configuration.users import save_user
from approvals.models import ConfigurationChange, Proposal, Revision
from approvals.policy import versions
from audit.models import Event
from common.exceptions import ChangeSubmitted
from tests.approvals.admin.test_configuration import extract_secret
from tests.support.changes import edit_entry, get_displayed_change, submit_entry
from tests.support.configuration_writes import CONFIGURATION_WRITES, SECRETS, get_control_snapshot

TIGHTENING_OPERATIONS = {"create_counterparty", "block_counterparty", "withdraw_known_account"}
DENY_RULE = {"name": "gifts", "when": [{"field": "arguments.purpose", "op": "==", "value": "gift"}], "then": "deny"}


def get_rules():
    return get_entry("actions", "pay_expense")["rules"]


@pytest.mark.parametrize("name", CONFIGURATION_WRITES)
def test_write_takes_effect_only_after_approval_and_logs_no_secret(admin_pages, api, name):
    api.get_key("pat"), api.get_key("quinn")
    before, secrets = get_control_snapshot(), list(SECRETS)
    page = CONFIGURATION_WRITES[name](admin_pages)
    change = get_displayed_change(page)
    assert "Saved" not in page.text and "Approve" not in page.buttons
    api.decide(change, "pat", expect=403)
    assert get_control_snapshot() == before

    card = admin_pages.open_detail(change, "quinn")
    assert "Approved:" in card.press_button("Approve").text
    if api.load_row(change).state == "approved":
        assert get_control_snapshot() == before
        secrets.append(extract_secret(admin_pages.open_detail(change, "pat").press_button("Show it, once")))
    assert api.load_row(change).state == "succeeded"
    assert get_control_snapshot() != before
    tables = (Event, Proposal, Revision, ConfigurationChange)
    stored_text = str([list(model.objects.values_list()) for model in tables]) + card.html + page.html
    assert not [secret for secret in secrets if secret in stored_text]


def test_write_list_covers_every_operation(admin_pages, api):
    for write in CONFIGURATION_WRITES.values():
        write(admin_pages)
    configuration = validate_model(Configuration, {"users": [{"username": "sam", "groups": ["managers"]}]})
    with pytest.raises(ChangeSubmitted) as submitted:
        apply.apply_configuration(actor=api.get_user("pat").as_actor("admin"), configuration=configuration)
    assert (
        set(ConfigurationChange.objects.values_list("operation", flat=True)) == set(OPERATIONS) - TIGHTENING_OPERATIONS
    )
    api.decide({"id": submitted.value.proposal_id, "revision": 1}, "quinn")
    assert get_entry("users", "sam") == {"username": "sam", "email": "sam@example.com", "groups": ["managers"]}


def test_raising_and_lowering_the_allow_limit_each_need_a_second_person(admin_pages, api):
    raising = get_displayed_change(CONFIGURATION_WRITES["use the limits shortcut"](admin_pages))
    assert api.propose(9000)["state"] == "pending"
    api.decide(raising, "quinn")
    assert api.propose(9000)["state"] == "approved"
    submit_entry(api, "actions", "pay_expense", rules=versions.get_version(1).policy.actions[0].to_dict()["rules"])


def test_tightening_and_wording_apply_at_once(admin_pages, api):
    api.get_key("expense-bot")
    rules = [DENY_RULE, *({**rule, "note": "Reworded."} for rule in get_rules())]
    edit_entry(api, "actions", "pay_expense", rules=rules, title="Pay", if_wrong=None)
    assert api.propose(1, claim={"purpose": "gift"})["state"] == "rejected"
    edit_entry(api, "users", "mei", active=False)
    admin_pages.open_page("pat", "agents/named/expense-bot/").press_button("Revoke").press_button("Stop this agent")
    admin_pages.open_page("pat", "policy/declarations/").press_button("Dismiss")
    assert not (api.get_user("mei").is_active or api.get_agent().active or api.get_agent().keys.filter(revoked_at=None))
    assert Event.objects.filter(name="declaration.dismissed").exists()
    assert not ConfigurationChange.objects.exists()


@pytest.mark.parametrize(
    "build_rules",
    [
        lambda rules: [*rules, {"name": "all", "then": "allow"}],
        lambda rules: [*rules, {"name": "all", "then": "notify", "overrides_risk": True}],
        lambda rules: [*rules[:-1], DENY_RULE],
        lambda rules: [*rules[:-1], DENY_RULE | {"name": rules[-1]["name"]}],
        lambda rules: rules[::-1],
    ],
)
def test_other_rule_changes_need_a_second_person(api, build_rules):
    submit_entry(api, "actions", "pay_expense", rules=build_rules(get_rules()))


def test_tightening_does_not_carry_another_change_with_it(api):
    submit_entry(api, "users", "mei", active=False, email="pat.private@example.com")
    submit_entry(api, "actions", "pay_expense", title="Pay", risk="harmless")


def test_deactivation_that_could_escalate_to_its_author_needs_a_second_person(api):
    api.apply_setup("users: [{username: pat, groups: [policy-admins, controllers]}]")
    submit_entry(api, "users", "mei", active=False)
    edit_entry(api, "users", "omar", active=False)


def test_difference_in_unknown_section_needs_a_second_person(api, monkeypatch):
    dump_sections = execution.dump_sections

    def dump_with_extra_section():
        return dump_sections() | {
            "queues": {"extra": {"name": "extra", "rate": Agent.objects.filter(active=True).count()}}
        }

    monkeypatch.setattr(execution, "dump_sections", dump_with_extra_section)
    submit_entry(api, "agents", "other-bot", active=False)


def test_write_that_the_dump_omits_needs_a_second_person(api, monkeypatch):
    def record_other_write(*, actor, **_fields):
        record_permission_event("queue.changed", actor=actor, subject="spare", facts={})

    monkeypatch.setattr(apply, "save_agent", record_other_write)
    change = submit_entry(api, "agents", "other-bot")
    assert api.load_row(change).arguments["effects"] == ["pat changed the channels of the queue spare"]


def test_admin_write_outside_an_operation_raises(api):
    with pytest.raises(DualControlBypassError):
        save_user(actor=api.get_user("pat").as_actor("admin"), username="pat", groups=["policy-admins", "managers"])
    with pytest.raises(RuntimeError, match="durable"), transaction.atomic():
        edit_entry(api, "agents", "other-bot", owner="sam")
