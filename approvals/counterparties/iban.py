"""Verify an IBAN's check digits (ISO 13616)."""

import re

from approvals.policy.values import normalize_name

_IBAN_PATTERN = re.compile(r"[a-z]{2}[0-9]{2}[a-z0-9]{11,30}")


def check_iban(text: str) -> bool | None:
    """Return whether the check digits of `text` are right, or None if it does not have the form of an IBAN."""
    if not _IBAN_PATTERN.fullmatch(iban := normalize_name(text)):
        return None
    return int("".join(str(int(char, 36)) for char in iban[4:] + iban[:4])) % 97 == 1
