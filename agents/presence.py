"""The evidence that a user, rather than only their session or API key, is behind a request."""

from datetime import datetime
from typing import NamedTuple


class PresenceProof(NamedTuple):
    method: str  # passkey, code, recovery_code, password or oidc
    at: datetime
