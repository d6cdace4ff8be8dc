"""Users, agents and their API keys."""

from datetime import datetime
from functools import cached_property

from django.conf import settings
from django.contrib.auth.models import AbstractUser, Group
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agents.presence import PresenceProof
from audit.log import Actor
from common.built_ins import CHANGE_AGENT, ConfigurableManager
from common.db.fields import ExactJSONField
from common.db.statements import Param, PreparedQuery

POLICY_ADMINS = "policy-admins"
AUDITORS = "auditors"

_GROUP_NAMES_QUERY = PreparedQuery(
    lambda: Group.objects.filter(user__id=Param("user", models.BigIntegerField)).order_by("name").values_list("name")
)


class User(AbstractUser):
    language = models.CharField(_("language"), max_length=10, blank=True, choices=settings.LANGUAGES)
    time_zone = models.CharField(_("time zone"), max_length=64, blank=True)
    aliases = ExactJSONField(value_type=list[str], default=list, blank=True)
    # Names that only bar this user from deciding: on proposals created up to the given time, or on all if it is None.
    retained_names = ExactJSONField(value_type=dict[str, datetime | None], default=dict, blank=True)
    manager = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="reports")
    has_used_key = models.BooleanField(default=False, db_default=False)  # With `last_login`, this starts dual control.

    presence_proof: PresenceProof | None = None  # Not stored. Set for one page request, and never for an API key.

    class Meta:
        verbose_name = _("person")
        verbose_name_plural = _("people")
        # Requesters are matched case-insensitively, so "Mei" and "mei" must be the same user.
        constraints = [models.UniqueConstraint(Lower("username"), name="username_in_any_case")]
        indexes = [models.Index(Lower("email"), name="user_email")]

    @cached_property
    def group_names(self) -> list[str]:
        return [name for (name,) in _GROUP_NAMES_QUERY.fetch_rows(user=self.pk)]

    @property
    def is_policy_admin(self) -> bool:
        return self.is_superuser or POLICY_ADMINS in self.group_names

    @property
    def is_auditor(self) -> bool:
        return AUDITORS in self.group_names

    def get_label(self) -> str:
        """Return the text that represents this user in a picker."""
        return f"{self.get_full_name()} ({self.username})" if self.get_full_name() else self.username

    def get_names(self) -> list[str]:
        """Return the username, followed by the address, the full name and the aliases that are set."""
        return [self.username, *filter(None, [self.email, self.get_full_name(), *self.aliases])]

    def get_permanently_retained_names(self) -> list[str]:
        """Return the `retained_names` that apply to every proposal: other addresses from the identity provider."""
        return [name for name, cutoff in self.retained_names.items() if cutoff is None]

    def as_actor(self, via: str) -> Actor:
        return Actor("person", self.username, via, ", ".join(self.group_names))


class Agent(models.Model):
    name = models.CharField(_("name"), max_length=100, primary_key=True)
    owner = models.ForeignKey(User, models.PROTECT, null=True, blank=True, verbose_name=_("owner"))
    active = models.BooleanField(_("active"), default=True)
    webhook = models.TextField(_("webhook"), blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    # The time of a restored backup. While it is set, every call that is not harmless is reviewed.
    restored_backup_at = models.DateTimeField(null=True, blank=True)

    built_in_name = CHANGE_AGENT
    objects = ConfigurableManager["Agent"]()

    is_authenticated = True  # DRF's IsAuthenticated reads this from `request.user`.

    def __str__(self) -> str:
        return self.name

    def as_actor(self, via: str = "api") -> Actor:
        return Actor("agent", self.name, via)


class ApiKey(models.Model):
    """Stores only a hash of the key, which is displayed once when it is issued."""

    digest = models.CharField(max_length=64, unique=True)
    prefix = models.CharField(max_length=20)
    agent = models.ForeignKey(Agent, models.CASCADE, null=True, related_name="keys")
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="keys")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(agent__isnull=True, user__isnull=False) | Q(agent__isnull=False, user__isnull=True),
                name="key_has_one_holder",
            )
        ]
