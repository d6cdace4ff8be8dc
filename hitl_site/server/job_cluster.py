"""django-q's pusher, workers and monitor, under our supervisor in place of its sentinel.

The sentinel replaces only the dead worker. But a worker killed while idle never releases the task queue's lock, and the
cluster then deadlocks while it looks alive. So the whole cluster is replaced, queues included.
"""

import time
from ctypes import c_double

from django.conf import settings
from django_q.conf import Conf
from django_q.monitor import monitor
from django_q.pusher import pusher
from django_q.queues import Queue
from django_q.signals import post_execute
from django_q.worker import worker

from hitl_site.server.supervisor import PROCESS_CONTEXT, ProcessGroup


class JobCluster(ProcessGroup):
    name = "jobs"
    shutdown_timeout = 2

    def start(self) -> None:
        import hitl_site.jobs.broker  # noqa: F401  Imported once here, and shared by every child.

        self.last_finished_at = PROCESS_CONTEXT.RawValue("d", time.monotonic())
        tasks, results = Queue(), Queue()
        timers = [PROCESS_CONTEXT.Value("f", -1) for _ in range(Conf.WORKERS)]
        stop_event = PROCESS_CONTEXT.Event()
        self.shared_objects = tasks, results, timers, stop_event  # Freed shared memory would be reused.
        for timer in timers:
            self.spawn(worker, tasks, results, timer, Conf.TIMEOUT)
        self.spawn(_run_monitor, results, self.last_finished_at)
        self.spawn(pusher, tasks, stop_event)

    def detect_failure(self) -> str:
        # The heartbeat job passes through every part of the cluster, so a timeout means that one is stuck.
        if self.processes and time.monotonic() - self.last_finished_at.value > settings.SAYSO_JOBS_STALE_AFTER:
            return f"none has finished for {settings.SAYSO_JOBS_STALE_AFTER} seconds"
        return super().detect_failure()


def _run_monitor(results: Queue, last_finished_at: c_double) -> None:
    def record_finish_time(**_: object) -> None:
        last_finished_at.value = time.monotonic()

    post_execute.connect(record_finish_time)
    monitor(results)
