"""Default action names. Policy classifies a name, so two different functions must not get the same one."""

import gc
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from sayso.errors import ConfigurationError


class Definition(NamedTuple):
    """Where a function is defined. Closures and bound methods of one `def` have the same definition."""

    filename: str
    line_number: int
    qualified_name: str

    def __str__(self) -> str:
        return f"{self.qualified_name} ({self.filename}:{self.line_number})"


def get_definition(function: Callable[..., Any]) -> Definition:
    """Return the definition of `function`, ignoring its decorators."""
    function = inspect.unwrap(function)
    qualified_name = getattr(function, "__qualname__", type(function).__qualname__)
    if code := getattr(function, "__code__", None):
        return Definition(code.co_filename, code.co_firstlineno, qualified_name)
    return Definition(str(getattr(function, "__module__", "")), 0, qualified_name)


def get_default_action(function: Callable[..., Any]) -> str | None:
    """Return `Class.method` for a method, the name of any other function, or None if it has no name."""
    name: str = getattr(function, "__name__", "<nameless>")
    if name.startswith("<"):
        return None
    *owners, defined_name = getattr(function, "__qualname__", name).rpartition("<locals>.")[2].split(".")
    if owners and defined_name == name:
        return ".".join([*owners, name])
    if inspect.ismethod(function):
        owner = function.__self__
        return f"{(owner if isinstance(owner, type) else type(owner)).__name__}.{name}"
    return name


class FunctionRegistry:
    """The live functions that use each default action name."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._functions: dict[str, WeakValueDictionary[tuple[Definition, int], Any]] = {}

    def add(self, action: str, function: Callable[..., Any]) -> None:
        """Record that `function` uses the name `action`, until it is garbage collected."""
        function = getattr(function, "__func__", function)
        with self._lock, suppress(TypeError):  # Not every callable supports weak references.
            functions = self._functions.setdefault(action, WeakValueDictionary())
            functions[get_definition(function), id(function)] = function

    def get_definitions(self, action: str) -> set[Definition]:
        """Return the definitions of the functions that use the name `action`."""
        with self._lock:
            return {definition for definition, _ in self._functions.get(action, ())}


gated_functions = FunctionRegistry()
"""Filled when `@gate` is applied, so that a conflict is detected whichever function is called first."""


def find_conflict(action: str, function: Callable[..., Any], proposed_functions: FunctionRegistry) -> Definition | None:
    """Return the definition of a live function, other than `function`, whose default action name is `action`."""

    def find_other() -> Definition | None:
        definitions = gated_functions.get_definitions(action) | proposed_functions.get_definitions(action)
        return min(definitions - {get_definition(function)}, default=None)

    if find_other() is None:
        return None
    # A function that was redefined, or that only the signature cache still refers to, is no conflict.
    from sayso.signatures import get_signature

    get_signature.cache_clear()
    gc.collect()
    return find_other()


def reserve_action(action: str, function: Callable[..., Any], proposed_functions: FunctionRegistry) -> None:
    """Add `function` to `proposed_functions`, or raise ConfigurationError if another function has the name `action`."""
    if other := find_conflict(action, function, proposed_functions):
        raise ConfigurationError(
            f"{get_definition(function)} and {other} would share the action {action!r} and its policy: "
            "give each its own name with action='…'."
        )
    proposed_functions.add(action, function)
