"""A replay returns the first value or raises; it never returns a substitute."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from uuid import uuid4

import pydantic
import pytest

from sayso import SaysoError, Worker, gate, human_sync

pytestmark = pytest.mark.usefixtures("agent_client")


@dataclass
class Receipt:
    amount: Decimal
    paid_on: date


class Transfer(pydantic.BaseModel):
    receipt: Receipt
    rate: float = 0.1


RECEIPT = Receipt(Decimal("9.50"), date(2027, 1, 3))
UNRESTORABLE = {
    "bytes": b"%PDF",
    "object": object(),
    "5 MB": "x" * 5_000_000,
    "nested": {"id": "T-1", "files": [b"%PDF"]},
    "nan": float("nan"),
    "dataclass without a hint": RECEIPT,
    "date without a hint": {"paid_on": date(2027, 1, 3)},
    "integer keys": {1: "a"},
}


@pytest.mark.parametrize("value", UNRESTORABLE.values(), ids=UNRESTORABLE)
def test_unrestorable_result_raises_on_replay(unique_id, value):
    calls = []

    @gate(action="allowed", key=unique_id)
    def download():
        calls.append(None)
        return value

    assert download() is value
    with pytest.raises(SaysoError, match="was done, but its result cannot be replayed") as raised:
        download()
    outcome = human_sync(download)
    with pytest.raises(type(raised.value)):
        _ = outcome.result
    assert (outcome.state, len(calls)) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Receipt, RECEIPT),
        (Transfer, Transfer(receipt=RECEIPT)),
        (dict[int, set[date]], {1: {date(2027, 1, 3)}}),
        (tuple[float, str], (0.1, "a")),
        (str, "b'text'"),
        (None, None),
    ],
)
def test_hinted_result_is_restored(unique_id, hint, value):
    @gate(action="allowed", key=unique_id)
    def download() -> hint:
        return value

    assert [download(), download()] == [value, value]


@pytest.mark.parametrize(
    "recorded", ["b'%PDF'", {"file": "<File object at 0x7f00>"}, {"result_not_recorded": "Large."}]
)
def test_placeholder_recorded_by_release_0_1_0_raises_on_replay(agent_client, unique_id, recorded):
    proposal = agent_client.propose(key=unique_id, action="allowed", arguments={}, claimant="released")
    agent_client.receipt(proposal["id"], claimant="released", outcome="succeeded", result=recorded)

    @gate(action="allowed", key=unique_id)
    def download() -> bytes: ...

    with pytest.raises(SaysoError, match="cannot be replayed"):
        download()


def test_partly_serializable_result_keeps_other_fields(agent_client, unique_id):
    outcome = human_sync(lambda: {"id": "T-1", "file": b"%PDF"}, action="allowed", key=unique_id)
    recorded = agent_client.get(outcome.id)["result"]
    assert (recorded["id"], list(recorded["file"])) == ("T-1", ["result_not_recorded"])


def test_compensation_receives_json_form_of_unhinted_result(server, isolated_client, reviewer, unique_id):
    actions = [
        {"name": "rent", "risk": "harmless", "undone_by": "cancel_rental"},
        {"name": "cancel_rental", "risk": "harmless"},
    ]
    server.apply({"actions": actions})

    def cancel_rental(proposal: str, arguments: dict, result: str) -> str:
        return result

    rented = human_sync(lambda: uuid4(), action="rent", key=unique_id)
    isolated_client.rollback(rented.id)
    reviewer.approve(compensates=rented.id)
    assert [outcome.result for outcome in Worker([cancel_rental]).drain(wait=30)] == [str(rented.result)]
