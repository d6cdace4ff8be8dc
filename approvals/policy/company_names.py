"""Reduce the spellings of one counterparty's name to one string, for rules and for duplicate detection.

Stored digests depend on the result, so a change here needs a migration.
"""

import re
import unicodedata
from functools import lru_cache

from cleanco.clean import get_unique_terms, remove_accents

from approvals.policy.values import fold_text, normalize_name

MAX_NAME_LENGTH = 1000

_WORD_SEPARATOR = re.compile(r"[\s,&+/()\-]+")
_LATIN_ACCENTS = re.compile(r"[\u00c0-\u024f\u1e00-\u1eff]+")
_LATIN_BY_LOOK_ALIKE = str.maketrans(
    "АВЕКМНОРСТХУІЈЅаеорсхуіјѕΑΒΕΖΗΙΚΜΝΟΡΤΥΧο", "ABEKMHOPCTXYIJSaeopcxyijsABEZHIKMNOPTYXo"
)
_CJK_LEGAL_FORM = re.compile(r"^株式会社|(股份)?(有限)?(责任|責任)?公司$|[(]?(有限合伙|普通合伙)[)]?$|株式会社$")
_COMMON_WORDS = {"ad", "ans", "at", "ba", "da", "et", "ky", "ok", "sal", "sem", "teo", "uk", "vat"}  # Not only forms.


def _split_words(text: str) -> tuple[str, ...]:
    text = _LATIN_ACCENTS.sub(lambda match: remove_accents(match[0]), fold_text(text))
    return tuple(word for word in map(normalize_name, _WORD_SEPARATOR.split(text)) if word not in ("", "and"))


_LEGAL_FORMS = {_split_words(term) for term in [*get_unique_terms(), "pty", "pvt"]} - {
    (word,) for word in _COMMON_WORDS
}
_MAX_FORM_WORDS = max(map(len, _LEGAL_FORMS))


@lru_cache(maxsize=4096)
def normalize_company_name(name: str) -> str:
    """Return `name` without case, accents, punctuation, a leading "The", a legal form or look-alike letters."""
    if "@" in name or len(name) > MAX_NAME_LENGTH:  # The end of an address is a domain, not a legal form.
        return normalize_name(name)
    text = unicodedata.normalize("NFKC", name).strip()
    if re.search("[A-Za-z]", text):
        text = text.translate(_LATIN_BY_LOOK_ALIKE)
    words = _split_words(_CJK_LEGAL_FORM.sub("", text))
    words = words[1:] if words[:1] == ("the",) else words
    while size := next((size for size in range(_MAX_FORM_WORDS, 0, -1) if _ends_with_form(words, size)), 0):
        words = words[:-size]
    return "".join(words) or normalize_name(name)


def _ends_with_form(words: tuple[str, ...], size: int) -> bool:
    return size < len(words) and words[-size:] in _LEGAL_FORMS
