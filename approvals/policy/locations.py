"""Canonical forms of file paths, URLs and host names, so that a rule compares what a value refers to."""

import contextlib
import ipaddress
import posixpath
import re
import socket
from urllib.parse import unquote

from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from approvals.policy.values import EvaluationError

# Text that starts with a URL is one URL to the end of its line. Inside other text, a URL ends with its word.
URL_PATTERN = re.compile(r"""^[a-z][a-z0-9+.-]*://.+|(?<![a-z0-9+.-])[a-z][a-z0-9+.-]*://\S*[^\s'"]""", re.IGNORECASE)
_HOST_PATTERN = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_DRIVE_PATTERN = re.compile(r"[A-Za-z]:/")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def normalize_path(path: str) -> str:
    """Return `path` with percent escapes decoded, backslashes as slashes, and dot and empty segments resolved."""
    return normalize_literal_path(unquote(unquote(path.removeprefix("file://"))).replace("\\", "/"))


def normalize_literal_path(path: str) -> str:
    """Return `path` with dot and empty segments resolved, as a POSIX file system reads it."""
    # normpath keeps exactly two leading slashes, which Linux treats as one.
    return posixpath.normpath(re.sub("^/+", "/", path))


def is_absolute_path(normalized_path: str) -> bool:
    return normalized_path.startswith("/") or bool(_DRIVE_PATTERN.match(f"{normalized_path}/"))


def is_path_under(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or lies below it. Both must be normalized."""
    if directory == ".":
        return not re.match(r"[/~$%]|\.\.(/|$)|[A-Za-z]+:", path)
    prefix = f"{directory.rstrip('/')}/"
    return f"{path}/".startswith(prefix) and not f"{path}/".startswith(f"{prefix}../")


def get_host(url: str) -> str:
    """Return the canonical host of a URL or a bare host name. Raise EvaluationError if it is absent or ambiguous."""
    return _parse_url(url).host or ""


def is_host_name(text: str) -> bool:
    """Return whether `text` is a host alone, with no scheme, user, port or path."""
    with contextlib.suppress(EvaluationError):
        return not re.search(r"[/@?#\s]|:[0-9]*$", text) and bool(get_host(text))
    return False


def is_subdomain(host: str, domain: str) -> bool:
    return host.endswith(f".{domain}")


def canonicalize_urls(text: str, *, keep_port: bool) -> str:
    """Rewrite each URL in `text` without user information, and with a canonical host and path.

    The path always starts with a slash, so a canonical prefix cannot match a longer host.
    """

    def canonicalize_url(match: re.Match[str]) -> str:
        scheme, _separator, remainder = match[0].partition("://")
        if remainder.startswith("/"):  # No host, as in file:///etc/hosts.
            return f"{scheme.lower()}://{_normalize_url_path(remainder)}"
        url = _parse_url(match[0])
        port = url.port or _DEFAULT_PORTS.get(url.scheme or "")
        authority = f"{url.host}:{port}" if keep_port else url.host
        return f"{url.scheme}://{authority}{_normalize_url_path(url.path or '/')}{f'?{url.query}' if url.query else ''}"

    return URL_PATTERN.sub(canonicalize_url, text)


def has_explicit_port(text: str) -> bool:
    return bool(re.search(r"://[^/?#\s]*:[0-9]+(?![^/?#\s])", text))


def _normalize_url_path(path: str) -> str:
    return normalize_path(path).rstrip("/") + ("/" if path.endswith("/") else "") or "/"


def _parse_url(text: str) -> Url:
    # URL parsers disagree on backslashes and control characters, so the tool might contact another host.
    if "\\" in text or not text.isprintable():
        raise EvaluationError("not_a_host", text)
    try:
        url = parse_url(text.strip())
    except LocationParseError:
        raise EvaluationError("not_a_host", text) from None
    host = (url.host or "").lower().removesuffix(".")
    if host.startswith("["):
        with contextlib.suppress(ValueError):
            address = ipaddress.IPv6Address(host.strip("[]"))
            return url._replace(host=str(address.ipv4_mapped or f"[{address}]"))
    if not _HOST_PATTERN.fullmatch(host) or url.scheme in ("file", "javascript", "data"):
        raise EvaluationError("not_a_host", text)
    with contextlib.suppress(OSError):  # 2130706433 and 0x7f.1 are both 127.0.0.1.
        host = socket.inet_ntoa(socket.inet_aton(host))
    return url._replace(host=host)
