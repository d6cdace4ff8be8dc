"""Relays JSON-RPC lines between the client on stdio and the server in a child process.

Messages are relayed rather than modelled, so every protocol version and extension passes, and numbers stay exact.
"""

import asyncio
import os
import shutil
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, cast
from uuid import uuid4

from sayso import exactjson
from sayso.api import JsonObject
from sayso.client import logger
from sayso.errors import ConfigurationError

Handler = Callable[[JsonObject], Awaitable[JsonObject]]
"""Takes a request's params; returns `{"result": …}` or `{"error": …}`."""

INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32600, -32602, -32603
_MESSAGE_FIELDS = ("jsonrpc", "id", "method", "params", "result", "error")
_MAX_LINE_BYTES = 2**28
_SHUTDOWN_TIMEOUT_SECONDS = 5


def build_error(code: int, message: str) -> JsonObject:
    return {"error": {"code": code, "message": message}}


def _parse_message(line: bytes) -> JsonObject | None:
    with suppress(ValueError, RecursionError):
        message = exactjson.loads(line)
        if isinstance(message, dict) and isinstance(message.get("id"), str | int | None):
            return message
    return None


class Relay:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._server_stdin = cast(asyncio.StreamWriter, process.stdin)
        self._pending_requests: dict[str, asyncio.Future[JsonObject]] = {}
        self._handler_tasks: dict[str | int, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    @classmethod
    async def start(cls, command: Sequence[str]) -> Self:
        # With the key, the server could claim and report on proposals by itself.
        environment = {name: value for name, value in os.environ.items() if name != "SAYSO_KEY"}
        program, pipe = shutil.which(command[0]) or command[0], asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                program, *command[1:], stdin=pipe, stdout=pipe, env=environment, limit=_MAX_LINE_BYTES
            )
        except OSError as error:
            raise ConfigurationError(f"Cannot start {command[0]} ({error.strerror}): check the command.") from None
        return cls(process)

    def spawn_task(self, awaitable: Awaitable[Any]) -> "asyncio.Task[Any]":
        """Run `awaitable` as a background task, which gets a grace period when the proxy exits."""
        task = asyncio.ensure_future(awaitable)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def send_request(self, method: str, params: JsonObject) -> JsonObject:
        """Send the proxy's own request to the server, and return the response."""
        request_id = f"sayso-{uuid4().hex}"
        response = self._pending_requests[request_id] = asyncio.get_running_loop().create_future()
        self._send_to_server({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return await response

    async def serve(self, handlers: Mapping[str, Handler]) -> int:
        """Relay messages until either side closes, and return the exit status."""
        client_reader = asyncio.create_task(self._read_client(handlers))
        server_reader = asyncio.create_task(self._read_server())
        await asyncio.wait([client_reader, server_reader], return_when=asyncio.FIRST_COMPLETED)
        client_closed = client_reader.done()
        client_reader.cancel()
        if client_closed:
            for task in self._handler_tasks.values():
                task.cancel()
        if self._tasks:  # Let a running tool send its receipt.
            await asyncio.wait(self._tasks, timeout=_SHUTDOWN_TIMEOUT_SECONDS)
        self._server_stdin.close()
        try:
            await asyncio.wait_for(self._process.wait(), _SHUTDOWN_TIMEOUT_SECONDS)
        except TimeoutError:
            self._process.kill()
        status = await self._process.wait()
        return 0 if client_closed else status

    def _send_to_server(self, message: JsonObject) -> None:
        self._server_stdin.write(exactjson.encode(message) + b"\n")

    def _send_to_client(self, line: bytes) -> None:
        with suppress(BrokenPipeError):
            sys.stdout.buffer.write(line.rstrip() + b"\n")
            sys.stdout.buffer.flush()

    def _send_response(self, request_id: str | int | None, response: JsonObject) -> None:
        self._send_to_client(exactjson.encode({"jsonrpc": "2.0", "id": request_id, **response}))

    async def _read_server(self) -> None:
        async for line in cast(asyncio.StreamReader, self._process.stdout):
            message = _parse_message(line) if self._pending_requests else None
            if message and "method" not in message and message.get("id") in self._pending_requests:
                response = self._pending_requests.pop(message["id"])
                if not response.done():
                    response.set_result({name: message[name] for name in ("result", "error") if name in message})
            else:
                self._send_to_client(line)
        for response in self._pending_requests.values():
            if not response.done():
                response.set_result(build_error(INTERNAL_ERROR, "The MCP server ended before it answered."))

    async def _read_client(self, handlers: Mapping[str, Handler]) -> None:
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read_stdin() -> None:  # In a thread, because not every kind of stdin can be watched by the loop.
            with suppress(RuntimeError), open(os.dup(sys.stdin.fileno()), "rb") as source:
                for line in source:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
                loop.call_soon_threadsafe(lines.put_nowait, b"")

        threading.Thread(target=read_stdin, daemon=True).start()
        while line := await lines.get():
            if line.strip():
                self._route_message(_parse_message(line), handlers)

    def _route_message(self, message: JsonObject | None, handlers: Mapping[str, Handler]) -> None:
        if message is None or not isinstance(message.get("method", ""), str):
            self._send_response(None, build_error(INVALID_REQUEST, "Send one JSON-RPC object per line, not batches."))
            return
        method, request_id, params = message.get("method", ""), message.get("id"), message.get("params") or {}
        if not isinstance(params, dict):
            self._send_response(request_id, build_error(INVALID_PARAMS, "params must be an object."))
        elif method in handlers:
            if request_id is not None:  # A call sent as a notification is dropped, never forwarded.
                coroutine = self._run_handler(request_id, handlers[method], params)
                self._handler_tasks[request_id] = self.spawn_task(coroutine)
        elif method == "notifications/cancelled" and (task := self._get_handler_task(params.get("requestId"))):
            task.cancel()
        else:
            # Re-encoded, so that the server cannot parse a tool call where this parser found none.
            self._send_to_server({name: message[name] for name in _MESSAGE_FIELDS if name in message})

    def _get_handler_task(self, request_id: object) -> "asyncio.Task[None] | None":
        return self._handler_tasks.get(request_id) if isinstance(request_id, str | int) else None

    async def _run_handler(self, request_id: str | int, handler: Handler, params: JsonObject) -> None:
        try:
            self._send_response(request_id, await handler(params))
        except Exception as error:
            logger.exception("A request failed.")
            self._send_response(request_id, build_error(INTERNAL_ERROR, f"The Sayso proxy failed: {error}"))
        finally:
            self._handler_tasks.pop(request_id, None)
