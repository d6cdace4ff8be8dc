"""A fictional purchasing policy on top of `api`, with cost centres and exchange rates, in March 2031."""

from datetime import UTC, datetime

import pytest
from django.utils import timezone

from approvals.counterparties import lines
from approvals.models import TotalEntry
from approvals.policy import versions
from approvals.policy.payments import read_payments
from approvals.services.total_entries import build_imported_entries
from audit.masking.mask import Mask

ALLOW_RULE = {"name": "small", "when": [{"field": "amount", "op": "<=", "value": {"GBP": 20000}}], "then": "allow"}
_COMMON_SETTINGS = {"risk": "irreversible", "currency": "currency", "rules": [ALLOW_RULE]}
_PATHS = {"amount": "amount", "counterparty": "supplier", "cost_centre": "centre"}
ACTIONS = [
    {"name": "buy", **_COMMON_SETTINGS, **_PATHS},
    {"name": "subscribe", **_COMMON_SETTINGS, **_PATHS},
    {"name": "buy_run", **_COMMON_SETTINGS, **{key: f"lines.*.{path}" for key, path in _PATHS.items()}},
]


class Spending:
    def __init__(self, api):
        self.api = api
        api.apply_setup({"actions": ACTIONS})

    def set_rates(self, valid_until="2031-03-31", base="GBP", **rates):
        self.api.apply_setup({"exchange_rates": {"base": base, "rates": rates, "valid_until": valid_until}})

    def set_cost_centre_budgets(self, within="month", **limits):
        entries = [{"code": code, "budget": {"GBP": limit, "within": within}} for code, limit in limits.items()]
        self.api.apply_setup({"cost_centres": entries})

    def add_total_rule(self, limit, action="buy", then="deny", field="total", **window):
        value = {"GBP": limit} if field == "total" else limit
        condition = {"field": field, "op": ">", "value": value, "within": "month", **window}
        self.api.update_action(action, rules=[ALLOW_RULE, {"name": "ceiling", "when": [condition], "then": then}])

    def build_line(self, amount, **overrides):
        """Return a purchase by MKT from a new supplier. None omits an argument."""
        line = {"amount": amount, "supplier": f"Supplier {next(self.api.numbers)}", "centre": "MKT", **overrides}
        return {key: value for key, value in line.items() if value is not None}

    def propose(self, amount, currency="GBP", *, action="buy", fields=None, **overrides):
        arguments = {**self.build_line(amount, **overrides), "currency": currency}
        return self.api.propose(action=action, arguments=arguments, **fields or {})

    def propose_run(self, *run_lines):
        return self.api.propose(action="buy_run", arguments={"currency": "GBP", "lines": list(run_lines)})

    def pay(self, *args, **kwargs):
        proposal = self.propose(*args, **kwargs)
        if proposal["state"] == "pending":
            self.api.decide(proposal, comment="Checked.")
        self.api.claim(proposal)
        return self.api.file_receipt(proposal)

    def import_payment(self, amount, currency="GBP", *, at=None, **overrides):
        """Store a payment of the action `buy` as an import does."""
        policy = versions.get_current_version().policy
        action, arguments = policy.get_action("buy"), {**self.build_line(amount, **overrides), "currency": currency}
        [line] = lines.build_lines(action, arguments, read_payments(action, arguments), Mask((), [arguments]))
        line.import_key, line.arguments = f"row-{next(self.api.numbers)}", arguments
        line.counted_at = at or timezone.now()
        lines.resolve_counterparties([line])
        lines.store_counterparties([line])
        line.save()
        TotalEntry.objects.bulk_create(build_imported_entries(policy, action, [line]))


@pytest.fixture
def spending(api, time_machine):
    time_machine.move_to(datetime(2031, 3, 10, 12, tzinfo=UTC))
    return Spending(api)
