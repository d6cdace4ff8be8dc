"""An API test client for the fictional company of docs/examples/company.yaml."""

import itertools

from tests.support.api_client import ApiTestClient
from tests.support.processes import REPOSITORY_ROOT

COMPANY_YAML = (REPOSITORY_ROOT / "docs" / "examples" / "company.yaml").read_text()


class CompanyClient(ApiTestClient):
    def __init__(self):
        self.numbers = itertools.count(1)
        self.keys = {}
        self.apply_setup(COMPANY_YAML)

    def propose_invoice(self, amount, **arguments):
        number = next(self.numbers)
        defaults = {"supplier": f"Supplier {number}", "invoice": f"INV-{number}"}
        return self._propose_payment("pay_invoice", amount, **defaults | arguments)

    def propose_claim(self, amount, **arguments):
        defaults = {"employee": "Sam Ridley", "claim": f"EXP-{next(self.numbers)}", "purpose": "travel"}
        return self._propose_payment("pay_expense", amount, **defaults | arguments)

    def _propose_payment(self, action, amount, requested_by="sam.ridley", **arguments):
        """Propose `action`, omitting each of `arguments` that is None."""
        arguments = {"amount": amount, "currency": "GBP", "cost_centre": "OPS", **arguments}
        arguments = {name: value for name, value in arguments.items() if value is not None}
        return self.propose(agent="payables-bot", action=action, arguments=arguments, requested_by=requested_by)
