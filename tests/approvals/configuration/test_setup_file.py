"""Parsing, applying and dumping a configuration file."""

import json
from decimal import Decimal

import pytest
from django.db import transaction

from agents.models import User
from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.dump import dump_configuration_text, dump_sections
from approvals.configuration.errors import InvalidConfigurationError
from approvals.configuration.parser import parse_yaml
from approvals.policy import versions
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from sayso import exactjson
from tests.support.api_client import SETUP_YAML

pytestmark = pytest.mark.django_db

SLACK_CHANNEL_URL = "https://hooks.slack.com/services/T0000000/B0000000/fictionalsecret"
# Every key and every operator, and values that YAML commonly misparses.
FULL_CONFIGURATION_YAML = f"""
users:
  - {{username: "0042", name: 李 四, email: li@example.com, groups: [财务, "no"], active: false}}
agents:
  - {{name: bot, owner: "0042", webhook: "https://example.com/hook", active: false}}
queues:
  - {{name: 财务, deciders: [财务], viewers: [auditors],
     limit: {{CNY: 12345678901234.56, kwd: 1.125}}, channels: {SLACK_CHANNEL_URL}}}
actions:
  - name: everything
    title: "差旅: #1 🙂"
    risk: costly
    budget: {{USD: 50.50, count: 3, within: 1w}}
    queue: 财务
    summary: "{{amount}} to {{to.name}}"
    if_wrong: "Two\\nlines."
    if_rejected: "null"
    schema: {{type: object, properties: {{z: {{multipleOf: 0.01}}, a: {{enum: [NO, 2024-01-01, null]}}}}}}
    amount: sum.cents
    amount_in: minor
    exponents: {{MGA: 0, ISK: 2}}
    fixed_currency: usd
    counterparty: [to.name, to.bank]
    reference: invoice
    free_edit: memo
    sensitive: [to.bank]
    decisions: [approve, reject]
    self_approval: true
    timeout: 90m
    valid_for: 45s
    receipt_within: 2h
    retain_for: 400d
    undone_by: everything
    rules:
      - {{name: a, when: [{{field: arguments.to, op: in, value: [NO, 007, 7, "7", 1.50, true, "a, b"]}}], then: deny}}
      - {{name: b, when: [{{field: arguments.z, op: "==", value: "true"}}], then: hold, for: 10m, note: 注意}}
      - {{name: c, when: [{{field: arguments.z, op: ">=", value: 1.125}}], then: notify}}
      - {{name: d, when: [{{field: arguments.z, op: is set, value: false}}, {{field: agent, op: "!=", value: bot}}],
         then: allow}}
      - {{name: e, when: [{{field: count, per: run, within: 1h, across: [other], op: ">", value: 5}}], then: review}}
      - {{name: f, when: [{{field: total, within: 1d, op: "<", value: {{USD: 1000, KWD: 1.125}}}}], then: review}}
      - {{name: g, when: [{{field: new_counterparty, op: "==", value: false}}], then: allow}}
      - {{name: h, when: [{{field: requested_by, op: ends with, value: "@example.com"}}], then: allow}}
      - {{name: i, when: [{{field: arguments.z, op: starts with, value: "12"}}], then: allow}}
      - {{name: j, when: [{{field: arguments.z, op: not in, value: [100, 200]}}], then: allow}}
      - {{name: l, when: [{{field: arguments.z.*, op: contains, value: "1, 2"}}], then: notify, overrides_risk: true}}
      - {{name: m, when: [{{field: arguments.z, op: path under, value: ["/srv/a, b", 'C:\\data']}}], then: allow}}
      - {{name: n, when: [{{field: arguments.z, op: host in, value: ["*.example.com", 127.0.0.1]}}], then: allow}}
      - {{name: o, when: [{{field: arguments.z, op: email domain in, value: example.com}}], then: allow}}
      - {{name: k, when: [{{field: confidence, op: "<=", value: 0.605}}], then: review,
         steps: [{{queue: default, quorum: 3}}]}}
"""


def apply_yaml(text, **options):
    return apply_configuration_text(text, actor=OPERATOR_ACTOR, **options)


def get_warning_text(text):
    return "\n".join(map(str, apply_yaml(text).warnings))


def edit_sample(old, new):
    assert old in SETUP_YAML
    return SETUP_YAML.replace(old, new, 1)


def get_line_number(substring):
    return SETUP_YAML[: SETUP_YAML.index(substring)].count("\n") + 1


