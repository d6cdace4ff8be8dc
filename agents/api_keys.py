"""Issuing, revoking and looking up API keys."""

import hashlib
import secrets
from datetime import datetime

from django.db import models, transaction
from django.db.models import Q
from django.utils import timezone

from agents.models import Agent, ApiKey, User
from audit.log import Actor, record_event
from common.db.statements import Param, PreparedQuery

AGENT_KEY_PREFIX = "sayso_a_"
USER_KEY_PREFIX = "sayso_p_"

_IS_UNEXPIRED = Q(keys__expires_at__isnull=True) | Q(keys__expires_at__gt=Param("now", models.DateTimeField))
_HAS_VALID_KEY = Q(keys__digest=Param("digest"), keys__revoked_at__isnull=True) & _IS_UNEXPIRED
_AGENT_BY_KEY_QUERY = PreparedQuery(lambda: Agent.objects.filter(_HAS_VALID_KEY))
_USER_BY_KEY_QUERY = PreparedQuery(lambda: User.objects.filter(_HAS_VALID_KEY, is_active=True))


def get_key_holder(key: str) -> Agent | User | None:
    """Return the holder of `key`, if valid. Include a deactivated agent, so that it can file outstanding receipts."""
    query = _AGENT_BY_KEY_QUERY if key.startswith(AGENT_KEY_PREFIX) else _USER_BY_KEY_QUERY
    return query.fetch_first(digest=_hash_key(key), now=timezone.now())


@transaction.atomic
def issue_key(*, holder: Agent | User, actor: Actor, expires_at: datetime | None = None) -> str:
    key = (AGENT_KEY_PREFIX if isinstance(holder, Agent) else USER_KEY_PREFIX) + secrets.token_hex(24)
    api_key = holder.keys.create(digest=_hash_key(key), prefix=key[:14], expires_at=expires_at)
    _record_key_event("key.issued", api_key, actor)
    return key


@transaction.atomic
def revoke_key(*, key: ApiKey, actor: Actor) -> None:
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
        _record_key_event("key.revoked", key, actor)


def _record_key_event(event_name: str, key: ApiKey, actor: Actor) -> None:
    facts = {"prefix": key.prefix, "holder": "agent" if key.agent_id else "person", "expires_at": key.expires_at}
    record_event(event_name, actor=actor, subject=str(key.agent or key.user), agent=key.agent_id or "", facts=facts)


def _hash_key(key: str) -> str:
    # A key is 192 random bits, so a fast hash is enough.
    return hashlib.sha256(key.encode()).hexdigest()
