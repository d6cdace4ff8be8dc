"""Separation of duties recognises a user under each spelling of their name. All names are fictional."""

from datetime import timedelta

import pytest
from django.utils import timezone

from approvals import permissions
from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.dump import dump_configuration_text
from approvals.policy import versions
from audit.log import OPERATOR_ACTOR
from audit.models import Event
from common.exceptions import InvalidInputError
from tests.support.admin_pages import AdminPages
from tests.support.api_client import run_concurrently
from tests.support.changes import sign_in_users, submit_entry

IDENTIFYING_NAMES = [
    "Mei Chen",
    "CHEN, Mei",
    "chen mei",
    "Ms Mei Chen",
    "Dr. Mei L. Chen, PhD",
    "Chen, Mei L.",
    "Méi Chén",
    "Ｍｅｉ\u200b Chen",
    "mei.chen",
    "CORP\\mei",
    "mei@corp",
    "mei@corp.local",
    "mei+travel@example.com",
    "mailto:mei@example.com",
    '"Chen, Mei" <MEI@example.com>',
    "Accounts <mei@example.com>",
    "Mei Chen (Finance)",
]
POSSIBLE_NAMES = ["M. Chen", "Ms Chen", "Mei Chen <private@mail.test>", "mei@corp.example.com", "sam; mei"]
UNRELATED_NAMES = [
    "Meihua Chen",
    "Mei Hua Chen",
    "Mei Cheng",
    "Wang, Mei",
    "Ms Li Chen",
    "L. Chen",
    "Chen",
    "Mei Chen Trading Ltd",
    "CORP\\meihua",
    "mei@supplier.test",
    "me@iexample.com",
    "Ms",
    "---",
]
REQUESTER_TOTAL = {"field": "total", "per": "requester", "within": "7d", "op": ">", "value": {"CNY": 5000}}
TOTAL_RULES = [{"name": "all", "then": "allow"}, {"name": "total", "when": [REQUESTER_TOTAL], "then": "review"}]


@pytest.fixture(autouse=True)
def set_full_name(api):
    update_user(api, "mei", name="Mei Chen")


def update_user(api, username, **fields):
    api.apply_setup({"users": [{"username": username, **fields}]})


def is_barred(api, proposal, username="mei"):
    """Return whether the decision check bars `username`, and assert that the inbox agrees."""
    user, row = api.get_user(username), api.load_row(proposal)
    action = versions.get_current_version().policy.get_action(row.action)
    barred = bool(permissions.get_barred_reason(user, row, action))
    assert permissions.get_inbox_proposals(user).filter(id=row.id).exists() != barred
    return barred


def propose_in_both_roles(api, name):
    return [api.propose(requested_by=name), api.propose(claim={"employee": name})]


def build_requester_rule(value, outcome):
    return {"name": outcome, "when": [{"field": "requested_by", "op": "==", "value": value}], "then": outcome}


@pytest.mark.parametrize("name", IDENTIFYING_NAMES + POSSIBLE_NAMES)
def test_requester_and_counterparty_are_barred_under_each_spelling(api, name):
    for proposal in propose_in_both_roles(api, name):
        assert api.decide(proposal, "mei", expect=403)["code"] == "barred"
        assert is_barred(api, proposal) and not is_barred(api, proposal, "max")


@pytest.mark.parametrize("name", UNRELATED_NAMES)
def test_unrelated_name_bars_nobody(api, name):
    for proposal in propose_in_both_roles(api, name):
        assert not is_barred(api, proposal)
        api.decide(proposal, "mei")


