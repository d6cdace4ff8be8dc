"""Runs, and the keys that derive from them."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

import msgspec

from sayso.errors import InvalidValue, SaysoError

T = TypeVar("T")

TENANT_LABEL = "sayso.tenant"
MAX_TENANT_LENGTH = 200
MAX_KEY_LENGTH = 255

_canonical_encoder = msgspec.json.Encoder(decimal_format="number", order="sorted")
_lock = threading.Lock()


def hash_json(*parts: object) -> str:
    """Return a digest of the JSON data in `parts` that is independent of key order."""
    return hashlib.sha256(_canonical_encoder.encode(parts)).hexdigest()[:32]


@dataclass
class Scope:
    """The context of a run or of a running tool. It numbers identical calls, so that each gets its own key."""

    run: str | None
    proposal_id: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    """Default options for the calls in this scope, set by a framework adapter."""
    step: str | None = None
    """The id of the enclosing tool call or graph node, if that has no proposal of its own."""
    human_approved: bool = False
    """Whether a user, and not policy alone, approved the running tool."""
    allocated_keys: set[str] = field(default_factory=set)
    incomplete_keys: set[str] = field(default_factory=set)
    """The keys of the calls in this scope that have not completed."""

    @property
    def enclosing_id(self) -> str | None:
        return self.step or self.proposal_id

    def allocate_key(self, name: str, content: object) -> str:
        # A step is unique by itself, and a worker that resumes it need not know the run's name.
        scope_id = (self.step,) if self.step else (self.run, self.proposal_id)
        prefix = f"{name[:100]}/{hash_json(*scope_id, name, content)}"
        if not self.step:
            prefix = qualify_key(prefix)
        with _lock:
            key = next(key for number in count(1) if (key := f"{prefix}/{number}") not in self.allocated_keys)
            self.allocated_keys.add(key)
            self.incomplete_keys.discard(key)
        return key

    def release_key(self, key: str) -> None:
        """Release the key of a call that did not complete, so that its retry gets the same proposal."""
        self.allocated_keys.discard(key)
        self.incomplete_keys.add(key)


_scope: ContextVar[Scope | None] = ContextVar("sayso_scope", default=None)
nested_unknown_urls: ContextVar[set[str]] = ContextVar("sayso_nested_unknown_urls")
"""Inside a tool that an adapter runs: the URLs of its nested proposals whose outcome is unknown."""
keys_lost: ContextVar[bool] = ContextVar("sayso_keys_lost", default=False)
"""True inside a tool that may have run before under lost keys. Any action may be a repeat, so it is reviewed."""
current_tenant: ContextVar[str | None] = ContextVar("sayso_tenant", default=None)
current_requester: ContextVar[str | None] = ContextVar("sayso_requester", default=None)
"""Inside a tool, the `requested_by` of its call. It also applies to the actions that the tool proposes."""


def qualify_key(key: str) -> str:
    """Return `key` with the current tenant's prefix; unchanged if there is no tenant or it already has the prefix."""
    tenant = current_tenant.get()
    if tenant is None or key.startswith(prefix := f"tenant-{hash_json(tenant)}/"):
        return key
    return prefix + (key if len(prefix + key) <= MAX_KEY_LENGTH else hash_json(key))


def enter_tenant(proposal: dict[str, Any]) -> AbstractContextManager[object]:
    """Make the tenant of `proposal` the current one, if it has one."""
    return set_variable(current_tenant, (proposal.get("labels") or {}).get(TENANT_LABEL) or current_tenant.get())


def enter_requester(requested_by: str | None) -> AbstractContextManager[object]:
    return set_variable(current_requester, requested_by or current_requester.get())


@contextmanager
def set_variable(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def enter_scope(scope: Scope) -> AbstractContextManager[object]:
    return set_variable(_scope, scope)


@contextmanager
def run(name: str, *, tenant: str | None = None) -> Iterator[None]:
    """Group the calls inside as one run. Their keys derive from it, so running the block again replays it.

    `tenant` separates every key inside, derived or explicit, from other tenants' keys. Nested runs inherit it.
    """
    if not isinstance(name, str) or not name.strip():
        raise InvalidValue(f"The run name is {name!r}: pass a string that identifies the job, such as a ticket id.")
    if tenant is not None and not (isinstance(tenant, str) and tenant.strip() and len(tenant) <= MAX_TENANT_LENGTH):
        raise InvalidValue(f"tenant is {tenant!r}: pass a non-blank string of at most {MAX_TENANT_LENGTH} characters.")
    outer, tenant = get_scope(), tenant or current_tenant.get()
    is_same_run = (outer.run, current_tenant.get()) == (name, tenant)
    scope = outer if is_same_run else Scope(name, outer.proposal_id, outer.defaults)
    with enter_scope(scope), set_variable(current_tenant, tenant):
        yield


def get_scope() -> Scope:
    return _scope.get() or Scope(None)


def get_run_scope(run_name: str | None) -> Scope:
    scope = _scope.get()
    if scope and run_name in (None, scope.run):
        return scope
    if run_name:
        return Scope(run_name, scope.proposal_id if scope else None)
    raise InvalidValue("Pass key='…' or call this inside `with sayso.run('…'):`, so that a retry cannot act twice.")


def proposal_id() -> str:
    """Return the id of the running tool's proposal, to pass downstream as the idempotency key."""
    if (current_id := get_scope().proposal_id) is None:
        raise SaysoError("proposal_id() works only inside a tool that Sayso is running.")
    return current_id
