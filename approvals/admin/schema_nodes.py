"""The part of a JSON Schema that applies to one value, reduced to what a label and a form field need."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from approvals.policy.values import MISSING

ValuePath = tuple[str, ...]
MAX_REFERENCE_DEPTH = 8  # References may be cyclic.


def get_json_type(value: object) -> str:
    types = [(bool, "boolean"), (int | Decimal, "number"), (str, "string"), (list | tuple, "array"), (dict, "object")]
    return next((name for cls, name in types if isinstance(value, cls)), "")


def humanize_key(key: str) -> str:
    """Return a label for `key`: “Payment method ID” for both `payment_method_id` and `paymentMethodId`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).replace("_", " ").split()
    words = [w.upper() if w.lower() in ("id", "url", "sha", "iban") else w if w.isupper() else w.lower() for w in words]
    text = " ".join(words)
    return text[:1].upper() + text[1:] if text else f"“{key}”"


@dataclass(frozen=True)
class SchemaNode:
    schema: object = None
    root: object = None

    @classmethod
    def from_schema(cls, schema: dict[str, Any] | None) -> "SchemaNode":
        return cls(schema, schema)

    @cached_property
    def subschemas(self) -> list[dict[str, Any]]:
        """The schema itself, then the schemas reached through `$ref`, `allOf`, `anyOf` and `oneOf`."""
        visited: dict[int, dict[str, Any]] = {}
        level = [self.schema]
        for _depth in range(MAX_REFERENCE_DEPTH):
            unvisited = {id(part): part for part in level if isinstance(part, dict) and id(part) not in visited}
            visited |= unvisited
            level = [child for part in unvisited.values() for child in self._get_subschemas(part)]
        return list(visited.values())

    def _get_subschemas(self, part: dict[str, Any]) -> list[object]:
        children = [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in part.get(keyword, ())]
        if (reference := part.get("$ref", "")).startswith("#"):
            target = self.root
            for name in unquote(reference).split("/")[1:]:
                target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            children.append(target)
        return children

    def get_keyword(self, name: str) -> str:
        return next((part[name] for part in self.subschemas if isinstance(part.get(name), str)), "")

    @cached_property
    def types(self) -> set[str]:
        types: set[str] = set()
        for part in self.subschemas:
            declared = part.get("type", "object" if "properties" in part else [])
            types.update([declared] if isinstance(declared, str) else declared)
        return types

    @cached_property
    def choices(self) -> list[tuple[object, str]]:
        """The (value, title) pairs that the schema enumerates; empty if it also allows other values."""
        choices: list[tuple[object, str]] = []
        for part in self.subschemas:
            if "const" in part:
                choices.append((part["const"], part.get("title", "") if part is not self.schema else ""))
            elif "enum" in part:
                choices += [(value, "") for value in part["enum"]]
            elif part is not self.schema and part.get("type", "null") != "null":
                return []
        return choices

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for part in self.subschemas for key in part.get("properties", {})))

    def is_required(self, key: str) -> bool:
        object_schemas = [part for part in self.subschemas if "properties" in part or "required" in part]
        return bool(object_schemas) and all(key in part.get("required", ()) for part in object_schemas)

    def get_child(self, key: str) -> "SchemaNode":
        schemas = [part["properties"][key] for part in self.subschemas if key in part.get("properties", {})]
        return self._combine_schemas(schemas or [part.get("additionalProperties") for part in self.subschemas])

    @cached_property
    def item(self) -> "SchemaNode":
        return self._combine_schemas([part.get("items") for part in self.subschemas])

    def _combine_schemas(self, schemas: list[object]) -> "SchemaNode":
        dict_schemas = [schema for schema in schemas if isinstance(schema, dict)]
        return SchemaNode(dict_schemas[0] if len(dict_schemas) == 1 else {"anyOf": dict_schemas}, self.root)

    def get_label(self, key: str) -> str:
        # A referenced schema's title names its type, such as Address, and not this field.
        title = self.schema.get("title") if isinstance(self.schema, dict) else None
        return title if isinstance(title, str) and title.strip() else humanize_key(key)

    def get_display_type(self, value: object = MISSING) -> str:
        """Return the JSON type of `value`, or else the schema's; "" if the schema allows several."""
        if value_type := get_json_type(value):
            return value_type
        types = {"number" if name == "integer" else name for name in self.types} - {"null"}
        if types == {"number", "string"}:  # How a decimal is usually declared.
            return "number"
        return types.pop() if len(types) == 1 else ""
