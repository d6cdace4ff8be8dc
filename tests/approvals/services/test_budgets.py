"""Calendar periods, totals per argument, and the budgets of actions and cost centres."""

import re
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from approvals.configuration.errors import InvalidConfigurationError
from approvals.configuration.simulation import replay_action, simulate_proposal
from approvals.models import TotalEntry
from approvals.policy import versions
from approvals.policy.descriptions import describe_default_outcome, describe_rule
from approvals.policy.schema import Action
from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR
from tests.support.api_client import run_concurrently
from tests.support.processes import REPOSITORY_ROOT


def get_action(name="buy"):
    return versions.get_current_version().policy.get_action(name)


def get_states(*proposals):
    return [proposal["state"] for proposal in proposals]


def test_total_per_argument_keeps_departments_apart(spending):
    spending.add_total_rule(10000, per="arguments.centre")
    proposals = [spending.propose(9800, centre="IT"), spending.propose(300), spending.propose(201, centre=" i.t. ")]
    assert get_states(*proposals) == ["approved", "approved", "rejected"]
    assert "the total is GBP 10,001.00" in proposals[2]["message"]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({}, "the total this calendar month for everyone together"),
        ({"within": "30d"}, "the total over 30 days for everyone together"),
        ({"per": "arguments.centre", "within": "Quarter"}, "the total this calendar quarter for the same “centre”"),
    ],
)
def test_sentence_says_whose_total_it_is(spending, window, expected):
    spending.add_total_rule(10000, **window)
    assert describe_rule(get_action().rules[1], get_action()) == f"If {expected} is more than GBP 10,000.00, refuse it."


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"budget": {"GBP": 1, "within": "fortnight"}}, "write month, quarter or year"),
        ({"budget": {"GBP": 1, "within": "month", "per": "centre"}}, "“per” cannot be “centre”"),
        ({"budget": {"GBP": 1, "within": "month", "per": "arguments."}}, "arguments.PATH"),
        ({"budget": {"count": 1, "within": "month"}, "amount": None, "rules": []}, "or one with an amount"),
    ],
)
def test_invalid_budget_is_refused(api, spending, settings, expected):
    with pytest.raises(InvalidConfigurationError, match=expected):
        api.update_action("buy", **settings)


def test_cost_centre_budget_takes_no_scope(api):
    with pytest.raises(InvalidConfigurationError, match="The budget of MKT covers all"):
        api.apply_setup({"cost_centres": [{"code": "MKT", "budget": {"GBP": 1, "within": "month", "per": "agent"}}]})


@pytest.mark.parametrize(
    ("period", "first", "last", "following"),
    [
        ("month", (2031, 3, 31, 16), (2031, 4, 30, 15, 59), (2031, 4, 30, 16)),
        ("quarter", (2031, 3, 31, 16), (2031, 6, 30, 15, 59), (2031, 6, 30, 16)),
        ("year", (2031, 12, 31, 16), (2032, 12, 31, 15, 59), (2032, 12, 31, 16)),
    ],
)
def test_calendar_period_follows_the_installation_time_zone(
    spending, settings, time_machine, period, first, last, following
):
    settings.TIME_ZONE = "Asia/Shanghai"
    spending.add_total_rule(100, within=period)
    states = []
    for moment, amounts in ((first, [60]), (last, [41, 40]), (following, [100])):
        time_machine.move_to(datetime(*moment, tzinfo=UTC), tick=False)
        states += [spending.propose(amount)["state"] for amount in amounts]
    assert states == ["approved", "rejected", "approved", "approved"]


def test_claim_in_the_next_month_is_checked_against_the_month_of_the_proposal(api, spending, time_machine):
    spending.set_cost_centre_budgets(MKT=100)
    time_machine.move_to(datetime(2031, 3, 31, 23, tzinfo=UTC))
    march = spending.propose(100)
    time_machine.move_to(datetime(2031, 4, 1, 1, tzinfo=UTC))
    assert get_states(spending.propose(100), api.claim(march)) == ["approved", "executing"]


@pytest.mark.parametrize("value", [None, "", " ", "-", []])
def test_missing_argument_is_indeterminate(spending, value):
    spending.add_total_rule(100, then="review", per="arguments.project")
    proposal = spending.propose(1, project=value)
    assert proposal["state"] == "pending" and "the argument “project” is missing" in proposal["message"]


