import hashlib

import pytest
from cleanco.clean import get_unique_terms

from approvals.policy.company_names import normalize_company_name


@pytest.mark.parametrize(
    "names",
    [
        ["Acme", "Acme Ltd", "ACME LIMITED", "Acme, Inc.", "The Acme Co. Ltd", "A.C.M.E. L.L.C.", "Acme GmbH & Co. KG"],
        ["Smith & Sons", "Smith and Sons Pty Ltd", "Smith+Sons"],
        ["Société Générale S.A.", "SOCIETE GENERALE"],
        ["北京云杉科技有限公司", "北京云杉科技", "北京云杉科技股份有限公司", "北京云杉科技有限责任公司"],
    ],
)
def test_spellings_of_one_name_are_equal(names):
    assert len(set(map(normalize_company_name, names))) == 1


def test_different_names_stay_distinct():
    names = [
        "Acme",
        "Acme Trading",
        "Acme UK",
        "Grace",
        "Grace Teo",
        "Ltd",
        "Inc",
        "pay@acme.co",
        "pay@acme.ag",
        "कम",
        "काम",
    ]
    assert len(set(map(normalize_company_name, names))) == len(names)


def test_list_of_legal_forms_is_the_one_that_stored_digests_assume():
    assert hashlib.sha256("\n".join(sorted(get_unique_terms())).encode()).hexdigest()[:16] == "e6928013de6df6c9"


def test_deny_rule_covers_another_legal_form(api):
    condition = {"field": "arguments.employee", "op": "==", "value": "Blocked Trading Ltd"}
    api.update_action(rules=[{"name": "blocked", "when": [condition], "then": "deny"}])
    assert api.propose(claim={"employee": "BLOCKED TRADING LIMITED"})["state"] == "rejected"