@pytest.mark.parametrize(
    ("fields", "name", "expected"),
    [
        ({"name": "陈梅"}, "陈 梅", True),
        ({"name": "陈 梅"}, "陈梅女士", True),
        ({"name": "陈梅"}, "梅 陈", True),
        ({"name": "陈梅"}, "陈女士", True),
        ({"name": "陈梅"}, "陈梅（财务部）", True),
        ({"name": "陈梅"}, "陈梅华", False),
        ({"name": "Dr Mei Ling Chen"}, "Mei L Chen", True),
        ({"name": "Chen, Mei Ling"}, "Mei Chen", True),
        ({"name": "Mei-Ling Chen"}, "Chen Meiling", True),
        ({"name": "Søren Müller"}, "Soren Muller", True),
        ({"name": "Søren Müller"}, "SOEREN MUELLER", True),
        ({"email": "mchen@example.com"}, "CORP\\mchen", True),
        ({"email": "mchen@example.com"}, "mei@example.com", True),
        ({"aliases": ["E1042", "陈梅"]}, "e1042", True),
        ({"aliases": ["E1042", "陈梅"]}, "陈梅女士", True),
        ({"aliases": ["E1042"]}, "E1043", False),
        ({"aliases": ["CORP\\mc7"]}, "mc7@corp", True),
    ],
)
def test_stored_user_names_are_normalized(api, fields, name, expected):
    update_user(api, "mei", **fields)
    assert [is_barred(api, proposal) for proposal in propose_in_both_roles(api, name)] == [expected] * 2


def test_ambiguous_name_bars_every_match(api):
    update_user(api, "sam", name="Chen Mei", groups=["managers"])
    for proposal in propose_in_both_roles(api, "Mei Chen"):
        assert [is_barred(api, proposal, user) for user in ("mei", "sam", "max")] == [True, True, False]
    assert "has no account here" not in AdminPages(api).open_detail(api.propose(requested_by="Mei Chen"), "max").text
    assert not is_barred(api, api.propose(requested_by="mei@example.com"), "sam")


@pytest.mark.parametrize(
    "payee",
    [
        {"first": "Mei", "last": "Chen"},
        {"first": "Chen", "last": "Méi L."},
        {"first": "Ms Mei Chen", "last": "GB00TEST"},
        {"first": "Ms Mei Chen"},
        {"first": ["Li Si", "Mei Chen"], "last": "x\0@y\0.test"},
        {"first": {"name": "Mei Chen"}},
    ],
)
def test_counterparty_with_several_parts_is_barred_after_a_policy_change(api, payee):
    earlier = api.propose(claim=payee)
    api.update_action(counterparty=["first", "last"])
    assert is_barred(api, earlier) and is_barred(api, api.propose(claim=payee))


def test_revision_replaces_the_barred_counterparty(api):
    proposal = api.propose(claim={"employee": "Ms Mei Chen"})
    api.post_operation(
        "expense-bot", "revisions", proposal, revision=1, arguments={**proposal["arguments"], "employee": "max"}
    )
    assert [is_barred(api, proposal, user) for user in ("mei", "max")] == [False, True]


@pytest.mark.parametrize(
    ("name", "change"),
    [("Mei Chen", {"name": "Mei Wang"}), ("mc@old.test", {"email": "mc@new.test"}), ("E1042", {"aliases": []})],
)
def test_changed_name_stays_barred_on_earlier_proposals_only(api, time_machine, name, change):
    update_user(api, "mei", email="mc@old.test", aliases=["E1042"])
    update_user(api, "sam", name=name)  # An ambiguous name leaves `Proposal.requester` unset.
    earlier = propose_in_both_roles(api, name)
    update_user(api, "mei", **change)
    time_machine.move_to(timezone.now() + timedelta(seconds=1))
    assert [is_barred(api, proposal) for proposal in earlier] == [True, True]
    assert [is_barred(api, proposal) for proposal in propose_in_both_roles(api, name)] == [False, False]


def test_alias_added_after_an_approval_voids_it_at_the_claim(api):
    proposal = api.decide(api.propose(requested_by="E1042"), "mei")
    update_user(api, "mei", aliases=["E1042"])
    api.claim(proposal, expect=409)
    assert is_barred(api, proposal)


def test_deciding_admin_cannot_remove_their_own_alias_alone(api):
    update_user(api, "pat", groups=["policy-admins", "managers"], aliases=["E7"])
    sign_in_users(api, "mei")
    submit_entry(api, "users", "pat", aliases=None)
    assert api.get_user("pat").aliases == ["E7"]


