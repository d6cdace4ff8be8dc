"""Keep a session's proof of presence, and hold a form submission while its user reauthenticates."""

import secrets
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from allauth.account.adapter import get_adapter
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from agents.models import User
from agents.presence import PresenceProof
from approvals.masking import attach_full_masks
from approvals.policy import versions
from approvals.services.presence import PresenceRequiredError
from approvals.templatetags.proposals import format_summary
from common.admin import View

PROOF_SESSION_KEY = "presence_proof"
SUBMISSIONS_SESSION_KEY = "suspended_submissions"
MAX_SUSPENDED_SUBMISSIONS = 5  # One for each browser tab. Every request decodes them, so older ones are dropped.


def store_proof(request: HttpRequest, user: User, method: str, timestamp: float | None = None) -> None:
    """Record that `user` authenticated by `method` at `timestamp`, which defaults to now."""
    request.session[PROOF_SESSION_KEY] = {"user": user.pk, "method": method, "at": timestamp or time.time()}


def is_recent(timestamp: float) -> bool:
    return time.time() - timestamp < settings.ACCOUNT_REAUTHENTICATION_TIMEOUT


def get_recent_proof(request: HttpRequest) -> PresenceProof | None:
    stored = request.session.get(PROOF_SESSION_KEY)
    # A sign-in that stopped before its second step leaves a proof for a user other than the session's.
    if not (stored and stored["user"] == request.user.pk and is_recent(stored["at"])):
        return None
    return PresenceProof(stored["method"], datetime.fromtimestamp(stored["at"], UTC))


class PresenceMiddleware:
    """Set `request.user.presence_proof`, and turn a PresenceRequiredError into a reauthentication."""

    def __init__(self, get_response: View) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        if request.user.is_authenticated:
            request.user.presence_proof = get_recent_proof(request)
        return self.get_response(request)

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if not isinstance(exception, PresenceRequiredError):
            return None
        return _redirect_to_reauthentication(request, _suspend_submission(request, exception))


def _suspend_submission(request: HttpRequest, error: PresenceRequiredError) -> str:
    """Store the POST data of `request` in the session, and return the URL that resumes it.

    allauth's equivalent drops a request that has a query string, and keeps one request for all tabs.
    """
    if error.proposal:
        attach_full_masks([error.proposal], versions.get_current_version().policy)
    resume_url = reverse("resume_submission", args=[secrets.token_urlsafe()])
    submission = {
        "path": request.get_full_path(),
        "cancel_url": reverse("admin:card", args=[error.proposal.id]) if error.proposal else reverse("admin:index"),
        "fields": [(name, values) for name, values in request.POST.lists() if name != "csrfmiddlewaretoken"],
        "summary": format_summary(error.proposal) if error.proposal else "",
        "reason": error.detail,
    }
    submissions = [*request.session.get(SUBMISSIONS_SESSION_KEY, {}).items(), (resume_url, submission)]
    request.session[SUBMISSIONS_SESSION_KEY] = dict(submissions[-MAX_SUSPENDED_SUBMISSIONS:])
    return resume_url


def get_suspended_submission(request: HttpRequest, resume_url: str) -> dict[str, Any] | None:
    return request.session.get(SUBMISSIONS_SESSION_KEY, {}).get(resume_url)


def _redirect_to_reauthentication(request: HttpRequest, next_url: str) -> HttpResponse:
    preferred_method = get_adapter().get_reauthentication_methods(request.user)[0]
    return redirect(f"{preferred_method['url']}?{urlencode({'next': next_url})}")


@require_GET
@never_cache
@login_required
def resume_submission_view(request: HttpRequest, token: str) -> HttpResponse:
    """Render a suspended submission, once, as a form that the browser posts to its original URL."""
    if not (submission := get_suspended_submission(request, request.path)):
        messages.warning(request, _("That form was sent already, or is no longer kept. Nothing was sent now."))
        return redirect("admin:index")
    if not get_recent_proof(request):
        return _redirect_to_reauthentication(request, request.path)
    del request.session[SUBMISSIONS_SESSION_KEY][request.path]
    request.session.modified = True
    return render(request, "account/resume_submission.html", {"submission": submission})
