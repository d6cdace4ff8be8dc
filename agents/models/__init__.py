from agents.models.heartbeat import Heartbeat
from agents.models.identities import AUDITORS, POLICY_ADMINS, Agent, ApiKey, User
from agents.models.outbox import Resumption, WebhookAttempt, WebhookSecret

__all__ = [
    "AUDITORS",
    "POLICY_ADMINS",
    "Agent",
    "ApiKey",
    "Heartbeat",
    "Resumption",
    "User",
    "WebhookAttempt",
    "WebhookSecret",
]
