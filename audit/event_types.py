"""The registry of event types. A message quotes nothing from an event's body, so it is unaffected by erasure."""

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from django.utils.translation import gettext
from django.utils.translation import gettext_noop as _

from audit.models import Event

PROPOSAL_CREATED = "proposal.created"

# Values of `Event.decision`.
POLICY_DECISIONS = ("allow", "notify", "hold", "deny")
DEADLINE_DECISIONS = ("release", "expire", "lapse")
USER_DECISIONS = ("approve", "edit", "reject", "answer", "take_over", "revoke")
# A user's findings of fact. They do not evaluate the proposal, so rates and evaluation sets exclude them.
RESOLUTIONS = ("resolve", "clear_alarm")
# By the fact `presence`. The placeholder is the event's message.
PRESENCE_MESSAGES = {
    "passkey": _("%s (identity confirmed by passkey)"),
    "code": _("%s (identity confirmed by code)"),
    "recovery_code": _("%s (identity confirmed by recovery code)"),
    "password": _("%s (identity confirmed by password)"),
    "oidc": _("%s (identity confirmed by company sign-in)"),
}
APPROVER_STEP_LABELS = {"approver:manager": _("“manager”"), "approver:cost_centre_owner": _("“cost centre owner”")}


class Trait(Enum):
    REVISION = auto()  # The body has a revision's arguments and summary.
    RESULT = auto()  # The body has the proposal's result.
    QUEUE_ARRIVAL = auto()  # The proposal enters the queue `facts["waits_in"]`.
    PERIODIC = auto()  # It can recur many times and changes nothing, so bulk readers skip it.
    PERMISSION = auto()  # It changes who may decide. The access export replays it.


class EventType(NamedTuple):
    message: str
    traits: tuple[Trait, ...]
    variants: dict[str, str]


EVENT_TYPES: dict[str, EventType] = {}


def register(name: str, message: str, *traits: Trait, **variants: str) -> None:
    """Register the event type `name`. The placeholders of `message` are `actor`, `subject`, `holder` and the facts.

    A variant replaces `message` if its keyword is the event's `decision`, `actor_kind` or `right`, or a true fact.
    """
    if name in EVENT_TYPES:
        raise ValueError(f"The event type {name!r} is already registered.")
    EVENT_TYPES[name] = EventType(message, traits, variants)


def get_event_names(trait: Trait) -> tuple[str, ...]:
    return tuple(name for name, event_type in EVENT_TYPES.items() if trait in event_type.traits)


def describe_event(event: Event) -> str:
    """Return the translated message of `event` as plain text. It refers to a proposal as “it”."""
    if not (event_type := EVENT_TYPES.get(event.name)):  # Recorded by another release.
        return f"{event.actor}: {event.name} {event.subject}"
    facts, actor = event.parsed_facts, event.actor
    selectors = (event.decision, event.actor_kind, facts.get("right"))
    variants = (message for key, message in event_type.variants.items() if key in selectors or facts.get(key))
    if principal := facts.get("on_behalf_of"):
        actor = gettext("%(deputy)s (for %(absent)s)") % {"deputy": actor, "absent": principal}
    if delegators := facts.get("delegated_by"):
        names = {"deputy": actor, "absent": delegators}
        actor = gettext("%(deputy)s (in their own right, while standing in for %(absent)s)") % names
    if approver := facts.get("approved_by"):
        actor = gettext("%(author)s (approved by %(approver)s)") % {"author": actor, "approver": approver}
    if os_user := facts.get("os_user"):
        actor = f"{actor} ({os_user})"
    values = {**facts, "actor": actor, "subject": event.subject, "holder": facts.get("group") or facts.get("user")}
    if label := APPROVER_STEP_LABELS.get(facts.get("step", "").rstrip(":0123456789")):
        values["step"] = gettext(label)
    text = gettext(next(variants, event_type.message)) % defaultdict(lambda: "?", values)
    return gettext(template) % text if (template := PRESENCE_MESSAGES.get(facts.get("presence", ""))) else text


