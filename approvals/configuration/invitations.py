"""Single-use links with which users set their own passwords."""

import textwrap

from django.conf import settings
from django.contrib.auth.tokens import default_token_generator
from django.urls import reverse
from django.utils.encoding import force_bytes
from django.utils.http import urlsafe_base64_encode
from django.utils.translation import gettext as _

from agents.models import User
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.guards import guard_configuration_change, record_permission_event
from approvals.digests import compute_keyed_digest
from audit.log import Actor
from audit.models import Event
from common.exceptions import ForbiddenError


def is_unused_account_created_by(*, admin_username: str, user: User) -> bool:
    """Return whether the admin `admin_username` created `user`, and nobody has used the account yet."""
    is_used = user.has_usable_password() or user.last_login or user.is_superuser or user.keys.exists()
    events = Event.objects.filter(subject=user.username, name="person.created", actor=admin_username, via="admin")
    return not is_used and events.exists()


def can_invite(admin: User, user: User) -> bool:
    """Return whether `admin` may get a link for `user`. Its holder can take over the account, so it must be unused."""
    can_sign_in = settings.SAYSO_PASSWORD_SIGN_IN and user.is_active
    return can_sign_in and is_unused_account_created_by(admin_username=admin.username, user=user)


def compute_confirmation_code(change_id: str) -> str:
    """Return the code that only the approver of the change `change_id` is shown."""
    return "-".join(textwrap.wrap(compute_keyed_digest("confirmation code", change_id)[:12], 4))


def get_required_confirmation_code(user: User) -> str:
    """Return the code that the latest invitation of `user` requires besides its link, or "" if it requires none."""
    event = Event.objects.filter(subject=user.username, name="person.invited").order_by("id").last()
    return compute_confirmation_code(event.parsed_facts["change"]) if event and "change" in event.parsed_facts else ""


def get_creation_approval(user: User) -> dict[str, str]:
    """Return the facts `change` and `approved_by` of the creation of `user`, or {} if nobody approved it."""
    event = Event.objects.filter(subject=user.username, name="person.created").first()
    return {key: event.parsed_facts[key] for key in ("change", "approved_by") if event and key in event.parsed_facts}


@register_operation(
    "invite_user",
    describe=lambda user: _("Make a link with which %s sets a password") % user.username,
    is_exempt=lambda user: bool(get_creation_approval(user)),  # The link is useless without that approver's code.
    returns_secret=True,
)
def create_invitation_link(*, actor: Actor, user: User) -> str:
    """Return a link with which `user` sets a password. It is valid once, for three days."""
    with guard_configuration_change(actor) as admin:
        user.refresh_from_db()
        if not user.is_active:
            raise ForbiddenError(_("%s is deactivated.") % user.username)
        if not settings.SAYSO_PASSWORD_SIGN_IN:
            raise ForbiddenError(_("People sign in through your identity provider, so a password would not work."))
        if admin and not can_invite(admin, user):
            detail = _("This account is not yours to hand out. Whoever runs Sayso can give a link: sayso invite %s")
            raise ForbiddenError(detail % user.username)
        if not user.has_usable_password():
            user.set_unusable_password()  # A new random value, which invalidates any earlier link.
            user.save(update_fields=["password"])
        facts = {"id": user.pk, **(get_creation_approval(user) if admin else {})}
        record_permission_event("person.invited", actor=actor, subject=user.username, facts=facts)
    user_id = urlsafe_base64_encode(force_bytes(user.pk))
    return settings.SAYSO_URL + reverse("welcome", args=[user_id, default_token_generator.make_token(user)])
