"""Format notifications in the active language and time zone."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from uuid import UUID

from django.conf import settings
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from approvals.formatting import format_money, format_single_line
from approvals.masking import attach_masks, collect_paths, get_mask
from approvals.models import Notification, Proposal
from approvals.policy import versions
from approvals.policy.schema import Policy
from approvals.templatetags.display import format_timestamp
from audit.event_types import describe_event
from audit.flags import FLAG_LABELS
from audit.masking.mask import Mask
from audit.models import Event

MAX_EMAIL_ITEMS = 100
MAX_CHAT_ITEMS = 5
MAX_CHAT_BYTES = 1800  # WeCom has the lowest limit, 2,048 bytes.

HEADLINES = {
    "new": gettext_lazy("To decide"),
    "reminder": gettext_lazy("Still waiting"),
    "escalation": gettext_lazy("Escalated"),
    "handed_over": gettext_lazy("Handed to you"),
    "approver_added": gettext_lazy("Your approval is requested"),
    "responded": gettext_lazy("The agent responded"),
    "held": gettext_lazy("Goes ahead unless stopped"),
    "notify": gettext_lazy("Allowed by policy"),
    "unknown": gettext_lazy("Outcome unknown"),
    "lapsed": gettext_lazy("Approval lapsed"),
    "stuck": gettext_lazy("Nobody can decide"),
    "alarm": gettext_lazy("Receipt contradicts the record"),
    "change": gettext_lazy("Set-up changed"),
    "decided": gettext_lazy("Outcome of your change"),
}
ADVICE = {
    "new": gettext_lazy("Nothing happens until a person decides."),
    "reminder": gettext_lazy("Nobody has decided this yet, and its deadline is coming."),
    "escalation": gettext_lazy("This was not settled in an earlier queue, and has moved to yours."),
    "handed_over": gettext_lazy("A colleague has asked you to decide this in their place."),
    "approver_added": gettext_lazy("A colleague has added you as an approver. It waits until you decide."),
    "responded": gettext_lazy("The agent has replied to your request for changes, or revised the proposal."),
    "held": gettext_lazy("This goes ahead by itself when its undo window ends. Stop it now if it is wrong."),
    "notify": gettext_lazy("Policy let this pass without a review. You need do nothing unless it looks wrong."),
    "unknown": gettext_lazy("This may or may not have happened, and will not be tried again. Find out, and say which."),
    "lapsed": gettext_lazy(
        "This was approved, but the agent did not take it up in time. Reopen it if it is still wanted."
    ),
    "stuck": gettext_lazy("It is over its queue's limit or has too few eligible people, and has nowhere to escalate."),
    "alarm": gettext_lazy(
        "The agent reported an outcome that the record does not allow for. Check what really happened."
    ),
    "change": gettext_lazy("You are told of this as an auditor."),
    "decided": gettext_lazy("Its card has the details. If it yields a key, secret or link, you collect that there."),
}

# Homoglyphs for the characters that chat services parse as a mention, a tag, a link or code.
_MARKUP_TRANSLATION = str.maketrans("@<>[]`\\", "＠‹›［］ˋ＼")
_DEFANG_PATTERNS = [
    (re.compile(r"&(?=#|\w+;)"), "＆"),  # An HTML entity could encode any of those characters.
    (re.compile(r"=\?"), "= ?"),  # So could an RFC 2047 encoded word in a mail header.
    (re.compile(r":(?=//)|(?<=\bmailto):|(?<=\btel):", re.I), "[:]"),
    (re.compile(r"(?<=\w)\.(?=[^\W\d_]{2})|(?<=[a-z0-9])[。．｡](?=[a-z]{2})", re.I), "[.]"),
    (re.compile(r"(?<=\d)\.(?=\d{1,3}\.\d{1,3}\.\d)"), "[.]"),
]


@dataclass
class NotificationItem:
    headline: str
    advice: str
    text: str
    url: str
    amount: str = ""
    facts: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class NotificationMessage:
    subject: str
    body: str


def defang_text(text: str, max_length: int = 200) -> str:
    """Return untrusted `text` as one short line that no mail or chat client renders as a link, mention or markup."""
    line = format_single_line(text, max_length).translate(_MARKUP_TRANSLATION)
    for pattern, replacement in _DEFANG_PATTERNS:
        line = pattern.sub(replacement, line)
    return line


def compose_message(
    batch: Sequence[Notification], *, for_chat: bool, hidden_ids: Container = ()
) -> NotificationMessage:
    """Format one notification in full, or several as a digest. Omit the content of the proposals in `hidden_ids`."""
    # The latest notification of a proposal, such as its reminder, makes the earlier ones redundant.
    # The response to the reader's own change request says more than the `new` that a revision also causes.
    responded_ids = {row.proposal_id for row in batch if row.kind == "responded"}
    batch = [row for row in batch if not (row.kind == "new" and row.proposal_id in responded_ids)]
    batch = list({row.proposal_id or row.event: row for row in batch}.values())
    if len(batch) == 1:
        item = _build_item(batch[0], hidden_ids)
        subject = _("%(headline)s: %(text)s") % {"headline": item.headline, "text": item.text}
        return NotificationMessage(subject, _render_template("notice", {"item": item, "subject": subject}))
    kind_counts = Counter(row.kind for row in batch)
    if len(kind_counts) == 1:
        template = ngettext("%(headline)s: %(count)d item", "%(headline)s: %(count)d items", len(batch))
        subject = template % {"headline": HEADLINES[batch[0].kind], "count": len(batch)}
    else:
        subject = " · ".join(f"{HEADLINES[kind]} ({count})" for kind, count in kind_counts.items())
    # Urgent kinds come first, so that truncation never drops them.
    batch.sort(key=lambda row: (row.kind not in ("alarm", "unknown", "held"), row.kind == "notify"))
    items = [_build_item(row, hidden_ids) for row in batch[: MAX_CHAT_ITEMS if for_chat else MAX_EMAIL_ITEMS]]
    path = reverse("admin:events" if set(kind_counts) == {"change"} else "admin:index")
    totals = _format_totals([row.proposal for row in batch if row.proposal and row.proposal_id not in hidden_ids])
    context = {"subject": subject, "totals": totals, "url": settings.SAYSO_URL + path}
    while True:
        body = _render_template("digest", {**context, "items": items, "more": len(batch) - len(items)})
        if not (for_chat and items and len(body.encode()) > MAX_CHAT_BYTES):
            return NotificationMessage(subject, body)
        items.pop()


def _render_template(name: str, context: dict[str, object]) -> str:
    return render_to_string(f"mail/{name}.txt", context).strip() + "\n"


def _format_totals(proposals: Sequence[Proposal]) -> str:
    totals: dict[str, Decimal] = {}
    policy = versions.get_current_version().policy
    for proposal in proposals:
        if proposal.amount is not None and not _is_amount_sensitive(proposal, policy):
            totals[proposal.currency] = totals.get(proposal.currency, Decimal(0)) + proposal.amount.copy_abs()
    return "; ".join(defang_text(format_money(total, currency)) for currency, total in totals.items())


def _is_amount_sensitive(proposal: Proposal, policy: Policy) -> bool:
    return Mask(collect_paths(proposal, policy)).is_sensitive_path(policy.get_action(proposal.action).amount)


def _build_item(notification: Notification, hidden_ids: Container[UUID]) -> NotificationItem:
    headline, advice = str(HEADLINES[notification.kind]), str(ADVICE[notification.kind])
    if (proposal := notification.proposal) is None:
        event = Event.objects.get(pk=notification.event or 0)
        text, url = defang_text(describe_event(event)), settings.SAYSO_URL + reverse("admin:events")
        return NotificationItem(headline, advice, text, url, facts=[(_("When"), format_timestamp(event.at))])
    queues_url = settings.SAYSO_URL + reverse("admin:queues") if notification.kind == "stuck" else ""
    if notification.kind == "stuck" and proposal.current_added_step:
        advice, queues_url = _("The approver whom you added can no longer decide it. Remove them on its page."), ""
    if proposal.id in hidden_ids:
        advice += " " + _("You may not open it, so its content is left out. A decider in its queue can.")
        text = _("A proposal from %(agent)s in %(queue)s (%(id)s)") % {
            "agent": defang_text(proposal.agent_id, 40),
            "queue": defang_text(proposal.queue_id, 40),
            "id": proposal.id,
        }
        return NotificationItem(headline, advice, text, queues_url)
    policy, amount = versions.get_current_version().policy, ""
    attach_masks([proposal], policy)
    if proposal.amount is not None and not _is_amount_sensitive(proposal, policy):
        amount = defang_text(format_money(proposal.amount, proposal.currency))
    text = defang_text(get_mask(proposal).mask_excerpt(proposal.summary) or proposal.action, 150)
    facts = [(_("Amount"), amount), *_build_item_facts(proposal, policy), (_("Queues"), queues_url)]
    return NotificationItem(headline, advice, text, proposal.url, amount, [fact for fact in facts if fact[1]])


def _build_item_facts(proposal: Proposal, policy: Policy) -> list[tuple[str, str]]:
    action = policy.get_action(proposal.action)
    warning_labels = dict.fromkeys(str(FLAG_LABELS[flag.name]) for flag in proposal.flags if flag.is_warning)
    return [
        (_("State"), proposal.get_state_display() if proposal.is_configuration_change else ""),
        (_("Counterparty"), defang_text(get_mask(proposal).mask_excerpt(proposal.counterparty), 60)),
        (_("Requested by"), defang_text(proposal.requested_by, 60)),
        (_("Agent"), defang_text(proposal.agent_id, 40)),
        (_("Queue"), defang_text(proposal.queue_id, 40)),
        (_("Approver added by"), defang_text(step.added_by, 60) if (step := proposal.current_added_step) else ""),
        (_("Warning"), "; ".join(warning_labels)),
        (_("If it is wrong"), defang_text(action.if_wrong, 100)),
        (_("Deadline"), format_timestamp(proposal.due_at) if proposal.is_awaiting_user and proposal.due_at else ""),
    ]