register(
    "proposal.created",
    _("%(actor)s proposed it, and it went to the queue %(queue)s"),
    Trait.REVISION,
    Trait.QUEUE_ARRIVAL,
    assignee=_("%(actor)s proposed it"),
    allow=_("%(actor)s proposed it, and policy let it pass"),
    notify=_("%(actor)s proposed it, and policy let it pass with a notice"),
    hold=_("%(actor)s proposed it, and policy put it on hold"),
    deny=_("%(actor)s proposed it, and policy refused it"),
    operation=_("%(actor)s submitted it for a second person's approval"),
)
register(
    "proposal.revised", _("%(actor)s revised it"), Trait.REVISION, deny=_("%(actor)s revised it, and policy refused it")
)
register("proposal.changes_requested", _("%(actor)s requested changes"))
register("proposal.replied", _("%(actor)s replied to the request for changes"))
register(
    "proposal.voted",
    _("%(actor)s approved it at the step %(step)s; more approvals were needed"),
    added_by=_("%(actor)s approved it, as %(added_by)s had asked; more approvals were needed"),
)
register("proposal.approved", _("%(actor)s approved it"))
register("proposal.edited", _("%(actor)s edited it"), Trait.REVISION, final=_("%(actor)s edited and approved it"))
register("proposal.rejected", _("%(actor)s rejected it"))
register("proposal.answered", _("%(actor)s answered it"), Trait.RESULT)
register("proposal.reserved", _("%(actor)s reserved it, to do it by hand"))
register("proposal.taken_over", _("%(actor)s did it by hand"), Trait.RESULT)
register("proposal.given_back", _("%(actor)s gave it back"))
register("proposal.escalated", _("It was escalated to the queue %(queue)s"), Trait.QUEUE_ARRIVAL)
register("proposal.assigned", _("It was assigned to %(assignee)s"), Trait.PERMISSION)
register("proposal.reassigned", _("The set-up changed, and its approvers were chosen again"))
register(
    "proposal.stuck",
    _("It should be escalated, but has nowhere to go"),
    assignee=_("%(assignee)s, who was added as an approver, could no longer decide it"),
)
register("proposal.unstuck", _("The set-up changed, and it could be decided again"))
register("proposal.reminded", _("Its deciders were reminded"), Trait.PERIODIC)
register("proposal.window_started", _("Its undo window began"))
register(
    "proposal.hold_unconfirmed",
    _("Nobody is known to have been told of its hold, so it went to the queue %(queue)s"),
    Trait.QUEUE_ARRIVAL,
)
register("proposal.released", _("Its hold ran out, and it was released"))
register("proposal.expired", _("Nobody decided in time, and it expired"))
register("proposal.lapsed", _("The approval was not used in time, and lapsed"))
register("proposal.denied", _("Policy refused it when it was checked again before running"))
register(
    "proposal.returned", _("It was checked again before running, and sent back for a decision"), Trait.QUEUE_ARRIVAL
)
register("proposal.cancelled", _("%(actor)s cancelled it"))
register("proposal.revoked", _("%(actor)s revoked the approval"))
register("proposal.reopened", _("%(actor)s reopened it"), Trait.QUEUE_ARRIVAL)
register("proposal.claimed", _("%(actor)s claimed the approval"), policy=_("Sayso began to apply it"))
register("proposal.renewed", _("%(actor)s reported that it was still running"), Trait.PERIODIC)
register("proposal.checkpointed", _("%(actor)s saved its place, to resume later"))
register("proposal.succeeded", _("%(actor)s reported that it was done"), Trait.RESULT, policy=_("It was applied"))
register("proposal.failed", _("%(actor)s reported that it was not done"), Trait.RESULT, policy=_("It was not applied"))
register(
    "proposal.unknown",
    _("%(actor)s could not tell whether it was done"),
    Trait.RESULT,
    deadline=_("No receipt came in time, so its outcome became unknown"),
)
register("proposal.rerouted", _("It was passed to the queue %(queue)s, to say what happened"))
register("proposal.receipt_noted", _("%(actor)s filed a late receipt, which changed nothing"))
register("proposal.alarm", _("%(actor)s filed a receipt that contradicts the record"))
register("proposal.alarm_cleared", _("%(actor)s looked into the contradiction and cleared it"))
register(
    "proposal.undo_asked",
    _("%(actor)s asked for it to be undone"),
    whole_run=_("It was to be undone with its run, as %(asked_by)s asked"),
)
register(
    "proposal.rolled_back", _("It was undone"), resolved=_("%(actor)s confirmed a late receipt that it was not done")
)
register(
    "proposal.handed_over",
    _("%(actor)s handed it over to %(to)s"),
    Trait.PERMISSION,
    own_right=_("%(actor)s handed it over to %(to)s, who votes in their own right"),
)
register(
    "proposal.hand_over_withdrawn",
    _("%(actor)s withdrew the hand-over to %(to)s"),
    voids=_("%(actor)s withdrew the hand-over to %(to)s, whose approval became void"),
)
register("proposal.approver_added", _("%(actor)s added %(approver)s as an approver"))
register(
    "proposal.approver_removed",
    _("%(actor)s removed %(approver)s as an approver"),
    voids=_("%(actor)s removed %(approver)s as an approver, and the last approval became void"),
)
register("proposal.noted", _("%(actor)s added a note"))
register("proposal.revealed", _("%(actor)s revealed its masked values"))
register(
    "proposal.erased",
    _("%(actor)s erased its content"),
    retention=_("Its retention period ended, and its content was erased"),
)
register("proposal.not_duplicate", _("%(actor)s recorded that it is not a duplicate"))
register(
    "counterparty.account_added",
    _("The account ending in %(suffix)s became known for a counterparty, through %(actor)s"),
)
register(
    "counterparty.account_withdrawn",
    _("The account ending in %(suffix)s stopped being known for a counterparty, through %(actor)s"),
)
register("payments.imported", _("%(actor)s imported payments from a ledger: %(added)s added"))
register("counterparty.created", _("%(actor)s added a counterparty"))
register("counterparty.renamed", _("%(actor)s renamed a counterparty"))
register("counterparty.alias_added", _("%(actor)s added an alias to a counterparty"))
register("counterparty.alias_removed", _("%(actor)s removed an alias from a counterparty"))
register("counterparty.blocked", _("%(actor)s blocked a counterparty"))
register("counterparty.unblocked", _("%(actor)s unblocked a counterparty"))
register("counterparty.merged", _("%(actor)s merged two counterparties"))
register("counterparty.split", _("%(actor)s split a counterparty in two"))
register("counterparty.imported", _("%(actor)s imported a file of counterparties"))
register("attachment.stored", _("%(actor)s uploaded a file"))
register("attachment.erased", _("An upload that no proposal took was erased"))
register("policy.changed", _("%(actor)s put version %(version)s of the policy in force"))
register("action.declared", _("%(actor)s declared the action %(subject)s"))
register("declaration.accepted", _("%(actor)s accepted a declaration of %(subject)s"))
register("declaration.dismissed", _("%(actor)s dismissed a declaration of %(subject)s"))
register(
    "grant.added",
    _("%(actor)s let %(holder)s decide in the queue %(subject)s"),
    Trait.PERMISSION,
    view=_("%(actor)s let %(holder)s view the queue %(subject)s"),
    delegate=_("%(actor)s let %(holder)s stand in for the deciders of the queue %(subject)s"),
)
register(
    "grant.removed",
    _("%(actor)s took away the right of %(holder)s to decide in the queue %(subject)s"),
    Trait.PERMISSION,
    view=_("%(actor)s took away the right of %(holder)s to view the queue %(subject)s"),
    delegate=_("%(actor)s removed %(holder)s from the delegates of the queue %(subject)s"),
)
register(
    "delegation.restricted",
    _("An upgrade limited hand-overs and absence cover to each queue's delegates"),
    Trait.PERMISSION,
)
register("member.added", _("%(actor)s added %(subject)s to the group %(group)s"), Trait.PERMISSION)
register("member.removed", _("%(actor)s removed %(subject)s from the group %(group)s"), Trait.PERMISSION)
register("cover.arranged", _("%(actor)s arranged for %(deputy)s to cover for %(absent)s"), Trait.PERMISSION)
register("cover.ended", _("%(actor)s ended the cover of %(deputy)s for %(absent)s"), Trait.PERMISSION)
register("queue.changed", _("%(actor)s changed the channels of the queue %(subject)s"))
register("queue.removed", _("%(actor)s removed the queue %(subject)s"), Trait.PERMISSION)
register("person.created", _("%(actor)s created the account %(subject)s"), Trait.PERMISSION)
register("person.changed", _("%(actor)s changed the account %(subject)s"), Trait.PERMISSION)
register(
    "person.manager_changed",
    _("%(actor)s made %(manager)s the manager of %(subject)s"),
    removed=_("%(actor)s removed the manager of %(subject)s"),
)
register("cost_centre.created", _("%(actor)s added the cost centre %(subject)s"))
register("cost_centre.changed", _("%(actor)s changed the cost centre %(subject)s"))
register("cost_centre.removed", _("%(actor)s removed the cost centre %(subject)s"))
register("person.invited", _("%(actor)s was given a link with which %(subject)s sets a password"))
register("person.signed_in", _("%(actor)s signed in"))
register("person.signed_out", _("%(actor)s signed out"))
register("person.sign_in_failed", _("A sign-in as %(subject)s failed"))
register("person.password_changed", _("The password of %(subject)s was changed"))
register("person.reauthenticated", _("%(actor)s confirmed their identity"))
register(
    "person.second_factor_added", _("%(subject)s set up a second factor"), passkey=_("%(subject)s added a passkey")
)
register(
    "person.second_factor_removed",
    _("The second factor of %(subject)s was removed"),
    passkey=_("%(subject)s removed a passkey"),
)
register("person.linked", _("%(subject)s was linked to the company sign-in"))
register("agent.created", _("%(actor)s added the agent %(subject)s"))
register("agent.changed", _("%(actor)s changed the agent %(subject)s"))
register("agent.restore_review_ended", _("%(actor)s ended the review of %(subject)s after a restore"))
register("key.issued", _("%(actor)s issued an API key to %(subject)s"))
register("key.replaced", _("%(actor)s replaced an API key of %(subject)s"))
register("key.revoked", _("%(actor)s revoked an API key of %(subject)s"))
register("resumption.resent", _("%(actor)s sent what was owed to %(subject)s again"))
register("webhook.secret_shown", _("%(actor)s was shown the webhook secret of %(subject)s"))
register("webhook.secret_rotated", _("%(actor)s replaced the webhook secret of %(subject)s"))
register("setting.accepted", _("%(actor)s accepted a new value of the secret %(subject)s"))
register("backup.made", _("%(actor)s made a backup"))
register("backup.restored", _("The database was restored from a backup made at %(made_at)s"))
register("backup.review_ended", _("%(actor)s ended the review of all agents after a restore"))
register("database.moved", _("The database was moved from SQLite to PostgreSQL"))
register("export.started", _("%(actor)s started an export of %(export)s"))
register("export.finished", _("%(actor)s exported %(export)s in full"))
register("hold.placed", _("%(actor)s placed a legal hold"))
register("hold.lifted", _("%(actor)s lifted a legal hold"))
register(
    "log.checked",
    _("%(actor)s checked the log and found it whole"),
    fault=_("%(actor)s checked the log and found a fault"),
)
register("log.key_rotated", _("%(actor)s changed the key that signs the log"))

REVISION_EVENTS = get_event_names(Trait.REVISION)
