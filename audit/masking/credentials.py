"""Recognising credentials by their name or their syntax. Used only by `audit.masking.mask`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_NAME_SUFFIX = re.compile(
    r"(?:pass(?:word|wd|phrase|code)s?|secrets?|credentials?|authori[sz]ation|cookies?|token|密码|密钥|口令|令牌"
    r"|(?:api|access|secret|private|signing|encryption|master|account|subscription|licen[cs]e|auth|app|client"
    r"|session|ssh|admin|service|shared|hmac)keys?|(?:api|access|refresh|auth)tokens|seedphrase)"
    r"(?:value|string|hash|b64|base64|pem|json|header|confirm|confirmation)?[0-9]*$"
)
_NAME_LAST_WORDS = {"pass", "pwd", "pw", "pin", "otp", "totp", "cvv", "cvc", "auth", "jwt", "bearer", "creds"}
_ORDINARY_TOKEN = re.compile(
    r"(?:page|next|prev|previous|continuation|pagination|cursor|sync|idempotency|request|max|min|per|stop|start|end"
    r"|eos|bos|pad|input|output|from|to|sell|buy|base|quote)token$"
)
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\x00-\x7f]+")
_MAX_NAME_LENGTH = 80
_QUERY_NAMES = {"key", "sig", "signature", "x-amz-signature", "x-goog-signature"}
_ASSET = re.compile(r"[A-Z]{2,6}|0x[0-9a-fA-F]{40}")

_SCHEME = r"(?i:bearer|basic|token|digest|apikey)[ \t]++"
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{2,80}+)(?P<name_quote>\\?["']\]?)?+"""
    r"(?:(?P<equals>=(?!=))|(?P<colon>:[ \t]*+)|[ \t]++=[ \t]++)"
)
_OPTION = re.compile(r"(?<!\S)--?(?P<name>[a-zA-Z][\w-]{1,80}+)[ \t]++(?![-=])")
_VALUE_PREFIX = re.compile(rf"""(?P<quote>\\?["'])?(?:{_SCHEME})?""")
_UNQUOTED_VALUE = re.compile(r"""(?![$\[])(?:[^\s;|&<>(){}`'"\\,$]|\$(?![({])|,(?![\s"']|[\w-]++=|$))++""")
_QUOTED_VALUES = {
    quote: re.compile(rf"(?![$\s;|&])(?:(?!{re.escape(quote)}|\$\()(?:\\.|[^\n`]))++(?={re.escape(quote)})")
    for quote in ("'", '"', "\\'", '\\"')
}
_LINE_END = re.compile(r"[ \t]*+(?:\r?\n|$)")
_LITERALS = {"true", "false", "null", "none", "yes", "no"}

_URL_PASSWORD = re.compile(r"""://[^\s/?#@:\\"']{0,200}+:(?P<value>[^\s/?#\\"'`]{1,500})@""")
_URL_TOKEN = re.compile(r"://(?P<value>[A-Za-z0-9_-]{20,500}+):?@")
_WEBHOOK_PATH = re.compile(
    r"://(?:hooks\.slack\.com/services/\w++/\w++|discord(?:app)?\.com/api/webhooks/\d++)/(?P<value>[\w-]++)"
)
_BEARER = re.compile(r"(?i:bearer)[ \t]++(?P<value>[\w.~+/=-]++)")
_PROGRAM_PASSWORD = re.compile(
    r"""(?:curl\b[^\n;|&]{0,500}?[ \t](?:-u[ \t]*|--user[ \t=])["']?[^\s:]++:"""
    r"""|(?:mysql|mariadb)[^\n;|&]{0,500}?[ \t]-p["']?|sshpass[ \t]++-p[ \t]*+["']?)"""
    r"""(?P<value>[^\s;|&<>(){}`'"$][^\s;|&<>(){}`'"]*+)"""
)
_KEY_FORMAT = re.compile(
    r"(?<![A-Za-z0-9_-])(?:sk-(?=[\w-]{0,200}[A-Z0-9])[\w-]{20,}+|(?:[sr]k_(?:live|test)|whsec)_[\w+/=]{10,}+"
    r"|(?:gh[pousr]|github_pat)_\w{20,}+|(?:hf|npm)_[A-Za-z0-9]{30,}+|(?:glpat|xox[abeprs])-[\w-]{10,}+"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{30,}+|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}+)",
    re.ASCII,
)
_PEM_HEADER = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*+")
_PEM_BODY = re.compile(r"(?:[A-Za-z0-9+/=:,\s]|\\[rn]|-(?!----))++(?=-----END)")
# Two capitals, or padding, distinguish a line of base64 from a command such as /sbin/reboot.
_BASE64_LINE = r"(?:(?=(?:[a-z0-9+/]*+[A-Z]){2})[A-Za-z0-9+/]++=*+|[A-Za-z0-9+/]++=++)(?![^\s\\-])"
_BASE64_LINES = re.compile(rf"{_BASE64_LINE}(?:(?:\r?\n *+|(?:\\r)?\\n){_BASE64_LINE})*+")

