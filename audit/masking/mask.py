"""Deciding which values of a proposal are secret, and masking them wherever they appear.

A secret is a value at a `sensitive` path, a value under a credential's name, or a credential inside a text.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from audit.masking import credentials
from audit.masking.repeats import MIN_EMBEDDED_LENGTH, MIN_LENGTH, Repeat, RepeatFinder
from audit.payloads import parse_embedded_json
from sayso import exactjson

PLACEHOLDER = "[masked]"
ENVELOPE_KEYS = {"role", "function", "arguments", "args"}  # The `name` or `id` of a message or a call is not a field.

_ANY_PLACEHOLDER = re.compile(r"\[masked(?:-[0-9a-f]+)?\]")
# Inside an object such as `credentials`, these say which credential it is and how it is used.
_DESCRIPTOR_NAMES = {"type", "kind", "scheme", "name", "id", "user", "username", "host", "port", "url", "command"}
_PROSE_NAME = re.compile(
    r"(?:memo|notes?|comments?|remarks?|description|reason|purpose|subject|title|message|summary)$", re.I
)
_PLAIN_NAME = re.compile(r"[A-Za-z_-]*")  # Any other member name may be a value, and so a secret.

PathParts = tuple[str, ...]


class Role(Enum):
    """What the position of a value implies about it."""

    ORDINARY = auto()
    PROSE = auto()  # Text for users, which is not executed.
    RESULT = auto()  # Anything inside `result`, where a compensation repeats its original's.
    OPTION_VALUE = auto()  # The list item after one such as `--password`.
    CREDENTIAL = auto()
    SENSITIVE = auto()


class Leaf(NamedTuple):
    value: object
    name: str
    role: Role

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else exactjson.dumps(self.value)

    @property
    def is_secret(self) -> bool:
        if self.role in (Role.ORDINARY, Role.PROSE, Role.RESULT) or self.value is None or not self.text.strip():
            return False
        if self.role is Role.SENSITIVE:
            return True
        return not (isinstance(self.value, bool) or credentials.is_homonym(self.name, self.text))


def select_paths(marked: Mapping[str, Sequence[str]], action: str, *, is_compensation: bool) -> set[str]:
    """Return the `sensitive` paths for a proposal of `action`. `marked` has each action's paths, by name."""
    paths = set(marked.get(action, ()))
    if is_compensation:  # It carries the arguments and the result of another action.
        paths |= {f"{part}.{path}" for group in marked.values() for path in group for part in ("arguments", "result")}
    return paths


def may_contain_secret(paths: Collection[object], text: str) -> bool:
    """Return False only if a `Mask` would change nothing in `text`, which may be JSON. Much faster than masking."""
    return bool(paths) or credentials.may_contain_credential(text)


