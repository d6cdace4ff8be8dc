"""A fictional accounts-payable policy on top of `api`: allow up to GBP 5,000, and ask the controllers above 50,000."""

ACME_IBAN, OTHER_IBAN, THIRD_IBAN = "GB29NWBK60161331926819", "GB94BARC10201530093459", "GB33BUKB20201555555555"
RULES = [
    {"name": "small", "when": [{"field": "amount", "op": "<=", "value": {"GBP": 5000, "EUR": 6000}}], "then": "allow"},
    {
        "name": "large",
        "when": [{"field": "amount", "op": ">", "value": {"GBP": 50000, "EUR": 60000}}],
        "then": "review",
        "steps": [{"queue": "default"}, {"queue": "controllers"}],
    },
]
_COMMON_SETTINGS = {"risk": "irreversible", "currency": "currency", "rules": RULES}
_INVOICE_PATHS = {"amount": "amount", "counterparty": "supplier", "reference": "invoice"}
ACTIONS = [
    {"name": "pay_invoice", **_COMMON_SETTINGS, **_INVOICE_PATHS},
    {"name": "pay_by_card", **_COMMON_SETTINGS, **_INVOICE_PATHS},
    {"name": "pay_run", **_COMMON_SETTINGS, **{key: f"lines.*.{path}" for key, path in _INVOICE_PATHS.items()}},
]


class Payables:
    def __init__(self, api):
        self.api = api
        api.apply_setup({"actions": ACTIONS})

    def build_line(self, amount=None, **overrides):
        """Return an invoice from Acme with a new number and, by default, a new amount. None omits an argument."""
        number = next(self.api.numbers)
        line = {"supplier": "Acme Ltd", "invoice": f"N-{70000 + number}", "iban": ACME_IBAN, **overrides}
        line["amount"] = 100 + number if amount is None else amount
        return {key: value for key, value in line.items() if value is not None}

    def propose(self, amount=None, *, action="pay_invoice", currency="GBP", agent="expense-bot", **overrides):
        arguments = {**self.build_line(amount, **overrides), "currency": currency}
        return self.api.propose(action=action, arguments=arguments, agent=agent)

    def propose_run(self, *lines):
        return self.api.propose(action="pay_run", arguments={"currency": "GBP", "lines": list(lines)})

    def complete(self, proposal):
        """Approve `proposal` if it is pending, claim it and report success."""
        if proposal["state"] == "pending":
            self.api.decide(proposal, comment="Checked.")
        self.api.claim(proposal)
        return self.api.file_receipt(proposal)

    def pay(self, amount=None, **overrides):
        return self.complete(self.propose(amount, **overrides))


def get_warnings(proposal):
    return set(proposal["flags"]) - {"new_counterparty"}