# No whitespace, quote, shell operator, substitution or invisible character, and no "@host".
_INERT_WORD = re.compile(r"(?:[A-Za-z0-9_.~+/=%^*!?#:-]|[\u00c0-\u024f\u4e00-\u9fff]|@(?![\w-]++[.:/]))++")
_FILE_OR_HOST = re.compile(r"\.(?:[a-z]{2,12}|[a-z][a-z0-9]{1,3})$|^[.~-]")
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[A-Za-z0-9+/=_-]{20,}")
_VARIABLE_REFERENCE = re.compile(
    r"""(?:\$\{?(?:env:)?|%(?=\w++%)|(?:environ|getenv|\benv)(?:\.get)?[.(\["']++)(\w++)"""
)

# Every name and pattern above contains one of these, in lower case.
_MARKERS = (
    *("pass", "pw", "secret", "cred", "auth", "cookie", "token", "key", "seed", "pin", "otp", "cv", "jwt", "bearer"),
    *("://", "sig", "curl", "mysql", "mariadb", "sk-", "k_", "whsec", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_"),
    *("hf_", "npm_", "glpat", "xox", "akia", "asia", "aiza", "eyj", "密", "令"),
)


class Credential(NamedTuple):
    """The span of a credential in a text."""

    start: int
    end: int
    inert_end: int  # Hiding up to this index hides nothing that could run. Equals `start` if there is no such part.


def may_contain_credential(text: str) -> bool:
    """Return False only if `text`, which may be JSON, has no credential and no credential's name."""
    return any(map(text.lower().__contains__, _MARKERS))


def is_credential_name(name: str) -> bool:
    """Return whether `name` ends in a word for a credential, in any letter case and with any separators."""
    return len(name) <= _MAX_NAME_LENGTH and _match_name(name)


@lru_cache(maxsize=4096)
def _match_name(name: str) -> bool:
    words = [word.lower() for word in _NAME_WORD.findall(name) if not word.isdecimal()]
    if not words or (len(words) > 1 and words[0] in ("is", "has", "use", "no", "skip", "require")):
        return False
    joined = "".join(words)
    if joined.endswith("token") and _ORDINARY_TOKEN.fullmatch("".join(words[-2:])):
        return False
    return words[-1] in _NAME_LAST_WORDS or bool(_NAME_SUFFIX.search(joined))


def is_homonym(name: str, value: str) -> bool:
    """Return whether `value` shows that `name` has its other meaning: a currency token, or a working directory."""
    if name.lower() == "token":
        return bool(_ASSET.fullmatch(value))
    return name.lower() == "pwd" and value.startswith("/")


def is_opaque(value: str) -> bool:
    """Return whether `value` looks like a generated credential, and unlike a word, a file name or a host name."""
    if not _INERT_WORD.fullmatch(value) or _FILE_OR_HOST.search(value):
        return False
    if "/" in value:
        return bool(_BASE64.fullmatch(value))
    return len(value) >= 16 or (len(value) >= 6 and any(map(str.isdigit, value)))


def find_variable_references(text: str) -> set[str]:
    """Return the names of the environment variables that `text` expands."""
    return set(_VARIABLE_REFERENCE.findall(text))


def find_credentials(text: str) -> list[Credential]:
    """Return the credentials in `text`, in no particular order. Their spans may overlap."""
    if not may_contain_credential(text):
        return []
    credentials = [*_find_named_values(text), *_find_private_keys(text)]
    credentials += [Credential(*match.span(), match.end()) for match in _KEY_FORMAT.finditer(text)]
    for pattern in (_URL_PASSWORD, _URL_TOKEN, _WEBHOOK_PATH, _PROGRAM_PASSWORD):
        matches = (match for match in pattern.finditer(text) if not match["value"].startswith("$"))
        credentials += [_build_credential(text, *match.span("value"), is_ambiguous=False) for match in matches]
    bearers = (match for match in _BEARER.finditer(text) if is_opaque(match["value"]))
    return credentials + [_build_credential(text, *match.span("value"), is_ambiguous=True) for match in bearers]


def _find_named_values(text: str) -> Iterator[Credential]:
    """Yield the values of `name=value`, `name: value` and `--name value` where `name` is a credential's."""
    variables = find_variable_references(text)
    scanned_until = 0  # No value is scanned twice, so the time stays linear.
    for match in sorted((*_ASSIGNMENT.finditer(text), *_OPTION.finditer(text)), key=re.Match.start):
        if match.end() < scanned_until:
            continue
        name, preceding = match["name"], text[max(match.start() - 1, 0) : match.start()]
        is_query_key = preceding in ("?", "&") and name.lower() in _QUERY_NAMES
        if not (is_query_key or is_credential_name(name)) or not (prefix := _VALUE_PREFIX.match(text, match.end())):
            continue
        quoted = _QUOTED_VALUES[prefix["quote"]].match(text, prefix.end()) if prefix["quote"] else None
        value = quoted or _UNQUOTED_VALUE.match(text, prefix.end())
        if not value:
            continue
        scanned_until, is_function_call = value.end(), text.startswith("(", value.end())
        if is_function_call or value[0].lower() in _LITERALS or is_homonym(name, value[0]):
            continue
        if match.re is _OPTION:
            is_credential, is_ambiguous = True, True
        elif match["colon"] == ":" and not (quoted or match["name_quote"]):  # Also an image's tag, a port or an ARN.
            is_credential, is_ambiguous = preceding not in (":", "/") and is_opaque(value[0]), True
        else:
            is_yaml_line = match["colon"] and _starts_line(text, match.start()) and _LINE_END.match(text, value.end())
            is_bound = not is_query_key and bool(match["equals"] or quoted or is_yaml_line)
            is_credential = is_bound or is_opaque(value[0]) or name.lower() == "authorization"
            has_scheme = prefix[0].endswith((" ", "\t"))
            is_ambiguous = not is_bound or has_scheme or name in variables or preceding == "/"
        if is_credential:
            yield _build_credential(text, *value.span(), is_ambiguous=is_ambiguous)


def _starts_line(text: str, index: int) -> bool:
    return not text[max(index - _MAX_NAME_LENGTH, 0) : index].rpartition("\n")[2].strip()


def _find_private_keys(text: str) -> Iterator[Credential]:
    for header in _PEM_HEADER.finditer(text):
        start = header.end()
        lines = _BASE64_LINES.match(text, start)
        if body := _PEM_BODY.match(text, start) or lines:
            yield Credential(start, start + len(body[0].rstrip()), lines.end() if lines else start)


def _build_credential(text: str, start: int, end: int, *, is_ambiguous: bool) -> Credential:
    """Return the credential at `start:end`. With `is_ambiguous`, a shell could also read it as a word of its own."""
    word = match[0] if (match := _INERT_WORD.match(text, start, end)) else ""
    preceding_words = text[max(start - _MAX_NAME_LENGTH, 0) : start]
    # After `NAME=value` or a redirection, a shell takes the next word as the program.
    may_be_program = is_ambiguous and bool(re.search(r"[=<>][^\s\"']*+[ \t]++[\"']?$", preceding_words))
    if may_be_program or ((is_ambiguous or "/" in word) and not is_opaque(word)):
        word = ""
    return Credential(start, end, start + len(word))