def test_sample_applies_without_warnings_and_routes_by_its_rules(api):
    assert get_warning_text(SETUP_YAML) == ""
    assert [api.propose(amount)["state"] for amount in (5000, "5000.01")] == ["approved", "pending"]
    steps = api.load_row(api.propose(50001)).steps
    assert [(step.queue, step.quorum) for step in steps] == [("managers", 1), ("controllers", 2)]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("free_edit:", "free_edits:", "“free_edits” is not a known key here. Did you mean “free_edit”?"),
        ("quorum: 2", "quorom: 2", "Did you mean “quorum”?"),
        ("email: max@", "mail: max@", "Did you mean “email”?"),
        ("agents:", "agent:", "Did you mean “agents”?"),
        ("quorum: 2", "quorum: 2.5", "whole number"),
        ("quorum: 2", "quorum: true", "whole number"),
        ("risk: irreversible", "risk: severe", "Use one of: harmless, traceable, irreversible, costly."),
        ("{CNY: 5000}", "{CNY: 5,000}", "Leave out the comma."),
        ("{CNY: 5000}", "{CNY: 5.000}", "not a clear amount"),
        ("{CNY: 5000}", "5000", "a figure for each currency"),
        ("value: 0.6", "value: 60", "from 0 to 1"),
        ("within: 7d", "within: 1M", "not a length of time"),
        ('op: "<="', "op: >=", "in quotes"),
        ("queue: controllers, quorum", "queue: controlers, quorum", "no queue named “controlers”"),
        ("owner: pat", "owner: patt", "no person named “patt”"),
        ("username: max", "username: MEI", "named twice"),
        ("max@example.com", "max", "not an e-mail address"),
        ("reference: invoice", "amount: invoice", "duplicate key"),
        ("    title: Pay", "\ttitle: Pay", "tabs"),
        ("name: pay_expense", "name:\xa0pay_expense", "plain colon"),
        ("risk: irreversible", "risk：irreversible", "plain colon"),
        ("# A small", "```yaml\n#", "neither YAML nor JSON"),
        ("title: Pay", "title: \x07Pay", "control character"),
        ("title: Pay an", "title: !!python/name:os.system Pay an", "not valid YAML"),
        ("schema:\n      type: object", "schema:\n      $ref: other.json", "not a usable JSON Schema"),
        ("escalates_to: controllers}", "escalates_to: managers}", "circle: managers → managers"),
    ],
)
def test_error_reports_line_number_and_applies_nothing(old, new, expected_message):
    before = dump_sections()
    with pytest.raises(InvalidConfigurationError) as exc_info:
        apply_yaml(edit_sample(old, new))
    assert expected_message in exc_info.value.detail
    assert exc_info.value.detail.startswith(f"Line {get_line_number(old)}: ")
    assert dump_sections() == before
    assert not Event.objects.exists()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "just words",
        "[1, 2]",
        "1: 2",
        "users: mei",
        "users: [null]",
        "users: &a [*a]",
        "{[a]: b}",
        "actions: [{name: a, budget: {1: 2, within: 1d}, risk: costly}]",
        "actions: [{name: a, schema: {properties: {1: {type: 5}}}}]",
        "actions: [{name: a, schema: {enum: !!set {a, b}}}]",
        "actions: [{name: a, rules: [{name: r, then: deny, steps: [{queue: default, 5: 6}]}]}]",
        "actions: [{name: a, self_approval: !!bool perhaps}]",
        "users: []\n---\nagents: []",
        "[" * 5000,
    ],
    ids=lambda text: text[:40],
)
def test_malformed_document_raises_configuration_error(text):
    with pytest.raises(InvalidConfigurationError):
        apply_yaml(text)


def test_escalation_cycle_through_stored_queue_is_rejected(api):
    with pytest.raises(InvalidConfigurationError, match=r"Line 2: .* controllers → managers → controllers"):
        apply_yaml("queues:\n  - {name: controllers, escalates_to: managers}")


@pytest.mark.parametrize(
    "text",
    [
        SETUP_YAML.replace("\n", "\r\n"),
        edit_sample("quorum: 2", "quorum: 2.0"),
        edit_sample("quorum: 2", 'quorum: "2"'),
        edit_sample("{CNY: 5000}", "{cny: 5000}"),
        edit_sample("within: 7d", "within: 1 week"),
        edit_sample("name: reclaim_expense,", "name: reclaim_expense, summary: ,"),
        json.dumps(json.loads(exactjson.dumps(parse_yaml(SETUP_YAML).data)), indent="\t"),
        json.dumps(json.loads(exactjson.dumps(parse_yaml(SETUP_YAML).data)), separators=(",", ":")),
    ],
    ids=range(8),
)
def test_equivalent_notation_produces_no_changes(api, text):
    assert apply_yaml(text).changes == []


def test_values_are_parsed_exactly():
    apply_yaml(FULL_CONFIGURATION_YAML)
    policy = versions.get_current_version().policy
    assert policy.get_queue("财务").limit == {"CNY": Decimal("12345678901234.56"), "KWD": Decimal("1.125")}
    assert policy.get_action("everything").rules[0].when[0].value == [
        "NO",
        "007",
        7,
        "7",
        Decimal("1.50"),
        True,
        "a, b",
    ]
    apply_yaml(json.dumps({"actions": [{"name": "a", "title": "差旅 🙂"}]}))
    assert versions.get_current_version().policy.get_action("a").title == "差旅 🙂"


@pytest.mark.parametrize("with_channels", [False, True])
def test_dump_then_apply_changes_nothing(api, with_channels):
    apply_yaml(FULL_CONFIGURATION_YAML)
    before, event_count, dumped = (
        dump_sections(),
        Event.objects.count(),
        dump_configuration_text(with_channels=with_channels),
    )
    assert ("fictionalsecret" in dumped) == with_channels
    assert apply_yaml(dumped).changes == []
    assert (dump_sections(), Event.objects.count()) == (before, event_count)


