"""Pausing in one process and resuming in a worker."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest
from webhooks import SECRET, build_webhook

from sayso import CannotResume, InvalidSignature, NotDone, Paused, Worker, human, human_sync


def double(amount: Decimal, order: str = "") -> Decimal:
    return amount * 2


def propose_and_pause(key, version=1):
    arguments = {"amount": "2.5", "order": key}
    with pytest.raises(Paused) as paused:
        human_sync(double, arguments, key=key, wait=False, checkpoint={"version": version, "state": [key]})
    return paused.value.proposal


def test_each_outcome_reaches_handler_once(isolated_client, reviewer, unique_id):
    worker, resumed = Worker([double]), {}

    @worker.resumes(1)
    async def handle_resumption(state, outcome):
        resumed.setdefault(state[0], []).append((outcome.state, outcome.result))
        if outcome.done:
            await human(double, {"amount": 1}, key=f"{unique_id}/next", wait=False)

    async def run_scenario():
        serve_task = asyncio.create_task(worker.serve())
        await asyncio.to_thread(reviewer.edit, {"amount": "2"}, key=f"{unique_id}/a")
        await asyncio.to_thread(reviewer.reject, key=f"{unique_id}/b")
        await asyncio.to_thread(reviewer.wait_for, key=f"{unique_id}/next")
        while len(resumed) < 2:
            await asyncio.sleep(0.05)
        serve_task.cancel()
        await asyncio.wait([serve_task])

    propose_and_pause(f"{unique_id}/a")
    propose_and_pause(f"{unique_id}/b")
    asyncio.run(run_scenario())
    human_sync(double, {"amount": 1}, action="allowed", key=unique_id, checkpoint={"version": 1, "state": [unique_id]})
    assert worker.drain() == []
    assert resumed == {f"{unique_id}/a": [("succeeded", 4)], f"{unique_id}/b": [("rejected", None)]}


def test_unknown_checkpoint_version_raises_before_claim(isolated_client, reviewer, unique_id):
    worker = Worker([double])
    worker.resumes(1)(print)
    proposal = propose_and_pause(unique_id, version=2)
    reviewer.approve(key=unique_id)
    with pytest.raises(CannotResume, match=r"@worker\.resumes\(2\)"):
        worker.drain(wait=30)
    assert isolated_client.get(proposal["id"])["state"] == "approved"


def test_failed_compensation_leaves_original_succeeded(server, isolated_client, reviewer, unique_id):
    actions = [
        {"name": "book", "risk": "harmless", "undone_by": "cancel_booking"},
        {"name": "cancel_booking", "risk": "harmless"},
    ]
    server.apply({"actions": actions})
    worker = Worker()

    @worker.tool
    def cancel_booking(proposal: str, arguments: dict, result: str):
        raise NotDone(f"{result} for {arguments['guest']} cannot be refunded.")

    booked = human_sync(lambda guest: "Room 7", {"guest": "Li Si"}, action="book", key=unique_id)
    isolated_client.rollback(booked.id, comment="The trip is off.")
    reviewer.approve(compensates=booked.id)
    [outcome] = worker.drain(wait=30)
    assert (outcome.state, outcome.result) == ("failed", {"error": "Room 7 for Li Si cannot be refunded."})
    assert isolated_client.get(booked.id)["state"] == "succeeded"


def test_webhook_redelivery_after_handler_error_runs_tool_once(agent_client, reviewer, unique_id):
    worker, handled = Worker([double], secret=SECRET), []

    @worker.resumes(1)
    def handle_resumption(state, outcome):
        handled.append((outcome.ran, outcome.result))
        if len(handled) == 1:
            raise OSError("The ticket system is down.")

    delivery = build_webhook(propose_and_pause(unique_id))
    assert worker.receive(*delivery) is None, "the state must come from the server, not from the webhook"
    reviewer.approve(key=unique_id)
    with pytest.raises(OSError, match="ticket system"):
        worker.receive(*delivery)
    worker.receive(*delivery)
    assert handled == [(True, 5), (False, 5)]


def test_handler_without_tool_receives_unclaimed_approval(agent_client, reviewer, unique_id):
    worker = Worker(secret=SECRET)
    worker.resumes(1)(lambda state, outcome: None)
    proposal = propose_and_pause(unique_id)
    reviewer.approve(key=unique_id)
    assert worker.receive(*build_webhook(proposal)).state == agent_client.get(proposal["id"])["state"] == "approved"


def test_altered_expired_and_unsigned_webhooks_are_rejected():
    body, headers = build_webhook({"id": "1"})
    for delivery in [(body + " ", headers), build_webhook({"id": "1"}, age=timedelta(hours=1)), (body, {})]:
        with pytest.raises(InvalidSignature):
            Worker(secret=SECRET).receive(*delivery)
