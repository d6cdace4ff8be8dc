"""Passes API requests to Django, and suspends long polls in front of it, where they hold no thread or connection."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from http import HTTPStatus
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

from a2wsgi.asgi_typing import HTTPScope, Receive, Send
from a2wsgi.wsgi import build_environ
from django.conf import settings
from django.core.handlers.exception import convert_exception_to_response
from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.db import connection
from django.http import HttpResponse
from django.utils.module_loading import import_string

from approvals.api.exceptions import PROBLEM_CONTENT_TYPE, serialize_error
from approvals.api.views import SUSPEND_META_KEY
from common.api.parsers import validate_body_size
from common.exceptions import ServiceError, UnavailableError
from hitl_site.server.watcher import ChangeWatcher, Waiter
from sayso import exactjson

SMALL_BODY_BYTES = 65536  # Uvicorn buffers this much in any case.
# These stream their response or are pages, so they go through the full middleware stack.
WSGI_API_PATHS = ("/api/v1/exports/", "/api/v1/docs", "/api/v1/schema")


class InternalServerError(ServiceError):
    status, code = 500, "fault"


class BufferedResponse(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    suspension: tuple[str, str, float] | None = None  # The topic, its last state, and the timeout in seconds.


class ApiHandler(WSGIHandler):
    """A Django handler without the middleware and the request signals that only pages need."""

    def load_middleware(self, is_async: bool = False) -> None:
        """Chain API_MIDDLEWARE instead of MIDDLEWARE. Its entries are functions, with no `process_*` hooks."""
        self._view_middleware = self._template_response_middleware = self._exception_middleware = ()
        self._middleware_chain = convert_exception_to_response(self._get_response)  # type: ignore[attr-defined]
        for path in reversed(settings.API_MIDDLEWARE):
            self._middleware_chain = convert_exception_to_response(import_string(path)(self._middleware_chain))

    def handle_request(self, scope: HTTPScope, body: bytes) -> BufferedResponse:
        environ: Any = build_environ(scope, io.BytesIO(body))  # type: ignore[arg-type]
        environ["CONTENT_LENGTH"] = str(len(body))  # A chunked request has none.
        return self.get_buffered_response(environ)

    def get_buffered_response(self, environ: dict[str, Any]) -> BufferedResponse:
        response = cast(HttpResponse, self.get_response(WSGIRequest(environ)))
        if connection.errors_occurred:
            connection.close_if_unusable_or_obsolete()
        if response.status_code == HTTPStatus.INTERNAL_SERVER_ERROR:  # Django has logged it and rendered an HTML page.
            detail = f"Internal server error. The log has it under request id {response.get('X-Request-ID')}."
            return _build_error_response(InternalServerError(detail))
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in response.items()]
        return BufferedResponse(response.status_code, headers, response.content, environ.get(SUSPEND_META_KEY))


class ConcurrencyLimiter:
    """A semaphore for each API key, so that a key's excess requests queue only behind its own."""

    def __init__(self, max_concurrency: int) -> None:
        self.max_concurrency = max_concurrency
        self.semaphores: WeakValueDictionary[bytes, asyncio.Semaphore] = WeakValueDictionary()

    def get_semaphore(self, scope: HTTPScope) -> asyncio.Semaphore:
        return self.semaphores.setdefault(_get_header(scope, b"authorization"), asyncio.Semaphore(self.max_concurrency))


