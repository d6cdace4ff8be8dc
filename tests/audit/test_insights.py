from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from approvals.services import deadlines
from audit.analytics.insights import load_insights
from audit.analytics.recommendations import build_recommendations, compute_wilson_interval
from audit.chain.sealing import seal_events
from audit.log import Actor
from tests.support.export_files import record_events


@pytest.fixture
def record_decisions(db, time_machine):
    def record_decision_events(count, decision="approve", amount=100, interval_seconds=60, username="mei", **facts):
        for _ in range(count):
            time_machine.move_to(timezone.now() + timedelta(seconds=interval_seconds))
            details = {"decision": decision, "action": "pay_expense", "amount": Decimal(amount), "currency": "CNY"}
            record_events(
                actor=Actor("person", username, "admin"), facts={"final": True, "waited": 600, **facts}, **details
            )

    return record_decision_events


def get_headlines():
    seal_events()
    return {recommendation.kind: recommendation.headline for recommendation in build_recommendations(load_insights(30))}


def test_proposal_is_counted_once_for_several_deciders(api, time_machine):
    api.propose(10)
    large = api.propose(60000)
    for username in ("mei", "omar", "noor"):
        api.decide(large, username)
    api.decide(api.edit(api.propose(), amount=9500), "max")
    api.decide(api.propose(), type="reject")
    api.propose(action="other", arguments={})
    time_machine.move_to(timezone.now() + timedelta(days=6))
    deadlines.process_deadlines(deadlines.get_due_proposal_ids())
    seal_events()
    measures = load_insights(30).measures
    assert measures["proposed"]["pay_expense"] == {"allow": 1, "review": 3}
    assert measures["verdict"] == {"pay_expense": {"approved": 1, "edited": 1, "rejected": 1}, "other": {"expired": 1}}
    assert measures["field"] == {"pay_expense": {"amount": 1}}
    assert measures["queue"] == {
        "managers": {"arrived": 3, "decided": 4},
        "controllers": {"arrived": 1, "decided": 2},
        "default": {"arrived": 1, "expired": 1},
    }


def test_edit_is_counted_in_the_band_of_the_proposed_amount(api):
    api.edit(api.propose(9000), amount=90)
    seal_events()
    assert load_insights(7).measures["band"]["pay_expense"] == {"CNY 10000 objected": 1}


def test_edit_is_an_objection_while_the_proposal_is_pending(api):
    assert api.edit(api.propose(9000), employee="Someone else")["state"] == "pending"
    seal_events()
    assert load_insights(7).measures["band"]["pay_expense"] == {"CNY 10000 objected": 1}


def test_wilson_interval_matches_reference_values():
    assert [round(bound, 4) for bound in compute_wilson_interval(81, 263)] == [0.2553, 0.3662]


def test_small_sample_yields_no_recommendation(record_decisions):
    record_decisions(10, "reject")
    record_decisions(9, "edit", changed=["amount"])
    assert get_headlines() == {}


def test_recommended_limit_requires_a_sufficient_sample(record_decisions):
    record_decisions(150, amount=80)
    assert get_headlines() == {}
    record_decisions(100, amount=450)
    record_decisions(5, amount=90_000)
    assert get_headlines() == {"relax": "Consider letting pay_expense pass up to CNY 500 without a review."}
    record_decisions(10, "reject", amount=300)
    assert get_headlines() == {}


def test_quick_approvals_flag_the_reviewer_and_do_not_raise_the_limit(record_decisions):
    record_decisions(30, username="max")
    record_decisions(300, interval_seconds=1)
    [(kind, headline)] = get_headlines().items()
    assert (kind, headline.split()[0]) == ("reviewer", "mei")


def test_frequent_edits_and_rejections_yield_recommendations_with_policy_links(record_decisions, api):
    record_decisions(10, "edit", changed=["lines.0.tax"])
    record_decisions(10, "edit", changed=["lines.1.tax", "lines.2.tax"])
    record_decisions(30, "reject")
    record_decisions(20)
    headlines = get_headlines()
    assert set(headlines) == {"corrected", "rejected"}
    assert "lines.*.tax" in headlines["corrected"]
    assert "/admin/policy/actions/pay_expense/" in api.create_admin_client("pat").get("/admin/insights/").text
    assert "often rejected" in api.create_admin_client("ada").get("/admin/insights/?days=365").text
    assert api.create_admin_client("mei").get("/admin/insights/").status_code == 403
