"""Compare one value with one operand of a condition."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import lru_cache
from typing import Any

from approvals.policy import locations
from approvals.policy.company_names import MAX_NAME_LENGTH, normalize_company_name
from approvals.policy.values import EvaluationError, fold_text, normalize_name, parse_number

COMPARISON_FUNCTIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
TEXT_PREDICATES: dict[str, Callable[[str, str], bool]] = {
    "starts with": str.startswith,
    "ends with": str.endswith,
    "contains": operator.contains,
}
DOMAIN_PATTERN = re.compile(r"\.?(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}")


class MatchResult(Enum):
    """PARTIAL means that some parts or forms of a value match: enough to tighten an outcome, not to loosen it."""

    NONE = 0
    PARTIAL = 1
    FULL = 2

    @classmethod
    def from_results(cls, results: Iterable[bool]) -> "MatchResult":
        distinct_results = set(results)
        return cls.PARTIAL if len(distinct_results) > 1 else cls.FULL if True in distinct_results else cls.NONE

    def negate(self) -> "MatchResult":
        return MatchResult(MatchResult.FULL.value - self.value)


def match_value(op: str, value: object, expected: object) -> MatchResult:
    """Compare a single `value` with a single `expected`. A negated `op` is treated as equality.

    Raise EvaluationError if the types differ, or if the two match only after normalizing a name.
    """
    if isinstance(expected, bool) or isinstance(value, bool):
        if type(value) is not type(expected):
            raise EvaluationError("other_type", value)
        return MatchResult.from_results([value is expected])
    if not isinstance(expected, str):
        return MatchResult.from_results([parse_number(value) == expected])
    if not isinstance(value, str | int):
        raise EvaluationError("other_type", value)
    text = str(value)
    match op:
        case "path under":
            return _match_directory(text, expected)
        case "host in":
            return _match_domain(locations.get_host(text), expected)
        case "email domain in":
            return _match_domain(_get_email_domain(text), expected)
    result = MatchResult.from_results(_compare_forms(op, text, expected))
    # "kp " must not evade a rule that denies "KP", nor "ADMIN" satisfy one that allows "admin".
    if result is MatchResult.NONE and _is_near_miss(op, text, expected):
        raise EvaluationError("near_miss", value)
    return result


def _compare_forms(op: str, text: str, expected: str) -> Iterator[bool]:
    """Yield the result for `text` as written, then for each canonical form that it has."""
    predicate = TEXT_PREDICATES.get(op, operator.eq)
    yield predicate(text, expected)
    text = re.sub(r"^(https?):/*", r"\1://", text)  # Browsers accept any number of slashes.
    is_anchored = op not in ("ends with", "contains")
    url = locations.URL_PATTERN.search(text)
    if url and locations.URL_PATTERN.search(expected):
        keep_port = locations.has_explicit_port(expected)
        canonical = locations.canonicalize_urls(text, keep_port=keep_port)
        prefix = locations.canonicalize_urls(expected, keep_port=keep_port)
        # A URL inside a query string says nothing about the host that is contacted.
        yield predicate(canonical if is_anchored else canonical.partition("?")[0], prefix)
    elif not is_anchored and DOMAIN_PATTERN.fullmatch(expected.removeprefix("@")) and (host := _find_host(text)):
        yield f"@{host}" == expected or _is_in_domain(host, expected)
    elif url and url.start() == 0 and not text.startswith("file://"):
        if op == "ends with" and not re.search("[?#=]", expected):
            yield predicate(re.split("[?#]", text)[0], expected)
    elif re.search(r"[/\\]", text):
        yield from (_compare_paths(op, text, expected, normalize) for normalize in _get_path_normalizers(expected))
        if expected.startswith("/") and locations.normalize_path(text).startswith("../"):  # It may reach the root.
            yield _compare_paths(op, f"/{text}", expected, locations.normalize_path)


def _find_host(text: str) -> str:
    """Return the host of the URL, address or bare domain in `text`, or "" if it is none of those."""
    if url := locations.URL_PATTERN.search(text):
        return locations.get_host(url[0])
    authority = text.partition("/")[0].rpartition("@")[2].removesuffix(".")
    return authority if DOMAIN_PATTERN.fullmatch(authority) or "@" in text else ""


def _get_path_normalizers(expected: str) -> list[Callable[[str], str]]:
    """Return a function for each way in which a tool may read a path: decoded or, except on Windows, literally."""
    return [locations.normalize_path, *([] if "\\" in expected else [locations.normalize_literal_path])]


def _compare_paths(op: str, path: str, expected: str, normalize: Callable[[str], str]) -> bool:
    if op not in TEXT_PREDICATES:
        return normalize(path) == normalize(expected)
    is_directory = expected.endswith(("/", "\\"))
    if op == "starts with" and is_directory:
        return locations.is_path_under(normalize(path), normalize(expected))
    if re.search(r"[/\\%]", expected):
        expected = normalize(expected).rstrip("/") + ("/" if is_directory else "")
    return TEXT_PREDICATES[op](normalize(path) + ("/" if path.endswith(("/", "\\")) else ""), expected)


def _is_in_domain(host: str, domain: str) -> bool:
    return host == domain or locations.is_subdomain(host, domain.removeprefix("."))


def _is_near_miss(op: str, text: str, expected: str) -> bool:
    """Return whether the two match once letter case, spacing and, in a name, punctuation and legal form are ignored."""
    texts = text, expected  # Look-alike letters differ by case.
    text, expected = fold_text(text), fold_text(expected)
    if any(_compare_forms(op, text, expected)):
        return True
    is_name_or_account = any(map(str.isalpha, expected)) or re.fullmatch(r"\d[\d -]{4,}", expected)
    if re.search(r"[/\\]", expected) or not is_name_or_account:
        return False
    if op not in TEXT_PREDICATES:
        is_same_text = normalize_name(expected) in map(normalize_name, [text, *text.split(",")])
        return is_same_text or (len(text) <= MAX_NAME_LENGTH and len(set(map(normalize_company_name, texts))) == 1)
    return expected[0].isalnum() and bool(_compile_name_pattern(op, normalize_name(expected)).search(text))


@lru_cache(maxsize=1024)
def _compile_name_pattern(op: str, name: str) -> re.Pattern[str]:
    """Compile a pattern for `name` as whole words, with any punctuation between its characters."""
    start = r"^[\W_]*+" if op == "starts with" else "(?<![a-z0-9])"
    end = r"[\W_]*+$" if op == "ends with" else "" if name[-1].isdigit() else "(?![a-z0-9])"
    return re.compile(start + r"[\W_]*?".join(map(re.escape, name)) + end)


def _match_directory(path: str, directory: str) -> MatchResult:
    normalized, root = locations.normalize_path(path), locations.normalize_path(directory)
    if "\0" in normalized or locations.is_absolute_path(normalized) != locations.is_absolute_path(root):
        raise EvaluationError("unresolved_path", path)
    result = MatchResult.from_results(
        locations.is_path_under(normalize(path), normalize(directory)) for normalize in _get_path_normalizers(directory)
    )
    if result is MatchResult.NONE and locations.is_path_under(fold_text(normalized), fold_text(root)):
        raise EvaluationError("near_miss", path)  # Some file systems ignore letter case.
    return result


def _match_domain(host: str, pattern: str) -> MatchResult:
    """Match `host` with a domain, or with `*.domain`. A subdomain of a plain domain is a partial match."""
    domain = locations.get_host(pattern.removeprefix("*."))
    if pattern.startswith("*."):
        return MatchResult.from_results([locations.is_subdomain(host, domain)])
    if host == domain:
        return MatchResult.FULL
    return MatchResult.PARTIAL if locations.is_subdomain(host, domain) else MatchResult.NONE


def _get_email_domain(address: str) -> str:
    local_part, _separator, domain = address.rpartition("@")
    if not local_part or "@" in local_part or re.search("[/?#]", domain):
        raise EvaluationError("not_an_address", address)
    return locations.get_host(domain)
