"""`human`, `gate`, `ask` and `run` against the live server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from enum import Enum

import pydantic
import pytest

import sayso.client
from sayso import (
    ApiError,
    NotDone,
    Paused,
    Refused,
    ask,
    ask_sync,
    gate,
    human,
    human_sync,
    proposal_id,
    run,
)

pytestmark = pytest.mark.usefixtures("agent_client")


@pytest.fixture(params=["sync", "async"])
def call_human(request):
    if request.param == "sync":
        return human_sync
    return lambda *arguments, **options: asyncio.run(human(*arguments, **options))


@pytest.fixture
def payments():
    return []


@pytest.fixture
def pay(payments, unique_id):
    def pay(amount: Decimal) -> Decimal:
        payments.append(amount)
        return amount

    pay.__name__ = f"pay_{unique_id}"  # Or one test's rejection would flag another's proposal as a repeat.
    return pay


def test_approved_call_runs_once_then_replays(call_human, pay, payments, reviewer, unique_id, caplog):
    reviewer.will.approve("Fine.", key=unique_id)
    first = call_human(pay, {"amount": "8500"}, key=unique_id)
    replayed = call_human(pay, {"amount": "8500"}, key=unique_id)
    assert payments == [Decimal(8500)]
    assert (first.state, first.approved, first.ran, first.comment) == ("succeeded", True, True, "Fine.")
    assert (replayed.result, type(replayed.result), replayed.ran) == (Decimal(8500), Decimal, False)
    assert first.url in caplog.text


def test_edited_arguments_are_executed(call_human, pay, payments, reviewer, unique_id):
    reviewer.will.edit({"amount": "300.10"}, key=unique_id)
    outcome = call_human(pay, {"amount": "500"}, key=unique_id)
    assert payments == [outcome.arguments["amount"]] == [Decimal("300.10")]
    assert outcome.edited
    assert "300.10" in outcome.message


def test_rejected_call_does_not_run_and_is_falsy(call_human, pay, payments, reviewer, unique_id):
    reviewer.will.reject("No receipt.", key=unique_id)
    outcome = call_human(pay, {"amount": 1}, key=unique_id)
    assert (outcome.state, outcome.approved, bool(outcome), payments) == ("rejected", False, False, [])
    assert "No receipt." in outcome.message


def test_take_over_supplies_result(call_human, pay, payments, agent_client, reviewer, unique_id):
    with ThreadPoolExecutor() as pool:
        future = pool.submit(call_human, pay, {"amount": 5}, key=unique_id)
        proposal = reviewer.wait_for(key=unique_id)
        reviewer.client.decide(proposal["id"], type="take_over", revision=1)
        with pytest.raises(Paused):
            call_human(pay, {"amount": 5}, key=unique_id, wait=False)
        reviewer.client.decide(proposal["id"], type="take_over", revision=1, result="4.50")
    outcome = future.result()
    assert (outcome.state, outcome.result, outcome.approved, payments) == ("taken_over", Decimal("4.50"), False, [])


@pytest.mark.parametrize(("action", "state"), [("denied", "rejected"), ("expiring", "expired")])
def test_denied_or_expired_call_raises_refused(pay, payments, unique_id, action, state):
    with pytest.raises(Refused) as raised:
        gate(pay, action=action, key=unique_id)(1)
    assert (raised.value.outcome.state, payments) == (state, [])


def test_allowed_call_sends_two_requests_and_declares_once(pay, unique_id, sent_requests):
    for number in range(2):
        human_sync(pay, {"amount": 1}, action="allowed", key=f"{unique_id}{number}")
    assert [request.path.rsplit("/")[-1] for request in sent_requests] == ["proposals", "receipt"] * 2
    assert "declare" not in sent_requests[2].body


def test_arguments_are_restored_to_hinted_types(call_human, agent_client, unique_id):
    class Speed(Enum):
        FAST = "fast"

    class Line(pydantic.BaseModel, strict=True):
        price: Decimal
        due: date = pydantic.Field(alias="dueOn")

    def order(lines: list[Line], speed: Speed, tags: set[str], untyped, currency: str = "CNY"):
        received.update(lines=lines, speed=speed, tags=tags, untyped=untyped, currency=currency)

    received, exact_price = {}, Decimal("12345678901234567890.10")
    arguments = {
        "lines": [Line(price=exact_price, dueOn=date(2027, 1, 3))],
        "speed": Speed.FAST,
        "tags": {"差旅", "a"},
        "untyped": [0.1, Decimal(100), 2**70],
    }
    outcome = call_human(order, arguments, action="allowed", key=unique_id)
    assert received == {**arguments, "currency": "CNY"}
    assert [type(number) for number in received["untyped"]] == [float, Decimal, int]
    stored = agent_client.get(outcome.id)["arguments"]
    assert (str(stored["lines"][0]["price"]), stored["currency"]) == (str(exact_price), "CNY")


def test_mutating_arguments_after_approval_has_no_effect(reviewer, unique_id):
    arguments = {"payees": ["Li Si"]}

    def notify(payees: list[str]) -> list[str]:
        return payees

    async def run_scenario():
        future = asyncio.create_task(human(notify, arguments, key=unique_id))
        await asyncio.to_thread(reviewer.wait_for, key=unique_id)
        reviewer.approve(key=unique_id)  # This blocks the loop, so the rewrite falls between approval and run.
        arguments["payees"][0] = "Mallory"
        return await future

    assert asyncio.run(run_scenario()).result == ["Li Si"]


def test_catch_all_retry_loop_does_not_swallow_pause(pay, payments, agent_client, unique_id):
    def call_with_retries():
        for _ in range(3):
            try:
                return gate(pay, wait=False)(7)
            except Exception:
                continue
        return None

    for _ in range(2):
        with run(unique_id), pytest.raises(Paused):
            call_with_retries()
    [proposal] = agent_client.proposals(run=unique_id)["results"]
    assert (proposal["state"], proposal["resume"], payments) == ("pending", True, [])


def test_wait_timeout_pauses_and_requests_resumption(call_human, pay, unique_id):
    with pytest.raises(Paused) as paused:
        call_human(pay, {"amount": 1}, key=unique_id, wait=0.2)
    assert paused.value.proposal["resume"]


def test_run_counts_and_replays_identical_calls(pay, payments, unique_id):
    gated = gate(pay, action="allowed")
    for _ in range(2):
        with run(unique_id):
            assert [gated(1), gated(amount=1), gated(2)] == [1, 1, 2]
    assert payments == [1, 1, 2]


def test_tool_that_raised_is_not_run_on_retry(agent_client, unique_id):
    attempts = []

    @gate(action="allowed")
    def transfer():
        attempts.append(proposal_id())
        raise TimeoutError("The bank timed out.")

    with run(unique_id):
        with pytest.raises(TimeoutError):
            transfer()
        with pytest.raises(Refused) as raised:
            transfer()
    assert (attempts, raised.value.outcome.state) == ([raised.value.outcome.id], "unknown")


def test_not_done_records_failure_that_can_be_reopened(call_human, agent_client, reviewer, unique_id):
    is_bank_open = False

    def transfer() -> str:
        if not is_bank_open:
            raise NotDone("The bank is closed.")
        return "sent"

    failed = call_human(transfer, action="allowed", key=unique_id)
    assert (failed.state, failed.result) == ("failed", {"error": "The bank is closed."})
    is_bank_open = True
    agent_client.reopen(failed.id)
    reviewer.will.approve(key=unique_id)
    assert call_human(transfer, action="allowed", key=unique_id).result == "sent"


def test_lookup_resolves_unknown_as_succeeded(call_human, unique_id):
    bank, is_reachable = {}, False

    def transfer() -> str:
        bank[proposal_id()] = "sent"
        raise TimeoutError

    def look_up_transfer(proposal):
        return bank[proposal] if is_reachable else None

    with pytest.raises(TimeoutError):
        call_human(transfer, action="allowed", key=unique_id, lookup=look_up_transfer)
    is_reachable = True
    outcome = call_human(transfer, action="allowed", key=unique_id, lookup=look_up_transfer)
    assert (outcome.state, outcome.result, len(bank)) == ("succeeded", "sent", 1)


def test_lookup_resolves_unknown_as_failed(unique_id):
    def look_up_transfer(proposal):
        raise NotDone("The bank has no such transfer.")

    @gate(action="allowed", key=unique_id, lookup=look_up_transfer)
    def transfer():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        transfer()
    with pytest.raises(Refused) as raised:
        transfer()
    assert raised.value.outcome.state == "failed"


def test_invalid_edit_fails_without_running(reviewer, unique_id):
    class Order(pydantic.BaseModel):
        count: int

        @pydantic.field_validator("count")
        def validate_even(cls, count):
            assert count % 2 == 0
            return count

    def order_shoes(order: Order):
        raise AssertionError("It must not run.")

    reviewer.will.edit({"order": {"count": 3}}, key=unique_id)
    outcome = human_sync(order_shoes, {"order": {"count": 2}}, key=unique_id)
    assert outcome.state == "failed"
    assert "arguments.order.count" in outcome.result["error"]


@pytest.mark.parametrize("result", [object(), {"ratio": float("nan")}, "x" * 6_000_000], ids=["odd", "nan", "huge"])
def test_unrecordable_result_still_succeeds(agent_client, unique_id, result):
    outcome = human_sync(lambda: result, action="allowed", key=unique_id)
    assert outcome.result is result
    assert agent_client.get(outcome.id)["state"] == "succeeded"


def test_cancelled_tool_is_recorded_as_unknown(agent_client, unique_id):
    async def run_scenario():
        started = asyncio.Event()

        async def wait_forever():
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(human(wait_forever, action="allowed", key=unique_id, run=unique_id))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(run_scenario())
    assert [proposal["state"] for proposal in agent_client.proposals(run=unique_id)["results"]] == ["unknown"]


def test_concurrent_callers_with_one_key_share_execution(pay, payments, reviewer, unique_id):
    reviewer.will.approve(key=unique_id)
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: human_sync(pay, {"amount": 9}, key=unique_id), range(8)))
    assert (payments, [outcome.result for outcome in outcomes]) == ([9], [9] * 8)


def test_key_reuse_with_other_arguments_is_rejected(pay, payments, unique_id):
    human_sync(pay, {"amount": 1}, action="allowed", key=unique_id)
    with pytest.raises(ApiError) as raised:
        human_sync(pay, {"amount": 2}, action="allowed", key=unique_id)
    assert (raised.value.code, payments) == ("key_reused", [1])


def test_local_arguments_are_not_proposed(agent_client, unique_id):
    class Shop:
        @gate(action="allowed", local=["session"], run=unique_id, key=lambda order: f"{unique_id}/{order}")
        async def refund(self, order: str, /, session: threading.Event, **details) -> list:
            return [self, order, session, details]

    shop, session = Shop(), threading.Event()
    assert asyncio.run(shop.refund("A-17", session, why="late")) == [shop, "A-17", session, {"why": "late"}]
    [proposal] = agent_client.proposals(run=unique_id)["results"]
    assert (proposal["key"], proposal["arguments"]) == (f"{unique_id}/A-17", {"order": "A-17", "why": "late"})


def test_returned_coroutine_is_awaited(call_human, unique_id):
    assert call_human(lambda: asyncio.sleep(0, "sent"), action="allowed", key=unique_id).result == "sent"


def test_gated_function_passed_to_human_is_proposed_once(pay, payments, agent_client, unique_id):
    human_sync(gate(pay, action="allowed"), {"amount": 1}, key=unique_id, run=unique_id)
    assert (payments, len(agent_client.proposals(run=unique_id)["results"])) == ([1], 1)


def test_answers_are_converted_to_requested_type(reviewer, unique_id):
    reviewer.will.answer("2027-02-01", key=f"{unique_id}/when")
    reviewer.will.answer(False, key=f"{unique_id}/sure")
    reviewer.will.reject("Ask Omar.", key=f"{unique_id}/who")
    assert asyncio.run(ask("When?", date, key=f"{unique_id}/when")) == date(2027, 2, 1)
    assert ask_sync("Sure?", {"type": "boolean"}, key=f"{unique_id}/sure") is False
    with pytest.raises(Refused, match="Ask Omar"):
        ask_sync("Who?", key=f"{unique_id}/who")


def test_attachments_are_uploaded_with_proposal(pay, reviewer, unique_id, tmp_path):
    invoice = tmp_path / "发票 1.txt"
    invoice.write_bytes(b"\x00fictional")
    with pytest.raises(Paused) as paused:
        human_sync(pay, {"amount": 1}, key=unique_id, attachments=[invoice], wait=False)
    [attached] = paused.value.proposal["attachments"]
    assert (attached["name"], reviewer.client.download(attached["id"])) == (invoice.name, b"\x00fictional")


def test_claim_is_renewed_while_tool_blocks_event_loop(unique_id, monkeypatch, timeout_seconds):
    renewals, parse_response = threading.Semaphore(0), sayso.client.Driver._parse_response

    def shorten_renewal_interval(driver, request, response):
        """Renew every 10 ms. A short `receipt_within` would do that too, but could expire on a busy machine."""
        payload = parse_response(driver, request, response)
        if request.path.endswith("/renew"):
            renewals.release()
        return {**payload, "renew_every": 0.01}

    async def wait_for_renewals() -> bool:
        return all(renewals.acquire(timeout=timeout_seconds) for _ in range(2))

    monkeypatch.setattr(sayso.client.Driver, "_parse_response", shorten_renewal_interval)
    assert asyncio.run(human(wait_for_renewals, action="allowed", key=unique_id)).result is True


def test_async_waiters_start_no_threads(agent_client, reviewer, unique_id):
    async def echo_number(number: int) -> int:
        return number

    async def run_scenario():
        threads = set(threading.enumerate())
        waiters = [
            asyncio.create_task(human(echo_number, {"number": n}, key=f"{unique_id}{n}", run=unique_id))
            for n in range(40)
        ]
        while len(pending := list(reviewer.pending(run=unique_id))) < len(waiters):
            await asyncio.sleep(0.1)
        assert set(threading.enumerate()) <= threads
        reviewer.client.decide_batch({"proposal": item["id"], "type": "approve", "revision": 1} for item in pending)
        return [outcome.result for outcome in await asyncio.gather(*waiters)]

    assert asyncio.run(run_scenario()) == list(range(40))
