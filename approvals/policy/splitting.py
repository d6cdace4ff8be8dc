"""Split one string into the parts that a tool acts on separately: commands, recipients, URLs or paths."""

import re
from typing import NamedTuple

# The last word of the name of an argument that holds a label or a location. Any other argument could reach a shell.
NON_COMMAND_NAMES = frozenset(
    """beneficiary category comment company counterparty customer department description dir directory employee file
    filename folder invoice label memo merchant name note path payee purpose reason reference subject supplier title
    uri url vendor""".split()  # noqa: SIM905
)
COMMAND_NAMES = frozenset(["command", "cmd", "script", "shell"])
RECIPIENT_NAMES = frozenset(["to", "cc", "bcc", "recipient", "channel", "email", "phone"])

_SHELL_METACHARACTER = re.compile(r"""[;&|<>()`\r\n]|\s#|\$[A-Za-z_{\['"]""")
_SHELL_TOKEN = re.compile(
    r"""(?P<quoted>'[^']*'|"[^"\\`$]*")"""
    r"""|(?P<substitution>`|[$<>]\(|\$[A-Za-z_{\['"])"""
    r"|(?P<separator>[;&|\r\n]+)"
    r"""|(?P<unsafe>[<>()\\#'"])"""
)
_ADDRESS = re.compile(r"""(?<![^\s,;<>()":@])[^\s,;<>()":@%!]+@[^\s,;<>()":@]+""")
_RECIPIENT = re.compile(r"""(?:"[^"]*"|[^,;，；、\r\n])+""")
_LOCATION_SEPARATOR = re.compile(r"[\r\n]+|(?<![\s,;])[\s,;]+(?=/|[A-Za-z][A-Za-z0-9+.-]{0,30}://)")


class SplitResult(NamedTuple):
    parts: list[str]
    is_safe: bool = True  # False if the tool could act on something that is not in `parts`.
    has_substitution: bool = False  # The shell computes some of the command, so no rule can read it.


def get_name_suffix(path: str) -> str:
    """Return the last word of an argument's name, in the singular: `file` for `job.outputFiles.*`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path)
    return words[-1].lower().removesuffix("s") if words else ""


def split_commands(text: str) -> SplitResult:
    """Split `text` at the control operators of a POSIX shell.

    A substitution, redirection, subshell, comment, or quoting that shells read differently makes the split unsafe. The
    parts are then the fragments between those characters, so that a tightening rule still finds a nested command.
    """
    if not _SHELL_METACHARACTER.search(text):
        return SplitResult([text])
    tokens = [token for token in _SHELL_TOKEN.finditer(text) if token.lastgroup != "quoted"]
    kinds = {token.lastgroup for token in tokens}
    if is_safe := kinds <= {"separator"}:
        bounds = [0, *(index for token in tokens for index in token.span()), len(text)]
        fragments = [text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
    else:
        fragments = re.split(r"\$\(|[;&|<>()`\r\n]", text)
    return SplitResult(_strip_parts(fragments) or [text], is_safe, "substitution" in kinds)


def split_recipients(text: str) -> SplitResult:
    """Split a list such as `Mei <mei@example.com>; sam@example.com` into bare addresses."""
    parts = []
    for recipient in _strip_parts(_RECIPIENT.findall(text)):
        words = re.findall(r"[^\s<>()]+", recipient) if "@" in recipient else [recipient]
        # Only angle brackets make the other words a display name; a bare word can be a local mailbox.
        parts += [word for word in words if "@" in word or "<" not in recipient]
    return SplitResult(parts or [text], is_safe=len(_ADDRESS.findall(text)) == text.count("@"))


def split_locations(text: str) -> SplitResult:
    """Split `text` at each line break, and before each further absolute path or URL."""
    parts = _LOCATION_SEPARATOR.split(text)
    return SplitResult((_strip_parts(parts) if len(parts) > 1 else parts) or [text])


def _strip_parts(fragments: list[str]) -> list[str]:
    return [part for fragment in fragments if (part := fragment.strip())]
