"""The sync and async clients: server URL, authentication and retries."""

import inspect
import logging
import os
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self
from urllib.parse import urlsplit

from sayso import exactjson
from sayso.api import Api, BytesResult, JsonObject, JsonResult, Request
from sayso.errors import ApiError, ConfigurationError, Unreachable
from sayso.naming import FunctionRegistry
from sayso.transport import Response, run_blocking, send_request, send_request_async

logger = logging.getLogger("sayso")

DEFAULT_URL = "http://127.0.0.1:8000"
RETRY_SECONDS = 30
RESPONSE_TIMEOUT_SECONDS = 30
_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


@dataclass(frozen=True)
class Account:
    """A server, an API key, and the actions that this process has declared with them."""

    origin: str
    prefix: str
    key: str = field(repr=False)
    declarations: dict[str, Any] = field(default_factory=dict, repr=False)
    proposed_functions: FunctionRegistry = field(default_factory=FunctionRegistry, repr=False)
    method_actions: dict[str, str] = field(default_factory=dict, repr=False)
    """The action that each `Class.method` is proposed as."""


@lru_cache(maxsize=256)
def _get_account(url: str, key: str) -> Account:
    url, key = url.strip(), key.strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isascii() or any(character in url for character in "@?# "):
        raise ConfigurationError(f"Set SAYSO_URL to the server's base URL, such as {DEFAULT_URL}.")
    if not key:
        raise ConfigurationError("Set SAYSO_KEY to an API key, which `sayso key --agent NAME` prints.")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ConfigurationError("SAYSO_KEY contains invalid characters: set it to the output of `sayso key`.")
    root = parts.path.rstrip("/").removesuffix("/api/v1").removesuffix("/admin")
    return Account(f"{parts.scheme}://{parts.netloc}", f"{root}/api/v1/", key)


@dataclass(frozen=True)
class Driver(Api[Coroutine[Any, Any, JsonObject], Coroutine[Any, Any, bytes]]):
    """The SDK's internal client. Every method is a coroutine, which never suspends if `blocking` is true."""

    account: Account
    blocking: bool
    retry_for: float

    def with_retry_timeout(self, seconds: float) -> "Driver":
        return replace(self, retry_for=seconds)

    async def sleep(self, seconds: float) -> None:
        if self.blocking:
            time.sleep(seconds)
        else:
            import asyncio

            await asyncio.sleep(seconds)

    async def throttle_poll(self, started_at: float) -> None:
        """Sleep until 0.25 s after `started_at`: a server that is shutting down ends every long poll immediately."""
        await self.sleep(max(0, started_at + 0.25 - time.monotonic()))

    async def call_function(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await call_user_function(function, *arguments, blocking=self.blocking)

    async def _send(self, request: Request) -> Any:
        # Every request is idempotent: its key, claimant or revision makes a repeat a replay or a conflict.
        account = self.account
        headers = {"Authorization": f"Bearer {account.key}", "Content-Type": request.media_type}
        path, timeout = account.prefix + request.path, request.wait + RESPONSE_TIMEOUT_SECONDS
        arguments = (request.method, account.origin, path, headers, request.body, timeout)
        deadline, backoff = None, 0.05
        while True:
            retry_after = 0
            try:
                response = send_request(*arguments) if self.blocking else await send_request_async(*arguments)
            except ConnectionError as error:
                reason = str(error)
            else:
                if response.status not in _TRANSIENT_STATUSES:
                    return self._parse_response(request, response)
                reason = f"HTTP {response.status}"
                with suppress(ValueError):
                    retry_after = int(response.headers.get("Retry-After", 0))
            if deadline is None:
                # Always retry once: the failure may be a pooled connection that the server has closed.
                deadline = time.monotonic() + self.retry_for
                if not retry_after:
                    continue
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                remedy = "start it with `sayso serve`, or correct SAYSO_URL"
                raise Unreachable(f"No response from Sayso at {account.origin} ({reason}): {remedy}.")
            if backoff == 0.4:  # Log once per outage, and not for a brief one.
                logger.warning("No response from Sayso at %s (%s); retrying.", account.origin, reason)
            await self.sleep(min(retry_after + backoff * random.uniform(0.5, 1), remaining))
            backoff = min(backoff * 2, 5)

    def _parse_response(self, request: Request, response: Response) -> Any:
        succeeded = 200 <= response.status < 300
        if succeeded and request.download:
            return response.body
        payload = None
        with suppress(ValueError):
            payload = exactjson.loads(response.body)
        if isinstance(payload, dict):
            if succeeded:
                return payload
            if "code" in payload:
                raise ApiError(response.status, payload)
        if response.status == 413:  # From a proxy in front of the server.
            raise ApiError(413, {"code": "too_large", "detail": "The request is too large: send less."})
        redirect = f", a redirect to {response.headers['Location']}" if "Location" in response.headers else ""
        raise ConfigurationError(
            f"{self.account.origin}{self.account.prefix} is not a Sayso API (HTTP {response.status}{redirect}): "
            "set SAYSO_URL to the server's base URL."
        )


async def call_user_function(function: Callable[..., Any], *arguments: object, blocking: bool) -> Any:
    """Return the result of `function`, which may be sync or async, without blocking a running event loop."""
    if blocking:
        result = function(*arguments)
        return _await_in_thread(result) if inspect.isawaitable(result) else result
    import asyncio

    is_async = inspect.iscoroutinefunction(function)
    result = function(*arguments) if is_async else await asyncio.to_thread(function, *arguments)
    return await result if inspect.isawaitable(result) else result


def _await_in_thread(awaitable: Awaitable[object]) -> object:
    """Await `awaitable` in a new thread, because the calling thread may already be running an event loop."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, asyncio.wait_for(awaitable, None)).result()


class BaseClient(Api[JsonResult, BytesResult]):
    """`url` and `key` default to SAYSO_URL and SAYSO_KEY. A call is retried for `retry_for` seconds.

    Connections are pooled per process and per event loop, so a client is cheap to create and needs no closing.
    """

    def __init__(self, url: str | None = None, key: str | None = None, *, retry_for: float = RETRY_SECONDS) -> None:
        url = url or os.environ.get("SAYSO_URL") or DEFAULT_URL
        self.account = _get_account(url, os.environ.get("SAYSO_KEY", "") if key is None else key)
        self.retry_for = retry_for


class Client(BaseClient[JsonObject, bytes]):
    def _send(self, request: Request) -> Any:
        return run_blocking(create_driver(self, blocking=True)._send(request))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        pass


class AsyncClient(BaseClient[Coroutine[Any, Any, JsonObject], Coroutine[Any, Any, bytes]]):
    def _send(self, request: Request) -> Any:
        return create_driver(self, blocking=False)._send(request)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        pass


def create_driver(client: Client | AsyncClient | None, *, blocking: bool) -> Driver:
    client = client or Client()
    return Driver(client.account, blocking, client.retry_for)