@pytest.mark.parametrize(("first", "second"), [(7, "7"), (7, Decimal("7.0")), (["a", "b"], "B"), ("b", ["a", "b"])])
def test_forms_of_one_value_share_a_total(spending, first, second):
    spending.add_total_rule(100, per="arguments.project")
    assert get_states(spending.propose(60, project=first), spending.propose(60, project=second))[1] == "rejected"


def test_count_per_argument_works_without_an_amount(api):
    rule = {"field": "count", "per": "arguments.to", "within": "month", "op": ">", "value": 1}
    api.update_action("mail", risk="harmless")
    api.propose(action="mail", arguments={"to": "a@example.com"})
    api.update_action("mail", rules=[{"name": "once", "when": [rule], "then": "deny"}])
    proposals = [api.propose(action="mail", arguments={"to": to}) for to in ("A@example.com", "b@example.com")]
    assert get_states(*proposals) == ["rejected", "approved"]


def test_new_total_includes_earlier_proposals_of_each_action_and_imports(api, spending):
    spending.pay(10, project="X"), spending.pay(20, action="subscribe", project="x"), spending.pay(500, project="Y")
    spending.import_payment(30, project="X")
    api.decide(spending.propose(500, project="X", fields={"review": True}), type="reject")
    spending.add_total_rule(100, per="arguments.project", across=["subscribe"])
    assert get_states(spending.propose(41, project="X"), spending.propose(40, project="X")) == ["rejected", "approved"]
    unattributed = spending.propose(5, action="subscribe")
    assert unattributed["state"] == "pending" and "“project” is missing" in unattributed["message"]


def test_total_that_is_removed_and_added_again_counts_each_payment_once(api, spending):
    spending.add_total_rule(100, per="arguments.project")
    spending.pay(10, project="X"), spending.import_payment(20, project="X")
    spending.add_total_rule(100)
    spending.pay(30, project="X")
    spending.add_total_rule(100, per="arguments.project")
    assert "the total is GBP 101.00" in spending.propose(41, project="X")["message"]


def test_erased_payment_still_counts_and_its_value_is_gone(spending):
    spending.add_total_rule(100, per="arguments.project")
    paid = spending.pay(60, project="Nightingale")
    erase_proposals(proposal_ids=[paid["id"]], actor=OPERATOR_ACTOR, reason="Requested.")
    assert "nightingale" not in str(list(TotalEntry.objects.values())).lower()
    assert spending.propose(41, project="Nightingale")["state"] == "rejected"


def test_draft_is_tried_and_replayed_against_earlier_proposals(spending):
    spending.pay(60, project="X"), spending.pay(60, project="X")
    draft = Action.model_validate(
        get_action().to_dict() | {"budget": {"GBP": 100, "within": "month", "per": "arguments.project"}}
    )
    policy, entry_count = (
        versions.get_current_version().policy.replace_sections(actions=[draft]),
        TotalEntry.objects.count(),
    )
    assert [change.after for change in replay_action(draft).changed] == ["review"]
    arguments = {**spending.build_line(1, project="x"), "currency": "GBP"}
    assert simulate_proposal(policy, "buy", arguments, agent="")[0].outcome == "review"
    assert TotalEntry.objects.count() == entry_count


@pytest.mark.parametrize(
    ("risk", "expected"),
    [("irreversible", "pending"), (None, "pending"), ("costly", "approved"), ("traceable", "approved")],
)
def test_budget_passes_nothing_that_the_risk_class_reviews(api, spending, risk, expected):
    api.update_action("buy", risk=risk, rules=[], budget={"GBP": 100, "within": "month"})
    assert get_states(spending.propose(100), spending.propose(1)) == [expected, "pending"]
    assert ("let it pass within a budget" in describe_default_outcome(get_action())) == (risk == "costly")
    assert "a budget of GBP 100.00 per calendar month" in describe_default_outcome(get_action())


def test_budget_per_argument_limits_an_allow_rule(api, spending):
    api.update_action("buy", budget={"GBP": 100, "within": "year", "per": "arguments.project"})
    proposals = [spending.propose(60, project=project) for project in ("X", "Y", "X")]
    assert get_states(*proposals) == ["approved", "approved", "pending"]


