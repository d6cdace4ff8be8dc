"""The restrictions on proposals of the built-in action. `approvals.configuration.dual_control` creates them."""

from django.dispatch import Signal
from django.utils.translation import gettext as _

from approvals.models import OPEN_STATES, ConfigurationChange, Proposal
from approvals.services.notifications import enqueue_notification
from common.built_ins import CHANGE_ACTION
from common.exceptions import ForbiddenError, InvalidInputError

change_approved = Signal()  # Sent with `proposal`, after its approval has committed.

# An allowlist, so that a new kind of write to proposals is refused for changes until it is added here.
_PERMITTED_EVENTS = frozenset(
    {"created", "noted", "reminded", "approved", "rejected", "cancelled", "revoked"}
    | {"expired", "lapsed", "claimed", "succeeded", "failed"}
)
_DECIDED_EVENTS = frozenset({"approved", "rejected", "expired", "failed"})


def prepare_change_write(proposal: Proposal, event: str) -> None:
    """Raise ForbiddenError unless a change may have `event`. Notify its author, and clear its secrets once closed."""
    if event not in _PERMITTED_EVENTS:
        raise ForbiddenError(_("A set-up change can only be approved, rejected or withdrawn."), code="not_allowed")
    if event in _DECIDED_EVENTS:
        enqueue_notification(kind="decided", proposal=proposal)
    if proposal.state not in OPEN_STATES:
        ConfigurationChange.objects.filter(proposal=proposal).update(call={}, before={}, after={})


def require_individual_approval(proposal: Proposal) -> None:
    """Raise ForbiddenError if `proposal`, which a batch would approve, is a change: a batch shows no difference."""
    if proposal.is_configuration_change:
        raise ForbiddenError(_("It changes the set-up, so it must be approved on its own."), code="not_allowed")


def require_unreserved_action(action: str) -> None:
    if action == CHANGE_ACTION:
        raise InvalidInputError(f"action: “{action}” is reserved for changes to Sayso's set-up.", field="action")
