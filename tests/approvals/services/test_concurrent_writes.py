"""Policy changes and totals stay correct when transactions overlap. All names and figures are fictional."""

from functools import partial

import pytest

from agents.models import User
from tests.support.interleaving import run_interleaved

pytestmark = pytest.mark.django_db(transaction=True)

ARGUMENTS = {"employee": "Li Si", "amount": 4000, "currency": "CNY", "invoice": "A", "order": "PO-1", "account": "62"}
# Equal to ARGUMENTS only in what the changed policy reads.
RESENT_ARGUMENTS = ARGUMENTS | {"employee": "Wang Wu", "amount": 3000, "invoice": "B"}
OTHER_ARGUMENTS = ARGUMENTS | {"invoice": "C", "order": "PO-2", "account": "63"}


@pytest.fixture(autouse=True)
def issue_keys(api):
    for name in ("expense-bot", "other-bot", "mei"):
        api.get_key(name)


def prepare_proposal(api):
    return partial(api.propose, arguments=ARGUMENTS, claimant="first")


def prepare_claim(api):
    return partial(api.claim, api.propose(arguments=ARGUMENTS))


def prepare_edit(api):
    return partial(api.edit, api.propose(arguments=OTHER_ARGUMENTS, review=True), **ARGUMENTS)


def prepare_revision(api):
    proposal = api.propose(arguments=OTHER_ARGUMENTS, review=True)
    return partial(api.post_operation, "expense-bot", "revisions", proposal, revision=1, arguments=ARGUMENTS)


def prepare_reopening(api):
    proposal = api.file_receipt(api.propose(arguments=ARGUMENTS, claimant="first"), "failed")
    return partial(api.post_operation, "expense-bot", "reopen", proposal)


def prepare_late_success(api):
    return partial(api.file_receipt, api.file_receipt(api.propose(arguments=ARGUMENTS, claimant="first"), "failed"))


def prepare_unknown_outcome(api):
    proposal = api.propose(arguments=ARGUMENTS, claimant="first")

    def report_and_resolve():
        api.file_receipt(proposal, "unknown")
        api.post_operation("expense-bot", "resolve", proposal, outcome="failed")

    return report_and_resolve


def prepare_rejection(api):
    return partial(api.decide, api.propose(arguments=ARGUMENTS, review=True), type="reject")


def prepare_revocation(api):
    return partial(api.post_operation, "mei", "cancel", api.propose(arguments=ARGUMENTS))


@pytest.mark.parametrize("policy_commits_first", [True, False])
@pytest.mark.parametrize(
    ("prepare_write", "expected_flag"),
    [
        (prepare_proposal, "duplicate"),
        (prepare_claim, "duplicate"),
        (prepare_edit, "duplicate"),
        (prepare_revision, "duplicate"),
        (prepare_reopening, "duplicate"),
        (prepare_late_success, "duplicate"),
        (prepare_unknown_outcome, "duplicate"),
        (prepare_rejection, "repeat"),
        (prepare_revocation, "repeat"),
    ],
)
def test_write_overlapping_a_policy_change_is_keyed_by_the_new_policy(
    api, prepare_write, expected_flag, policy_commits_first
):
    User.objects.update(has_used_key=True)  # Else the first request of a key would block in its authentication.
    jobs = [prepare_write(api), partial(api.update_action, reference="order", counterparty=["account"])]
    run_interleaved(*(reversed(jobs) if policy_commits_first else jobs))
    assert expected_flag in api.propose(arguments=RESENT_ARGUMENTS)["flags"]


def test_claim_overlapping_a_policy_change_is_checked_against_the_new_policy(api):
    api.update_action(account=False)
    api.pay(arguments=ARGUMENTS)
    second = api.propose(arguments=RESENT_ARGUMENTS)
    change_policy = partial(api.update_action, reference="order", counterparty=["account"])
    _, response = run_interleaved(change_policy, partial(api.claim, second, expect=409))
    assert "duplicate" in response["proposal"]["flags"]


