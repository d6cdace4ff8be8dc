"""The approval matrix agrees with real proposals, under seeded random policies."""

import random
import re
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise

import pytest
from django.db import transaction

from approvals import permissions
from approvals.admin.policy.approval_matrix import describe_band
from approvals.configuration.approval_matrix.bands import build_approval_matrix
from approvals.configuration.approval_matrix.routes import PaymentRouter, RouteStep
from approvals.policy import versions
from approvals.services import routing
from tests.support.organisation import MANAGER, ORGANISATION, OWNER, propose_expense
from tests.support.presence import approve_as

CENT = Decimal("0.01")
QUEUES = ["first", "second", "third"]
RATES = {"EUR": Decimal("0.85"), "USD": Decimal("0.8")}
COMPARISONS_BY_WORD = {
    "up to": Decimal.__le__,
    "below": Decimal.__lt__,
    "above": Decimal.__gt__,
    "from": Decimal.__ge__,
    "exactly": Decimal.__eq__,
}


class RandomPolicy:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.amounts = [Decimal(self.random.randrange(100, 10**7)) * CENT for _ in range(3)]
        self.used_figures = set()

    def build_figures(self):
        currencies = self.random.choice([["GBP"]] * 5 + [["GBP", "EUR"]])
        figures = {currency: self.random.choice(self.amounts) for currency in currencies}
        self.used_figures.update(figures.items())
        return figures

    def build_condition(self):
        condition = {"op": self.random.choice(["<", "<=", ">", ">=", ">", ">=", "==", "!="]), "field": "amount"}
        if self.random.random() < 0.15:
            condition |= {"field": "total", "within": "month", "per": self.random.choice([None, "counterparty"])}
        return {**condition, "value": self.build_figures()}

    def build_rule(self, index):
        outcome = self.random.choice(["allow"] * 2 + ["review"] * 6 + ["notify", "hold", "deny"])
        when = [self.build_condition() for _ in range(self.random.choice([1, 1, 2]))]
        rule = {"name": f"rule {index}", "when": when, "then": outcome, "overrides_risk": self.random.random() < 0.5}
        if outcome == "review":
            steps = [MANAGER, OWNER, *({"queue": name, "quorum": self.random.randint(1, 2)} for name in QUEUES)]
            rule["steps"] = self.random.sample(steps, self.random.randint(0, 3))
        return {**rule, "for": f"{index + 1}h"} if outcome == "hold" else rule

    def build_queue(self, index):
        return {
            "name": QUEUES[index],
            "deciders": [QUEUES[index]],
            "limit": self.build_figures() if self.random.random() < 0.5 else None,
            "reauthenticate_above": self.build_figures() if self.random.random() < 0.4 else None,
            "escalates_to": self.random.choice([*QUEUES[index + 1 :] * 2, None]),
        }

    def apply_setup(self, api):
        users = [
            {"username": f"{name}-{index}", "groups": [name]}
            for name in QUEUES
            for index in range(self.random.choice([1, 4, 4, 4]))
        ]
        api.apply_setup(ORGANISATION)
        api.apply_setup(
            {
                "users": users,
                "queues": [self.build_queue(index) for index in range(len(QUEUES))],
                "exchange_rates": {"base": "GBP", "rates": RATES, "valid_until": "2099-12-31"},
            }
        )
        api.update_action(
            risk=self.random.choice(["irreversible", "irreversible", "costly", "traceable"]),
            queue=self.random.choice(QUEUES[:2]),
            cost_centre="cost_centre",
            budget={**self.build_figures(), "within": "month"} if self.random.random() < 0.3 else None,
            rules=[self.build_rule(index) for index in range(self.random.randint(2, 4))],
        )

    def list_payments(self):
        """Return (amount, currency) at and around each figure, in its own currency and converted into the others."""
        payments = {(Decimal(0), "GBP"), (Decimal(10**9), "GBP"), (Decimal(20), "CHF"), (Decimal(10**9), "CHF")}
        for currency, figure in self.used_figures:
            payments |= {(figure + offset, currency) for offset in (-CENT, 0, CENT)}
            for code, rate in RATES.items() if currency == "GBP" else ():
                converted = (figure / rate).quantize(CENT, ROUND_FLOOR)
                payments |= {(converted + offset, code) for offset in (-CENT, 0, CENT)}
        return sorted(payments)


def find_matrix_route(matrix, amount, currency):
    """Return the route of the only row whose label includes `amount`, as a reader of the table would find it."""
    if currency in matrix.converted_currencies:
        amount, currency = amount * RATES[currency], "GBP"
    if currency not in matrix.bands_by_currency:
        return matrix.other_route

    def includes_amount(label):
        bounds = re.findall(rf"({'|'.join(COMPARISONS_BY_WORD)}) [a-z]{{3}} ([\d,]+\.\d+)", label.lower())
        return all(COMPARISONS_BY_WORD[word](amount, Decimal(figure.replace(",", ""))) for word, figure in bounds)

    [band] = [band for band in matrix.bands_by_currency[currency] if includes_amount(describe_band(band, currency))]
    return band.route


def record_real_steps(api, proposal):
    """Approve `proposal` until it is approved or stuck, and return each step as it was when it began."""
    steps = []
    while (row := api.load_row(proposal)).state == "pending":
        step = routing.get_current_step(row)
        if row.stuck:
            return [*steps, (step.queue, step.quorum, row.stuck)]
        voter_ids = permissions.get_voter_ids(row)
        deciders = [user.username for user in permissions.get_deciders(step.queue) if user.pk not in voter_ids]
        usernames = [step.assignee] if step.assignee else deciders[: step.quorum]
        [requires_presence] = {approve_as(api, proposal, username) for username in usernames}
        steps.append(RouteStep(step.approver, step.queue, step.quorum, requires_presence, ""))
    assert row.state == "approved"
    return steps


def list_expected_steps(route):
    """Return the steps of `route` up to the first that is stuck, at which nobody's presence can be observed."""
    for index, step in enumerate(route.steps):
        if step.obstacle:
            return [*route.steps[:index], (step.queue, step.quorum, step.obstacle)]
    return list(route.steps)


@pytest.mark.parametrize("seed", range(12))
def test_matrix_agrees_with_real_proposals_at_and_around_every_figure(api, seed):
    random_policy = RandomPolicy(seed)
    random_policy.apply_setup(api)
    policy = versions.get_current_version().policy
    matrix = build_approval_matrix(PaymentRouter(policy), policy.get_action("pay_expense"))
    for bands in matrix.bands_by_currency.values():
        assert all(band.route != next_band.route for band, next_band in pairwise(bands))
    for amount, currency in random_policy.list_payments():
        expected = find_matrix_route(matrix, amount, currency)
        with transaction.atomic():  # Rolled back, so that no proposal has an earlier one.
            proposal = propose_expense(api, str(amount), currency=currency)
            actual = api.load_row(proposal).outcome, []
            if proposal["state"] == "pending":
                actual = "review", record_real_steps(api, proposal)
            transaction.set_rollback(True)
        api.keys.clear()
        assert actual == (expected.outcome, list_expected_steps(expected)), (amount, currency)
