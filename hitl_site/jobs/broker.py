"""django-q's ORM broker, extended to sweep the apps' tables for due work."""

import logging
import pydoc
import time
from collections.abc import Container
from datetime import timedelta

from django.db import Error, connection, models, transaction
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.tasks import async_task

from agents.outbox import JOBS_CHANNEL
from common.db import signals
from common.db.statements import Param, PreparedQuery, execute_sql
from hitl_site.jobs.schedule import JOBS, Job

logger = logging.getLogger("sayso.jobs")

POLL_INTERVAL_SECONDS = 0.2
LISTEN_TIMEOUT_SECONDS = 0.5  # Can be longer, since a NOTIFY announces each new webhook delivery.

_QUEUED_TASKS_QUERY = PreparedQuery(lambda: OrmQ.objects.filter(key=Param("key")).values_list("id", "lock"))
_READY_TASKS_QUERY = PreparedQuery(
    lambda: (
        OrmQ.objects.select_for_update(skip_locked=True)
        .filter(key=Param("key"), lock__lte=Param("now", models.DateTimeField))
        .order_by("id")
        .values_list("id", "payload")
    )
)


class SweepingBroker(ORM):
    """No write enqueues a task, so none can be lost: work that is still due at the next sweep is enqueued again."""

    def __init__(self, list_key: str | None = None) -> None:
        super().__init__(list_key)
        self.last_checked_at: dict[Job, float] = {}
        self.last_runs: dict[Job, tuple[int, float]] = {}  # The id of the queue row, and when it was enqueued.
        self.last_enqueued_id = 0
        self.listener = signals.ChannelListener(JOBS_CHANNEL)
        self.is_failing = False

    def enqueue(self, task: str) -> int:
        self.last_enqueued_id = super().enqueue(task)
        return self.last_enqueued_id

    def dequeue(self) -> list[tuple[int, str]]:
        try:
            tasks = self._sweep_jobs(notified=self._wait_for_work())
        except Error as error:
            if not self.is_failing:
                logger.warning("The jobs are waiting for the database: %s", error)
            connection.close()
            self.is_failing = True
            time.sleep(1)
            return []
        self.is_failing = False
        return tasks

    def acknowledge(self, task_id: int) -> None:
        execute_sql(f"DELETE FROM {OrmQ._meta.db_table} WHERE id = %s", [task_id])
        signals.notify_channel(JOBS_CHANNEL)  # More work may have become due while the task was finishing.

    def _wait_for_work(self) -> bool:
        """Wait for one sweep interval, and return whether a NOTIFY ended it early."""
        if signals.supports_notify():
            return self.listener.wait_for_notify(LISTEN_TIMEOUT_SECONDS)
        time.sleep(POLL_INTERVAL_SECONDS if self.last_checked_at else 0)
        return False

    def _sweep_jobs(self, *, notified: bool) -> list[tuple[int, str]]:
        """Enqueue the due jobs, then lock and return every ready task as (id, payload)."""
        now = timezone.now()
        locked_until = dict(_QUEUED_TASKS_QUERY.fetch_rows(key=self.list_key))
        due_jobs = [job for job in JOBS if self._should_start(job, locked_until, notified)]
        if not due_jobs and all(lock > now for lock in locked_until.values()):
            return []
        with transaction.atomic():
            for job in due_jobs:
                async_task(job.task_path, task_name=job.task_path, broker=self)
                self.last_runs[job] = self.last_enqueued_id, time.monotonic()
            payloads = dict(_READY_TASKS_QUERY.fetch_rows(key=self.list_key, now=timezone.now()))
            for task_id in payloads.keys() & locked_until.keys():
                # Another version may have left a row that names a task which this one lacks. Its work is swept anyway.
                if not pydoc.locate(str(OrmQ(payload=payloads[task_id]).func())):
                    self.acknowledge(task_id)
                    del payloads[task_id]
            OrmQ.objects.filter(pk__in=payloads).update(lock=now + timedelta(seconds=Conf.RETRY))
        return list(payloads.items())

    def _should_start(self, job: Job, queued_ids: Container[int], notified: bool) -> bool:
        now = time.monotonic()
        task_id, started_at = self.last_runs.get(job, (None, 0))
        if task_id in queued_ids and now < started_at + job.restart_after_seconds:
            return False
        checked_recently = job in self.last_checked_at and now < self.last_checked_at[job] + job.interval_seconds
        if checked_recently and not (notified and job.wakes_on_notify):
            return False
        self.last_checked_at[job] = now
        return job.is_due()
