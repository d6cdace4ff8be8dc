"""The actions and arguments that agents have proposed or declared, for comparison with the policy."""

from collections.abc import Iterator
from typing import Any

from approvals.models import Declaration, Proposal
from approvals.policy.schema import Action
from common.built_ins import CHANGE_ACTION
from sayso import exactjson

MAX_ACTIONS = 500
SAMPLE_SIZE = 50


def get_observed_actions() -> set[str]:
    """Return the declared and the proposed action names."""
    # One index probe per name, since DISTINCT would scan the whole history.
    names = [""]
    ordered_names = Proposal.objects.order_by("action").values_list("action", flat=True)
    while len(names) <= MAX_ACTIONS and (name := ordered_names.filter(action__gt=names[-1]).first()):
        names.append(name)
    return {*names[1:], *Declaration.objects.values_list("action", flat=True)} - {CHANGE_ACTION}


def get_recent_arguments(action: str) -> list[dict[str, Any]]:
    proposals = Proposal.objects.filter(action=action, erased_at=None).order_by("-counted_at")[:SAMPLE_SIZE]
    return [exactjson.loads(text) for text in proposals.values_list("arguments_json", flat=True)]


def get_action_schemas(action: Action) -> list[dict[str, Any]]:
    """Return the policy's schema for `action`, or else the schemas that agents have declared."""
    if action.json_schema is not None:
        return [action.json_schema]
    declarations = Declaration.objects.filter(action=action.name).values_list("in_force", flat=True)
    return [declaration["schema"] for declaration in declarations if declaration.get("schema")]


def get_known_argument_paths(action: Action) -> list[str]:
    """Return the argument paths in the schemas and the recent proposals of `action`, for pickers and suggestions."""
    paths = [path for schema in get_action_schemas(action) for path in iter_schema_paths(schema)]
    paths += [path for arguments in get_recent_arguments(action.name) for path in _iter_argument_paths(arguments)]
    return list(dict.fromkeys(paths))


def is_path_absent_from_schema(schema: object, path: str) -> bool:
    """Return whether `schema` certainly lacks `path`. One without properties, or with a reference, may have any."""
    for part in path.split("."):
        if not isinstance(schema, dict) or schema.keys() & {"$ref", "anyOf", "oneOf", "allOf", "patternProperties"}:
            return False
        if "items" in schema and (part.isdecimal() or part == "*"):
            schema = schema["items"]
        elif part == "*":
            return False
        elif "properties" not in schema:
            return schema.get("type") in ("string", "number", "integer", "boolean")
        elif part in schema["properties"]:
            schema = schema["properties"][part]
        else:
            return not schema.get("additionalProperties")
    return False


def iter_schema_paths(schema: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, subschema in schema.get("properties", {}).items():
        has_properties = isinstance(subschema, dict) and subschema.get("properties")
        yield from iter_schema_paths(subschema, f"{prefix}{key}.") if has_properties else [prefix + key]


def _iter_argument_paths(arguments: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in arguments.items():
        yield from _iter_argument_paths(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]
