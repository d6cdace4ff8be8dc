"""Editing, trying, replaying and restoring policy in the admin."""

from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from approvals.admin.configuration.fields import parse_amounts_input
from approvals.models import Proposal
from approvals.policy import versions
from approvals.services.declarations import get_active_declaration
from audit.models import Event
from tests.approvals.configuration.test_setup_file import FULL_CONFIGURATION_YAML

MONEY_FIELDS = {"amount": "amount", "currency": "currency", "counterparty": "employee"}
LIMIT_FIELDS = {"limits-free": "CNY 5,000", "limits-large": "50,000"}


def open_editor(admin_pages, name="pay_expense", username="pat"):
    return admin_pages.open_page(username, f"policy/actions/{name}/")


def publish_draft(page, fields=None):
    return page.press_button("Review the change", fields).press_button("Put it in force", comment="Agreed.")


def get_current_action(name="pay_expense"):
    return versions.get_current_version().policy.get_action(name)


def test_overview_describes_rules(admin_pages):
    text = admin_pages.open_page("pat", "policy/").text
    assert "If the amount is more than CNY 50,000.00, ask 1 person in managers, then 2 people in controllers." in text
    assert "If the total over 7 days for the same counterparty is more than CNY 10,000.00" in text
    assert "Unless a rule lets it pass or replaces this default, first ask 1 person in managers." in text


@pytest.mark.parametrize("name", ["pay_expense", "reclaim_expense", "everything"])
def test_editor_round_trips_every_setting(admin_pages, api, name):
    api.apply_setup(FULL_CONFIGURATION_YAML)
    page = open_editor(admin_pages, name)
    assert "errorlist" not in page.html
    assert "As it is in force." in page.text
    assert "Nothing: this is what is in force." in page.press_button("Review the change").text


@pytest.mark.parametrize("press_limits_button", [True, False])
def test_limits_form_generates_rules(admin_pages, api, press_limits_button):
    page = open_editor(admin_pages, "pay")
    if press_limits_button:
        publish_draft(page.press_button("Write these as rules", MONEY_FIELDS | LIMIT_FIELDS))
    else:
        publish_draft(page, MONEY_FIELDS | LIMIT_FIELDS)

    def get_review_steps(amount, employee):
        proposal = api.propose(action="pay", arguments=api.build_expense_arguments(amount, employee=employee))
        return [(step.queue, step.quorum) for step in api.load_row(proposal).steps]

    one_step, two_steps = [("managers", 1)], [("managers", 1), ("controllers", 2)]
    assert [get_review_steps(5000, "A"), get_review_steps(5001, "B"), get_review_steps(50001, "C")] == [
        [],
        one_step,
        two_steps,
    ]
    assert [get_review_steps(3000, "D"), get_review_steps(3000, "D")] == [[], one_step]
    assert [get_review_steps(30000, "E"), get_review_steps(30000, "E")] == [one_step, two_steps]


def test_limits_form_replaces_free_limit_of_any_name(admin_pages, api):
    publish_draft(open_editor(admin_pages), {"rule0-name": "小额", "limits-free": "1,000"})
    assert [api.propose(amount)["state"] for amount in (1000, 1001)] == ["approved", "pending"]


@pytest.mark.parametrize(
    ("fields", "is_kept"),
    [
        ({"name": "split payments"}, False),
        ({"name": "拆分的大额"}, False),
        ({"name": "weekly cap"}, True),
        ({"name": "split payments", "then": "deny"}, True),
        ({"name": "split payments", "when0-per": "requester"}, True),
    ],
)
def test_limits_form_removes_only_the_split_rules_that_it_generated(admin_pages, fields, is_kept):
    index = [rule.name for rule in get_current_action().rules].index("split claims")
    publish_draft(open_editor(admin_pages), {f"rule{index}-{key}": value for key, value in fields.items()})
    publish_draft(open_editor(admin_pages), {"limits-free": "1,000"})
    rules = get_current_action().rules
    assert [rule.name for rule in rules if rule.when[0].field == "total"] == [fields["name"]] * is_kept


def test_split_detection_follows_a_lowered_limit(admin_pages, api):
    publish_draft(open_editor(admin_pages, "pay"), MONEY_FIELDS | LIMIT_FIELDS)
    publish_draft(open_editor(admin_pages, "pay"), {"rule0-when0-value": "CNY 1,000"})
    calls = [api.build_expense_arguments(1000, employee="Li Si") for _ in range(2)]
    first, second = (api.propose(action="pay", arguments=arguments) for arguments in calls)
    assert (first["state"], second["state"], "split" in second["flags"]) == ("approved", "pending", True)


