"""Keys for a model's tool calls.

A tool call's id cannot be the key. Some models use "call_0" in every conversation, so one call would replay another's
result; and a run that is resumed twice gets two ids for its next call, which would then run twice. So a key derives
from the run's seed, the tool, the arguments and the count of identical calls. The allocator is saved with the run.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self
from uuid import uuid4

from sayso import runs
from sayso.adapter_support.change_requests import match_continuations
from sayso.api import JsonObject
from sayso.serialization import to_json_data

MAX_RUN_LENGTH = 200


def get_run_name(conversation: object) -> str | None:
    """Return the name of the enclosing run (`sayso.run` or the calling agent's), or else of `conversation`."""
    return runs.get_scope().run or (str(conversation)[:MAX_RUN_LENGTH] if conversation else None)


@dataclass
class KeyAllocator:
    run: str
    seed: str
    allocated_keys: set[str] = field(default_factory=set)
    turn_keys: dict[str, str] = field(default_factory=dict)
    """The keys of the latest turn's calls, so that a retry or a resumption of one gets the same proposal."""
    completions: dict[str, bool] = field(default_factory=dict)
    """By key: whether each call of this turn completed, and False for earlier calls that never did."""
    continuations: dict[str, JsonObject] = field(default_factory=dict)
    """By key: the incomplete calls that had a change request. See `change_requests`."""

    @classmethod
    def create(cls, conversation: object, prompts: Iterable[object]) -> Self:
        """Create a new run's allocator. In a named run or another agent's tool, equal `prompts` give the same seed."""
        scope = runs.get_scope()
        prompt_data = to_json_data(list(prompts), "prompts", lossy=True)
        seed = scope.allocate_key("agent", prompt_data) if scope.run or scope.enclosing_id else uuid4().hex
        return cls(get_run_name(conversation) or seed, seed)

    def get_key(self, call_id: str | None, name: str, arguments: object, *, id_is_unique: bool = False) -> str:
        """Return the call's key. If the framework makes ids unique in a turn, rewritten `arguments` keep the key."""
        content = to_json_data(arguments, "arguments", lossy=True)
        call_hash = _hash_call(call_id, name, content, id_is_unique)
        if call_hash not in self.turn_keys:
            scope = runs.Scope(self.run, step=self.seed, allocated_keys=self.allocated_keys)
            self.turn_keys[call_hash] = scope.allocate_key(name, content)
        return self.turn_keys[call_hash]

    def assign_continuations(
        self, calls: Iterable[tuple[str | None, str, object]], *, id_is_unique: bool = False
    ) -> None:
        """Give each continuation's key to one of the turn's `calls`, as (id, name, arguments), before `get_key`."""
        available = {key: value for key, value in self.continuations.items() if key not in self.turn_keys.values()}
        unassigned = {}
        for call_id, name, arguments in calls if available else ():
            call_hash = _hash_call(call_id, name, to_json_data(arguments, "arguments", lossy=True), id_is_unique)
            if call_hash not in self.turn_keys:
                unassigned[call_hash] = name, arguments
        keys = match_continuations(available, unassigned)
        self.turn_keys |= keys
        self.allocated_keys.update(keys.values())

    def set_completed(self, key: str, *, done: bool) -> None:
        """Record whether the call completed, also in the enclosing exempt tool, whose retry must get the same keys."""
        self.completions[key] = done
        incomplete_keys = runs.get_scope().incomplete_keys
        (incomplete_keys.discard if done else incomplete_keys.add)(key)

    def start_turn(self) -> None:
        """Release the keys of calls not known to have completed, so that the model's retry gets the same proposal."""
        self.allocated_keys -= {key for key in self.turn_keys.values() if not self.completions.get(key)}
        self.continuations = {key: value for key, value in self.continuations.items() if not self.completions.get(key)}
        self.turn_keys, self.completions = {}, {key: done for key, done in self.completions.items() if not done}
        runs.get_scope().incomplete_keys.update(self.completions)  # A resumed run is inside a new scope.

    def to_dict(self) -> JsonObject:
        keys = {"taken": sorted(self.allocated_keys), "turn": dict(self.turn_keys), "settled": dict(self.completions)}
        continuations = {"continuations": dict(self.continuations)} if self.continuations else {}
        return {"run": self.run, "seed": self.seed, **keys, **continuations}

    @classmethod
    def from_dict(cls, data: JsonObject) -> Self:
        keys = set(data["taken"]), dict(data["turn"]), dict(data["settled"])
        return cls(data["run"], data["seed"], *keys, dict(data.get("continuations", {})))


def _hash_call(call_id: str | None, name: str, content: object, id_is_unique: bool) -> str:
    return runs.hash_json(call_id, name, None if id_is_unique else content)
