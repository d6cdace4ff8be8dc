"""Managers and cost centres in the set-up file and in spreadsheets. All names are fictional."""

import io
import re
from decimal import Decimal

import pytest

from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.dump import dump_configuration_text, dump_sections
from approvals.configuration.edits import get_entry
from approvals.configuration.errors import InvalidConfigurationError
from approvals.configuration.organisation import remove_cost_centre
from approvals.configuration.organisation_import import import_entries
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from common.exceptions import ConflictError, InvalidInputError
from tests.support.organisation import create_organisation, get_route
from tests.support.processes import REPOSITORY_ROOT

RULE = "{name: r, then: review, %s}"
ACTION = "actions:\n  - {name: pay, cost_centre: cc, rules: [" + RULE + "]}"


@pytest.fixture(autouse=True)
def organisation(api):
    create_organisation(api)


def import_csv(section, text, **options):
    changes = import_entries(actor=OPERATOR_ACTOR, section=section, file=io.BytesIO(text.encode()), **options)
    return [f"{change.sign} {change.subject}" for change in changes]


def test_organisation_round_trips_and_changes_are_logged(api):
    text = "users: [{username: sam, manager: TOM}]\ncost_centres: [{code: d03, budget: {GBP: 10.50, within: 30d}}]"
    assert list(map(str, apply_configuration_text(text, actor=OPERATOR_ACTOR).changes)) == [
        "~ person sam\n    + manager: tom",
        "~ cost centre D03\n    + budget: GBP 10.50 in 30 days",
    ]
    events = Event.objects.order_by("-id")[:2]
    assert [(event.name, event.subject) for event in events] == [
        ("cost_centre.changed", "D03"),
        ("person.manager_changed", "sam"),
    ]
    assert get_entry("cost_centres", "D03")["owner"] == "lena"
    event_count = Event.objects.count()
    assert apply_configuration_text(dump_configuration_text(), actor=OPERATOR_ACTOR).changes == []
    assert Event.objects.count() == event_count


def test_one_file_reverses_a_reporting_line(api):
    api.apply_setup({"users": [{"username": "vera", "manager": "tom"}, {"username": "tom", "manager": None}]})
    assert (api.get_user("vera").manager.username, api.get_user("tom").manager) == ("tom", None)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("users:\n  - {username: mei}\n  - {username: vera, manager: jane}", "Line 3: .* vera → jane → tom → vera"),
        ("users:\n  - {username: new, manager: new}", "Line 2: .* new → new"),
        ("users:\n  - {username: a}\n  - {username: b, manager: zed}", "Line 3: The manager of b is “zed”"),
        ("cost_centres:\n  - {code: A}\n  - {code: B, owner: zed}", "Line 3: The owner of B is “zed”"),
        ("cost_centres:\n  - {code: mkt}\n  - {code: MKT}", "Line 3: “MKT” is named twice"),
        ("users:\n  - {username: sam, aliases: [e-1042]}", "Line 2: The alias “e-1042” of sam is also .* jane"),
        ("users:\n  - {username: a, aliases: [X1]}\n  - {username: b, aliases: [X1]}", "“X1” of a .* b"),
        (ACTION % "when: [{field: arguments.cc, op: in, value: [OPS, D3]}]", "Line 2: .* “r” .* “D3”.* mean “D03”"),
        (ACTION % "steps: [{approver: manager, queue: managers}]", "either “queue” or “approver”"),
        (ACTION % "steps: [{approver: manager, quorum: 2}]", "takes no quorum"),
        (ACTION % "steps: [{approver: boss}]", "Use one of: manager, cost_centre_owner"),
        (ACTION.replace("cost_centre: cc, ", "") % "steps: [{approver: cost_centre_owner}]", "which argument names it"),
    ],
)
def test_invalid_entry_is_named_and_changes_nothing(api, text, expected_error):
    api.apply_setup({"users": [{"username": "jane", "aliases": ["E1042"]}]})
    before = dump_sections(), Event.objects.count()
    with pytest.raises(InvalidConfigurationError, match=expected_error):
        api.apply_setup(text)
    assert (dump_sections(), Event.objects.count()) == before