def test_aliases_are_edited_audited_and_dumped(api):
    page = AdminPages(api).open_page("pat", f"people/{api.get_user('mei').pk}/")
    page.press_button("Save", aliases="E1042\r\n\r\n Chen, May \r\nE1042")
    assert api.get_user("mei").aliases == ["E1042", "Chen, May"]
    event = Event.objects.filter(name="person.changed").latest("id")
    assert (event.actor, event.parsed_facts["changed"]) == ("pat", ["aliases"]) and "Chen, May" in event.body
    assert apply_configuration_text(dump_configuration_text(), actor=OPERATOR_ACTOR).changes == []
    [change] = apply_configuration_text("users: [{username: mei, aliases: [1042, 0042]}]", actor=OPERATOR_ACTOR).changes
    assert str(change) == "~ person mei\n    - aliases: E1042, Chen, May\n    + aliases: 1042, 0042"
    AdminPages(api).open_page("pat", f"people/{api.get_user('mei').pk}/").press_button("Save", aliases="")
    assert api.get_user("mei").aliases == []


def test_alias_without_letters_or_digits_is_refused(api):
    with pytest.raises(InvalidInputError, match="“--” has no letter or digit"):
        update_user(api, "mei", aliases=["--"])


@pytest.mark.parametrize("name", IDENTIFYING_NAMES)
def test_totals_and_conditions_identify_one_requester_across_spellings(api, name):
    api.update_action(rules=TOTAL_RULES)
    states = [api.propose(2000, requested_by=requester)["state"] for requester in (name, "Meihua Chen", "mei", name)]
    assert states == ["approved", "approved", "approved", "pending"]
    api.update_action(rules=[build_requester_rule("mei", "deny")])
    assert api.propose(requested_by=name)["state"] == "rejected"


@pytest.mark.parametrize("names", [("Li Si", "Mr Si Li"), ("Mei Chen", "mei"), ("sam", "Mei Chen")])
def test_total_includes_ambiguous_and_unregistered_requesters(api, names):
    update_user(api, "sam", name="Mei Chen")
    api.update_action(rules=TOTAL_RULES)
    assert [api.propose(3000, requested_by=name)["state"] for name in names] == ["approved", "pending"]


@pytest.mark.django_db(transaction=True)
def test_concurrent_spellings_share_one_total(api):
    api.update_action(rules=TOTAL_RULES)
    api.get_key("expense-bot")
    names = ["Li Si", "Si Li", "Mr Li Si", "li.si", "Dr Si Li", "LI, Si"]
    proposals = run_concurrently([lambda name=name: api.propose(3000, requested_by=name) for name in names])
    assert [proposal["state"] for proposal in proposals].count("approved") == 1


@pytest.mark.parametrize("name", ["Mei Chen", "Ms Chen", "Mei Chen <private@mail.test>"])
def test_uncertain_requester_neither_satisfies_allow_nor_escapes_deny(api, name):
    update_user(api, "sam", name="Mei Chen")
    api.update_action(rules=[build_requester_rule("mei", "allow")])
    assert api.propose(requested_by=name)["state"] == "pending"
    api.update_action(rules=[{"name": "all", "then": "allow"}, build_requester_rule("mei", "deny")])
    assert api.propose(requested_by=name)["state"] == "rejected"
    assert api.propose(requested_by="Meihua Chen")["state"] == "approved"


@pytest.mark.parametrize("value", ["Mei Chen", "E1042", "mei"])
def test_condition_accepts_any_name_of_a_user_but_not_an_imitation(api, value):
    update_user(api, "mei", aliases=["E1042"])
    update_user(api, "sam", name="mei")
    api.update_action(rules=[build_requester_rule(value, "allow")])
    assert [api.propose(requested_by=name)["state"] for name in ("mei@example.com", "sam")] == [
        "approved",
        "pending",
    ]
