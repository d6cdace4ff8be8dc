from agents.models import User
from approvals.configuration.invitations import is_unused_account_created_by
from audit.models import Event


def has_trusted_email(user: User) -> bool:
    """Return whether `user.email` may identify `user`.

    It may not after another user changed it: a policy admin could enter their own address and become a decider.
    """
    changes = Event.objects.filter(subject=user.username, name="person.changed").order_by("-id")
    last_change = next((event for event in changes if "email" in event.parsed_facts.get("changed", ())), None)
    if last_change is None or last_change.actor_kind != "person" or last_change.actor == user.username:
        return True
    return is_unused_account_created_by(admin_username=last_change.actor, user=user)
