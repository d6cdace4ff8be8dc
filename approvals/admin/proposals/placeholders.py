"""Placeholders that replace secrets in the edit form, and are restored to their exact values on submission."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from audit.masking.mask import Mask
from sayso import exactjson

_PLACEHOLDER = re.compile(r"\[masked-[0-9a-f]+\]")


class Placeholders:
    """A placeholder is a keyed digest of its secret, so it means the same in every request and revision."""

    def __init__(self, proposal_id: str, paths: Iterable[str], arguments: dict[str, Any]) -> None:
        self._proposal_id, self._paths, self._arguments = proposal_id, paths, arguments
        self._secrets: dict[str, object] = {}
        self.masked_arguments = self._mask_arguments(arguments, self._register_secret)
        self._literal_placeholders = set(_PLACEHOLDER.findall(exactjson.dumps(arguments)))

    def get_secret(self, value: object) -> object:
        """Return the secret for which `value` is the placeholder, or else `value`."""
        return self._secrets.get(value, value) if isinstance(value, str) else value

    def restore_secrets(self, edited: object) -> object:
        """Return `edited` with its placeholders replaced.

        Raise ValidationError for a placeholder that is unknown, or is now where its secret would be readable.
        """
        restored = self._replace_placeholders(edited)
        masked_again = self._mask_arguments(restored, self._compute_placeholder)
        for placeholder in _count_placeholders(edited) - _count_placeholders(masked_again):
            raise _build_error(placeholder)
        return restored

    def _replace_placeholders(self, value: object) -> object:
        if isinstance(value, dict):
            return {name: self._replace_placeholders(member) for name, member in value.items()}
        if isinstance(value, list):
            return [self._replace_placeholders(item) for item in value]
        if not isinstance(value, str) or value in self._secrets:
            return self.get_secret(value)
        return _PLACEHOLDER.sub(self._replace_match, value)

    def _replace_match(self, match: re.Match[str]) -> str:
        if match[0] not in self._secrets and match[0] not in self._literal_placeholders:
            raise _build_error(match[0])
        return str(self.get_secret(match[0]))

    def _mask_arguments(self, arguments: object, get_placeholder: Callable[[object], str]) -> object:
        mask = Mask(self._paths, [self._arguments, arguments], get_placeholder=get_placeholder)
        return mask.mask_for_review(arguments)

    def _compute_placeholder(self, secret: object) -> str:
        digest = salted_hmac(f"{__name__}:{self._proposal_id}", exactjson.encode(secret), algorithm="sha256")
        return f"[masked-{digest.hexdigest()[:12]}]"

    def _register_secret(self, secret: object) -> str:
        placeholder = self._compute_placeholder(secret)
        self._secrets[placeholder] = secret
        return placeholder


def _count_placeholders(value: object) -> Counter[str]:
    return Counter(_PLACEHOLDER.findall(exactjson.dumps(value)))


def _build_error(placeholder: str) -> ValidationError:
    message = _("%(placeholder)s stands for a masked value. Leave it where it was, or replace all of it.")
    return ValidationError(message, params={"placeholder": placeholder})
