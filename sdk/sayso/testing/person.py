"""A simulated reviewer, who decides immediately or from a script in a background thread."""

import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sayso.api import JsonObject
from sayso.client import Client
from sayso.errors import ApiError, SaysoError

T = TypeVar("T")

_POLL_INTERVAL_SECONDS = 0.05


def _matches(actual: object, expected: object) -> bool:
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        return all(name in actual and _matches(actual[name], value) for name, value in expected.items())
    return bool(actual == expected)


@dataclass(eq=False)
class Decision:
    type: str
    fields: JsonObject
    match: JsonObject

    @property
    def full_match(self) -> JsonObject:
        return {"change_request": None, **self.match}


class DecisionMethods(Generic[T]):
    """`match` selects the proposal by its fields: `key="EXP-2"`, `action="refund"`, `arguments={"order": "A-17"}`.

    A decision waits until the agent has responded to an open change request, unless `match` has `change_request`.
    """

    def _submit_decision(self, decision: Decision) -> T:
        raise NotImplementedError

    def approve(self, comment: str | None = None, **match: object) -> T:
        return self._submit_decision(Decision("approve", {"comment": comment}, match))

    def edit(self, changes: Mapping[str, Any], comment: str | None = None, **match: object) -> T:
        """Approve with `changes` merged into the arguments."""
        return self._submit_decision(Decision("edit", {"arguments": changes, "comment": comment}, match))

    def reject(self, comment: str = "No.", **match: object) -> T:
        return self._submit_decision(Decision("reject", {"comment": comment}, match))

    def request_changes(self, comment: str, **match: object) -> T:
        return self._submit_decision(Decision("request_changes", {"comment": comment}, match))

    def take_over(self, result: object, comment: str | None = None, **match: object) -> T:
        return self._submit_decision(Decision("take_over", {"result": result, "comment": comment}, match))

    def answer(self, result: object, **match: object) -> T:
        return self._submit_decision(Decision("answer", {"result": result}, match))


class Person(DecisionMethods[JsonObject]):
    """Each method waits up to `timeout` seconds for its proposal. The same methods of `will` run in the background."""

    def __init__(self, client: Client, timeout: float = 30) -> None:
        self.client = client
        self.timeout = timeout
        self.will = DecisionScript(self)

    def pending(self, **match: Any) -> Iterator[JsonObject]:
        filters = {name: match[name] for name in ("run", "action") if match.get(name)}
        page = self.client.proposals(state="pending", **filters)
        while True:
            yield from (proposal for proposal in page["results"] if _matches(proposal, match))
            if not page["next"]:
                return
            page = self.client.next_page(page)

    def wait_for(self, **match: Any) -> JsonObject:
        deadline = time.monotonic() + self.timeout
        while (proposal := next(self.pending(**match), None)) is None:
            if time.monotonic() > deadline:
                raise AssertionError(f"No pending proposal matched {match} within {self.timeout} s.")
            time.sleep(_POLL_INTERVAL_SECONDS)
        return proposal

    def decide(self, proposal: JsonObject, decision: Decision) -> JsonObject:
        fields = dict(decision.fields)
        if decision.type == "edit":
            fields["arguments"] = {**(proposal["arguments"] or {}), **fields["arguments"]}
        return self.client.decide(proposal["id"], type=decision.type, revision=proposal["revision"], **fields)

    def _submit_decision(self, decision: Decision) -> JsonObject:
        return self.decide(self.wait_for(**decision.full_match), decision)


class DecisionScript(DecisionMethods[None]):
    """Applies each decision once, to the first matching proposal. `decided` lists those in their pending state."""

    def __init__(self, person: Person) -> None:
        self.decided: list[JsonObject] = []
        self._person = person
        self._decisions: list[Decision] = []
        self._errors: dict[Decision, SaysoError] = {}
        self._finished = threading.Event()
        self._thread: threading.Thread | None = None

    def _submit_decision(self, decision: Decision) -> None:
        self._decisions.append(decision)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_script, name="sayso-script", daemon=True)
            self._thread.start()

    def _run_script(self) -> None:
        while not self._finished.wait(_POLL_INTERVAL_SECONDS):
            if not self._decisions:
                continue
            for proposal in sorted(self._person.pending(), key=lambda proposal: proposal["created_at"]):
                decision = next((item for item in self._decisions if _matches(proposal, item.full_match)), None)
                if decision is None:
                    continue
                # Appended first: the agent may wake, and the test may read this, before the response arrives.
                self.decided.append(proposal)
                try:
                    self._person.decide(proposal, decision)
                    self._decisions.remove(decision)
                except ApiError as error:  # An earlier approval step may still be undecided.
                    self.decided.pop()
                    self._errors[decision] = error

    def finish(self) -> None:
        """Stop the thread, and raise AssertionError if a decision was never applied."""
        if self._thread:
            self._finished.set()
            self._thread.join()
            self._finished.clear()
        unused, self._decisions, self._thread, self.decided = self._decisions, [], None, []
        if unused:
            reasons = (f"{item.type} {item.match}: {self._errors.get(item, 'nothing matched')}" for item in unused)
            raise AssertionError("Scripted decisions were never made. " + "; ".join(reasons))
