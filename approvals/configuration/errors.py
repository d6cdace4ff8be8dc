"""Configuration errors, each with its path and line number."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from django.utils.translation import gettext as _
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from approvals.configuration.counterparties_keys import mask_accounts
from approvals.policy.field_types import CrossFieldError
from approvals.policy.schema import SchemaModel
from common.exceptions import InvalidInputError

IssuePath = tuple[str | int, ...]
ModelT = TypeVar("ModelT", bound=SchemaModel)


@dataclass(frozen=True)
class ConfigurationIssue:
    path: IssuePath
    message: str
    line: int | None = None

    def __str__(self) -> str:
        return _("Line %(line)s: %(message)s") % vars(self) if self.line else self.message


class InvalidConfigurationError(InvalidInputError):
    def __init__(self, *issues: ConfigurationIssue) -> None:
        super().__init__("\n".join(map(str, issues)))
        self.issues = issues


def validate_model(model: type[ModelT], data: object) -> ModelT:
    """Return `data` as an instance of `model`. Raise InvalidConfigurationError with every issue."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        issues = [_convert_pydantic_error(model, details) for details in error.errors()]
        raise InvalidConfigurationError(*issues) from None


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence to append that suggests the one of `candidates` closest to `name`, or an empty string."""
    by_lowercase = {other.lower(): other for other in candidates}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.7)
    return " " + _("Did you mean “%s”?") % by_lowercase[matches[0]] if matches else ""


def _convert_pydantic_error(model: type[SchemaModel], details: ErrorDetails) -> ConfigurationIssue:
    path, error_type, context = details["loc"], details["type"], details.get("ctx", {})
    if error_type == "value_error":
        cause = context["error"]
        return ConfigurationIssue((*path, *(cause.path if isinstance(cause, CrossFieldError) else ())), str(cause))
    key = next((part for part in reversed(path) if isinstance(part, str)), "")
    if error_type in ("extra_forbidden", "invalid_key"):
        suggestion = format_suggestion(key, _get_keys_at(model, path[:-1]))
        return ConfigurationIssue(path, _("“%s” is not a known key here.") % mask_accounts(str(path[-1])) + suggestion)
    if error_type == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "")
        values = {"key": key, "value": details["input"], "choices": choices}
        return ConfigurationIssue(path, _("“%(key)s” cannot be “%(value)s”. Use one of: %(choices)s.") % values)
    if not key:
        return ConfigurationIssue(path, _("A set-up file has these sections: %s.") % ", ".join(_get_keys_at(model, ())))
    messages = {
        "missing": _("“%s” is missing."),
        "string_too_short": _("“%s” is missing."),
        "string_too_long": _("“%s” is too long."),
        "string_pattern_mismatch": _("“%s” holds an invisible character or a line break."),
        "string_type": _("“%s” needs text. Put it in quotes."),
        "bool_type": _("“%s” is true or false."),
        "int_type": _("“%s” needs a whole number, 1 or more."),
        "greater_than_equal": _("“%s” needs a whole number, 1 or more."),
        "tuple_type": _("“%s” needs a list: start each item with a dash, or put them in [brackets]."),
        "model_type": _("“%s” needs keys with values, like {name: example}."),
        "dict_type": _("“%s” needs keys with values, like {name: example}."),
    }
    message = messages[error_type] % key if error_type in messages else f"{key}: {details['msg']}"
    return ConfigurationIssue(path, message)


def _get_keys_at(model: Any, path: IssuePath) -> list[str]:
    for part in path:
        if isinstance(part, str):
            annotation = model.model_fields[part].annotation
            model = next(iter(getattr(annotation, "__args__", ())), annotation)
    return [field.alias or name for name, field in model.model_fields.items()]
