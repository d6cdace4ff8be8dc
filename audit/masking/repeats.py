"""Finding known secrets in a text, however they are cased, grouped, escaped or truncated. Used only by `Mask`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

MIN_LENGTH = 4  # A shorter secret is found only as it was written.
MIN_EMBEDDED_LENGTH = 8  # A shorter one is found only as a word of its own.
MAX_LINEAR_SEARCH = 32  # More secrets than this are looked up by their first characters.
MAX_EXCERPT_LENGTH = 400

_ALPHANUMERIC = re.compile(r"[^\W_]")
_SEPARATORS = re.compile(r"[\W_]+")
_SPELLED_OUT_CHARACTER = re.compile(r"‹u\+[0-9a-f]{4,6}›")
_TRUNCATION = re.compile(r"[…”]|\Z")
_WORD_CONTINUES = re.compile(r"(?<=[0-9a-z])[0-9a-z]|(?<=[0-9])[.,][0-9]|(?<=[0-9][.,])[0-9]")


class Repeat(NamedTuple):
    start: int
    end: int
    secret: str


def _convert_to_lower_case(text: str) -> str:
    """Return `text` in lower case with the same length, so that an index into one is an index into the other."""
    return _SPELLED_OUT_CHARACTER.sub(lambda match: " " * len(match[0]), text.replace("İ", "I").lower())


class _SubstringIndex:
    """Substring search for many needles, each of which maps to the secret that it spells."""

    def __init__(self, secrets_by_needle: dict[str, str]) -> None:
        self.secrets_by_needle = secrets_by_needle

    @cached_property
    def _lengths_by_prefix(self) -> dict[str, set[int]]:
        lengths = defaultdict(set)
        for needle in self.secrets_by_needle:
            if len(needle) >= MIN_LENGTH:
                lengths[needle[:MIN_LENGTH]].add(len(needle))
        return lengths

    @cached_property
    def _short_needles(self) -> list[str]:
        return [needle for needle in self.secrets_by_needle if len(needle) < MIN_LENGTH]

    def find_needles(self, text: str) -> Iterator[Repeat]:
        needles: Iterable[str] = self.secrets_by_needle
        if len(self.secrets_by_needle) > MAX_LINEAR_SEARCH:
            needles = self._short_needles
            for start in range(len(text)):
                for length in self._lengths_by_prefix.get(text[start : start + MIN_LENGTH], ()):
                    end = start + length
                    if end <= len(text) and (secret := self.secrets_by_needle.get(text[start:end])):
                        yield Repeat(start, end, secret)
        for needle in needles:
            start = text.find(needle)
            while start >= 0:
                yield Repeat(start, start + len(needle), self.secrets_by_needle[needle])
                start = text.find(needle, start + len(needle))


class RepeatFinder:
    """Compiles no pattern, because an export builds one finder for each row that has a secret."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            _convert_to_lower_case(spelling): secret
            for secret in secrets
            for spelling in {secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
            | {quote(secret, safe=""), " ".join(secret.split())}
        }
        compacted = ((_SEPARATORS.sub("", spelling), secret) for spelling, secret in spellings.items())
        self._exact = _SubstringIndex(spellings)
        self._compact = _SubstringIndex({needle: secret for needle, secret in compacted if len(needle) >= MIN_LENGTH})

    def find_repeats(self, text: str, *, is_excerpt: bool = False) -> list[Repeat]:
        """Return the repeats in `text`. With `is_excerpt`, also a secret's beginning where `text` was truncated."""
        lower_text = _convert_to_lower_case(text)
        repeats = list(self._exact.find_needles(lower_text))
        compact_repeats = list(self._compact.find_needles(_SEPARATORS.sub("", lower_text)))
        if is_excerpt:
            compact_repeats += self._find_truncated(lower_text)
        if compact_repeats:
            indexes = [match.start() for match in _ALPHANUMERIC.finditer(lower_text)]
            repeats += [Repeat(indexes[start], indexes[end - 1] + 1, secret) for start, end, secret in compact_repeats]
        return [repeat for repeat in repeats if _is_distinct(lower_text, repeat)]

    def _find_truncated(self, lower_text: str) -> Iterator[Repeat]:
        for truncation in _TRUNCATION.finditer(lower_text, 0, 10 * MAX_EXCERPT_LENGTH):
            head = _SEPARATORS.sub("", lower_text[: truncation.start()])
            for needle, secret in self._compact.secrets_by_needle.items():
                prefix = needle[: MIN_LENGTH if truncation[0] == "…" else MIN_EMBEDDED_LENGTH]
                start = head.find(prefix, max(len(head) - MAX_EXCERPT_LENGTH, 0))
                while start >= 0 and not needle.startswith(head[start:]):
                    start = head.find(prefix, start + 1)
                if start >= 0:
                    yield Repeat(start, len(head), secret)


def _is_distinct(lower_text: str, repeat: Repeat) -> bool:
    """Return False for a short match that is only a part of a longer word or number."""
    if len(repeat.secret) >= MIN_EMBEDDED_LENGTH:
        return True
    return not (_WORD_CONTINUES.match(lower_text, repeat.start) or _WORD_CONTINUES.match(lower_text, repeat.end))