def test_cost_centre_budget_spans_actions_and_includes_earlier_spending(api, spending):
    spending.pay(40, centre="mkt"), spending.import_payment(20)
    spending.import_payment(900, at=datetime(2031, 2, 28, tzinfo=UTC))
    spending.set_cost_centre_budgets(MKT=100, IT=100)
    over = spending.propose(41, action="subscribe")
    assert over["state"] == "pending" and "budget of the cost centre MKT" in over["message"]
    assert get_states(spending.propose(100, centre="IT"), spending.propose(1)) == ["approved", "pending"]
    api.decide(over, type="reject")
    assert get_states(spending.propose(39), spending.propose("0.01")) == ["approved", "pending"]


def test_naming_or_renaming_the_cost_centre_argument_keeps_earlier_spending(api, spending):
    api.update_action("buy", cost_centre=None)
    spending.pay(30), spending.import_payment(30)
    spending.set_cost_centre_budgets(MKT=100)
    api.update_action("buy", cost_centre="centre")
    api.update_action("buy", cost_centre="department")
    assert "the total is GBP 101.00" in spending.propose(41, department="MKT")["message"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [(None, "The cost centre is missing"), ("MTK", "There is no cost centre “MTK”"), ("M-KT", "no cost centre “M-KT”")],
)
def test_missing_or_unknown_cost_centre_is_reviewed_once_any_has_a_budget(api, spending, code, expected):
    api.apply_setup({"cost_centres": [{"code": "HR"}]})
    assert spending.propose(1, centre=code)["state"] == "approved"
    spending.set_cost_centre_budgets(MKT=100)
    proposal = spending.propose(1, centre=code)
    assert proposal["state"] == "pending" and expected in proposal["message"]
    assert spending.propose(500, centre="HR")["state"] == "approved"


def test_lowered_cost_centre_budget_is_checked_at_the_claim(api, spending):
    proposal = spending.propose(80)
    spending.set_cost_centre_budgets(MKT=50)
    api.claim(proposal, expect=409)
    assert api.get_proposal(proposal)["state"] == "pending"


def test_free_edit_of_the_cost_centre_moves_the_spending_behind_later_proposals(api, spending):
    api.update_action("buy", free_edit=["centre"])
    spending.set_cost_centre_budgets(MKT=100, IT=100)
    pending = spending.propose(80, fields={"review": True})
    spending.pay(80, centre="IT")
    assert "over_cost_centre_budget" in [
        reason["code"] for reason in api.load_row(api.edit(pending, centre="IT")).reasons
    ]
    assert spending.propose(100)["state"] == "approved"


def test_rollback_frees_the_budget(api, spending):
    api.update_action("buy", undone_by="refund")
    api.update_action("refund", amount="arguments.amount", fixed_currency="GBP", cost_centre="arguments.centre")
    spending.set_cost_centre_budgets(MKT=100)
    refund = api.post_operation("expense-bot", "rollback", spending.pay(100), expect=None, comment="Returned.")
    assert refund["amount"] == "100"
    api.decide(refund, comment="Fine."), api.claim(refund), api.file_receipt(refund)
    assert spending.propose(100)["state"] == "approved"


@pytest.mark.parametrize("paths", [{}, {"counterparty": "lines.0.supplier"}])
def test_each_line_of_a_run_counts_for_its_own_cost_centre(api, spending, paths):
    api.update_action("buy_run", **paths)
    spending.set_cost_centre_budgets(MKT=100, IT=100)
    line = spending.build_line
    assert spending.propose_run(line(30), line(90, centre="IT"), line(31))["state"] == "approved"
    assert get_states(spending.propose(39), spending.propose(11, centre="IT")) == ["approved", "pending"]
    assert "The cost centre is missing" in spending.propose_run(line(0), line(1, centre=None))["message"]


@pytest.mark.parametrize("per", ["counterparty", "arguments.lines.*.supplier"])
def test_each_line_of_a_run_counts_for_its_own_group(spending, per):
    spending.add_total_rule(100, "buy_run", per=per)

    def propose_run(**amounts):
        return spending.propose_run(*(spending.build_line(amount, supplier=name) for name, amount in amounts.items()))

    runs = [propose_run(Acme=90, Globex=80), propose_run(Acme=5, Globex=21), propose_run(Acme=10, Globex=20)]
    assert get_states(*runs) == ["approved", "rejected", "approved"]


