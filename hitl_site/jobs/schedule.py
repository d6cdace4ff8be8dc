"""For each task, how often the broker checks for its work, and how."""

from collections.abc import Callable
from dataclasses import dataclass

from django.conf import settings

from agents.webhooks import has_due_webhooks
from approvals.notifications.delivery import has_due_notifications
from approvals.services.deadlines import get_due_proposal_ids
from audit.chain.sealing import has_unsealed_events
from common.dispatcher import MAX_RUN_SECONDS

DELIVERY_RESTART_SECONDS = MAX_RUN_SECONDS - 2


@dataclass(frozen=True)
class Job:
    task_path: str
    interval_seconds: float
    is_due: Callable[[], bool] = lambda: True
    restart_after_seconds: float = 600  # Until then, this node starts no second run while the first is unfinished.
    wakes_on_notify: bool = False  # A NOTIFY overrides `interval_seconds`.


JOBS = [
    Job("agents.tasks.send_due_webhooks", 0.1, has_due_webhooks, DELIVERY_RESTART_SECONDS, wakes_on_notify=True),
    Job("approvals.tasks.process_due_deadlines", 0.3, lambda: bool(get_due_proposal_ids(1)), restart_after_seconds=60),
    Job("approvals.tasks.send_due_notifications", 0.9, has_due_notifications, DELIVERY_RESTART_SECONDS),
    Job("audit.tasks.seal_events", 1.4, has_unsealed_events),
    Job("agents.tasks.record_heartbeat", settings.SAYSO_JOBS_STALE_AFTER / 6, restart_after_seconds=5),
    Job("approvals.tasks.erase_expired_proposals", 300),
    Job("approvals.tasks.delete_expired_rows", 3600),
]
