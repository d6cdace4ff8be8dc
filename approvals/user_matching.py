"""Match the names in a proposal to users, by the keys of `approvals.names`."""

import re
from datetime import datetime
from itertools import zip_longest
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Lower

from agents.models import User
from approvals import names
from approvals.models import Proposal, UserNameKey
from approvals.policy.facts import get_counterparty_parts
from approvals.policy.schema import Action
from common.db.statements import Param, PreparedQuery, insert_rows

_KEY_PARAMETERS = [f"key{index}" for index in range(names.MAX_IDENTITY_KEYS)]
_NAME_FIELDS = {"username", "first_name", "last_name", "email", "aliases"}


def _select_identified_users() -> QuerySet[User]:
    name = Lower(Param("name"))
    users = User.objects.alias(name=Lower("username"), address=Lower("email"))
    exact_ids = users.filter(Q(name=name) | Q(address=name)).values_list("id")
    key_matches = UserNameKey.objects.filter(key__in=[Param(parameter) for parameter in _KEY_PARAMETERS])
    return User.objects.filter(id__in=exact_ids.union(key_matches.values_list("user_id"), all=True))


_IDENTIFIED_USERS_QUERY = PreparedQuery(_select_identified_users)
_USER_BY_USERNAME_QUERY = PreparedQuery(
    lambda: User.objects.alias(name=Lower("username")).filter(name=Lower(Param("username")))
)


def find_user_by_username(username: str) -> User | None:
    """Return the user with `username` in any letter case, or None."""
    return _USER_BY_USERNAME_QUERY.fetch_first(username=username)


def index_user_names(
    *, instance: User, created: bool = False, update_fields: frozenset[str] | None = None, **_: object
) -> None:
    """Replace the `UserNameKey` rows of `instance`. Receives `post_save`."""
    if update_fields is None or update_fields & _NAME_FIELDS:
        if not created:
            UserNameKey.objects.filter(user=instance).delete()
        keys = names.get_user_keys(*instance.get_names())
        insert_rows([UserNameKey(user_id=instance.pk, key=key) for key in keys])


def index_proposal_names(proposal: Proposal, action: Action) -> None:
    """Set `name_keys` and `requester_key` on `proposal`, in memory."""
    proposal.name_keys = names.join_keys(_build_proposal_keys(proposal, action))
    proposal.requester_key = names.get_canonical_key(proposal.requested_by)


def identify_user(text: str) -> User | None:
    """Return the one user that `text` identifies, or None. An exact username or address outranks other spellings."""
    if not (text := text.strip()):
        return None
    parameters = dict(zip_longest(_KEY_PARAMETERS, names.get_text_keys(text).identity, fillvalue=""))
    users: list[User] = _IDENTIFIED_USERS_QUERY.fetch_objects(name=text, **parameters)
    for field in ("username", "email"):
        users = [user for user in users if getattr(user, field).lower() == text.lower()] or users
    return users[0] if len(users) == 1 else None


def find_possible_users(text: str) -> list[User]:
    """Return every user that `text` may name."""
    user_ids = UserNameKey.objects.filter(key__in=names.get_text_keys(text).possible).values("user")
    return list(User.objects.filter(id__in=user_ids))


def get_requester_facts(proposal: Proposal, action: Action) -> dict[str, Any]:
    """Return the requester's fields of `PolicyFacts`. Queries only if a condition of `action` reads the requester."""
    sent_names = [name] if (name := proposal.requested_by.strip()) else []
    if not any(condition.field == "requested_by" or condition.per == "requester" for condition in action.conditions):
        return {"requested_by": tuple(sent_names)}
    users = [proposal.requester] if proposal.requester else find_possible_users(name)
    key_sets = [names.get_user_keys(*user.get_names()) for user in users]
    certain_names = _get_certain_names(proposal.requester) if proposal.requester else []
    return {
        "requested_by": (*sent_names, *certain_names),
        "possible_requester_names": tuple(user_name for user in users for user_name in user.get_names()),
        "requester_keys": names.join_keys(set(names.get_text_keys(name).identity).union(*key_sets)),
    }


def _get_certain_names(user: User) -> list[str]:
    """Return the names under which `user` satisfies a condition.

    Users may choose their full name at the identity provider, so it counts only if it is no address and no one else's.
    """
    full_name = user.get_full_name()
    is_distinctive = "@" not in full_name and identify_user(full_name) == user
    return list(filter(None, [user.username, user.email, *user.aliases, full_name if is_distinctive else ""]))


def get_named_roles(user: User, proposal: Proposal, action: Action) -> set[str]:
    """Return the roles, `names.REQUESTER` and `names.COUNTERPARTY`, in which `proposal` may name `user`."""
    periods = _get_key_periods(user)
    user_keys = {key for keys, until in periods if not until or proposal.created_at <= until for key in keys}
    # The stored keys are those that `build_role_filter` reads. They outlive the removal of `action` from the policy.
    proposal_keys = _build_proposal_keys(proposal, action).union(proposal.name_keys.split())
    roles = (names.REQUESTER, names.COUNTERPARTY)
    return {role for role in roles if any(f"{role}/{key}" in proposal_keys for key in user_keys)}


def build_role_filter(user: User, role: str) -> Q:
    """Return the filter for proposals that may name `user` in `role`: the SQL form of `get_named_roles`."""
    condition = Q(pk__in=[])
    for keys, until in _get_key_periods(user):
        if keys:
            has_key = Q(name_keys__regex=f" {role}/({'|'.join(map(re.escape, sorted(keys)))}) ")
            condition |= has_key & Q(created_at__lte=until) if until else has_key
    return condition


def _get_key_periods(user: User) -> list[tuple[frozenset[str], datetime | None]]:
    """Return key sets of `user`, each with the latest `Proposal.created_at` to which it applies, or None for any."""
    current_keys = names.get_user_keys(*user.get_names())
    periods = [(names.get_user_keys(user.username, name), until) for name, until in user.retained_names.items()]
    return [(current_keys, None), *((keys - current_keys, until) for keys, until in periods)]


def _build_proposal_keys(proposal: Proposal, action: Action) -> frozenset[str]:
    return names.get_proposal_keys(proposal.requested_by, get_counterparty_parts(action, proposal.arguments))
