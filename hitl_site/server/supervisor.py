"""Keep groups of child processes running. The parent has no threads, so it can always fork safely."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import django
from django.db import connections

logger = logging.getLogger("sayso.supervisor")

PROCESS_CONTEXT: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "fork")
MIN_RESTART_INTERVAL_SECONDS = 1.0


class ProcessGroup:
    """Processes that are all restarted when one fails."""

    name = ""
    shutdown_timeout = 0.0  # Seconds between SIGTERM and SIGKILL.

    def __init__(self) -> None:
        self.processes: list[BaseProcess] = []
        self.started_at = 0.0

    def start(self) -> None:
        raise NotImplementedError

    def detect_failure(self) -> str:
        exited = [process for process in self.processes if not process.is_alive()]
        return f"process {exited[0].pid} ended with status {exited[0].exitcode}" if exited else ""

    def spawn(self, target: Callable[..., object], *arguments: object) -> None:
        connections.close_all()  # A child must never share its parent's connection.
        gc.freeze()  # Otherwise each child's collector would touch, and so copy, all inherited memory.
        child_arguments = (_DjangoSetupOnUnpickle(), target, *arguments)
        process = PROCESS_CONTEXT.Process(target=_run_child, args=child_arguments, name=self.name)
        process.start()
        self.processes.append(process)

    def terminate(self) -> None:
        for process in self.processes:
            process.terminate()

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
        while self.processes:
            self.processes.pop().join()


def supervise_processes(groups: Sequence[ProcessGroup]) -> None:
    """Start `groups`, and restart any that fails, until SIGINT or SIGTERM."""
    stop_reader, stop_writer = PROCESS_CONTEXT.Pipe(duplex=False)
    parent_pid = os.getpid()

    def request_stop(*_: object) -> None:
        if os.getpid() != parent_pid:  # A forked child that has not yet set its own handlers.
            os._exit(0)
        stop_writer.send_bytes(b"")

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, request_stop)
    try:
        while not stop_reader.poll():
            for group in groups:
                if failure := group.detect_failure():
                    logger.warning("Restarting the %s: %s.", group.name, failure)
                    group.kill()
                if not group.processes and time.monotonic() > group.started_at + MIN_RESTART_INTERVAL_SECONDS:
                    group.started_at = time.monotonic()
                    group.start()
            wait([stop_reader, *(process.sentinel for group in groups for process in group.processes)], timeout=1)
    finally:
        terminated_at = time.monotonic()
        for group in groups:
            group.terminate()
        for group in sorted(groups, key=lambda group: group.shutdown_timeout):
            for process in group.processes:
                process.join(max(0, terminated_at + group.shutdown_timeout - time.monotonic()))
            group.kill()


class _DjangoSetupOnUnpickle:
    """Where children are spawned, not forked, unpickling this sets Django up before their target is imported."""

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return django.setup, ()


def _run_child(_: object, target: Callable[..., object], *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the parent stops the children.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    target(*arguments)


def _exit_with_parent() -> None:
    PROCESS_CONTEXT.parent_process().join()
    os._exit(1)