def test_editor_round_trips_in_chinese(admin_pages, api):
    api.apply_setup(FULL_CONFIGURATION_YAML)
    page = admin_pages.open_page("pat", "policy/actions/everything/", accept_language="zh-hans")
    page.client.post(
        page.response.wsgi_request.path,
        page.forms[-1]["values"] | {"do": "save", "title": "新"},
        headers={"accept-language": "zh-hans"},
    )
    assert get_current_action("everything").to_dict() == versions.get_version(2).policy.get_action(
        "everything"
    ).to_dict() | {"title": "新"}


def test_editor_adds_and_reorders_rule(admin_pages, api):
    page = open_editor(admin_pages).press_button("Add a rule")
    assert "errorlist" not in page.html
    row = {"field": "argument", "path": "purpose", "op": "in", "value": "gifts，礼品"}
    page = page.press_button(
        "Try the draft", {f"rule4-when0-{key}": value for key, value in row.items()} | {"rule4-then": "deny"}
    )
    assert "If the argument “purpose” is one of “gifts”, “礼品”, refuse it." in page.text
    publish_draft(page.press_button("Move up"))
    assert [rule.name for rule in get_current_action().rules][-2:] == ["rule 1", "large"]
    assert api.propose(10, claim={"purpose": "礼品"})["state"] == "rejected"
    assert Event.objects.filter(name="policy.changed", actor="pat").count() == 1


@pytest.mark.parametrize(
    ("field", "value", "expected_text"),
    [
        ("rule0-when0-value", "CNY 5.000", "could mean thousands or decimals"),
        ("rule0-when0-value", "lots", "not a clear amount"),
        ("rule0-when0-op", "in", "amount takes only"),
        ("rule0-name", "large", "named twice"),
        ("rule3-steps1-queue", "managers", "named twice"),
        ("amount", "5000", "the name of an argument"),
        ("currency", "CNY", "the name of an argument"),
        ("counterparty", "", "say which argument names it"),
        ("timeout", "soon", "not a length of time"),
        ("schema", "{", "JSON cannot be used"),
        ("schema", '{"type": "nothing"}', "not a usable JSON Schema"),
        ("limits-large", "CNY 9", "This field is required"),
    ],
)
def test_editor_reports_invalid_input_and_preserves_it(admin_pages, field, value, expected_text):
    page = open_editor(admin_pages).press_button("Review the change", {field: value, "title": "Mine"})
    assert expected_text in page.text
    assert (page.get_field_value(field), page.get_field_value("title")) == (value, "Mine")


@pytest.mark.parametrize("value", ["CNY 50,000", "50000 cny", "CNY50000", "５００００", "5万", "50k", "50,000.00元"])
def test_parse_amounts_input_accepts_common_formats(value):
    assert parse_amounts_input(value, "CNY") == {"CNY": Decimal(50000)}


@pytest.mark.parametrize("value", ["5000", "$5000", "CNY 5,00", "CNY -5", "CNY 1; CNY 2"])
def test_parse_amounts_input_rejects_ambiguous_text(value):
    with pytest.raises(ValidationError):
        parse_amounts_input(value)


@pytest.mark.parametrize(
    ("form_data", "expected_text"),
    [
        ({"try-argument.amount": "3,000"}, "It would pass. The rule “small” lets it pass."),
        ({"try-argument.amount": "3000", "try-earlier": "8000"}, "With this one, the total is CNY 11,000.00."),
        ({"try-argument.amount": "60000"}, "Sayso would ask 1 person in managers, then 2 people in controllers."),
        ({"try-argument.amount": "10", "try-argument.currency": "USD"}, "it has no figure for USD"),
        ({"try-argument.amount": "3000", "rule0-when0-value": "100"}, "Sayso would ask 1 person in managers."),
    ],
)
def test_trial_explains_outcome_and_stores_nothing(admin_pages, form_data, expected_text):
    assert expected_text in open_editor(admin_pages).press_button("Try the draft", form_data).text
    assert (Proposal.objects.count(), versions.get_current_version().number) == (0, 1)


def test_replay_counts_changed_outcomes_and_objections(admin_pages, api):
    api.pay(1000), api.pay(6000), api.pay(9000)
    api.decide(api.propose(7000, claim={"employee": "Li Si"}), type="reject")
    api.edit(api.propose(7500), amount=100)
    page = open_editor(admin_pages).press_button("Review the change", {"rule0-when0-value": "CNY 8,000"})
    assert "all 5 past proposals" in page.text
    assert "3 more would have passed without a person." in page.text
    assert "people rejected 1 and edited 1" in page.text
    assert "Li Si" not in page.text  # pat has no grant on the queue.
    api.apply_setup("users: [{username: mei, groups: [managers, policy-admins]}]")
    assert (
        "Li Si"
        in open_editor(admin_pages, username="mei")
        .press_button("Review the change", {"rule0-when0-value": "CNY 8,000"})
        .text
    )
    assert versions.get_current_version().number == 1


