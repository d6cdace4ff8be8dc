"""State that the nodes share, besides the apps' own tables."""

from django.db import models


class Fingerprint(models.Model):
    """The hash of a secret or a storage marker, which must be the same on every node."""

    name = models.CharField(max_length=20, primary_key=True)
    digest = models.CharField(max_length=64)


class StoredFile(models.Model):
    name = models.CharField(max_length=255, primary_key=True)
    content = models.BinaryField()


class CacheEntry(models.Model):
    """The table behind Django's database cache, in which every node counts failed sign-ins."""

    cache_key = models.CharField(max_length=255, primary_key=True)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)
