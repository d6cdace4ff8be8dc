"""A call never gets the result or the approval of a call for another tenant."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from uuid import uuid4

import pytest
from webhooks import SECRET, build_webhook

from sayso import CannotResume, InvalidValue, Paused, SaysoError, Worker, ask_sync, gate, human_sync, run

pytestmark = pytest.mark.usefixtures("agent_client")


class Books:
    def __init__(self, company):
        self._company, self.payments, self.payment_count = company, [], 0

    def transfer(self, invoice: str, amount: int) -> str:
        self.payments.append(invoice)
        self.payment_count += 1
        return f"{self._company} paid"

    pay = gate(transfer, action="allowed")
    pay_after_review = gate(transfer, action="pay", wait=False)


@dataclass(slots=True)
class CallableBooks:
    settings: dict

    def __call__(self, invoice: str, amount: int) -> str:
        return f"{self.settings['company']} paid"


def pay_for(company, invoice: str, amount: int) -> str:
    return f"{company} paid"


def pay_in_session(invoice: str, amount: int, session) -> str:
    return f"{session.account.name} paid"


def create_local_call(company):
    session = SimpleNamespace(account=SimpleNamespace(name=company))
    return partial(gate(pay_in_session, action="allowed", local=["session"]), session=session)


FACTORIES = {
    "instance": lambda company: Books(company).pay,
    "integer attribute": lambda company: Books(len(company)).pay,
    "closure": lambda company: gate(lambda invoice, amount: f"{company} paid", action="allowed"),
    "partial": lambda company: gate(partial(pay_for, company), action="allowed"),
    "callable": lambda company: gate(CallableBooks({"company": company}), action="allowed"),
    "local": create_local_call,
    "explicit key": lambda company: gate(Books(company).transfer, action="allowed", key=lambda invoice: invoice),
}
parametrize_state_kinds = pytest.mark.parametrize("create_call", FACTORIES.values(), ids=FACTORIES)


@parametrize_state_kinds
def test_other_tenant_call_raises_error_naming_tenant_option(create_call, unique_id):
    with run(unique_id):
        first = create_call("acme")(unique_id, 99)
    with run(unique_id), pytest.raises(SaysoError, match="tenant="):
        create_call("globex")(unique_id, 99)
    with run(unique_id):
        assert create_call("acme")(unique_id, 99) == first


@parametrize_state_kinds
def test_each_tenant_executes_once(create_call, agent_client, unique_id):
    results = []
    for company in ("acme", "globex", "acme", "globex"):
        with run(unique_id, tenant=company):
            results.append(create_call(company)(unique_id, 99))
    assert results[0] != results[1] and results[:2] == results[2:]
    assert len(agent_client.proposals(run=unique_id)["results"]) == 2


PAYMENT_SCRIPT = """
import sys, sayso

class Books:
    def __init__(self, company):
        self.company, self.payment_count = company, 0

    @sayso.gate(action="allowed")
    def pay(self, invoice: str) -> str:
        self.payment_count += 1
        return self.company

books = Books(sys.argv[1])
with sayso.run(sys.argv[2]):
    print(books.pay("INV-1"), books.pay("INV-2"), books.payment_count)
"""


def test_key_conflict_is_detected_across_processes(spawn_python, unique_id):
    first, other, replay = (
        spawn_python("-c", PAYMENT_SCRIPT, company, unique_id).communicate() for company in ("acme", "globex", "acme")
    )
    assert (first[0], other[0], replay[0]) == ("acme acme 2\n", "", "acme acme 0\n")
    assert "`self.company`" in other[1] and "tenant=" in other[1]


def test_state_mutated_by_call_does_not_block_replay(unique_id):
    books = Books("acme")
    for _ in range(2):
        with run(unique_id):
            assert [books.pay(invoice, 99) for invoice in ("INV-1", "INV-2")] == ["acme paid"] * 2
    assert books.payments == ["INV-1", "INV-2"]


def test_compare_state_false_replays_regardless_of_state(unique_id):
    first, second = (
        human_sync(
            Books(uuid4().hex).pay, {"invoice": unique_id, "amount": 1}, key=unique_id, compare_state=compare_state
        )
        for compare_state in (None, False)
    )
    assert (second.result, second.ran) == (first.result, False)


def test_bound_state_values_are_not_sent(sent_requests, unique_id):
    with run(unique_id):
        Books("fictional-secret").pay(unique_id, 1)
    assert "fictional-secret" not in str(sent_requests[0].body)


def test_other_tenant_cannot_replace_checkpoint_or_claim_approval(agent_client, reviewer, unique_id):
    acme, globex = Books("acme"), Books("globex")

    def propose(books, state):
        arguments = {"invoice": unique_id, "amount": 99}
        return human_sync(books.pay_after_review, arguments, key=unique_id, checkpoint={"version": 1, "state": state})

    with pytest.raises(Paused) as paused:
        human_sync(acme.pay_after_review, {"invoice": unique_id, "amount": 99}, key=unique_id, wait=False)
    with pytest.raises(SaysoError, match="tenant="):
        propose(globex, "globex")
    assert (
        reviewer.approve(key=unique_id)["id"] == paused.value.id
        and agent_client.get(paused.value.id)["checkpoint"] is None
    )
    delivery = build_webhook(paused.value.proposal)
    with pytest.raises(CannotResume, match=r"`self\._company`"):
        Worker([globex.pay_after_review], secret=SECRET).receive(*delivery)
    assert Worker([acme.pay_after_review], secret=SECRET).receive(*delivery).result == "acme paid"
    assert globex.payments == []


def test_nested_runs_and_questions_inherit_tenant(reviewer, unique_id):
    answers = []
    for tenant in ("acme", "globex"):
        reviewer.will.answer(tenant, run=unique_id)
        with run("outer", tenant=tenant), run(unique_id):
            answers.append(ask_sync("Which company?", key=unique_id))
    assert answers == ["acme", "globex"]


@pytest.mark.parametrize("key_length", [40, 255])
def test_outcome_key_can_be_reused(unique_id, key_length):
    with run(unique_id, tenant="acme"):
        first = human_sync(lambda: 1, action="allowed", key=unique_id.ljust(key_length, "x"))
        assert human_sync(lambda: 1, action="allowed", key=first.key).id == first.id


def test_worker_restores_tenant(reviewer, unique_id):
    def record_fee() -> str:
        return human_sync(lambda: None, action="allowed", key=f"{unique_id}/fee").id

    with run(unique_id, tenant="acme"):
        expected_id = record_fee()
        with pytest.raises(Paused) as paused:
            human_sync(record_fee, wait=False, checkpoint={"version": 1, "state": None})
    worker, ids = Worker([record_fee], secret=SECRET), []
    worker.resumes(1)(lambda state, outcome: ids.extend([outcome.result, record_fee()]))
    reviewer.approve(id=paused.value.id)
    worker.receive(*build_webhook(paused.value.proposal))
    assert ids == [expected_id] * 2


@pytest.mark.parametrize("tenant", ["", " ", 7, "x" * 201])
def test_invalid_tenant_raises_invalid_value(tenant):
    with pytest.raises(InvalidValue, match="tenant is"), run("INV-1", tenant=tenant):
        pass