def test_replay_of_first_policy_detects_splits_and_duplicates(admin_pages, api):
    for amount, employee, invoice in ((4000, "A", "1"), (4000, "A", "2"), (10, "B", "3"), (10, "B", "3")):
        api.propose(action="pay", arguments=api.build_expense_arguments(amount, employee=employee, invoice=invoice))
    stored = list(Proposal.objects.order_by("id").values())
    page = open_editor(admin_pages, "pay").press_button(
        "Review the change", MONEY_FIELDS | LIMIT_FIELDS | {"reference": "invoice"}
    )
    assert "2 more would have passed without a person. 2 would have had other approvers." in page.text
    assert list(Proposal.objects.order_by("id").values()) == stored


def test_concurrent_edits_are_merged_or_reported_as_conflict(admin_pages):
    first, second, third = (open_editor(admin_pages) for _ in range(3))
    publish_draft(first, {"rule0-when0-value": "CNY 4,000"})
    publish_draft(second, {"title": "Second"})
    assert (get_current_action().title, get_current_action().rules[0].when[0].value) == ("Second", {"CNY": 4000})
    conflict_page = third.press_button("Review the change", {"title": "Third"})
    assert "Someone else changed this" in conflict_page.text
    publish_draft(conflict_page)
    assert (get_current_action().title, get_current_action().rules[0].when[0].value) == ("Third", {"CNY": 4000})


def test_removed_action_can_be_restored_from_history(admin_pages, api):
    before = get_current_action()
    open_editor(admin_pages).press_button("Remove this action").press_button("Put it in force", comment="By mistake.")
    assert api.propose(10)["queue"] == "default"
    history = admin_pages.open_page("pat", "policy/history/")
    assert "By mistake." in history.text
    publish_draft(
        admin_pages.open_page(
            "pat", next(link for link in history.links if "?version=" in link).removeprefix("/admin/")
        )
    )
    assert (get_current_action(), versions.get_current_version().number) == (before, 3)


def test_overview_warns_of_unobserved_argument_and_action(admin_pages, api):
    rule = {"name": "vip", "when": [{"field": "arguments.custmer", "op": "==", "value": "A"}], "then": "deny"}
    api.apply_setup({"actions": [{"name": "refund", "rules": [rule]}, {"name": "send_mial", "risk": "traceable"}]})
    api.propose(action="refund", arguments={"customer": "A"})
    api.propose(action="send_mail", arguments={})
    text = admin_pages.open_page("pat", "policy/").text
    assert "The argument “custmer” occurs in none of its latest proposals. Did you mean “customer”?" in text
    assert "No agent has ever proposed or declared this action. Did you mean “send_mail”?" in text


def test_stale_declaration_is_not_accepted(admin_pages, api):
    def declare_action(description):
        api.send_request("expense-bot", "PUT", "actions/pay_expense", {"description": description})

    declare_action("First.")
    admin_pages.open_page("pat", "policy/declarations/").press_button("Accept")
    declare_action("Second.")
    stale_page = admin_pages.open_page("pat", "policy/declarations/")
    declare_action("<b>Third.</b>")
    fresh_page = stale_page.press_button("Accept")
    assert "has changed or been dealt with" in fresh_page.text
    assert "<b>Third.</b>" in fresh_page.text
    assert get_active_declaration("expense-bot", "pay_expense")["description"] == "First."
    assert "No declaration is waiting" in fresh_page.press_button("Accept").text
    assert get_active_declaration("expense-bot", "pay_expense")["description"] == "<b>Third.</b>"


@pytest.mark.parametrize("name", ["a/b?c#d", "报销 %s", "<i>", "..", "x\u202ey", " padded "])
def test_pages_render_unusual_action_names_and_schemas(admin_pages, api, name):
    api.send_request("expense-bot", "POST", "proposals", {"key": "k", "action": name, "arguments": {"a": {"b": 1}}})
    api.send_request(
        "expense-bot", "PUT", "actions/odd", {"schema": {"properties": {"a": True, "b": {"items": [True]}}}}
    )
    api.send_request("expense-bot", "PUT", "actions/odder", {"schema": {"properties": {"a": True}}})
    for path in ("policy/", "policy/declarations/"):
        page = admin_pages.open_page("pat", path)
        for link in page.links:
            if "/actions/" in link:
                assert page.client.get(link).status_code == 200, link
