"""Cost centres. They are a table and not part of the policy document, since a company has hundreds."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from agents.models import User
from common.db.fields import ExactJSONField


class CostCentre(models.Model):
    code = models.CharField(max_length=100, primary_key=True)
    key = models.TextField(unique=True)  # `approvals.cost_centres.get_cost_centre_key(code)`
    name = models.TextField(default="")
    owner = models.ForeignKey(User, models.PROTECT, null=True, related_name="cost_centres")
    budget = ExactJSONField(null=True)  # `Budget.to_dict()`, such as {"GBP": 10000, "within": "30d"}.

    class Meta:
        default_permissions = ()
        verbose_name = _("cost centre")
        verbose_name_plural = _("cost centres")

    def __str__(self) -> str:
        return self.code
