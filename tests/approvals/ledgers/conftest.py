import io
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from tests.support.export_files import parse_csv

HEADER = "date,vendor,invoice,amount,iban"
SETUP_YAML = """
queues:
  - {name: managers, deciders: [managers], limit: {GBP: 100000}, escalates_to: controllers}
actions:
  - name: pay_invoice
    risk: irreversible
    queue: managers
    amount: amount
    fixed_currency: GBP
    counterparty: [vendor]
    reference: invoice
    rules:
      - {name: small, when: [{field: amount, op: "<=", value: {GBP: 5000}}], then: allow}
      - name: large
        when: [{field: amount, op: ">", value: {GBP: 50000}}]
        then: review
        steps: [{queue: managers}, {queue: controllers, quorum: 2}]
"""


@pytest.fixture
def ledgers(api, tmp_path):
    """Return functions that run each command on fictional rows, under a policy with the usual limits."""
    api.apply_setup(SETUP_YAML)
    path, output = tmp_path / "ledger.csv", tmp_path / "output.csv"

    def run_command(name, rows, options, header):
        path.write_text("\n".join([header, *rows]), encoding="utf-8")
        stream = io.StringIO()
        call_command(name, str(path), "--action", "pay_invoice", *options, stdout=stream, stderr=stream)
        helper.output = " ".join(stream.getvalue().split())
        return helper.output

    def import_rows(*rows, options=(), header=HEADER):
        return run_command("import_payments", rows, options, header)

    def simulate_rows(*rows, options=(), header=HEADER):
        run_command("simulate", rows, ["--output", str(output), *options], header)
        return parse_csv(output.read_bytes())

    def propose(vendor, invoice, amount, **arguments):
        arguments |= {"vendor": vendor, "invoice": invoice, "amount": amount}
        return api.propose(action="pay_invoice", arguments=arguments)

    def add_total_rule(limit, within="7d", **scope):
        condition = {"field": "total", "within": within, "op": ">", "value": {"GBP": limit}, **scope}
        api.update_action("pay_invoice", risk="harmless", rules=[{"name": "cap", "when": [condition], "then": "deny"}])

    helper = SimpleNamespace(
        path=path, import_rows=import_rows, simulate_rows=simulate_rows, propose=propose, add_total_rule=add_total_rule
    )
    return helper
