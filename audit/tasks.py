from audit.chain import sealing
from common.tasks import worker_task


@worker_task
def seal_events() -> None:
    sealing.seal_events()
