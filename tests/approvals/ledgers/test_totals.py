import pytest
from django.utils import timezone

HEADER = "date,vendor,invoice,amount,iban,Cost centre"
SCOPES = [{}, {"per": "counterparty"}, {"per": "arguments.iban"}, {"per": "arguments.cost_centre"}]


@pytest.mark.parametrize("scope", SCOPES)
def test_totals_see_imported_payments_once_and_at_their_dates(ledgers, scope):
    ledgers.add_total_rule(1000, **scope)
    rows = f"{timezone.localdate()},Acme Ltd,A,600,GB11,MKT", "2020-01-05,Acme Ltd,B,9000,GB11,MKT"
    ledgers.import_rows(*rows, header=HEADER)
    ledgers.import_rows(*rows, header=HEADER)
    assert ledgers.propose("Acme Ltd", "C", 401, iban="GB11", cost_centre="MKT")["state"] == "rejected"
    assert ledgers.propose("Acme Ltd", "D", 400, iban="GB11", cost_centre="MKT")["state"] == "approved"


@pytest.mark.parametrize("scope", SCOPES)
def test_simulation_adds_earlier_imported_payments_other_than_its_own_rows(ledgers, scope):
    ledgers.add_total_rule(1000, **scope)
    rows = [f"2026-01-{cells},GB11,MKT" for cells in ("05,Acme,A,600", "05,Acme,B,500", "06,Acme,C,1")]
    others = "2026-01-04,Acme,X,500,GB11,MKT", "2026-01-30,Acme,Y,9000,GB11,MKT"
    ledgers.import_rows(*others, *rows, header=HEADER)
    assert [result["outcome"] for result in ledgers.simulate_rows(*rows, header=HEADER)] == ["deny", "allow", "deny"]


def test_simulation_spends_the_budget_of_a_cost_centre_by_month(ledgers, api):
    api.apply_setup({"cost_centres": [{"code": "MKT", "budget": {"GBP": 1000, "within": "month"}}]})
    api.update_action("pay_invoice", cost_centre="department")
    ledgers.import_rows("2026-01-02,Acme,A,700,,MKT", header=HEADER)
    rows = "2026-01-20,Bolt,B,300,,MKT", "2026-01-31,Cog,C,1,,MKT", "2026-02-01,Dyn,D,900,,MKT"
    assert [result["outcome"] for result in ledgers.simulate_rows(*rows, header=HEADER)] == ["allow", "review", "allow"]
