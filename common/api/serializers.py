"""Serializer base classes whose instances are shared, because DRF deep-copies the fields for every instance.

They have comments instead of docstrings, which drf-spectacular would publish as each subclass's description.
"""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, Self

from rest_framework import serializers
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request


class StrictSerializer(serializers.Serializer):
    # Rejects unknown fields and treats an optional null as absent. It is stateless, so all requests share an instance.

    @classmethod
    @cache
    def get_shared_instance(cls) -> Self:
        return cls()

    @classmethod
    def parse_data(cls, data: object) -> dict[str, Any]:
        """Return the validated fields of `data`, or raise ValidationError for the first invalid one."""
        return cls.get_shared_instance().run_validation(data)

    @classmethod
    def parse_query(cls, request: Request) -> dict[str, Any]:
        """Return the validated query parameters. An empty value counts as absent: `?state=&run=` filters nothing."""
        for name, values in request.query_params.lists():
            if len(values) > 1:
                raise ValidationError({name: f"expected one value, got {len(values)}."})
        return cls.parse_data({name: value for name, value in request.query_params.items() if value})

    @cached_property
    def fields_by_name(self) -> dict[str, serializers.Field]:
        return dict(self.get_fields())

    def to_internal_value(self, data: object) -> dict[str, Any]:
        if not isinstance(data, Mapping):
            raise ValidationError({"non_field_errors": "must be a JSON object."})
        validated_data = {}
        for name, value in data.items():
            if not (field := self.fields_by_name.get(name)):
                raise ValidationError({name: f"unknown field. The fields are: {', '.join(self.fields_by_name)}."})
            if value is not None or field.allow_null:
                try:
                    validated_data[name] = field.run_validation(value)
                except ValidationError as error:
                    raise ValidationError({name: error.detail}) from None
        for name, field in self.fields_by_name.items():
            if field.required and name not in validated_data:
                raise ValidationError({name: "this field is required."})
        return validated_data


class BlankAsNullField(serializers.CharField):
    pass  # `PreparedSerializer` outputs its empty string as null.


class PreparedSerializer(serializers.Serializer):
    # For output on hot paths, with an instance that is reused. A field's value comes from the method `get_<name>` if
    # there is one, else from its source. Only nested serializers convert it: `exactjson` encodes UUIDs and datetimes.

    def to_representation(self, instance: object) -> dict[str, object]:
        return {name: get_value(instance) for name, get_value in self.getters.items()}

    @cached_property
    def getters(self) -> dict[str, Callable[[object], object]]:
        return {name: getattr(self, f"get_{name}", _build_getter(field)) for name, field in self.fields.items()}


def _build_getter(field: serializers.Field) -> Callable[[object], object]:
    get_attribute = attrgetter(str(field.source))
    if isinstance(field, serializers.BaseSerializer):
        return lambda instance: field.to_representation(get_attribute(instance))
    return (lambda instance: get_attribute(instance) or None) if isinstance(field, BlankAsNullField) else get_attribute
