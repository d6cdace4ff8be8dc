"""Which writes need a proof of presence. An API key never has one, so each refusal is tested through the API."""

from datetime import timedelta

import pytest
from django.utils import timezone

from agents.presence import PresenceProof
from approvals.configuration.dump import dump_configuration_text
from approvals.configuration.errors import InvalidConfigurationError
from approvals.services.decisions import decide_proposal
from approvals.services.delegation import create_delegation
from approvals.services.hand_overs import hand_over_proposal
from approvals.services.presence import PresenceRequiredError
from approvals.services.receipts import clear_alarm, resolve_outcome
from audit.event_types import describe_event
from audit.models import Event


def set_threshold(api, queue="managers", amount=8000, **fields):
    api.apply_setup({"queues": [{"name": queue, "reauthenticate_above": amount and {"CNY": amount}, **fields}]})


def build_present_kwargs(api, proposal, username="mei"):
    user = api.get_user(username)
    user.presence_proof = PresenceProof("passkey", timezone.now())
    return {"by": user, "via": "admin", "proposal_id": proposal["id"]}


def assert_refused(response):
    assert (response.status, response.get("code")) == (403, "reauthentication_required")


def get_last_event(proposal):
    return Event.objects.filter(subject=proposal["id"]).latest("id")


@pytest.fixture(autouse=True)
def threshold(api):
    set_threshold(api)


def test_key_approves_up_to_the_threshold_and_is_refused_above_it(api):
    at_threshold, above = api.propose("8000.00"), api.propose("8000.01")
    assert api.decide(at_threshold)["state"] == "approved"
    assert "presence" not in get_last_event(at_threshold).parsed_facts
    assert_refused(response := api.decide(above, expect=None))
    assert "“managers”" in response["detail"] and "CNY 8,000.00" in response["detail"]
    assert (api.get_proposal(above)["state"], api.get_event_names(above)) == ("pending", ["created"])


def test_event_records_how_presence_was_proved(api):
    proposal = api.propose()
    with pytest.raises(PresenceRequiredError):
        decide_proposal(by=api.get_user("mei"), via="admin", proposal_id=proposal["id"], type="approve", revision=1)
    decide_proposal(**build_present_kwargs(api, proposal), type="approve", revision=1)
    event = get_last_event(proposal)
    assert event.parsed_facts["presence"] == "passkey" and event.parsed_facts["presence_at"]
    assert describe_event(event) == "mei approved it (identity confirmed by passkey)"


@pytest.mark.parametrize(("amount", "currency"), [("lots", "CNY"), (1, "USD"), (-9000, "CNY")])
def test_unreadable_amount_unlisted_currency_and_large_credit_count_as_above(api, amount, currency):
    set_threshold(api, limit=None)
    assert_refused(api.decide(api.propose(amount, review=True, claim={"currency": currency}), expect=None))


def test_unclassified_action_counts_as_above_and_one_without_money_does_not(api):
    set_threshold(api, "default")
    api.update_action("send_mail", risk="irreversible")
    assert_refused(api.decide(api.propose(action="wire", arguments={"sum": 1}), expect=None))
    api.decide(api.propose(action="send_mail", arguments={}))
    api.decide(api.propose(question="Which?"), type="answer", result="This.")


def test_compensation_without_an_amount_uses_that_of_its_original(api):
    set_threshold(api, "controllers", 1000)
    small, large = (
        api.post_operation("mei", "rollback", api.pay(amount), None, comment="Undo.") for amount in (9, 1200)
    )
    api.decide(small, "omar")
    assert_refused(api.decide(large, "omar", expect=None))


def test_stopping_a_payment_needs_no_proof(api):
    assert api.decide(api.propose(), type="reject")["state"] == "rejected"
    proposal = api.propose()
    decide_proposal(**build_present_kwargs(api, proposal), type="approve", revision=1)
    assert api.post_operation("max", "cancel", proposal, comment="Stop.")["state"] == "cancelled"


@pytest.mark.parametrize(("before", "after"), [(9000, 7000), (7000, 9000)])
def test_edit_is_checked_on_the_amount_before_and_after(api, before, after):
    proposal = api.propose(before)
    assert_refused(api.edit(proposal, amount=after, expect=None))
    assert api.get_proposal(proposal)["revision"] == 1
    arguments = {**proposal["arguments"], "amount": after}
    decide_proposal(**build_present_kwargs(api, proposal), type="edit", revision=1, arguments=arguments)
    assert get_last_event(proposal).parsed_facts["presence"] == "passkey"


def test_edit_is_checked_on_the_new_currency_and_passes_below_the_threshold(api):
    assert_refused(api.edit(api.propose(7000), currency="USD", expect=None))
    assert api.edit(api.propose(7000), amount=6000)["state"] == "approved"


def test_edit_is_checked_in_the_queue_where_it_counts_as_a_vote(api):
    api.apply_setup({"users": [{"username": "mei", "groups": ["managers", "controllers"]}]})
    set_threshold(api, amount=None)
    set_threshold(api, "controllers", 100)
    when = [{"field": "amount", "op": "<", "value": {"CNY": 7000}}]
    rule = {"name": "low", "when": when, "then": "review", "overrides_risk": True, "steps": [{"queue": "controllers"}]}
    api.update_action(rules=[rule])
    assert_refused(api.edit(api.propose(9000), amount=6000, expect=None))


