"""The options that `@gate` attaches to a function, and how they combine with a caller's."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sayso.errors import ConfigurationError

_CALLBACK_OPTIONS = ("lookup", "on_changes")


class GateSpec(NamedTuple):
    """One `@gate`: the function that it wraps, its options, and the names of its `local` parameters."""

    function: Callable[..., Any]
    options: Mapping[str, Any]
    local_names: frozenset[str]


def unwrap_gates(function: Any) -> tuple[Callable[..., Any], tuple[GateSpec, ...]]:
    """Return the function under all of its gates, and those gates, outermost first."""
    gates = []
    while (gate := getattr(function, "sayso_gate", None)) is not None:
        if function.__wrapped__ is not gate.function:
            name = function.__name__
            raise ConfigurationError(f"{name} has a decorator above @gate, which would be skipped: move it below.")
        gates.append(gate)
        function = gate.function.__get__(function.__self__) if inspect.ismethod(function) else gate.function
    return function, tuple(gates)


def get_parameter_defaults(function: Callable[..., object]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: item.default for name, item in parameters.items() if item.default is not item.empty}


def merge_options(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """Combine two sets of options. The stricter value wins; where neither is stricter, `outer` does.

    Raise ConfigurationError if they name different actions or requesters, since a proposal can have only one of each.
    """
    merged = {name: value for name, value in inner.items() if value is not None}
    for name, value in outer.items():
        if value is not None:
            merged[name] = _merge_values(name, value, merged[name]) if name in merged else value
    return merged


def _merge_values(name: str, outer: Any, inner: Any) -> Any:
    match name:
        case "allowed_decisions":
            return [decision for decision in outer if decision in inner]
        case "attachments":
            return [*outer, *(attachment for attachment in inner if attachment not in outer)]
        case "labels" | "context":
            return {**inner, **outer}
        case "action" | "requested_by" if outer and inner and outer != inner:
            raise ConfigurationError(f"{name}={outer!r} conflicts with {name}={inner!r} on the @gate: pass only one.")
        case "action" | "requested_by" | "review" | "compare_state":
            return outer or inner
    return outer


def compute_options(options: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with each function, other than a callback, replaced by its result for the parameter `values`."""
    return {
        name: _call_option(option, values) if callable(option) and name not in _CALLBACK_OPTIONS else option
        for name, option in options.items()
    }


def _call_option(option: Callable[..., Any], values: dict[str, Any]) -> object:
    """Call `option` with the `values` that it names or, if its parameter names differ, with all of them in order."""
    parameters = inspect.signature(option).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return option(**values)
    if all(name in values or parameter.default is not parameter.empty for name, parameter in parameters.items()):
        return option(**{name: values[name] for name in parameters if name in values})
    return option(*values.values())
