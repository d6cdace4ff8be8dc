"""The job cluster's heartbeat, stored in the database so that every node can read it."""

from datetime import datetime

from django.conf import settings
from django.utils import timezone

from agents.models import Heartbeat
from common.db.statements import PreparedQuery

_LAST_HEARTBEAT_QUERY = PreparedQuery(lambda: Heartbeat.objects.values_list("at"))


def record_heartbeat() -> None:
    Heartbeat.objects.bulk_create(
        [Heartbeat(at=timezone.now())], update_conflicts=True, unique_fields=["id"], update_fields=["at"]
    )


def get_last_heartbeat_time() -> datetime | None:
    return next((at for (at,) in _LAST_HEARTBEAT_QUERY.fetch_rows()), None)


def jobs_are_stale() -> bool:
    last_time = get_last_heartbeat_time()
    return last_time is None or (timezone.now() - last_time).total_seconds() > settings.SAYSO_JOBS_STALE_AFTER
