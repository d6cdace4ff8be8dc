"""Serializer fields that accept only their own JSON type. DRF's coerce "False" to false, and 5 to "5"."""

from decimal import Decimal
from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import ValidationError
from rest_framework.validators import ProhibitSurrogateCharactersValidator


def _require_type(value: object, expected_types: tuple[type, ...], description: str) -> Any:
    if type(value) not in expected_types:
        raise ValidationError(f"must be {description}.")
    return value


class StrictCharField(serializers.CharField):
    def __init__(self, max_length: int, **kwargs: Any) -> None:
        kwargs.setdefault("allow_blank", not kwargs.get("required", True))
        super().__init__(max_length=max_length, trim_whitespace=False, **kwargs)
        # The parser has already rejected surrogates, and is much faster than this validator.
        self.validators = [v for v in self.validators if not isinstance(v, ProhibitSurrogateCharactersValidator)]

    def to_internal_value(self, data: object) -> str:
        return _require_type(data, (str,), "a string")


class ActionNameField(StrictCharField):
    """A printable string with no surrounding whitespace, so that a policy can name exactly what an agent sends."""

    def to_internal_value(self, data: object) -> str:
        name = super().to_internal_value(data)
        if not name.isprintable() or name != name.strip():
            raise ValidationError("must not contain non-printable characters, or leading or trailing whitespace.")
        return name


class StrictChoiceField(serializers.ChoiceField):
    def to_internal_value(self, data: object) -> str:
        if type(data) is not str or data not in self.choices:
            raise ValidationError(f"must be one of {', '.join(self.choices)}.")
        return data


class StrictBooleanField(serializers.BooleanField):
    def to_internal_value(self, data: object) -> bool:
        return _require_type(data, (bool,), "true or false")


class StrictIntegerField(serializers.IntegerField):
    def to_internal_value(self, data: object) -> int:
        return _require_type(data, (int,), "an integer")


class StrictNumberField(serializers.FloatField):
    def to_internal_value(self, data: object) -> Decimal:  # type: ignore[override]
        return Decimal(_require_type(data, (int, Decimal), "a number"))


class StrictUUIDField(serializers.UUIDField):
    def to_internal_value(self, data: object) -> UUID:
        return super().to_internal_value(_require_type(data, (str,), "a UUID string"))


@extend_schema_field({})
class AnyJSONField(serializers.Field):
    def to_internal_value(self, data: object) -> object:
        return data


@extend_schema_field({"type": "object", "additionalProperties": {}})
class JSONObjectField(serializers.Field):
    def to_internal_value(self, data: object) -> dict[str, object]:
        return _require_type(data, (dict,), "a JSON object")


@extend_schema_field({"oneOf": [{"type": "integer"}, {"type": "string"}]})
class CheckpointVersionField(serializers.Field):
    def to_internal_value(self, data: object) -> int | str:
        return _require_type(data, (int, str), "an integer or a string")
