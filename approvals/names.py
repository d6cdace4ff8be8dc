"""Reduce personal names, logins and addresses to match keys. A text may name a user if their key sets intersect.

A key contains no whitespace. A key with a `kind:` prefix is derived differently from a text and from a user's names,
so that `M. Chen` matches Mei Chen while Mark Chen does not.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from approvals.policy.values import fold_text, normalize_name

MAX_KEY_LENGTH = 300
MAX_IDENTITY_KEYS = 4  # Three word orders and one login.
REQUESTER, COUNTERPARTY = "r", "c"

_TITLES = frozenset(
    {"mr", "mrs", "ms", "miss", "mx", "dr", "doctor", "prof", "professor", "sir", "dame", "madam", "mdm", "rev"}
    | {"herr", "frau", "mme", "mlle", "sra", "srta", "jr", "sr", "ii", "iii", "phd", "md", "mba", "cpa", "esq"}
)
_CJK_TITLE = re.compile(r"(女士|先生|小姐|太太|夫人|博士|教授|老[师師]|[总總]?[经經]理|[总總][监監]?|主任|さん|様)$")
_HAN_NAME = re.compile(r"[\u3400-\u9fff]{2,4}")
_ADDRESS = re.compile(r"(\w[\w.+'%=-]{0,63})@(\w[\w.-]{0,254})")
_INTERNAL_DOMAIN = re.compile(r"[^.]+|.+\.(local|internal|lan|corp)")
_SEGMENT_SEPARATOR = re.compile(r'[<>()\[\]{}";]')
_WORD_SEPARATOR = re.compile(r"[\s.,_/·・]+")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_BASE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"})
_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})


class NameKeys(NamedTuple):
    identity: tuple[str, ...]  # The keys of the one person that the text names, canonical key first.
    possible: frozenset[str]  # `identity`, and the keys of everyone else whom it may name.


class _Segment(NamedTuple):
    words: list[str]
    core_words: list[str]  # `words` without titles and, if two words remain, without initials.
    has_title: bool
    is_login: bool


def get_text_keys(text: str) -> NameKeys:
    """Return the keys of `text`, a requester or a counterparty as an agent sent it."""
    addresses, segments = _parse_text(text)
    keys = set() if addresses else {normalize_name(text)}
    for local_part, domain in addresses:
        labels = domain.split(".")
        keys.add(f"{local_part}@{domain}")
        keys.update(f"upn:{normalize_name(local_part)}@{'.'.join(labels[index:])}" for index in range(len(labels) - 1))
    for segment in segments:
        keys.update(_build_segment_keys(segment), _build_rotations(segment.words), _build_abbreviated_keys(segment))
    first_keys = _build_segment_keys(segments[0]) if segments else []
    keys.update(f"bracketed:{key}" for key in first_keys)
    # An address outranks its display name, which the sender chooses. A list identifies nobody.
    identity = ["@".join(addresses[0])] if addresses else first_keys
    is_list = len(set(addresses)) > 1 or ";" in text.strip(";")
    return NameKeys(() if is_list else tuple(_filter_keys(identity)), frozenset(_filter_keys(keys)))


@lru_cache(maxsize=4096)
def get_user_keys(username: str, *other_names: str) -> frozenset[str]:
    """Return the keys of a user with `username` and `other_names`: full name, address and aliases."""
    keys = set()
    for name in (username, *other_names):
        addresses, segments = _parse_text(name)
        keys.add(normalize_name(name))
        for local_part, domain in addresses:
            keys.update([f"{local_part}@{domain}", f"login:{normalize_name(local_part)}"])
            keys.update(f"upn:{normalize_name(login)}@{domain}" for login in (local_part, username))
        # A bracketed part is a second name or a department, so it matches only the main part of a text.
        keys.update(f"bracketed:{key}" for segment in segments for key in _build_rotations(segment.core_words))
        for variant in _build_spellings(name):
            for segment in _parse_text(variant)[1][:1]:
                keys.update(_build_rotations(segment.words), _build_short_forms(segment.core_words))
    return frozenset(_filter_keys(keys))


@lru_cache(maxsize=16)  # One request checks many users against one proposal, whose texts may be long.
def get_proposal_keys(requested_by: str, counterparty_parts: tuple[str, ...]) -> frozenset[str]:
    """Return the keys of a proposal's requester and counterparty, each as `role/key`."""
    # Adjacent parts may be a given name and a surname.
    texts = {*counterparty_parts, " ".join(counterparty_parts), *map(" ".join, pairwise(counterparty_parts))}
    keys = {f"{COUNTERPARTY}/{key}" for text in texts for key in get_text_keys(text).possible}
    return frozenset(keys | {f"{REQUESTER}/{key}" for key in get_text_keys(requested_by).possible})


