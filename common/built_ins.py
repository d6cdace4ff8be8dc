"""The reserved names under which a configuration change is a proposal."""

from typing import TypeVar

from django.db import models

CHANGE_ACTION, CHANGE_AGENT, CHANGE_QUEUE = "sayso:change", "sayso:admin", "sayso:changes"

ModelT = TypeVar("ModelT", bound=models.Model)


class ConfigurableManager(models.Manager[ModelT]):
    """Excludes the row named `built_in_name`, so that no page, file or API key can refer to it."""

    def get_queryset(self) -> models.QuerySet[ModelT]:
        return super().get_queryset().exclude(pk=self.model.built_in_name)  # type: ignore[attr-defined]
