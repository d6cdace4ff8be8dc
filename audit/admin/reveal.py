"""The session flag that a recorded reveal sets: one page view of one proposal's unmasked values."""

import time

from django.http import HttpRequest

SESSION_KEY = "revealed_proposal"
TIMEOUT_SECONDS = 60


def grant_reveal(request: HttpRequest, subject: str) -> None:
    """Let the next page about the proposal `subject` show its secrets. Call it after recording the event."""
    request.session[SESSION_KEY] = [subject, time.time() + TIMEOUT_SECONDS]


def consume_reveal(request: HttpRequest, subject: str) -> bool:
    """Return whether this response may show the secrets of the proposal `subject`, and end that permission."""
    granted_subject, expires_at = request.session.get(SESSION_KEY, ("", 0))
    if granted_subject != subject:
        return False
    del request.session[SESSION_KEY]
    return time.time() < expires_at
