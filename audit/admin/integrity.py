"""The integrity page: the state of the chain, and verification on request."""

from datetime import datetime, timedelta

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils import timezone
from django.views.decorators.http import require_http_methods

from audit.chain import signing
from audit.chain.sealing import get_chain_head, get_oldest_unsealed_time
from audit.chain.verification import list_key_rotations, verify_and_record
from audit.log import get_request_actor
from audit.models import Checkpoint, Event
from common.exceptions import UnavailableError

MAX_VERIFIED_EVENTS = 200_000  # Bounds the request's duration. A bundle has no limit.
SEALING_OVERDUE_AFTER = timedelta(seconds=30)


@require_http_methods(["GET", "HEAD", "POST"])
def integrity_view(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        verify_and_record(actor=get_request_actor(request, "admin"), max_events=MAX_VERIFIED_EVENTS)
        return redirect("admin:chain")
    try:
        signing.get_signing_key()
        key_error = ""
    except UnavailableError as error:
        key_error = error.detail
    head, unsealed_since = get_chain_head(), get_oldest_unsealed_time()
    is_overdue = unsealed_since and timezone.now() - unsealed_since > SEALING_OVERDUE_AFTER
    signed_at = Checkpoint.objects.order_by("last").values_list("signed_at", flat=True).last()
    context = {
        "head": head,
        "signed_at": signed_at and datetime.fromisoformat(signed_at),
        "overdue_since": unsealed_since if is_overdue else None,
        "public_key": signing.get_public_key(),
        "key_error": key_error,
        "rotations": list_key_rotations(),
        "last_check": Event.objects.filter(subject="checks", name="log.checked").order_by("id").last(),
        "event_limit": MAX_VERIFIED_EVENTS if head.seq > MAX_VERIFIED_EVENTS else None,
    }
    return TemplateResponse(request, "admin/audit/event/integrity.html", context)
