"""The ASGI entry point. Django runs as WSGI on a fixed thread pool: its ASGI handler holds a thread per request."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Callable

from a2wsgi import WSGIMiddleware
from a2wsgi.asgi_typing import Receive, Scope, Send
from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "hitl_site.settings")
_wsgi_application = get_wsgi_application()

from hitl_site.server.api_handler import ApiApplication, uses_api_handler  # noqa: E402
from hitl_site.server.watcher import ChangeWatcher  # noqa: E402

API_THREADS = 4
PAGE_THREADS = 6

watcher = ChangeWatcher()
_api_application = ApiApplication(watcher, API_THREADS)
_page_application = WSGIMiddleware(_wsgi_application, workers=PAGE_THREADS)  # type: ignore[arg-type]


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await _handle_lifespan(receive, send)
    elif scope["type"] == "http" and uses_api_handler(scope["path"]):
        await _api_application(scope, receive, send)
    else:
        await _page_application(scope, receive, send)


async def _handle_lifespan(receive: Receive, send: Send) -> None:
    await receive()
    get_resolver().url_patterns  # noqa: B018 - imports the views now, not during the first request
    gc.freeze()  # The objects loaded so far are never freed, so the collector need not traverse them.
    gc.set_threshold(20_000)  # A request allocates thousands of objects; reference counting frees nearly all.
    watcher.start()
    _drain_on_signals()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await watcher.stop()
    await send({"type": "lifespan.shutdown.complete"})


def _drain_on_signals() -> None:
    """End long polls on SIGINT and SIGTERM. Uvicorn ends the lifespan only after them, up to a minute later."""
    if threading.current_thread() is not threading.main_thread():
        return
    loop = asyncio.get_running_loop()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if callable(uvicorn_handler := signal.getsignal(signal_number)):

            def handle_signal(*args: object, next_handler: Callable = uvicorn_handler) -> None:
                loop.call_soon_threadsafe(watcher.drain)
                next_handler(*args)

            signal.signal(signal_number, handle_signal)
