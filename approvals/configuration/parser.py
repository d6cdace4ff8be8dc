"""Parse YAML into exact values, keeping the line number of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise

from django.utils.translation import gettext as _
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from approvals.configuration.counterparties_keys import mask_accounts
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError

MAX_NODES = 1_000_000  # Aliases can make a short file expand enormously, or recurse.

_NUMBER_PATTERN = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_UNQUOTED_OPERATOR_PATTERN = re.compile(r"\bop: *(>=?|!=)")
_NON_ASCII_COLON_PATTERN = re.compile(r"^[ -]*\w+(：|:[\xa0\u3000])")


class _ExactConstructor(SafeConstructor):
    def construct_text(self, node: ScalarNode) -> str:
        # JSON writes an emoji as two escapes, which YAML leaves as a surrogate pair.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def construct_number(self, node: ScalarNode) -> int | Decimal | str:
        """Return a plain decimal number as a number. Keep 0042 and 0x1F as text, since they are identifiers."""
        if not _NUMBER_PATTERN.fullmatch(node.value):
            return node.value
        return int(node.value) if node.value.lstrip("+-").isdecimal() else Decimal(node.value)

    def construct_boolean(self, node: ScalarNode) -> bool | str:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)


for _tag in ("str", "timestamp", "value", "binary"):
    _ExactConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _ExactConstructor.construct_text)
for _tag in ("int", "float"):
    _ExactConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _ExactConstructor.construct_number)
for _tag in ("set", "omap", "pairs"):
    _ExactConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _ExactConstructor.construct_undefined)
_ExactConstructor.add_constructor("tag:yaml.org,2002:bool", _ExactConstructor.construct_boolean)


@dataclass(frozen=True)
class ParsedYaml:
    data: object
    root: Node

    def add_line_number(self, issue: ConfigurationIssue) -> ConfigurationIssue:
        """Return `issue` with the line number of the deepest part of its path that the file contains."""
        node = line_node = self.root
        for part in issue.path:
            if isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = line_node = node.value[part]
            elif isinstance(node, MappingNode) and any(key.value == str(part) for key, _value in node.value):
                line_node, node = next(pair for pair in reversed(node.value) if pair[0].value == str(part))
            else:
                break
        return replace(issue, line=_get_line_number(line_node)) if issue.path else issue


def parse_yaml(text: str) -> ParsedYaml:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _ExactConstructor
    try:
        root = yaml.compose(text)
        if root is None:
            raise InvalidConfigurationError(ConfigurationIssue((), _("The file is empty.")))
        if issues := list(_iter_yaml_issues(root)):
            raise InvalidConfigurationError(*issues)
        return ParsedYaml(yaml.constructor.construct_document(root), root)
    except MarkedYAMLError as error:
        message, line = _describe_syntax_error(error, text)
    except ReaderError as error:
        message, line = _("There is a control character here. Remove it."), text.count("\n", 0, error.position) + 1
    except (RecursionError, ValueError):
        message, line = _("The file is nested too deeply, or a value is far too long."), None
    raise InvalidConfigurationError(ConfigurationIssue((), message, line))


def _iter_yaml_issues(root: Node) -> Iterator[ConfigurationIssue]:
    """Yield an issue for each construct under `root` that is valid YAML but almost certainly unintended."""
    stack = [root]
    for _count in range(MAX_NODES):
        if not stack:
            return
        node = stack.pop()
        if isinstance(node, SequenceNode):
            stack += node.value
            items = node.value
        elif isinstance(node, MappingNode):
            stack += [value for _key, value in node.value]
            items = [part for pair in node.value for part in pair]
            if complex_keys := [key for key, _value in node.value if not isinstance(key, ScalarNode)]:
                message = _("A key cannot be a list or a mapping. Put the text in quotes.")
                yield ConfigurationIssue((), message, _get_line_number(complex_keys[0]))
        else:
            continue
        for first, second in pairwise(items):
            if _is_split_number(first, second) and (isinstance(node, MappingNode) or second.value.startswith("0")):
                message = _("YAML reads “%s” as two values. Leave out the comma.") % f"{first.value},{second.value}"
                yield ConfigurationIssue((), mask_accounts(message), _get_line_number(first))
                break
    raise RecursionError


def _is_split_number(first: Node, second: Node) -> bool:
    """Return whether the two nodes are one number split at a thousands separator, as in {CNY: 5,000}."""
    are_unquoted = all(isinstance(node, ScalarNode) and not node.style for node in (first, second))
    are_adjacent = second.start_mark.index == first.end_mark.index + 1
    return are_unquoted and are_adjacent and bool(re.fullmatch(r"\d+,[\d.]+", f"{first.value},{second.value}"))


def _describe_syntax_error(error: MarkedYAMLError, text: str) -> tuple[str, int | None]:
    """Return the message and the line number for `error`."""
    error_line = (error.problem_mark or error.context_mark).line + 1
    lines = text.split("\n")[:error_line]
    # The parser reports these two errors only on a later line.
    for line_number, line in enumerate(lines, 1):
        if _NON_ASCII_COLON_PATTERN.match(line):
            return _("A key needs a plain colon and a plain space after it. Type them again."), line_number
        if line.lstrip().startswith(("//", "```")):
            return _("This line is neither YAML nor JSON. Remove it, or start it with #."), line_number
    if operator := _UNQUOTED_OPERATOR_PATTERN.search(lines[-1]):
        return _('Put the operator in quotes: op: "%s".') % operator[1], error_line
    if "\t" in lines[-1]:
        return _("YAML does not allow tabs here. Use spaces."), error_line
    # The parser's message for a duplicate key quotes both values, which may be secrets.
    message = _("This is not valid YAML: %s.") % str(error.problem).split(" with value ")[0]
    if error.context_mark and error.context_mark.line + 1 != error_line:
        message += " " + _("The cause may be as early as line %s.") % (error.context_mark.line + 1)
    return message, error_line


def _get_line_number(node: Node) -> int:
    return int(node.start_mark.line) + 1
