"""Concurrent requests."""

from collections import Counter
from functools import partial

import pytest

from approvals.models import Decision, Proposal
from tests.support.api_client import run_concurrently

pytestmark = pytest.mark.django_db(transaction=True)


def test_concurrent_decisions_and_claims_have_one_winner(api):
    names = [f"manager{number}" for number in range(20)]
    api.apply_setup({"users": [{"username": name, "groups": ["managers"]} for name in names]})
    proposal = api.propose()
    form = {"type": "approve", "revision": 1, "comment": ""}
    clients = [api.create_admin_client(name) for name in names[:10]]
    for name in names[10:]:
        api.get_key(name)

    statuses = run_concurrently(
        [
            lambda client=admin_client: client.post(f"/admin/proposals/{proposal['id']}/", form).status_code
            for admin_client in clients
        ]
        + [lambda username=name: api.decide(proposal, username, expect=None).status for name in names[10:]]
    )

    assert statuses.count(409) == 19 and set(statuses) < {200, 302, 409}
    assert Decision.objects.count() == 1
    claims = run_concurrently([partial(api.claim, proposal, name, expect=None) for name in names])
    assert Counter(claim.get("code") for claim in claims) == {None: 1, "already_claimed": 19}


def test_concurrent_requests_with_one_key_create_one_proposal(api):
    api.get_key("expense-bot")
    arguments = api.build_expense_arguments()
    responses = run_concurrently([partial(api.propose, key="same", arguments=arguments, expect=None)] * 10)
    assert Counter(response.status for response in responses) == {201: 1, 200: 9}
    assert Proposal.objects.count() == 1


def test_concurrent_proposals_are_approved_only_up_to_the_total(api):
    api.get_key("expense-bot")
    responses = run_concurrently([partial(api.propose, 1000, claim={"employee": "Li Si"})] * 30)
    assert Counter(response["state"] for response in responses) == {"approved": 10, "pending": 20}


def test_concurrent_proposals_of_one_invoice_are_approved_once(api):
    api.get_key("expense-bot")
    responses = run_concurrently([partial(api.propose, 100, claim={"invoice": "INV-X"})] * 10)
    assert Counter(response["state"] for response in responses) == {"approved": 1, "pending": 9}


def test_concurrent_revocation_and_claim_have_one_winner(api):
    for _ in range(5):
        proposal = api.decide(api.propose())
        revoke = partial(api.post_operation, "mei", "cancel", proposal, None)
        responses = run_concurrently([revoke, partial(api.claim, proposal, expect=None)])
        assert sorted(response.status for response in responses) == [200, 409]
