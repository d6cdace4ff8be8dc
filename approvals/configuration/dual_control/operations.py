"""The registry of the writes that the admin can make, and the JSON form of a call to one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

from django.apps import apps
from django.db.models import Model
from pydantic import BaseModel, TypeAdapter

from approvals.configuration.counterparties_snapshots import CounterpartyScope
from approvals.configuration.diff import FieldDifference
from sayso import exactjson


@dataclass(frozen=True)
class Operation:
    """A keyword-only `function` that takes `actor` and authorizes it. The callbacks take its other parameters.

    Without `describe`, it writes set-up entries, and their difference determines whether it needs a second person.
    """

    name: str
    function: Callable[..., Any]
    describe: Callable[..., str] | None = None  # Returns the summary, which is logged and must hold no secret.
    get_differences: Callable[..., list[FieldDifference]] | None = None  # Returns the details for the card and log.
    get_state: Callable[..., object] | None = None  # Returns JSON data that must not change before it is applied.
    get_scope: Callable[..., CounterpartyScope] | None = None  # Returns the counterparties to compare.
    is_exempt: Callable[..., bool] | None = None  # Returns whether this call needs no second person.
    returns_secret: bool = False  # After approval the author runs it, so that only they see the result.

    def decode_call(self, call: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters that `encode_call` stored in `call`, converted to their annotated types."""
        hints = get_type_hints(self.function)
        values = {name: TypeAdapter(hints[name]).validate_python(value) for name, value in call["values"].items()}
        rows = {name: apps.get_model(label)._default_manager.get(pk=pk) for name, (label, pk) in call["rows"].items()}
        return values | rows


OPERATIONS: dict[str, Operation] = {}


def encode_call(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters` as JSON data. A model instance is stored as its primary key."""
    rows = {name: (value._meta.label, value.pk) for name, value in parameters.items() if isinstance(value, Model)}
    values = {
        name: value.model_dump(by_alias=True, exclude_unset=True) if isinstance(value, BaseModel) else value
        for name, value in parameters.items()
        if name not in rows
    }
    return exactjson.loads(exactjson.dumps({"values": values, "rows": rows}))
