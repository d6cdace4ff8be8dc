"""Simultaneous proposals cannot avoid each other's flags."""

from functools import partial

import pytest

from tests.support.api_client import run_concurrently

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize(
    "build_options",
    [
        lambda index: {"amount": 1200, "invoice": f"{'0' * index}17", "supplier": ["Acme", "ACME Ltd"][index % 2]},
        lambda index: {"amount": 1200, "invoice": "17", "supplier": f"Supplier {index}", "iban": None},
        lambda index: {"iban": f"1000000{index}"},
        lambda index: {"supplier": f"Supplier {index}"},
        lambda index: {"amount": 4000 + index, "action": ["pay_invoice", "pay_by_card"][index % 2]},
    ],
    ids=["possible_duplicate", "duplicate", "account_changed", "shared_account", "split"],
)
def test_one_of_simultaneous_proposals_passes(payables, build_options):
    payables.api.get_key("expense-bot")
    proposals = run_concurrently([partial(payables.propose, **build_options(index)) for index in range(8)])
    assert sorted(proposal["state"] for proposal in proposals) == ["approved", *["pending"] * 7]


def test_runs_with_the_same_new_accounts_are_approved_without_a_deadlock(payables, api):
    payees = [{"supplier": f"Supplier {index}", "iban": f"1000{index}"} for index in range(30)]
    runs = [
        payables.propose_run(*(payables.build_line(**payee, amount=300 + next(api.numbers)) for payee in order))
        for order in (payees, payees[::-1])
    ]
    api.get_key("mei")
    responses = run_concurrently([partial(api.decide, run, comment="Fine.") for run in runs])
    assert [response["state"] for response in responses] == ["approved"] * 2
