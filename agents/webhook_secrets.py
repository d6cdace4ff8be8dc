"""The secrets with which an agent's webhooks are signed."""

import base64
import hmac
from datetime import timedelta

from django.conf import settings
from django.db import models, transaction
from django.db.models import Q
from django.utils import timezone

from agents.models import WebhookSecret
from audit.log import Actor, record_event
from common.db.locks import acquire_advisory_locks
from common.db.statements import Param, PreparedQuery

ROTATION_OVERLAP = timedelta(hours=24)

_ACTIVE_SECRETS_QUERY = PreparedQuery(
    lambda: WebhookSecret.objects.filter(
        Q(retires_at__isnull=True) | Q(retires_at__gt=Param("now", models.DateTimeField)), agent_id=Param("agent")
    ).order_by("-id")
)


def get_active_secrets(agent_name: str) -> list[str]:
    """Return the current secret, created on first use, followed by any that are not yet retired."""
    secrets = _ACTIVE_SECRETS_QUERY.fetch_objects(agent=agent_name, now=timezone.now())
    secrets = secrets or [WebhookSecret.objects.get_or_create(agent_id=agent_name, retires_at=None)[0]]
    return [_derive_secret(secret) for secret in secrets]


@transaction.atomic
def reveal_secret(*, agent_name: str, actor: Actor) -> str:
    record_event("webhook.secret_shown", actor=actor, subject=agent_name, agent=agent_name)
    return get_active_secrets(agent_name)[0]


@transaction.atomic
def rotate_secret(*, agent_name: str, actor: Actor, retire_immediately: bool = False) -> str:
    """Return a new secret. Unless `retire_immediately`, the old one also signs for a day, while receivers switch."""
    acquire_advisory_locks(f"webhook secret {agent_name}")
    secrets = WebhookSecret.objects.filter(agent_id=agent_name)
    if retire_immediately:
        secrets.delete()
    else:
        secrets.filter(retires_at=None).update(retires_at=timezone.now() + ROTATION_OVERLAP)
    facts = {"at_once": retire_immediately}
    record_event("webhook.secret_rotated", actor=actor, subject=agent_name, agent=agent_name, facts=facts)
    return _derive_secret(WebhookSecret.objects.create(agent_id=agent_name))


def _derive_secret(secret: WebhookSecret) -> str:
    key = hmac.digest(settings.SAYSO_DIGEST_KEY.encode(), b"webhook secret " + secret.seed.bytes, "sha256")
    return f"whsec_{base64.b64encode(key).decode()}"
