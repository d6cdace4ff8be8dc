from agents import heartbeat, webhooks
from common.tasks import worker_task


@worker_task
def send_due_webhooks() -> None:
    webhooks.send_due_webhooks(linger=1)


@worker_task
def record_heartbeat() -> None:
    heartbeat.record_heartbeat()