def get_canonical_key(text: str) -> str:
    """Return the first identity key of `text`, or an empty string if it has none."""
    return next(iter(get_text_keys(text).identity), "")


def join_keys(keys: Collection[str]) -> str:
    """Return `keys` as one string in which a space precedes and follows each, for substring search in SQL."""
    return f" {' '.join(sorted(keys))} " if keys else ""


def _parse_text(text: str) -> tuple[list[tuple[str, str]], list[_Segment]]:
    """Return the addresses in `text` as (local part without plus-tag, domain), and its other segments in order."""
    addresses, segments = [], []
    for local_part, domain in _ADDRESS.findall(fold_text(text)):
        local_part, domain = local_part.partition("+")[0], domain.rstrip(".")
        if _INTERNAL_DOMAIN.fullmatch(domain):
            segments.append(_parse_segment(f"{domain}\\{local_part}"))
        else:
            addresses.append((local_part, domain))
    for spelling in _build_spellings(text):
        segments += map(_parse_segment, _SEGMENT_SEPARATOR.split(_ADDRESS.sub(";", spelling)))
    return addresses, [segment for segment in segments if segment.words]


def _build_spellings(text: str) -> list[str]:
    """Return `text` case-folded and, if that differs, with umlauts as digraphs."""
    return list(dict.fromkeys([text := fold_text(text), text.translate(_DIGRAPHS)]))


def _parse_segment(text: str) -> _Segment:
    _domain, backslash, name = text.rpartition("\\")
    name = _ACCENT.sub("", unicodedata.normalize("NFKD", name)).translate(_BASE_LETTERS)
    words = list(filter(None, map(normalize_name, _WORD_SEPARATOR.split(name))))
    name_words = list(filter(None, (_CJK_TITLE.sub("", word) for word in words if word not in _TITLES))) or words
    full_words = [word for word in name_words if not _is_initial(word)]
    return _Segment(words, full_words if len(full_words) > 1 else name_words, name_words != words, bool(backslash))


def _is_initial(word: str) -> bool:
    return len(word) == 1 and "a" <= word <= "z"


def _build_rotations(words: list[str]) -> list[str]:
    """Return `words` concatenated as given, with the last word first, and with the first word last."""
    return list(dict.fromkeys(map("".join, (words, words[-1:] + words[:-1], words[1:] + words[:1]))))


def _build_segment_keys(segment: _Segment) -> list[str]:
    login_keys = [f"login:{''.join(segment.words)}"] if segment.is_login else []
    return [*_build_rotations(segment.core_words), *login_keys]


def _build_abbreviated_keys(segment: _Segment) -> Iterator[str]:
    """Yield the key of a segment such as `M. Chen` or `Ms Chen`, which has one full word."""
    full_words = [word for word in segment.core_words if not _is_initial(word)]
    if len(full_words) == 1:
        if initial := next(filter(_is_initial, segment.core_words), ""):
            yield f"initial:{initial}:{full_words[0]}"
        elif segment.has_title:
            yield f"surname:{full_words[0]}"


def _build_short_forms(words: list[str]) -> Iterator[str]:
    """Yield the keys of a user's name `words`: in full, without middle names, and as `_build_abbreviated_keys` does."""
    first, last = words[0], words[-1]
    yield from _build_rotations(words)
    for word in words[1:]:
        yield from _build_rotations([first, word])
    if len(words) > 1:
        yield from (f"initial:{first[0]}:{last}", f"initial:{last[0]}:{first}", f"surname:{first}", f"surname:{last}")
    elif _HAN_NAME.fullmatch(first):
        yield f"surname:{first[: len(first) // 2]}"


def _filter_keys(keys: Iterable[str]) -> Iterator[str]:
    return (key for key in keys if 0 < len(key) <= MAX_KEY_LENGTH)
