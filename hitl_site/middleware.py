import logging
import os
import re
import time
from urllib.parse import urlsplit
from uuid import UUID

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.db import Error, connection
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest, HttpResponseBase
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from common.admin import View
from hitl_site.server.log_format import current_request_id

logger = logging.getLogger("sayso.requests")

PROBE_PATHS = ("/healthz", "/metrics")  # Requested from each node directly, under any host name.
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9_.=-]{8,64}")


def log_requests(get_response: View) -> View:
    """Log each request under an id, without any content that the client sent."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        header = request.META.get("HTTP_X_REQUEST_ID")
        request_id = header if header and _REQUEST_ID_PATTERN.fullmatch(header) else os.urandom(8).hex()
        token, started_at = current_request_id.set(request_id), time.perf_counter()
        try:
            response = get_response(request)
            level = logging.ERROR if response.status_code >= 500 else logging.INFO
            if logger.isEnabledFor(level):
                logger.log(level, "request", extra={"fields": _build_request_fields(request, response, started_at)})
        finally:
            current_request_id.reset(token)
        response["X-Request-ID"] = request_id
        return response

    return middleware


def _build_request_fields(request: HttpRequest, response: HttpResponseBase, started_at: float) -> dict[str, object]:
    match = request.resolver_match
    fields: dict[str, object] = {
        "method": request.method,
        "route": f"/{match.route}" if match else None,  # Not the path or the query: they carry run names and tokens.
        "status": response.status_code,
        "ms": round((time.perf_counter() - started_at) * 1000, 1),
    }
    if match and (ids := [value for value in match.kwargs.values() if isinstance(value, UUID)]):
        fields["id"] = str(ids[0])
    return fields


def enforce_public_url(get_response: View) -> View:
    """Take the host and scheme from SAYSO_URL, whichever headers a proxy forwards."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        public_url = urlsplit(settings.SAYSO_URL)
        if public_url.scheme == "https" or request.path in PROBE_PATHS:
            request.META["HTTP_HOST"] = public_url.netloc
            # Sayso does not terminate TLS, so the request came through the proxy: assume its public scheme.
            request.META.setdefault("HTTP_X_FORWARDED_PROTO", public_url.scheme)
        try:
            request.get_host()
        except DisallowedHost:
            message = "Sayso does not answer at this address. Set SAYSO_URL to the address that people open.\n"
            return HttpResponseBadRequest(message, content_type="text/plain")
        return get_response(request)

    return middleware


def limit_upload_size(get_response: View) -> View:
    """Limit the size of form uploads. Django limits a form's fields, but would spool a file of any size to disk."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        content_length = request.META.get("CONTENT_LENGTH") or 0  # Django reads at most this many bytes.
        max_bytes = settings.SAYSO_MAX_ATTACHMENT_BYTES
        if not request.path.startswith("/api/") and int(content_length) > max_bytes + settings.SAYSO_MAX_BODY_BYTES:
            message = _("Nothing was saved: a form may carry at most %s MiB of files. Go back and choose smaller ones.")
            return HttpResponse(message % (max_bytes // 2**20), status=413, content_type="text/plain; charset=utf-8")
        return get_response(request)

    return middleware


def require_database(get_response: View) -> View:
    """Respond with 503 if the database is down. The API is exempt: this costs a round trip, and its clients retry."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if not request.path.startswith("/api/"):
            try:
                connection.cursor().close()  # Runs CONN_HEALTH_CHECKS, which reconnects after a database restart.
            except Error:
                return HttpResponse(render_to_string("503.html"), status=503, headers={"Retry-After": "5"})
        return get_response(request)

    return middleware