def configure_action(api, name, *, per=None, across=(), field="total", **settings):
    """Add a money action that passes unless its total is over 5,000, or its count over 1."""
    condition = {"field": field, "per": per, "within": "1d", "across": across, "op": ">"}
    condition["value"] = {"CNY": 5000} if field == "total" else 1
    rules = [{"name": "limit", "when": [condition], "then": "review"}]
    defaults = {"risk": "traceable", "amount": "amount", "fixed_currency": "CNY", "counterparty": "to", "rules": rules}
    api.update_action(name, **defaults | settings)


def prepare_payment(api, action, *, to="Acme", **fields):
    arguments = {"to": to, "amount": 3000, "number": next(api.numbers)}
    fields = {"run": "run-1", "requested_by": "sam", "claimant": "first", **fields}
    return partial(api.propose, action=action, arguments=arguments, **fields)


def get_states(proposals):
    return [proposal["state"] for proposal in proposals]


@pytest.mark.parametrize("field", ["total", "count"])
@pytest.mark.parametrize(
    ("first_per", "second_per"),
    [("counterparty", "run"), ("run", "requester"), ("requester", "agent"), ("agent", None), (None, "counterparty")],
)
def test_mutually_counting_windows_approve_only_one_proposal(api, field, first_per, second_per):
    configure_action(api, "pay", per=first_per, across=["refund"], field=field)
    configure_action(api, "refund", per=second_per, across=["pay"], field=field)
    proposals = run_interleaved(prepare_payment(api, "pay"), prepare_payment(api, "refund"))
    assert get_states(proposals) == ["executing", "pending"]


@pytest.mark.parametrize(
    "settings", [{"rules": []}, {"rules": [], "risk": "costly", "budget": {"CNY": 5000, "within": "1d"}}, {}]
)
def test_one_directional_window_counts_an_overlapping_proposal(api, settings):
    configure_action(api, "pay", per="run", **settings)
    configure_action(api, "refund", per="run", across=["pay"])
    proposals = run_interleaved(prepare_payment(api, "pay"), prepare_payment(api, "refund"))
    assert get_states(proposals) == ["executing", "pending"]


@pytest.mark.parametrize("budget", [{"CNY": 5000}, {"count": 1}])
def test_budget_counts_an_overlapping_proposal(api, budget):
    configure_action(api, "pay", rules=[], risk="costly", budget={**budget, "within": "1d"})
    proposals = run_interleaved(prepare_payment(api, "pay"), prepare_payment(api, "pay", to="Globex", run="2"))
    assert get_states(proposals) == ["executing", "pending"]


def test_requester_total_counts_an_overlapping_proposal_under_another_name(api):
    configure_action(api, "pay", per="requester")
    jobs = [prepare_payment(api, "pay", requested_by=name) for name in ("sam", "sam@example.com")]
    assert get_states(run_interleaved(*jobs)) == ["executing", "pending"]


def test_separate_claim_waits_for_an_uncommitted_proposal(api):
    configure_action(api, "pay", per="counterparty", across=["refund"])
    configure_action(api, "refund", per="run", across=["pay"])

    def propose_and_claim():
        return api.claim(api.propose(action="refund", arguments={"to": "A", "amount": 3000}, run="run-1"), "x", 409)

    first, response = run_interleaved(prepare_payment(api, "pay"), propose_and_claim)
    assert get_states([first, response["proposal"]]) == ["executing", "pending"]


def test_new_total_counts_a_proposal_that_overlaps_its_publication(api):
    configure_action(api, "pay", rules=[])

    def add_total_and_propose():
        configure_action(api, "pay", per="counterparty")
        return prepare_payment(api, "pay")()

    proposals = run_interleaved(prepare_payment(api, "pay"), add_total_and_propose)
    assert get_states(proposals) == ["executing", "pending"]
