"""Decide whether two references are spellings or mistypings of one invoice number. Makes no query."""

import re
import unicodedata
from collections.abc import Iterable

from approvals.policy.values import fold_text, normalize_name

MIN_TYPO_DIGITS = 3  # Shorter numbers of one series are too often one typo apart.
MAX_SERIES_STEP = 5

_TOKEN_PATTERN = re.compile(r"\d+|[^\W\d_]+")
_LETTERS_FOR_ZERO = re.compile(r"(?<![a-z])o+(?=\d)|(?<=\d)o+(?![a-z])|(?<=inv)o+(?=\d)")
_LABELS = frozenset({"inv", "invoice", "bill", "ref", "no", "nr", "copy", "dup", "duplicate", "发票", "发票号"})
_LABEL_PATTERN = re.compile("|".join(sorted(_LABELS, key=lambda label: (-len(label), label))))
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"[0-3]?\d"
_PERIOD_PATTERN = re.compile(
    rf"{_YEAR}(0[1-9]|1[0-2])([0-3]\d)?|({_YEAR}|\d\d) {_MONTH}( {_DAY})?|({_DAY} )?{_MONTH} ({_DAY} )?({_YEAR}|\d\d)"
)


def normalize_reference(reference: str) -> str:
    """Return `reference` without case or punctuation, except that `1-23` stays distinct from `12-3`."""
    return "-".join(map(normalize_name, re.split(r"(?<=\d)[\W_]+(?=\d)", _fold_digits(reference))))


def reduce_reference(reference: str) -> str:
    """Return what stays of `reference` in every spelling, so that one index finds them: no labels, zeros or O's."""
    text = normalize_name(_fold_digits(reference))
    return re.sub("[0o]", "", _LABEL_PATTERN.sub("", text)) or text


def is_repunctuated(reference: str, other: str) -> bool:
    """Return whether the two are equal once one has lost the separators between its numbers."""
    forms = normalize_reference(reference), normalize_reference(other)
    return forms[0].replace("-", "") == forms[1] or forms[1].replace("-", "") == forms[0]


def are_different_periods(reference: str, other: str) -> bool:
    """Return whether the numbers of the two are different months or dates, as those of a recurring charge are."""
    numbers = [[token for token in _find_tokens(text) if token.isdecimal()] for text in (reference, other)]
    is_periodic = all(_PERIOD_PATTERN.fullmatch(" ".join(tokens)) for tokens in numbers)
    return is_periodic and list(map(int, numbers[0])) != list(map(int, numbers[1]))


def split_reference(reference: str) -> list[str]:
    """Return the numbers and words of `reference`, without labels such as "INV" and without leading zeros."""
    tokens = _find_tokens(reference)
    return [token.lstrip("0") or "0" for token in tokens if token not in _LABELS] or tokens


def is_affixed(reference: str, other: str) -> bool:
    """Return whether the two are equal, or one is the other with a prefix or a suffix, such as `001` and `INV-001A`."""
    if normalize_name(reference) == normalize_name(other):
        return True
    shorter, longer = sorted((split_reference(reference), split_reference(other)), key=len)
    has_number = any(token.isdecimal() for token in shorter)
    return "".join(shorter) == "".join(longer) or (has_number and f" {' '.join(shorter)} " in f" {' '.join(longer)} ")


def is_mistyped(reference: str, other: str) -> bool:
    """Return whether the two have the same words, and numbers in which two digits are swapped or some are lost."""
    (words, digits), (other_words, other_digits) = _partition_tokens(reference), _partition_tokens(other)
    if words and other_words and words != other_words:
        return False
    shorter, longer = sorted((digits, other_digits), key=len)
    if len(shorter) < MIN_TYPO_DIGITS:
        return False
    if len(shorter) < len(longer):
        is_truncated = longer.endswith(shorter) and not shorter.startswith("0")
        return is_truncated or any(longer[:index] + longer[index + 1 :] == shorter for index in range(len(longer)))
    differences = [pair for pair in zip(shorter, longer, strict=True) if pair[0] != pair[1]]
    return len(differences) == 2 and differences[0] == differences[1][::-1]


def continues_series(reference: str, others: Iterable[str]) -> bool:
    """Return whether the number in `reference` closely follows one in `others`, as 1021 follows 1020."""
    digits = _partition_tokens(reference)[1]
    numbers = filter(None, (_partition_tokens(other)[1] for other in others))
    return bool(digits) and any(0 < int(digits) - int(number) <= MAX_SERIES_STEP for number in numbers)


def _find_tokens(reference: str) -> list[str]:
    return _TOKEN_PATTERN.findall(_LETTERS_FOR_ZERO.sub(lambda match: "0" * len(match[0]), _fold_digits(reference)))


def _fold_digits(reference: str) -> str:
    """Return `fold_text(reference)` with the digits of any script as ASCII digits."""
    return re.sub(r"(?![0-9])\d", lambda match: str(unicodedata.digit(match[0])), fold_text(reference))


def _partition_tokens(reference: str) -> tuple[list[str], str]:
    """Return the words of `reference` other than labels, and all of its digits."""
    tokens = [token for token in _find_tokens(reference) if token not in _LABELS]
    return [token for token in tokens if not token.isdecimal()], "".join(filter(str.isdecimal, tokens))