def test_alias_moves_between_users_in_one_file(api):
    api.apply_setup({"users": [{"username": "jane", "aliases": ["E1042"]}]})
    api.apply_setup({"users": [{"username": "sam", "aliases": ["E1042"]}, {"username": "jane", "aliases": []}]})
    assert api.get_user("sam").aliases == ["E1042"]


def test_cost_centre_that_a_rule_names_cannot_be_removed(api):
    api.apply_setup(ACTION % "when: [{field: arguments.cc, op: '==', value: ops}]")
    with pytest.raises(ConflictError, match=r"pay \(r\)"):
        remove_cost_centre(actor=OPERATOR_ACTOR, code="OPS")


def test_documented_example_routes_to_the_manager_and_the_owner(api):
    [example] = re.findall(r"```yaml\n(.*?)```", (REPOSITORY_ROOT / "docs/organisation.md").read_text("utf-8"), re.S)
    api.apply_setup(example)
    proposal = api.propose(action="pay_invoice", arguments={"amount": 900, "cost_centre": "MKT"}, requested_by="jane")
    assert get_route(api, proposal) == ["mei", "lena"]


def test_people_import_resolves_managers_by_any_name(api):
    text = (
        "Username,Full name,E-mail,Reports to,Aliases,Groups,Active\n"
        "kim,Kim Ito,kim@example.com,E7,,staff; buyers,yes\n"
        "raj,Raj Rao,,tom@example.com,E7; Rao Ltd,,\n"
        "jane,,,Kim Ito,,,no\n"
        "mei,,,,,,\n"
        "lena,,,,,,\n"
    )
    before, expected_changes = dump_sections(), ["~ person jane", "~ person lena", "+ person kim", "+ person raj"]
    assert (import_csv("users", text, dry_run=True), dump_sections()) == (expected_changes, before)
    assert import_csv("users", text) == expected_changes
    users = dump_sections()["users"]
    assert [users[name].get("manager") for name in ("kim", "raj", "jane", "lena")] == ["raj", "tom", "kim", None]
    assert (users["kim"]["groups"], users["raj"]["aliases"]) == (["buyers", "staff"], ["E7", "Rao Ltd"])
    assert (users["jane"]["active"], users["mei"]) == (False, before["users"]["mei"])
    assert import_csv("users", text) == []


def test_cost_centre_import_keeps_leading_zeros_and_omitted_columns(api):
    import_csv("cost_centres", 'Cost centre,Budget,Period\n007,"£10,000.50",30d\nD03,EUR 5,7d\n')
    cost_centres = dump_sections()["cost_centres"]
    assert cost_centres["007"] == {"code": "007", "budget": {"GBP": Decimal("10000.50"), "within": "30d"}}
    assert cost_centres["D03"] == {"code": "D03", "owner": "lena", "budget": {"EUR": 5, "within": "7d"}}


@pytest.mark.parametrize(
    ("section", "text", "expected_error"),
    [
        ("users", "username,manager\nmei,\n\nvera,jane\n", "Line 4: .* vera → jane → tom → vera"),
        ("users", "username,manager\nkim,Zed Zee\n", "Line 2: “Zed Zee” under “manager” for kim"),
        ("users", "username,name,manager\na,Al,\nb,Al,\nc,,Al\n", "Line 4: .* more than one"),
        ("users", "username,aliases\na,X1\nb,x1\n", "Line 2: The alias “X1” of a"),
        ("users", "username,active\na,maybe\n", "Line 2: “active” is true or false"),
        ("users", "username\nkim\nKIM\n", "Line 3: “KIM” is named twice"),
        ("users", "username\n", "no rows"),
        ("cost_centres", "code,owner\nA,tom\nB,zed\n", "Line 3: “zed” under “owner” for B"),
        ("cost_centres", "code,budget,within\nA,$5,7d\n", "Row 2: The budget of A needs one currency"),
        ("cost_centres", "code,budget,currency,within\nA,EUR 5,GBP,7d\n", "Row 2: The budget of A needs one currency"),
    ],
)
def test_invalid_row_is_named_and_changes_nothing(section, text, expected_error):
    before = dump_sections(), Event.objects.count()
    with pytest.raises(InvalidInputError, match=expected_error):
        import_csv(section, text)
    assert (dump_sections(), Event.objects.count()) == before
