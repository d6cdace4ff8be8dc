"""The values that a function depends on but does not propose: `self`, its closure and its `local` arguments.

They are no part of the key, so calls on two tenants' objects can have the same key. Each proposal therefore carries
short digests of them in its labels, and a call whose own digests differ is refused, in any process.
"""

import hashlib
import inspect
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import partial
from itertools import islice
from logging import Logger
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from sayso.client import BaseClient
from sayso.naming import Definition, get_definition

LABEL_PREFIX = "sayso.state."
MAX_DEPTH = 4
MAX_NODES = 500
MAX_VALUES = 96
ENTRIES_PER_LABEL = 12
"""An entry is 14 characters and a separator, and a label may have 200."""

_COMPARED_TYPES = (str, bytes, UUID, PurePath, Enum)
_SKIPPED_TYPES = (ModuleType, Logger, BaseClient, list, set, frozenset, float, bool, type(None))
_ID_PATH = re.compile(r"[._](id|pk)$")
_PASSWORD_NAME = re.compile(r"pass(word|wd|phrase)", re.IGNORECASE)  # Its digest could be reversed by guessing.

_mutated_paths: defaultdict[Definition, set[str]] = defaultdict(set)
"""The paths that each function was seen to change, such as a counter. They do not identify the call."""


class BoundState:
    """The unproposed values of `function`, including its `local` arguments."""

    def __init__(self, function: Callable[..., Any], local: Mapping[str, Any]) -> None:
        self._function, self._local = function, local
        self._mutated_paths = _mutated_paths[get_definition(getattr(function, "func", function))]

    def build_labels(self) -> dict[str, str]:
        """Return the labels that store the digest of each value."""
        entries = [f"{_hash_text(path)[:6]}{digest}" for path, digest in self._read_digests().items()]
        return {
            f"{LABEL_PREFIX}{index // ENTRIES_PER_LABEL}": " ".join(entries[index : index + ENTRIES_PER_LABEL])
            for index in range(0, len(entries), ENTRIES_PER_LABEL)
        }

    def find_difference(self, proposal: Mapping[str, Any]) -> str | None:
        """Return the path of a value that differs from the one that `proposal` was made with, or None."""
        labels = proposal.get("labels") or {}
        entries = " ".join(text for name, text in labels.items() if name.startswith(LABEL_PREFIX)).split()
        stored = {entry[:6]: entry[6:] for entry in entries}
        digests = self._read_digests() if stored else {}
        changed = (path for path, digest in digests.items() if stored.get(_hash_text(path)[:6], digest) != digest)
        return next(changed, None)

    @contextmanager
    def track_mutations(self) -> Iterator[None]:
        """Exclude the values that change inside this block from later comparisons."""
        before = self._read_digests()
        try:
            yield
        finally:
            after = self._read_digests() if before else {}
            self._mutated_paths.update(path for path, digest in before.items() if after.get(path, digest) != digest)

    def _read_digests(self) -> dict[str, str]:
        """Return a digest for each comparable value, by path. The search is breadth first and bounded."""
        roots = {**_get_bound_values(self._function), **self._local}
        queue = deque((name, value, 0) for name, value in roots.items() if not _PASSWORD_NAME.search(name))
        digests: dict[str, str] = {}
        for _ in range(MAX_NODES):
            if not queue or len(digests) == MAX_VALUES:
                break
            path, value, depth = queue.popleft()
            if issubclass(type(value), _SKIPPED_TYPES):  # isinstance() would evaluate a lazy proxy.
                continue
            if (text := _describe_value(path, value, depth)) is not None and path not in self._mutated_paths:
                digests[path] = _hash_text(f"{path}={text}")[:8]
            if depth < MAX_DEPTH:
                for name, child in _get_children(value, include_private=depth == 0):
                    if not _PASSWORD_NAME.search(name):
                        queue.append((f"{path}.{name}", child, depth + 1))
        return digests


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _describe_value(path: str, value: Any, depth: int) -> str | None:
    """Return the text that `value` is compared by, or None if it does not identify the call."""
    value_type = type(value)
    if issubclass(value_type, _COMPARED_TYPES):
        return repr(value) if issubclass(value_type, bytes) else str(value)
    if issubclass(value_type, int):
        # Deeper integers are mostly a library's counters and handles, which differ in every process.
        is_compared = depth == 0 or (depth == 1 and path.startswith("self.")) or _ID_PATH.search(path)
        return hex(value) if is_compared else None
    if depth == 0:
        return str((value if issubclass(value_type, type) else value_type).__name__)
    return None


def _get_bound_values(function: Any) -> dict[str, Any]:
    """Return what `function` holds besides its code: its instance, its closure or a partial's arguments."""
    if type(function) is MethodType:
        return {**_get_bound_values(function.__func__), "self": function.__self__}
    if issubclass(type(function), partial):
        positional = {f"args.{index}": value for index, value in enumerate(function.args)}
        return {**_get_bound_values(function.func), **positional, **function.keywords}
    if type(function) is not FunctionType:
        return {"self": getattr(function, "__self__", None) if inspect.isbuiltin(function) else function}
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not assigned yet.
            values[name] = cell.cell_contents
    return values


def _get_children(value: Any, *, include_private: bool) -> list[tuple[str, Any]]:
    """Return the named items, attributes or bound values of `value`, without evaluating any property."""
    value_type = type(value)
    if issubclass(value_type, (*_COMPARED_TYPES, int, type)):
        return []
    if issubclass(value_type, FunctionType | MethodType | partial):
        return list(_get_bound_values(value).items())
    if issubclass(value_type, tuple):
        return [(str(index), item) for index, item in enumerate(value[:MAX_VALUES])]
    if issubclass(value_type, dict):
        return [(name, item) for name, item in list(islice(dict.items(value), MAX_VALUES)) if type(name) is str]
    attributes: dict[str, Any] = {}
    with suppress(AttributeError):
        attributes |= object.__getattribute__(value, "__dict__")
    for base in value_type.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # The slot is empty.
                    attributes[name] = slot.__get__(value)
    return [(name, item) for name, item in attributes.items() if include_private or not name.startswith("_")]
