import logging
import os
import signal
import time
from collections.abc import Callable
from functools import wraps

from common.dispatcher import stop_requested

logger = logging.getLogger("sayso.jobs")

FAILURE_DELAY_SECONDS = 1


def worker_task(function: Callable[[], None]) -> Callable[[], None]:
    """Make `function` a django-q task. It must be idempotent: it may run concurrently on several nodes.

    On SIGTERM the worker finishes the task, then exits. Exceptions are logged here, because django-q would log and
    store their messages, which may quote arguments.
    """

    @wraps(function)
    def run_task() -> None:
        signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
        try:
            function()
        except Exception:
            logger.exception("The task %s.%s failed, and will be run again.", function.__module__, function.__name__)
            time.sleep(FAILURE_DELAY_SECONDS)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if stop_requested.is_set():
            os._exit(0)

    return run_task
