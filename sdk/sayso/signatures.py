"""Type hints to JSON Schema, and JSON data to the hinted types. Imported lazily, because pydantic is slow to load."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import DecimalSchema
from typing_extensions import TypedDict

from sayso.errors import ConfigurationError, InvalidValue
from sayso.serialization import to_json_data

Parameter = inspect.Parameter


class _SchemaGenerator(GenerateJsonSchema):
    def decimal_schema(self, schema: DecimalSchema) -> dict[str, Any]:
        # One form field for the reviewer instead of two alternatives, and a pattern without look-ahead.
        number = next(option for option in super().decimal_schema(schema)["anyOf"] if option["type"] == "number")
        return {**number, "type": ["string", "number"], "pattern": r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"}


class TypeConverter:
    """Builds the JSON Schema of one type, and converts JSON data to that type."""

    def __init__(self, annotation: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    def build_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema(schema_generator=_SchemaGenerator)

    def load(self, data: object, path: str) -> Any:
        try:
            return self._adapter.validate_python(data, strict=False)
        except ValidationError as error:
            messages = (f"{'.'.join(map(str, (path, *detail['loc'])))}: {detail['msg']}" for detail in error.errors())
            raise InvalidValue("; ".join(messages) + ".") from None


class Signature:
    """A function's parameter and return types, excluding the `local` parameters, which are never sent."""

    def __init__(self, function: Callable[..., Any], local: Collection[str]) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        self.defaults: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        has_var_keyword = False
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise ConfigurationError(f"{function!r} takes *{name}: name each parameter, for the reviewer.")
            if parameter.kind is Parameter.VAR_KEYWORD:
                has_var_keyword = True
            elif name not in local:
                fields[name] = self._build_field(parameter)
        apply_config = with_config(ConfigDict(extra="allow" if has_var_keyword else "forbid"))
        arguments = apply_config(TypedDict("Arguments", fields))  # type: ignore[operator]
        try:
            self.arguments = TypeConverter(arguments)
            self.schema = self.arguments.build_schema()
        except PydanticUserError as error:
            message = f"A parameter of {function!r} has a type with no JSON form: pass an id, or list it in `local`."
            raise ConfigurationError(message) from error
        del self.schema["title"]
        self.returns_text = self._signature.return_annotation in (str, "str")
        self.result = TypeConverter(Any)
        with suppress(ConfigurationError, PydanticUserError):
            self.result = TypeConverter(self._resolve_hint(self._signature.return_annotation))

    def _build_field(self, parameter: Parameter) -> Any:
        hint, default = self._resolve_hint(parameter.annotation), parameter.default
        if isinstance(default, FieldInfo):
            return Annotated[hint, default]
        if default is Parameter.empty:
            return hint
        if default is not None:
            # The function receives a default like any other argument, so policy and reviewers must see it.
            with suppress(InvalidValue):
                self.defaults[parameter.name] = to_json_data(default, parameter.name)
        return NotRequired[hint]

    def _resolve_hint(self, annotation: object) -> Any:
        if annotation is Parameter.empty:
            return Any
        function = self._function.func if isinstance(self._function, partial) else self._function
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        try:
            return get_type_hints(holder, namespace, include_extras=True)["hint"]
        except NameError as error:
            raise ConfigurationError(f"In the hints of {function!r}, {error}: import it at module level.") from None

    def call(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        keywords = dict(arguments)
        positional = [
            keywords.pop(name, parameter.default)
            for name, parameter in self._signature.parameters.items()
            if parameter.kind is Parameter.POSITIONAL_ONLY
        ]
        return function(*positional, **keywords)


@lru_cache(maxsize=1024)
def get_signature(function: Callable[..., Any], local: frozenset[str]) -> Signature:
    return Signature(function, local)
