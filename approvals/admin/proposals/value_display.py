"""Renders any JSON value as HTML description lists, lists and tables, omitting nothing."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from approvals.admin.schema_nodes import SchemaNode, ValuePath, get_json_type
from approvals.formatting import escape_invisible
from approvals.masking import get_mask
from approvals.models import Proposal
from approvals.policy.payments import Payment, read_lines, resolve_path
from approvals.policy.schema import Action
from approvals.policy.values import MISSING, get_value_at, iter_differences, normalize_name
from approvals.templatetags.display import render_money
from audit.masking.mask import NO_MASK, Mask
from sayso import exactjson

MAX_DEPTH = 6  # Deeper values are rendered as JSON, because indentation would leave no room.
MAX_COLUMNS = 6


def render_json(value: object) -> str:
    return format_html("<pre>{}</pre>", escape_invisible(exactjson.dumps_indented(value)))


def render_result(proposal: Proposal, schema: dict[str, Any] | None = None) -> str:
    """Return the masked result of `proposal` as HTML; "" if it has none."""
    if proposal.result_json is None:
        return ""
    return ValueRenderer(get_mask(proposal).mask_document(proposal.result), schema).render()


def _render_muted(text: str) -> str:
    return format_html('<em class="muted">{}</em>', text)


def _render_text(text: str) -> str:
    return format_html('<span class="text">{}</span>', escape_invisible(text))


def _is_nested(value: object) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict) and bool(value)


@dataclass
class ValueRenderer:
    value: Any
    schema: dict[str, Any] | None = None
    action: Action | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    labelled_arguments: object = None  # The arguments that the agent's labels were written for.
    mask: Mask = NO_MASK

    @cached_property
    def masked_value(self) -> Any:
        return self.mask.mask_for_review(self.value)

    @cached_property
    def _payments_by_amount_path(self) -> dict[str, Payment]:
        lines = read_lines(self.action, self.value) if self.action and self.action.amount else ()
        return {resolve_path(self.action.amount or "", line.indexes): line for line in lines if self.action}

    def _get_masked(self, path: ValuePath) -> Any:
        value = self.masked_value
        for part in path:
            value = value[int(part) if isinstance(value, list) else part]
        return value

    def render(self) -> str:
        return self.render_value(self.value, SchemaNode.from_schema(self.schema), ())

    def render_value(self, value: object, node: SchemaNode, path: ValuePath) -> str:
        if not isinstance(value, dict | list):
            return self._render_scalar(value, path)
        if not value:
            return _render_muted(_("Empty list") if isinstance(value, list) else _("No fields"))
        if len(path) >= MAX_DEPTH:
            return render_json(self._get_masked(path))
        if isinstance(value, dict):
            return self._render_object(value, node, path)
        if all(isinstance(item, dict) and item and not any(map(_is_nested, item.values())) for item in value):
            columns = list(dict.fromkeys(key for item in value for key in item))
            if len(columns) <= MAX_COLUMNS:
                return self._render_table(value, columns, node.item, path)
        items = ((self.render_value(item, node.item, (*path, str(index))),) for index, item in enumerate(value))
        tag = "ol" if _is_nested(value) else "ul"
        return format_html("<{0}>{1}</{0}>", tag, format_html_join("", "<li>{}</li>", items))

    def _render_scalar(self, value: object, path: ValuePath) -> str:
        if value is MISSING:
            return _render_muted(_("Not set"))
        if value is None:
            return _render_muted(_("No value"))
        if (masked := self._get_masked(path)) != value:
            return format_html("{}{}", _render_text(masked), self._render_label(value, path))
        if isinstance(value, bool):
            return format_html("{}", _("Yes") if value else _("No"))
        if not str(value).strip():
            return _render_muted(_("Only spaces") if value else _("Empty text"))
        html = _render_text(str(value))
        if self.action and (payment := self._payments_by_amount_path.get(".".join(path))):
            if (amount := render_money(payment.amount, payment.currency)) and self.action.amount_in == "minor":
                return format_html('{} <span class="muted">({})</span>', amount, html)
            return amount or html
        return format_html("{}{}", html, self._render_label(value, path))

    def _render_label(self, value: object, path: ValuePath) -> str:
        if not (name := self._get_agent_label(value, path)):
            return ""
        text = _("the agent calls it “%(name)s”") % {"name": escape_invisible(self.mask.mask_text(str(name)))}
        return format_html(' <span class="agent-label">{}</span>', text)

    def _get_agent_label(self, value: object, path: ValuePath) -> object:
        # After an edit, a label that was given for a path no longer describes the value at that path.
        dotted_path = ".".join(path)
        if dotted_path in self.labels and get_value_at(self.labelled_arguments, dotted_path) == value:
            return self.labels[dotted_path]
        return self.labels.get(str(value))

    def _build_headings(self, node: SchemaNode, keys: Iterable[str]) -> dict[str, str]:
        """Return a heading for each of `keys`. The key is added where an agent's or a similar title could hide it."""
        titles = {key: node.get_child(key).get_label(key) for key in keys}
        title_counts = Counter(map(normalize_name, titles.values()))
        is_policy_schema = self.action is not None and self.action.json_schema is not None
        headings = {key: escape_invisible(title) for key, title in titles.items()}
        for key, title in titles.items():
            name = normalize_name(title)
            if title_counts[name] > 1 or not (is_policy_schema or name == normalize_name(key)):
                headings[key] = format_html("{} <code>{}</code>", headings[key], escape_invisible(key))
        return headings

    def _render_object(self, value: dict[str, Any], node: SchemaNode, path: ValuePath) -> str:
        rows = []
        for key, heading in self._build_headings(node, value).items():
            html = self.render_value(value[key], node.get_child(key), (*path, key))
            rows.append(("wide" if _is_nested(value[key]) else "", heading, html))
        pairs = format_html_join("", '<dt class="{0}">{1}</dt><dd class="{0}">{2}</dd>', rows)
        return format_html('<dl class="facts">{}</dl>', pairs)

    def _render_table(self, rows: list[dict[str, Any]], columns: list[str], node: SchemaNode, path: ValuePath) -> str:
        align = {
            key: "num" if all(get_json_type(row.get(key, 0)) == "number" for row in rows) else "" for key in columns
        }
        headers = ((align[key], heading) for key, heading in self._build_headings(node, columns).items())

        def render_cells(index: int, row: dict[str, Any]) -> str:
            cells = (
                (align[key], self.render_value(row.get(key, MISSING), node.get_child(key), (*path, str(index), key)))
                for key in columns
            )
            return format_html_join("", '<td class="{}">{}</td>', cells)

        return format_html(
            '<div class="scroll" tabindex="0"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>',
            format_html_join("", '<th scope="col" class="{}">{}</th>', headers),
            format_html_join("", "<tr>{}</tr>", ((render_cells(index, row),) for index, row in enumerate(rows))),
        )

    def render_changes(self, new_value: object) -> list[tuple[str, str, str]]:
        """Return (path label, old HTML, new HTML) for each difference between `value` and `new_value`."""
        new_renderer, changes = replace(self, value=new_value), []
        for path, old, new in iter_differences(self.value, new_value):
            node, container, names = SchemaNode.from_schema(self.schema), self.value, []
            for part in path:
                if isinstance(container, list):
                    node, container = node.item, container[int(part)]
                    names.append(_("Item %(number)s") % {"number": int(part) + 1})
                else:
                    node, container = node.get_child(part), container.get(part)
                    names.append(node.get_label(part))
            label = escape_invisible(" › ".join(names))
            changes.append((label, self.render_value(old, node, path), new_renderer.render_value(new, node, path)))
        return changes
