import time

from django.core.management import call_command

from agents import outbox
from approvals.notifications import delivery
from approvals.services import deadlines, erasure
from common.db.backends import is_embedded_database
from common.dispatcher import stop_requested
from common.tasks import worker_task

DEADLINE_BATCH_SIZE = 100


@worker_task
def process_due_deadlines() -> None:
    stop_at = time.monotonic() + 10
    while time.monotonic() < stop_at and not stop_requested.is_set() and (due_ids := deadlines.get_due_proposal_ids()):
        for start in range(0, len(due_ids), DEADLINE_BATCH_SIZE):
            deadlines.process_deadlines(due_ids[start : start + DEADLINE_BATCH_SIZE])
            if is_embedded_database():
                time.sleep(0.02)  # SQLite does not queue writers, so they would starve without a pause.


@worker_task
def send_due_notifications() -> None:
    delivery.send_due_notifications()


@worker_task
def erase_expired_proposals() -> None:
    erasure.erase_expired_proposals()


@worker_task
def delete_expired_rows() -> None:
    outbox.delete_expired_resumptions()
    delivery.delete_expired_notifications()
    call_command("clearsessions")
