"""The options of `@gate` combine with a caller's, and the stricter value wins."""

from decimal import Decimal
from functools import partial

import pytest
from webhooks import SECRET, build_webhook

from sayso import ApiError, ConfigurationError, Paused, Tool, Worker, gate, human_sync, run

pytestmark = pytest.mark.usefixtures("agent_client")


def transfer(order: str, amount: Decimal = Decimal(1)) -> str:
    return f"paid {amount}"


def get_pending(function, *args, **kwargs):
    with pytest.raises(Paused) as paused:
        function(*args, **kwargs)
    assert paused.value.proposal["state"] == "pending"
    return paused.value.proposal


@pytest.mark.parametrize("wrap", [lambda gated: gated, Tool.from_function, gate], ids=["function", "tool", "stacked"])
@pytest.mark.parametrize("review", [None, False])
def test_human_keeps_gate_review(unique_id, wrap, review):
    gated = wrap(gate(transfer, action="allowed", review=True))
    proposal = get_pending(human_sync, gated, {"order": unique_id}, key=unique_id, review=review, wait=False)
    assert proposal["action"] == "allowed"


@pytest.mark.parametrize(("outer", "inner"), [(False, True), (True, False)])
def test_stacked_gates_create_one_reviewed_proposal(agent_client, reviewer, unique_id, outer, inner):
    gated = gate(gate(transfer, action="allowed", review=inner), review=outer, run=unique_id, wait=False)
    get_pending(gated, unique_id)
    reviewer.approve(run=unique_id)
    assert (gated(unique_id), len(agent_client.proposals(run=unique_id)["results"])) == ("paid 1", 1)


def test_partial_of_gated_function_keeps_review(reviewer, unique_id):
    gated = gate(transfer, action="edited", review=True)
    reviewer.will.edit({"amount": "2"}, arguments={"order": unique_id})
    assert human_sync(partial(gated, unique_id), action="edited", key=unique_id).result == "paid 2"


def test_human_keeps_other_gate_options(sent_requests, unique_id):
    class Shop:
        limit = 5000

        @gate(
            action="allowed",
            review=lambda self, amount: amount > self.limit,
            key=lambda order: f"refund/{order}",
            requested_by="pat",
            allowed_decisions=["approve", "edit"],
            labels={"a": "from the gate"},
            reason="Damaged.",
            local=["password"],
            wait=False,
        )
        def refund(self, order: str, amount: Decimal, password: str) -> None: ...

    arguments = {"order": unique_id, "amount": "9000", "password": "fictional"}
    get_pending(human_sync, Shop().refund, arguments, allowed_decisions=["approve", "take_over"], labels={"b": "mine"})
    [body] = [request.body for request in sent_requests if request.path == "proposals"]
    assert (body["key"], body["arguments"]) == (f"refund/{unique_id}", {"order": unique_id, "amount": "9000"})
    assert (body["requested_by"], body["allowed_decisions"], body["reason"]) == ("pat", ["approve"], "Damaged.")
    assert body["labels"].items() >= {"a": "from the gate", "b": "mine"}.items()


def test_disjoint_allowed_decisions_leave_only_rejection(reviewer, unique_id):
    gated = gate(transfer, action="pay", allowed_decisions=["edit"])
    get_pending(human_sync, gated, {"order": unique_id}, key=unique_id, allowed_decisions=["approve"], wait=False)
    with pytest.raises(ApiError):
        reviewer.approve(key=unique_id)
    assert reviewer.reject(key=unique_id)["state"] == "rejected"


@pytest.mark.parametrize("option", [{"action": "allowed"}, {"requested_by": "pat"}])
def test_conflicting_options_error_names_option(unique_id, option):
    gated = gate(transfer, action="pay", requested_by="mei")
    with pytest.raises(ConfigurationError, match=f"{next(iter(option))}=.* conflicts with"):
        human_sync(gated, {"order": unique_id}, key=unique_id, wait=False, **option)


def test_worker_fails_unreviewed_approval_of_reviewed_function(agent_client, reviewer, unique_id):
    worker = Worker([gate(transfer, action="allowed", review=lambda amount: amount > 5)], secret=SECRET)
    proposal = agent_client.propose(key=unique_id, action="allowed", arguments={"order": unique_id, "amount": "9"})
    outcome = worker.receive(*build_webhook(proposal))
    assert outcome.state == "failed" and "review=True" in outcome.result["error"]
    agent_client.reopen(proposal["id"])
    reviewer.approve(key=unique_id)
    assert worker.receive(*build_webhook(proposal)).result == "paid 9"


def test_worker_fails_edit_excluded_by_gate(agent_client, reviewer, unique_id):
    action = f"pay_{unique_id}"  # A schema that another test declared for a shared name would reject the edit.
    worker = Worker([gate(transfer, action=action, allowed_decisions=["approve"])], secret=SECRET)
    proposal = agent_client.propose(key=unique_id, action=action, arguments={"order": unique_id, "amount": "9"})
    reviewer.edit({"amount": "900"}, key=unique_id)
    assert worker.receive(*build_webhook(proposal)).state == "failed"


def test_release_0_1_0_derived_key_takes_precedence_over_gate_key(unique_id):
    with run(unique_id):  # Release 0.1.0 proposed a gated function like this, without the gate's key.
        first = human_sync(transfer, {"order": unique_id}, action="allowed")
    with run(unique_id):
        replayed = human_sync(gate(transfer, action="allowed", key=lambda order: order), {"order": unique_id})
    assert (replayed.id, replayed.ran) == (first.id, False)