class ApiApplication:
    def __init__(self, watcher: ChangeWatcher, thread_count: int) -> None:
        self.watcher = watcher
        self.handler = ApiHandler()
        self.executor = ThreadPoolExecutor(thread_count, "api")
        self.request_limiter = ConcurrencyLimiter(thread_count - 1)  # One key can never occupy every thread.
        self.poll_limiter = ConcurrencyLimiter(1)  # A burst of long polls must not queue ahead of a receipt.
        self.upload_limiter = ConcurrencyLimiter(thread_count)  # A queued large body is left in its socket.

    async def __call__(self, scope: HTTPScope, receive: Receive, send: Send) -> None:
        try:
            response = await self._get_response(scope, receive)
        except ServiceError as error:
            response = _build_error_response(error)
        if response:
            headers = [header for header in response.headers if header[0] != b"Content-Length"]
            headers += [(b"content-length", b"%d" % len(response.body)), (b"x-content-type-options", b"nosniff")]
            await send({"type": "http.response.start", "status": response.status, "headers": headers})
            await send({"type": "http.response.body", "body": response.body})

    async def _get_response(self, scope: HTTPScope, receive: Receive) -> BufferedResponse | None:
        is_chunked = _get_header(scope, b"transfer-encoding")
        is_large = is_chunked or int(_get_header(scope, b"content-length") or 0) > SMALL_BODY_BYTES
        async with self.upload_limiter.get_semaphore(scope) if is_large else nullcontext():
            if (body := await _read_body(scope, receive)) is None:
                return None
            if b"wait=" not in scope["query_string"]:
                async with self.request_limiter.get_semaphore(scope):
                    return await self._run_handler(scope, body)
        return await self._handle_long_poll(scope, body, receive)

    def _run_handler(self, scope: HTTPScope, body: bytes) -> asyncio.Future[BufferedResponse]:
        return asyncio.get_running_loop().run_in_executor(self.executor, self.handler.handle_request, scope, body)

    async def _handle_long_poll(self, scope: HTTPScope, body: bytes, receive: Receive) -> BufferedResponse | None:
        """Run the request again after each change, so that Django always checks the key, permissions and claim."""
        get_time = asyncio.get_running_loop().time
        started_at, waiter, was_woken = get_time(), Waiter(), False
        disconnect = asyncio.ensure_future(receive())  # No other message can follow the body.
        disconnect.add_done_callback(lambda _: waiter.wake())
        try:
            while True:
                async with (
                    nullcontext() if was_woken else self.poll_limiter.get_semaphore(scope),
                    self.request_limiter.get_semaphore(scope),
                ):
                    if disconnect.done():  # A claim for a disconnected agent would never be executed.
                        return None
                    with self.watcher.track_changes(waiter := Waiter()):
                        response = await self._run_handler(scope, body)
                if not response.suspension:
                    return response
                topic, last_state, timeout = response.suspension
                if get_time() >= (deadline := started_at + timeout) or self.watcher.draining:
                    return response
                del response  # It contains the whole proposal, and ten thousand requests may be suspended.
                if not disconnect.done():
                    await self.watcher.suspend(waiter, topic, last_state, deadline - get_time() + 0.002)
                was_woken = get_time() < deadline
                if self.watcher.draining:
                    raise UnavailableError("The server is shutting down. Retry the same request.", retry_after=1)
        finally:
            disconnect.cancel()


def uses_api_handler(path: str) -> bool:
    return path.startswith("/api/v1/") and not path.startswith(WSGI_API_PATHS)


def _get_header(scope: HTTPScope, header_name: bytes) -> bytes:
    return next((value for name, value in scope["headers"] if name == header_name), b"")


async def _read_body(scope: HTTPScope, receive: Receive) -> bytes | None:
    """Return the request body, or None if the client disconnected before sending all of it."""
    is_upload = scope["path"].endswith("/attachments")
    max_bytes = settings.SAYSO_MAX_ATTACHMENT_BYTES if is_upload else settings.SAYSO_MAX_BODY_BYTES
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            return None
        body += message.get("body", b"")
        validate_body_size(len(body), max_bytes)
        if not message.get("more_body"):
            return bytes(body)


def _build_error_response(error: ServiceError) -> BufferedResponse:
    headers = [(b"content-type", PROBLEM_CONTENT_TYPE.encode())]
    if error.retry_after:
        headers.append((b"retry-after", b"%d" % error.retry_after))
    return BufferedResponse(error.status, headers, exactjson.encode(serialize_error(error)))