def test_take_over_and_its_result_need_proof_and_giving_back_does_not(api):
    proposal = api.propose()
    assert_refused(api.decide(proposal, type="take_over", expect=None))
    decide_proposal(**build_present_kwargs(api, proposal), type="take_over", revision=1)
    api.decide(proposal, type="give_back")
    decide_proposal(**build_present_kwargs(api, proposal), type="take_over", revision=1)
    assert_refused(api.decide(proposal, type="take_over", result="Paid.", expect=None))
    decide_proposal(**build_present_kwargs(api, proposal), type="take_over", revision=1, result="Paid.")
    event = get_last_event(proposal)
    assert (event.name, event.parsed_facts["presence"]) == ("proposal.taken_over", "passkey")


def test_early_release_of_a_hold_needs_proof_and_stopping_it_does_not(api):
    api.update_action(risk="harmless", rules=[{"name": "wait", "then": "hold", "for": "1h"}])
    proposal = api.propose()
    assert proposal["state"] == "held"
    assert_refused(api.decide(proposal, expect=None))
    assert api.decide(proposal, type="reject")["state"] == "rejected"


def test_batch_refuses_only_the_items_above_the_threshold(api):
    items = [{"proposal": api.propose(amount)["id"], "type": "approve", "revision": 1} for amount in (9000, 7000)]
    results = api.send_request("mei", "POST", "decisions/batch", {"decisions": items})["results"]
    assert [result["status"] for result in results] == [403, 200]


def test_hand_over_needs_proof_from_the_giver_and_then_from_the_recipient(api):
    proposal = api.propose()
    assert_refused(api.post_operation("mei", "hand-over", proposal, None, to="omar"))
    hand_over_proposal(**build_present_kwargs(api, proposal), to="omar")
    assert get_last_event(proposal).parsed_facts["presence"] == "passkey"
    assert_refused(api.decide(proposal, "omar", expect=None))


def test_delegation_needs_proof_only_for_a_decider_of_a_queue_with_a_threshold(api):
    mei, omar, now = api.get_user("mei"), api.get_user("omar"), timezone.now()
    period = {"via": "admin", "starts_at": now, "ends_at": now + timedelta(days=1)}
    assert create_delegation(by=omar, absent=omar, deputy=mei, **period).pk
    with pytest.raises(PresenceRequiredError):
        create_delegation(by=mei, absent=mei, deputy=omar, **period)


@pytest.mark.parametrize("strict_queue", ["managers", "controllers", "board"])
def test_escalated_step_keeps_the_strictest_threshold_of_its_queues(api, advance_time, strict_queue):
    queues = [{"name": "board", "deciders": ["controllers"]}, {"name": "controllers", "escalates_to": "board"}]
    api.apply_setup({"queues": queues})
    api.update_action(timeout="1h")
    for queue in ("managers", "controllers", "board"):
        set_threshold(api, queue, 8000 if queue == strict_queue else 1_000_000)
    above, below = api.propose(9000), api.propose(7000)
    advance_time(minutes=61)
    advance_time(minutes=61)
    assert api.get_proposal(above)["queue"] == "board"
    assert_refused(api.decide(above, "omar", expect=None))
    api.decide(below, "omar")


def test_each_step_has_the_threshold_of_its_own_queue(api):
    set_threshold(api, amount=None)
    set_threshold(api, "controllers")
    assert_refused(api.decide(api.decide(api.propose(60000)), "omar", expect=None))


def test_resolution_needs_proof_from_a_user_and_none_from_the_agent(api):
    set_threshold(api, amount=1000)
    first, second = (api.file_receipt(api.claim(api.propose(amount)), "unknown") for amount in (1200, 1300))
    assert_refused(api.post_operation("mei", "resolve", first, None, outcome="failed", comment="Not paid."))
    assert api.get_proposal(first)["state"] == "unknown"
    resolve_outcome(**build_present_kwargs(api, first), outcome="failed", comment="Not paid.")
    assert get_last_event(first).parsed_facts["presence"] == "passkey"
    api.post_operation("expense-bot", "resolve", second, outcome="failed")


def test_escalated_resolution_keeps_the_threshold_of_the_queue_that_it_left(api):
    proposal = api.claim(api.propose(1200))
    set_threshold(api, amount=1000, limit={"CNY": 100})
    assert api.file_receipt(proposal, "unknown")["queue"] == "controllers"
    assert_refused(api.post_operation("omar", "resolve", proposal, None, outcome="failed", comment="Not paid."))


def test_clearing_an_alarm_needs_proof(api):
    proposal = api.file_receipt(api.pay(1200), "failed")
    set_threshold(api, amount=1000)
    with pytest.raises(PresenceRequiredError):
        clear_alarm(by=api.get_user("mei"), via="admin", proposal_id=proposal["id"], comment="Paid.")
    assert not clear_alarm(**build_present_kwargs(api, proposal), comment="Paid.").alarm


def test_threshold_round_trips_through_the_setup_file_and_rejects_a_bare_number(api):
    text = dump_configuration_text()
    assert "reauthenticate_above: {CNY: 8000}" in text
    set_threshold(api, amount=None)
    api.decide(api.propose())
    api.apply_setup(text)
    assert dump_configuration_text() == text
    with pytest.raises(InvalidConfigurationError, match="a figure for each currency"):
        api.apply_setup("queues: [{name: managers, reauthenticate_above: 50000}]")


def test_threshold_is_edited_and_described_on_the_queue_page(api, admin_pages):
    page = admin_pages.open_page("pat", "queues/named/managers/")
    page = page.press_button("Save", reauthenticate_above="9,000")
    assert "Above CNY 9,000.00, or in a currency that has no rate, approving needs a fresh passkey" in page.text
    api.decide(api.propose(8500))
    assert "Above CNY" not in page.press_button("Save", reauthenticate_above="").text
