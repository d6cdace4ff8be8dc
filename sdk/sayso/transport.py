"""Blocking and async HTTP requests. Each library is imported lazily, and neither follows redirects."""

import atexit
import os
from collections.abc import AsyncGenerator, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sayso.errors import ConfigurationError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    import aiohttp
    import urllib3

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 10


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of a `coroutine` that never suspends. Sync callers share the async code this way."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("A blocking call tried to suspend.")


def _build_certificate_error(origin: str, error: BaseException) -> ConfigurationError:
    return ConfigurationError(
        f"The certificate of {origin} is not trusted: correct SAYSO_URL, or name your CA in SSL_CERT_FILE ({error})."
    )


_pools: dict[tuple[int, str], "urllib3.HTTPConnectionPool"] = {}


def send_request(
    method: str, origin: str, path: str, headers: dict[str, str], body: bytes | None, read_timeout: float
) -> Response:
    import ssl

    import urllib3

    pool_key = (os.getpid(), origin)  # A forked child must not read its parent's sockets.
    pool = _pools.get(pool_key) or _pools.setdefault(pool_key, urllib3.connection_from_url(origin, maxsize=128))
    timeout = urllib3.Timeout(connect=CONNECT_TIMEOUT_SECONDS, read=read_timeout)
    try:
        response = pool.urlopen(method, path, body, headers, retries=False, redirect=False, timeout=timeout)
    except urllib3.exceptions.HTTPError as error:
        if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
            raise _build_certificate_error(origin, error) from None
        raise ConnectionError(str(error.__cause__ or error)) from error
    return Response(response.status, response.headers, response.data)


async def send_request_async(
    method: str, origin: str, path: str, headers: dict[str, str], body: bytes | None, read_timeout: float
) -> Response:
    import aiohttp
    from yarl import URL

    session = await _get_session()
    url = URL(origin + path, encoded=True)
    timeout = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS, sock_read=read_timeout)
    try:
        request = session.request(method, url, data=body, headers=headers, allow_redirects=False, timeout=timeout)
        async with request as response:
            return Response(response.status, response.headers, await response.read())
    except aiohttp.ClientConnectorCertificateError as error:
        raise _build_certificate_error(origin, error.certificate_error) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ConnectionError(str(error) or type(error).__name__) from error


_sessions: dict["AbstractEventLoop", tuple["aiohttp.ClientSession", AsyncGenerator[object, None]]] = {}


async def _get_session() -> "aiohttp.ClientSession":
    import asyncio

    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        _close_abandoned_sessions()
        generator = _hold_session(loop)
        _sessions[loop] = (await anext(generator), generator)
    return _sessions[loop][0]


async def _hold_session(loop: "AbstractEventLoop") -> AsyncGenerator["aiohttp.ClientSession", None]:
    """Yield a session for `loop`. A loop closes its async generators at shutdown, which closes the session."""
    import aiohttp

    # No limit: each waiter holds a connection, and a receipt must not queue behind them.
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())
    try:
        yield session
    finally:
        _sessions.pop(loop, None)
        await session.close()


def _close_abandoned_sessions(exiting: bool = False) -> None:
    """Close the sessions of event loops that were run manually and never shut down."""
    for loop, (_, generator) in list(_sessions.items()):
        if loop.is_closed():
            run_blocking(generator.aclose())
        elif exiting and not loop.is_running():
            loop.run_until_complete(generator.aclose())


atexit.register(_close_abandoned_sessions, exiting=True)