class Mask:
    """The secrets of one proposal.

    `calls` are the arguments of its revisions, to which `paths` apply. `documents` are its other values, such as the
    context, the question and results. `get_placeholder` returns the replacement for a secret.
    """

    def __init__(
        self,
        paths: Iterable[str] = (),
        calls: Iterable[object] = (),
        documents: Iterable[object] = (),
        get_placeholder: Callable[[Any], str] = lambda secret: PLACEHOLDER,
    ) -> None:
        self._paths = [tuple(path.split(".")) for path in paths]
        # A document may show the same field with other values, such as in an earlier call.
        self._field_names = {next((part for part in path[::-1] if part != "*"), "") for path in self._paths}
        self._field_names -= {name for name in self._field_names if name.isdecimal()}
        self._get_placeholder = get_placeholder
        self._secrets: set[str] = set()
        self._credentials_by_text: dict[str, list[credentials.Credential]] = {}
        self._add_secrets(calls, is_call=True)
        self._has_secret_arguments = bool(self._secrets)
        self._add_secrets(documents, is_call=False)

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def is_sensitive_path(self, path: str | None) -> bool:
        """Return whether `path`, or a path above it, is marked `sensitive`."""
        parts = (path or "").split(".")
        return any(
            len(prefix) <= len(parts) and all(name in ("*", part) for name, part in zip(prefix, parts, strict=False))
            for prefix in self._paths
        )

    def mask_text(self, text: str) -> str:
        """Return `text` without the credentials in it and without repeats of the proposal's secrets."""
        spans = [Repeat(start, end, text[start:end]) for start, end, _ in self._find_credentials(text)]
        return self._replace_spans(text, [*self._find_repeats(text), *spans])

    def mask_excerpt(self, text: str) -> str:
        """Return `text`, which quotes truncated values as a summary or an error does, without the secrets."""
        return self._replace_spans(text, self._find_repeats(text, is_excerpt=True))

    def mask_digest(self, digest: str) -> str:
        """Return a revision's `digest`, unless it could confirm a guess at a secret among the arguments."""
        return PLACEHOLDER if digest and self._has_secret_arguments else digest

    def mask_arguments(self, arguments: object) -> Any:
        """Return `arguments` with every secret masked, for a summary or an export."""
        return self._map_leaves(arguments, self._mask_leaf, is_call=True, mask_name=self.mask_text)

    def mask_document(self, value: object) -> Any:
        """Return a result, a context or another JSON value with every secret masked."""
        return self._map_leaves(value, self._mask_leaf, is_call=False, mask_name=self.mask_text)

    def mask_for_review(self, arguments: object) -> Any:
        """Return `arguments` as an approver sees them: the same structure, with everything that could run readable.

        The agent chooses the secrets, so it could hide a command by also sending it as a password. Repeats are
        therefore masked only in prose, and a credential inside another text only as far as it is inert.
        """
        if not may_contain_secret(self._paths, arguments_json := exactjson.dumps(arguments)) and not self._secrets:
            return arguments
        variables = credentials.find_variable_references(arguments_json.replace('\\"', '"'))

        def mask_leaf(leaf: Leaf) -> object:
            could_run = leaf.role is Role.OPTION_VALUE or (leaf.role is Role.CREDENTIAL and leaf.name in variables)
            if leaf.is_secret and (not could_run or credentials.is_opaque(leaf.text)):
                return self._get_placeholder(leaf.value)
            if not isinstance(text := leaf.value, str):
                return leaf.value
            spans = [(start, end) for start, _, end in self._find_credentials(text) if end > start]
            if leaf.role in (Role.PROSE, Role.RESULT):
                spans += [(start, end) for start, end, _ in self._find_repeats(text)]
            return self._replace_spans(text, [Repeat(*span, "") for span in spans])

        return self._map_leaves(arguments, mask_leaf, is_call=True)

    def mask_reasons(self, reasons: Iterable[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
        """Return policy's `reasons` with the values that they quote masked."""
        return tuple(map(self._mask_reason, reasons) if self._secrets else reasons)

    def is_hidden_match(self, query: str, text: str) -> bool:
        """Return whether `query` occurs in `text` only inside secrets, so that a search would confirm a part of one."""
        query = query.lower()
        is_whole_secret = len(query) >= MIN_EMBEDDED_LENGTH and query in map(str.lower, self._secrets)
        if not self._secrets or is_whole_secret or query not in text.lower():
            return False
        return query not in self.mask_excerpt(text).lower()

    def _mask_reason(self, reason: dict[str, Any]) -> dict[str, Any]:
        masked = dict(reason)
        if value := reason.get("value"):
            is_part = len(value) >= MIN_LENGTH and any(value in secret for secret in self._secrets)
            masked["value"] = self._get_placeholder(value) if is_part else self.mask_excerpt(value)
        if "doubts" in reason:
            masked["doubts"] = [self._mask_reason(cause) for cause in reason["doubts"]]
        return masked

    def _add_secrets(self, values: Iterable[object], *, is_call: bool) -> None:
        def visit_leaf(leaf: Leaf) -> None:
            self._collect_secrets(leaf)
            if isinstance(leaf.value, str) and leaf.value.startswith(("{", "[")):
                self._map_leaves(parse_embedded_json(leaf.value), self._collect_secrets, is_call=False)

        for value in values:
            if value and may_contain_secret(self._paths, exactjson.dumps(value)):
                self._map_leaves(value, visit_leaf, is_call=is_call)

    def _collect_secrets(self, leaf: Leaf) -> None:
        if leaf.is_secret:
            self._secrets.add(leaf.text)
        if isinstance(text := leaf.value, str):
            self._secrets.update(text[start:end] for start, end, _ in self._find_credentials(text))

    def _mask_leaf(self, leaf: Leaf) -> object:
        if leaf.is_secret:
            return self._get_placeholder(leaf.text)
        if isinstance(leaf.value, str):
            return self.mask_text(leaf.value)
        is_repeat = not isinstance(leaf.value, bool) and len(leaf.text) >= MIN_LENGTH and leaf.text in self._secrets
        return self._get_placeholder(leaf.text) if is_repeat else leaf.value

    def _find_credentials(self, text: str) -> list[credentials.Credential]:
        if text not in self._credentials_by_text:
            self._credentials_by_text[text] = credentials.find_credentials(text)
        return self._credentials_by_text[text]

    @cached_property
    def _repeat_finder(self) -> RepeatFinder:
        return RepeatFinder(sorted(self._secrets))

    def _find_repeats(self, text: str, *, is_excerpt: bool = False) -> list[Repeat]:
        if not (self._secrets and text):
            return []
        repeats = self._repeat_finder.find_repeats(text, is_excerpt=is_excerpt)
        masked = {index for match in _ANY_PLACEHOLDER.finditer(text) for index in range(*match.span())}
        return [repeat for repeat in repeats if not (repeat.start in masked and repeat.end - 1 in masked)]

    def _replace_spans(self, text: str, spans: list[Repeat]) -> str:
        """Replace each run of overlapping `spans`. One with an empty `secret` stands for exactly the text replaced."""
        merged: list[Repeat] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            if merged and span.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
            else:
                merged.append(span)
        parts, index = [], 0
        for start, end, secret in merged:
            parts += [text[index:start], self._get_placeholder(secret or text[start:end])]
            index = end
        return "".join([*parts, text[index:]])

    def _map_leaves(
        self, root: object, visit_leaf: Callable[[Leaf], Any], *, is_call: bool, mask_name: Callable[[str], str] = str
    ) -> Any:
        """Return a copy of `root` in which `visit_leaf` has replaced each scalar."""

        def map_node(value: object, name: str, role: Role, paths: list[PathParts], field_names: set[str]) -> object:
            role = Role.SENSITIVE if () in paths else role
            if isinstance(value, dict):
                members = {}
                for key, member in value.items():
                    if name == "properties" and not is_call and isinstance(member, dict):
                        member_role = role  # A schema describes the field; it holds no value of it.
                    elif key in field_names and ENVELOPE_KEYS.isdisjoint(value):
                        member_role = Role.SENSITIVE
                    else:
                        member_role = _get_member_role(value, key, role)
                    member_paths = [path[1:] for path in paths if path and path[0] in ("*", key)]
                    masked = map_node(member, key, member_role, member_paths, set() if key == "tools" else field_names)
                    members[key if _PLAIN_NAME.fullmatch(key) else mask_name(key)] = masked
                return members
            if isinstance(value, list | tuple):
                items = []
                for index, (item, item_role) in enumerate(zip(value, _get_item_roles(value, role), strict=True)):
                    # A path passes through every item of a list, unless it names one by index.
                    item_paths = [path[1:] if path and path[0] in ("*", str(index)) else path for path in paths]
                    items.append(map_node(item, name, item_role, item_paths, field_names))
                return items
            return visit_leaf(Leaf(value, name, role))

        root_paths, root_names = (self._paths, set()) if is_call else ([], self._field_names)
        return map_node(root, "", Role.ORDINARY, root_paths, root_names)


def _get_member_role(parent: Mapping[str, object], key: str, parent_role: Role) -> Role:
    if parent_role is Role.SENSITIVE:
        return parent_role
    name = key
    if key.lower() == "value":  # As in a list of headers or of environment variables.
        name = next((str(parent[label]) for label in ("name", "key", "Name", "Key") if label in parent), key)
    if credentials.is_credential_name(name):
        return Role.CREDENTIAL
    if parent_role is Role.CREDENTIAL:
        return Role.ORDINARY if key.lower() in _DESCRIPTOR_NAMES else parent_role
    if parent_role is Role.RESULT or (key == "result" and "proposal" in parent):
        return Role.RESULT
    return Role.PROSE if _PROSE_NAME.search(key[-20:]) else Role.ORDINARY


def _get_item_roles(items: Sequence[Any], list_role: Role) -> Iterator[Role]:
    previous = None
    for item in items:
        follows_name = isinstance(previous, str) and isinstance(item, str) and credentials.is_credential_name(previous)
        is_option = follows_name and str(previous).startswith("-") and "=" not in str(previous) and item[:1] != "-"
        is_pair = follows_name and len(items) == 2 and credentials.is_opaque(item)
        is_secret_list = list_role in (Role.CREDENTIAL, Role.SENSITIVE)
        yield Role.OPTION_VALUE if (is_option or is_pair) and not is_secret_list else list_role
        previous = item


class _NoMask(Mask):
    """Leaves every value as it is, for a recorded reveal."""

    def mask_text(self, text: str) -> str:
        return text

    def mask_excerpt(self, text: str) -> str:
        return text

    def mask_for_review(self, arguments: object) -> Any:
        return arguments

    def _mask_leaf(self, leaf: Leaf) -> object:
        return leaf.value


NO_MASK: Mask = _NoMask()
