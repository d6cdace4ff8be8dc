"""Change requests through `human`, `gate`, `ask`, the client and the worker, against a live server."""

import asyncio
from decimal import Decimal

import pytest
from webhooks import SECRET, build_webhook

import sayso
from sayso import CannotResume, InvalidValue, Paused, Refused, Revision, Worker, gate, human, human_sync

CHECKPOINT = {"version": 1, "state": {"ticket": 381}}


@pytest.fixture
def arguments(unique_id):
    return {"order": unique_id, "amount": Decimal("100.00")}


@pytest.fixture
def effects():
    return []


@pytest.fixture
def pay(effects):
    def pay(order: str, amount: Decimal) -> str:
        effects.append(amount)
        return f"paid {amount}"

    return sayso.Tool.from_function(pay, action="pay")


def halve_amount(request):
    return Revision({"amount": request.arguments["amount"] / 2}, f"Halved for {request.by}.")


def pause_call(pay, arguments, key, **options):
    with pytest.raises(Paused):
        human_sync(pay, arguments, key=key, wait=False, **options)


@pytest.mark.parametrize("is_async", [False, True])
def test_handler_replies_then_revises_and_the_tool_runs_once(arguments, pay, effects, reviewer, unique_id, is_async):
    def respond(request):
        assert effects == []
        return "The parcel was lost." if request.comment == "Why?" else halve_amount(request)

    async def respond_async(request):
        return respond(request)

    def call_tool():
        if is_async:
            return asyncio.run(human(pay, arguments, key=unique_id, on_changes=respond_async))
        return human_sync(pay, arguments, key=unique_id, on_changes=respond)

    reviewer.will.request_changes("Why?", key=unique_id)
    reviewer.will.request_changes("Pay half.", key=unique_id)
    reviewer.will.approve(key=unique_id)
    outcome = call_tool()
    assert (outcome.result, outcome.arguments["amount"], outcome.change_request) == ("paid 50.00", 50, None)
    assert [item["reply"] for item in outcome.proposal["decisions"]] == [
        "The parcel was lost.",
        "Halved for mei.",
        None,
    ]
    assert (call_tool().ran, effects) == (False, [50])


def test_gate_and_ask_take_a_handler(arguments, reviewer, unique_id):
    @gate(action="pay", on_changes=halve_amount)
    def refund(order: str, amount: Decimal) -> Decimal:
        return amount

    reviewer.will.request_changes("Pay half.", run=unique_id, action="pay")
    reviewer.will.approve(run=unique_id, action="pay")
    reviewer.will.request_changes("For what?", run=unique_id, action=None)
    reviewer.will.answer("Sales", run=unique_id, action=None)
    with sayso.run(unique_id):
        assert refund(**arguments) == 50
        assert sayso.ask_sync("Which cost centre?", on_changes=lambda request: "For the refund.") == "Sales"


def test_call_without_handler_returns_the_request(arguments, pay, effects, agent_client, reviewer, unique_id):
    options = {"key": unique_id, "accepts_changes": True}
    reviewer.will.request_changes("Why?", key=unique_id)
    outcome = human_sync(pay, arguments, **options)
    assert (outcome.state, bool(outcome), outcome.approved) == ("pending", False, False)
    with pytest.raises(Refused, match=r"Why\?"):
        outcome.unwrap()
    agent_client.reply(outcome.id, request=outcome.change_request.number, comment="It was lost.")
    revised = {**arguments, "amount": Decimal(60)}
    agent_client.revise(outcome.id, revision=1, arguments=revised)
    reviewer.approve(key=unique_id)
    assert [human_sync(pay, item, **options).result for item in (revised, arguments)] == ["paid 60"] * 2
    assert effects == [60]


@pytest.mark.parametrize("response", [None, " ", Revision({}), Revision({"amount": "much"}), Revision([1])])
def test_invalid_response_raises_and_leaves_the_request_open(arguments, pay, effects, reviewer, unique_id, response):
    reviewer.will.request_changes("Why?", key=unique_id)
    with pytest.raises(InvalidValue):
        human_sync(pay, arguments, key=unique_id, on_changes=lambda request: response)
    reviewer.will.reject(key=unique_id)
    outcome = human_sync(pay, arguments, key=unique_id, on_changes=lambda request: Revision({}, "It is right."))
    assert (outcome.state, outcome.proposal["revision"], effects) == ("rejected", 1, [])


def test_approval_while_the_handler_runs_wins_over_its_revision(arguments, pay, effects, reviewer, unique_id):
    def respond_late(request):
        reviewer.approve(key=unique_id, change_request={"number": 1})
        return halve_amount(request)

    reviewer.will.request_changes("Why?", key=unique_id)
    assert human_sync(pay, arguments, key=unique_id, on_changes=respond_late).arguments == arguments
    assert effects == [100]


def test_worker_responds_for_a_paused_call(arguments, pay, effects, isolated_client, reviewer, unique_id):
    pause_call(pay, arguments, unique_id, accepts_changes=True, checkpoint=CHECKPOINT)
    proposal, states = reviewer.request_changes("Pay half.", key=unique_id), []
    worker, unprepared_worker = Worker([pay], on_changes=halve_amount), Worker([pay], secret=SECRET)
    for instance in (worker, unprepared_worker):
        instance.resumes(1)(lambda state, outcome: states.append(outcome.state))
    with pytest.raises(CannotResume, match="on_changes"):
        unprepared_worker.receive(*build_webhook(proposal))
    assert (worker.drain(wait=30), effects) == ([], [])
    reviewer.approve(key=unique_id, revision=2)
    worker.drain(wait=30)
    assert (states, effects) == (["succeeded"], [50])


def test_checkpoint_handler_that_accepts_changes_gets_the_request(arguments, pay, isolated_client, reviewer, unique_id):
    pause_call(pay, arguments, unique_id, accepts_changes=True, checkpoint=CHECKPOINT)
    reviewer.request_changes("Why?", key=unique_id)
    worker, calls = Worker([pay], on_changes=halve_amount), []
    worker.resumes(1, accepts_changes=True)(
        lambda state, outcome: calls.append((state, outcome.change_request.comment))
    )
    assert [outcome.state for outcome in worker.drain(wait=30)] == ["pending"]
    assert calls == [({"ticket": 381}, "Why?")]


WORKER_SCRIPT = """
from decimal import Decimal
from sayso import Revision, Worker, gate

@gate(on_changes=lambda request: Revision({"amount": 60}))
def pay(order: str, amount: Decimal) -> None:
    print("paid", amount)

worker = Worker([pay])
while not worker.drain(wait=30):
    pass
"""


def test_another_process_revises_with_the_gates_handler(
    arguments, effects, isolated_client, reviewer, spawn_python, unique_id, timeout_seconds
):
    pause_call(sayso.Tool("pay", effects.append), arguments, unique_id, accepts_changes=True)
    reviewer.request_changes("Pay less.", key=unique_id)
    process = spawn_python("-c", WORKER_SCRIPT)
    reviewer.approve(key=unique_id)
    assert (process.communicate(timeout=timeout_seconds)[0], effects) == ("paid 60\n", [])
