"""Convert a counterparty's names and accounts between text and their stored keys.

A value whose key cannot be computed from its text is written `TEXT digest:HEX`. HEX is the key followed by a check
value, which binds the key to TEXT and to this installation's `SAYSO_DIGEST_KEY`.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from django.utils.translation import gettext as _

from approvals import digests
from approvals.counterparties.iban import check_iban
from approvals.counterparties.lines import MAX_TEXT_LENGTH, compute_account_key, compute_name_key, get_account_suffix
from approvals.formatting import format_single_line
from approvals.policy.values import normalize_name
from common.exceptions import InvalidInputError

_DIGEST_PATTERN = re.compile(r" ?digest:([0-9a-f]{32})([0-9a-f]{8})$")
_IBAN_PREFIX = "IBAN "
_ACCOUNT_PATTERN = re.compile(r"\b[A-Za-z]{2}\d\d(?: ?[A-Za-z0-9]){11,30}|\d(?:[ -]?\d){6,}")


class KeyedText(NamedTuple):
    key: str
    text: str  # A name as it is displayed, or the last four characters of an account.


def parse_name(text: str) -> KeyedText:
    """Return the name in `text`. Raise InvalidInputError if it could match no payment."""
    if name := _parse_digest(text):
        return name
    if not normalize_name(text):
        raise InvalidInputError(_("The name “%s” has no letter or digit.") % format_single_line(text))
    display_text = f"…{get_account_suffix(text)}" if check_iban(text) else format_single_line(text, MAX_TEXT_LENGTH)
    return KeyedText(compute_name_key([text]), display_text)


def format_name(name: KeyedText) -> str:
    """Return the text from which `parse_name` returns `name`."""
    with suppress(InvalidInputError):
        if parse_name(name.text) == name:
            return name.text
    return _format_digest(name.key, name.text)


def parse_account(text: str) -> KeyedText:
    """Return the account in `text`. Raise InvalidInputError, which never quotes all of it, if it is invalid."""
    if account := _parse_digest(text):
        return KeyedText(account.key, account.text.removeprefix(_IBAN_PREFIX).removeprefix("…"))
    if not normalize_name(text) or re.search(r"…|\*\*|•|digest:", text):
        raise InvalidInputError(_("An account is empty or incomplete. Give the whole account number."))
    if check_iban(text) is False:
        message = _("The IBAN ending in %s has wrong check digits. Look for a typing error.")
        raise InvalidInputError(message % get_account_suffix(text))
    return KeyedText(compute_account_key(text), get_account_suffix(text))


def format_account(account: KeyedText) -> str:
    """Return the text from which `parse_account` returns `account`. It does not contain the account number."""
    return _format_digest(account.key, f"…{account.text}")


def normalize_account(text: str) -> str:
    """Return the account in `text` as `format_account` does, with a mark if it is an IBAN with correct check digits."""
    account = parse_account(text)
    is_iban = is_verified_iban(text) if _DIGEST_PATTERN.search(text) else check_iban(text)
    return _format_digest(account.key, f"{_IBAN_PREFIX}…{account.text}") if is_iban else format_account(account)


def is_verified_iban(text: str) -> bool:
    """Return whether `text` is a result of `normalize_account` for an IBAN. The check value covers the mark."""
    return bool((account := _parse_digest(text)) and account.text.startswith(_IBAN_PREFIX))


def strip_digest(text: str) -> str:
    return _DIGEST_PATTERN.sub("", text)


def mask_accounts(text: str) -> str:
    """Return `text` with everything that may be an account number reduced to its last four characters."""
    return _ACCOUNT_PATTERN.sub(lambda match: f"…{get_account_suffix(match[0])}", text)


def _compute_check_value(key: str, text: str) -> str:
    return digests.compute_keyed_digest("dump", key, text)[:8]


def _format_digest(key: str, text: str) -> str:
    return f"{text} digest:{key}{_compute_check_value(key, text)}".lstrip()


def _parse_digest(text: str) -> KeyedText | None:
    if not (match := _DIGEST_PATTERN.search(text)):
        return None
    value = KeyedText(match[1], text[: match.start()])
    if match[2] != _compute_check_value(*value):
        message = _("The digest of “%s” was edited, or made with another SAYSO_DIGEST_KEY. Give the value in full.")
        raise InvalidInputError(message % mask_accounts(format_single_line(value.text)))
    return value