def test_loosening_total_needs_every_line_of_a_run(api, spending):
    condition = {"field": "total", "per": "counterparty", "within": "month", "op": "<=", "value": {"GBP": 100}}
    api.update_action("buy_run", rules=[{"name": "small", "when": [condition], "then": "allow"}])
    runs = [spending.propose_run(spending.build_line(90), spending.build_line(amount)) for amount in (100, 101)]
    assert get_states(*runs) == ["approved", "pending"]


@pytest.mark.parametrize("per", [None, "counterparty", "arguments.supplier"])
@pytest.mark.parametrize(("field", "limit"), [("total", 100), ("count", 2)])
def test_totals_and_counts_include_imported_payments(spending, per, field, limit):
    spending.add_total_rule(limit, field=field, per=per)
    spending.import_payment(50, supplier="Acme")
    spending.import_payment(500, supplier="Acme", at=datetime(2031, 2, 28, tzinfo=UTC))
    assert get_states(*(spending.propose(amount, supplier="ACME") for amount in (49, 2))) == ["approved", "rejected"]


def test_total_per_counterparty_follows_its_record_and_a_named_account(api, spending):
    spending.add_total_rule(100, per="counterparty")
    spending.pay(60, supplier="Acme Ltd")
    assert spending.propose(41, supplier="ACME Limited")["state"] == "rejected"
    api.update_action("buy", counterparty=["supplier", "iban"])
    spending.pay(60, supplier="Globex Ltd", iban="GB1")
    proposals = [spending.propose(41, supplier="Globex", iban=iban) for iban in ("GB2", "gb 1")]
    assert ["ceiling" in proposal["rules"] for proposal in proposals] == [False, True]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("kind", ["cost centre", "action", "argument", "counterparty"])
def test_thirty_simultaneous_proposals_do_not_overspend(api, spending, kind):
    spending.set_rates(EUR="0.5")
    if kind == "cost centre":
        spending.set_cost_centre_budgets(MKT=1050)
    else:
        per = {"argument": "arguments.centre", "counterparty": "counterparty"}.get(kind)
        api.update_action("buy", budget={"GBP": 1050, "within": "month", "per": per})
    api.get_key("expense-bot")
    actions = ["buy", "subscribe" if kind == "cost centre" else "buy"]
    overrides = {"supplier": "Acme"} if kind == "counterparty" else {}
    jobs = [  # Each is just over GBP 100, and no two are equal.
        partial(
            spending.propose,
            (100 + Decimal(index) / 100) * (2 if index % 3 else 1),
            "EUR" if index % 3 else "GBP",
            action=actions[index % 2],
            fields={"claimant": "first"},
            **overrides,
        )
        for index in range(30)
    ]
    assert Counter(get_states(*run_concurrently(jobs))) == {"executing": 10, "pending": 20}


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL rightly scans tables this small")
def test_budget_queries_scan_no_growing_table(api, spending):
    spending.set_rates(EUR="0.5"), spending.set_cost_centre_budgets(MKT=100)
    api.update_action("buy", budget={"GBP": 100, "count": 5, "within": "month"})
    spending.add_total_rule(100, per="counterparty")
    with CaptureQueriesContext(connection) as captured:
        spending.propose(1)
    with connection.cursor() as cursor:
        selects = [query["sql"] for query in captured if query["sql"].startswith("SELECT")]
        plans = " ".join(row[-1] for sql in selects for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall())
    assert {"entry_key", "line_imported", "line_counterparty", "proposal_action"} <= set(plans.split())
    assert not re.search("SCAN approvals_(proposal|payment|total)", plans)


def test_documented_examples_apply(api):
    setup, rule = re.findall(r"```yaml\n(.*?)```", (REPOSITORY_ROOT / "docs/budgets.md").read_text("utf-8"), re.DOTALL)
    api.apply_setup(setup + "".join(f"      {line}\n" for line in rule.splitlines()))
    arguments = {"currency": "EUR", "cost_centre": "MKT", "project": "P", "department": "Sales"}
    proposals = [api.propose(action="pay_invoice", arguments={"amount": n, **arguments}) for n in (5800, 5801, 200)]
    assert get_states(*proposals) == ["approved", "approved", "rejected"]
