"""Runs many deliveries concurrently in one job, so that an unresponsive endpoint blocks a thread and not a worker."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, TypeVar

from django.db import transaction
from django.db.models import Model
from django.utils import timezone

MAX_RUN_SECONDS = 60  # After this a job only finishes its running tasks. Its successor starts just before.
DELIVERY_LEASE = timedelta(seconds=6)  # Renewed while a task runs, so the tasks of a killed job are retried soon.
LEASE_RENEWAL_SECONDS = 2
POLL_INTERVAL_SECONDS = 0.04

Result = TypeVar("Result")
stop_requested = threading.Event()


@dataclass(frozen=True)
class DeliveryTask(Generic[Result]):
    destination: str  # The agent or recipient, for concurrency limits.
    row_ids: Sequence[object]  # The primary keys of the leased rows.
    send: Callable[[], Result]  # Runs in its own thread, and must not use the database.
    record_result: Callable[[Result], None]  # Runs in a transaction.


def extend_leases(model: type[Model], row_ids: Sequence[object]) -> None:
    model._default_manager.filter(pk__in=row_ids, send_at__isnull=False).update(send_at=timezone.now() + DELIVERY_LEASE)


def dispatch_deliveries(
    model: type[Model], lease_tasks: Callable[[Counter[str]], list[DeliveryTask]], *, linger: float = 0
) -> None:
    """Run tasks until there has been none for `linger` seconds, so that a steady stream needs only one job.

    `lease_tasks` receives the number of running tasks per destination, and leases the `model` rows of those it returns.
    """
    running: dict[Future, DeliveryTask] = {}
    started_at = renewed_at = busy_at = time.monotonic()
    with ThreadPoolExecutor(max_workers=2000) as executor:
        while True:
            if accepts_tasks := time.monotonic() < started_at + MAX_RUN_SECONDS and not stop_requested.is_set():
                for task in lease_tasks(Counter(task.destination for task in running.values())):
                    running[executor.submit(task.send)] = task
            if running:
                busy_at = time.monotonic()
            elif accepts_tasks and time.monotonic() < busy_at + linger:
                time.sleep(POLL_INTERVAL_SECONDS)
            else:
                return
            for future in wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                # One transaction per task, to avoid a deadlock with a write that locks several of these rows.
                with transaction.atomic():
                    running.pop(future).record_result(future.result())
            if running and time.monotonic() > renewed_at + LEASE_RENEWAL_SECONDS:
                renewed_at = time.monotonic()
                _renew_leases(model, [pk for task in running.values() for pk in task.row_ids])


@transaction.atomic
def _renew_leases(model: type[Model], row_ids: list[object]) -> None:
    unlocked_rows = model._default_manager.select_for_update(skip_locked=True).filter(pk__in=row_ids)
    extend_leases(model, list(unlocked_rows.values_list("pk", flat=True)))
