"""Show two payments side by side, with the characters that differ marked."""

import re
from dataclasses import dataclass
from datetime import datetime
from difflib import SequenceMatcher
from typing import Any, NamedTuple, Self

from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from approvals.formatting import escape_invisible, format_money, format_single_line
from approvals.masking import get_mask
from approvals.models import PaymentLine, Proposal
from approvals.policy.payments import Payment, read_payments, resolve_path
from approvals.policy.schema import Action, Policy
from approvals.policy.summaries import get_action_title
from approvals.policy.values import get_value_at
from approvals.templatetags.display import render_timestamp

MAX_VALUE_LENGTH = 200
MAX_OTHER_FIELDS = 6
MIN_SIMILARITY = 0.5  # Below this, marking parts of a text is noise.
_PROSE_PATTERN = re.compile(r"[^\W\d]{2} [^\W\d]{2}")  # Prose is compared by words, and anything else by characters.


class ComparisonRow(NamedTuple):
    label: str
    own_html: str
    other_html: str


@dataclass(frozen=True)
class PaymentDisplay:
    """The masked texts of one payment."""

    at: datetime
    action: str
    counterparty: str
    amount: str
    reference: str
    account: str
    other_fields: dict[str, str]

    @classmethod
    def from_proposal(cls, proposal: Proposal, index: int, policy: Policy) -> Self:
        action, arguments = policy.get_action(proposal.action), get_mask(proposal).mask_for_review(proposal.arguments)
        payment = next(iter(read_payments(action, arguments)[index:]), Payment())
        amount = "" if payment.amount is None else format_money(payment.amount, payment.currency)
        name = ", ".join(filter(None, payment.name))
        texts = get_action_title(action), name, amount, payment.reference, payment.account
        return cls(proposal.created_at, *texts, _get_other_fields(action, arguments, payment))

    @classmethod
    def from_line(cls, line: PaymentLine, policy: Policy) -> Self:
        """Describe an imported or erased payment, of which only the line remains."""
        amount = "" if line.amount is None else format_money(line.amount, line.currency)
        name = line.counterparty.name if line.counterparty else ""
        title, account = get_action_title(policy.get_action(line.action)), format_account_suffix(line.account_suffix)
        return cls(line.counted_at, title, name, amount, line.reference, account, {})


def format_account_suffix(suffix: str) -> str:
    return suffix and f"…{suffix}"


def compare_payments(own: PaymentDisplay, other: PaymentDisplay, *, is_same_account: bool) -> list[ComparisonRow]:
    """Return the rows that identify a payment, then those of the other arguments in which the two differ."""
    pairs = {
        _("Counterparty"): (own.counterparty, other.counterparty),
        _("Amount"): (own.amount, other.amount),
        _("Reference"): (own.reference, other.reference),
        _("Account"): (own.account, own.account if is_same_account else other.account),
    }
    if own.action != other.action:
        pairs[_("Action")] = own.action, other.action
    rows = [ComparisonRow(label, *mark_differences(*pair)) for label, pair in pairs.items() if any(pair)]
    names = [name for name, text in own.other_fields.items() if other.other_fields.get(name, text) != text]
    for name in names[:MAX_OTHER_FIELDS]:
        rows.append(
            ComparisonRow(escape_invisible(name), *mark_differences(own.other_fields[name], other.other_fields[name]))
        )
    return [*rows, ComparisonRow(_("Date"), render_timestamp(own.at), render_timestamp(other.at))]


def mark_differences(own: str, other: str) -> tuple[str, str]:
    """Return both texts as HTML, with `<mark>` around what the other lacks."""
    texts = [format_single_line(text, MAX_VALUE_LENGTH) or "—" for text in (own, other)]
    is_prose = all(_PROSE_PATTERN.search(text) for text in texts)
    own_units, other_units = (re.split(r"\b", text) if is_prose else list(text) for text in texts)
    matcher = SequenceMatcher(None, own_units, other_units, autojunk=False)
    is_similar = matcher.ratio() >= MIN_SIMILARITY
    opcodes = matcher.get_opcodes() if is_similar else [("replace", 0, len(own_units), 0, len(other_units))]
    own_spans = [(tag, "".join(own_units[start:end])) for tag, start, end, _start, _end in opcodes]
    other_spans = [(tag, "".join(other_units[start:end])) for tag, _start, _end, start, end in opcodes]
    return _render_spans(own_spans), _render_spans(other_spans)


def _render_spans(spans: list[tuple[str, str]]) -> str:
    parts = (text if tag == "equal" else format_html("<mark>{}</mark>", text) for tag, text in spans if text)
    return format_html_join("", "{}", ((part,) for part in parts))


def _get_other_fields(action: Action, arguments: dict[str, Any], payment: Payment) -> dict[str, str]:
    """Return the scalar arguments beside the payment's amount that no row of the comparison shows."""
    paths = [action.amount, action.currency, action.reference, payment.account_path, *action.counterparty]
    shown_names = {path.rpartition(".")[2] for path in paths if path}
    parent_path = resolve_path(action.amount or "", payment.indexes).rpartition(".")[0]
    parent = get_value_at(arguments, parent_path) if parent_path else arguments
    items = parent.items() if isinstance(parent, dict) else ()
    return {name: str(value) for name, value in items if name not in shown_names and not isinstance(value, dict | list)}
