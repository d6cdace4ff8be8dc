from django.db import models


class Heartbeat(models.Model):
    """A single row with the time at which a job last ran on any node."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    at = models.DateTimeField()

    class Meta:
        default_permissions = ()
