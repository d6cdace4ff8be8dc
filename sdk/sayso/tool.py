"""The action name and code that are executed once a proposal is claimed."""

import inspect
from collections.abc import Callable, Container, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sayso.bound_state import BoundState
from sayso.errors import ConfigurationError, InvalidValue
from sayso.naming import get_default_action
from sayso.options import GateSpec, compute_options, get_parameter_defaults, merge_options, unwrap_gates
from sayso.serialization import to_json_data

if TYPE_CHECKING:
    from sayso.signatures import Signature


@dataclass(frozen=True)
class Tool:
    """An action's name and its code. `call` takes the approved arguments as one dict, and is sync or async.

    `lookup` takes a proposal's id and returns the result if the action happened, raises `NotDone` if it certainly
    did not, and returns None if it cannot tell.
    """

    name: str
    call: Callable[[dict[str, Any]], Any]
    description: str = ""
    schema: dict[str, Any] | None = None
    hints: dict[str, Any] | None = None
    lookup: Callable[[str], Any] | None = None
    signature: "Signature | None" = field(default=None, repr=False)
    function: Callable[..., Any] | None = field(default=None, repr=False)
    has_default_name: bool = field(default=False, repr=False)
    gates: tuple[GateSpec, ...] = field(default=(), repr=False)
    """The gates that were removed from `function`, so that running its approval does not propose it again."""
    local: Mapping[str, Any] = field(default_factory=dict, repr=False)
    bound_state: BoundState | None = field(default=None, repr=False)

    @classmethod
    def from_function(
        cls,
        function: Callable[..., Any],
        *,
        action: str | None = None,
        lookup: Callable[[str], Any] | None = None,
        local: Mapping[str, Any] | None = None,
    ) -> "Tool":
        """Describe a function by its type hints. `local` holds arguments that are passed to it but not proposed."""
        from sayso.signatures import get_signature

        function, gates = unwrap_gates(function)
        for gate in gates:
            if not callable(gate_action := gate.options.get("action")):
                action = merge_options({"action": action}, {"action": gate_action}).get("action")
            lookup = lookup or gate.options.get("lookup")
        name = action or get_default_action(function)
        if name is None:
            raise ConfigurationError(f"{function!r} has no default action name: pass action='…'.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(f"{name} is a generator, so it would run after its receipt: return a list.")
        local_arguments = dict(local or {})
        cache_key = function if isinstance(function, Hashable) else function.__call__
        signature = get_signature(cache_key, frozenset(local_arguments))

        def call(arguments: dict[str, Any]) -> Any:
            return signature.call(function, {**arguments, **local_arguments})

        async def call_async(arguments: dict[str, Any]) -> Any:
            return await call(arguments)

        return cls(
            name=name,
            call=call_async if inspect.iscoroutinefunction(function) else call,
            description=inspect.cleandoc(function.__doc__ or ""),
            schema=signature.schema,
            lookup=lookup,
            signature=signature,
            function=function,
            has_default_name=not action,
            gates=gates,
            local=local_arguments,
            bound_state=BoundState(function, local_arguments),
        )

    @property
    def unqualified_name(self) -> str:
        """Return `name` without the class of a method's default name. Keys derive from this."""
        function_name = getattr(self.function, "__name__", "")
        return function_name if self.has_default_name and self.name.endswith(f".{function_name}") else self.name

    def compute_gate_options(self, arguments: Mapping[str, Any], *, names: Container[str] = ()) -> dict[str, Any]:
        """Return the options in `names` (by default all), merged over `gates`, for the typed `arguments`."""
        options: dict[str, Any] = {}
        for gate in self.gates:
            parameters = inspect.signature(gate.function).parameters
            values = get_parameter_defaults(gate.function)
            if inspect.ismethod(self.function) and not inspect.ismethod(gate.function):
                values[next(iter(parameters))] = self.function.__self__
            values |= {**arguments, **self.local}
            ordered_values = {name: values[name] for name in parameters if name in values} | values
            selected = {name: option for name, option in gate.options.items() if not names or name in names}
            options = merge_options(options, compute_options(selected, ordered_values))
        return options

    def build_declaration(self) -> dict[str, Any]:
        fields = {"description": self.description, "schema": self.schema, "hints": self.hints}
        return {name: to_json_data(value, name) for name, value in fields.items() if value}

    def serialize_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return a validated copy of `arguments` as JSON data, with the function's defaults filled in."""
        if not isinstance(arguments, Mapping):
            raise InvalidValue(f"The arguments are a {type(arguments).__name__}: pass a dict of names and values.")
        data: dict[str, Any] = to_json_data(arguments, "arguments")
        if self.signature:
            data |= {name: value for name, value in self.signature.defaults.items() if name not in data}
            self.load_arguments(to_json_data(data, "arguments"))
        return data

    def load_arguments(self, data: dict[str, Any]) -> dict[str, Any]:
        return self.signature.arguments.load(data, "arguments") if self.signature else data

    def load_result(self, data: object) -> Any:
        """Return `data` as the return type hint, or unchanged if it is invalid, as a result from a user may be."""
        with suppress(InvalidValue):
            return self.signature.result.load(data, "result") if self.signature else data
        return data