def test_dump_rebuilds_configuration_in_empty_database():
    with transaction.atomic():
        apply_yaml(SETUP_YAML), apply_yaml(FULL_CONFIGURATION_YAML)
        dumped = dump_configuration_text(with_channels=True)
        transaction.set_rollback(True)
    assert apply_yaml(dumped).changes
    assert dump_configuration_text(with_channels=True) == dumped


def test_dry_run_reports_changes_without_applying_them(api):
    before, event_count = dump_sections(), Event.objects.count()
    text = edit_sample("{CNY: 5000}", "{CNY: 6000}").replace("sam@example.com", "sam@example.com, groups: managers")
    assert "\n".join(map(str, apply_yaml(text, dry_run=True).changes)).splitlines() == [
        "~ person sam",
        "    + groups: managers",
        "~ action pay_expense",
        "    - Rule “small”: If the amount is at most CNY 5,000.00, let it pass.",
        "    + Rule “small”: If the amount is at most CNY 6,000.00, let it pass.",
    ]
    assert (dump_sections(), Event.objects.count()) == (before, event_count)
    assert api.propose(5500)["state"] == "pending"


def test_omitted_keys_are_kept_but_action_is_replaced_whole(api):
    apply_yaml(
        "{users: [{username: mei, name: Mei}], queues: [{name: managers, viewers: x}], actions: [{name: pay_expense}]}"
    )
    sections = dump_sections()
    assert sections["users"]["mei"] == {
        "username": "mei",
        "name": "Mei",
        "email": "mei@example.com",
        "groups": ["managers"],
    }
    assert (sections["queues"]["managers"]["limit"], sections["queues"]["managers"]["deciders"]) == (
        {"CNY": 200000},
        ["managers"],
    )
    assert sections["actions"].keys() == {"pay_expense", "reclaim_expense"}
    assert sections["actions"]["pay_expense"] == {"name": "pay_expense"}


def test_changes_record_events_without_secrets():
    apply_yaml(FULL_CONFIGURATION_YAML)
    names = set(Event.objects.values_list("name", flat=True))
    assert names == {
        "policy.changed",
        "person.created",
        "member.added",
        "agent.created",
        "grant.added",
        "queue.changed",
    }
    assert "fictionalsecret" not in str(list(Event.objects.values()))
    assert not User.objects.get().has_usable_password()


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("quorum: 2", "quorum: 3", "A quorum of 3 cannot be reached in controllers, which has 2 deciders."),
        ("reference: invoice", "reference: invoce", "Its schema has no argument “invoce”. Did you mean “invoice”?"),
        ("field: confidence, op: is set", "field: arguments.emplyee, op: is set", "Did you mean “employee”?"),
        ("undone_by: reclaim_expense", "undone_by: reclaim_expens", "There is no action named “reclaim_expens”."),
        ("{CNY: 5000}", "{RMB: 5000}", "“RMB” is not an ISO currency code."),
        ("name: controllers, deciders: [controllers]", "name: controllers", "Nobody decides in this queue."),
    ],
)
def test_probable_mistake_is_applied_with_warning(old, new, expected_message):
    result = apply_yaml(edit_sample(old, new))
    warning = next(warning for warning in result.warnings if expected_message in warning.message)
    assert get_line_number(old) - warning.line in (0, 1)  # A rule's warning is at the rule's first line.
    assert versions.get_current_version().number == 1


def test_steps_that_share_deciders_produce_quorum_warning(api):
    text = "queues: [{name: managers, deciders: controllers}]"
    assert "need a quorum of 3 people. There are 2." in get_warning_text(text)


def test_stuck_proposal_is_rerouted_when_decider_is_added(api, django_capture_on_commit_callbacks):
    api.apply_setup("{queues: [{name: legal, deciders: lawyers}], actions: [{name: sign, queue: legal}]}")
    proposal = api.propose(action="sign", arguments={})
    assert api.load_row(proposal).stuck == "people"
    with django_capture_on_commit_callbacks(execute=True):
        api.apply_setup("users: [{username: sam, groups: lawyers}]")
    assert api.get_event_names(proposal)[-1] == "unstuck"


@pytest.mark.parametrize(
    "change",
    [
        "users: [{username: max, active: false}]",
        "users: [{username: max, groups: []}]",
        "queues: [{name: managers, deciders: []}]",
    ],
)
def test_proposal_escalates_when_last_decider_is_removed(api, change, django_capture_on_commit_callbacks):
    proposal = api.propose(requested_by="mei")
    with django_capture_on_commit_callbacks(execute=True):
        api.apply_setup(change)
    assert (proposal["queue"], api.get_proposal(proposal)["queue"]) == ("managers", "controllers")


def test_file_that_is_no_mapping_is_told_every_section(api):
    with pytest.raises(InvalidConfigurationError) as error:
        api.apply_setup("- users")
    sections = "users, cost_centres, agents, queues, actions, calendar, exchange_rates, counterparties"
    assert error.value.detail == f"A set-up file has these sections: {sections}."
