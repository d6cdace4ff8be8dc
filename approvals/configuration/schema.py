"""The configuration file as pydantic models. A key that a user, agent or queue entry omits is left unchanged."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.utils.translation import gettext as _
from pydantic import AfterValidator, StrictBool, StringConstraints, model_validator

from agents.models import User
from approvals.configuration.counterparties_schema import CounterpartyEntry, validate_distinct_names
from approvals.cost_centres import get_cost_centre_key
from approvals.notifications.chat import validate_channel_url
from approvals.policy.calendars import Calendar
from approvals.policy.field_types import NONE_AS_EMPTY, CrossFieldError, Items, Name
from approvals.policy.payments import validate_line_paths
from approvals.policy.schema import Action, Budget, ExchangeRates, QueuePolicy, SchemaModel
from approvals.policy.values import normalize_name
from common.built_ins import CHANGE_ACTION, CHANGE_AGENT, CHANGE_QUEUE
from common.exceptions import InvalidInputError
from common.outbound import validate_webhook_url

SECTION_KEY_FIELDS = {
    "users": "username",
    "cost_centres": "code",
    "agents": "name",
    "queues": "name",
    "actions": "name",
    "counterparties": "name",
}
SINGLE_ENTRY_SECTIONS = ("calendar", "exchange_rates")  # Dumps and diffs name their one entry "".


def _validate_username(name: str) -> str:
    try:
        return User._meta.get_field("username").clean(User.normalize_username(name), None)
    except ValidationError:
        raise ValueError(_("“%s” cannot be a username. Use letters, digits and @ . + - _ only.") % name) from None


def _validate_email(address: str) -> str:
    try:
        if address:
            validate_email(address)
    except ValidationError:
        raise ValueError(_("“%s” is not an e-mail address.") % address) from None
    return address


def _validate_aliases(aliases: tuple[str, ...]) -> tuple[str, ...]:
    """Return `aliases` without duplicates. Raise ValueError for one that could match no name."""
    for alias in aliases:
        if not normalize_name(alias):
            raise ValueError(_("The alias “%s” has no letter or digit.") % alias)
    return tuple(dict.fromkeys(aliases))


def _build_url_validator(validate_url: Callable[[str], str]) -> AfterValidator:
    def validate(url: str) -> str:
        try:
            return validate_url(url)
        except InvalidInputError as error:
            raise ValueError(error.detail) from None

    return AfterValidator(validate)


SingleLineText = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=r"^\P{Cc}*$"), NONE_AS_EMPTY
]
Username = Annotated[Name, AfterValidator(_validate_username)]
ChannelUrl = Annotated[SingleLineText, _build_url_validator(validate_channel_url)]
GroupNames = Items[Annotated[Name, StringConstraints(max_length=150)]]


class ConfigurationEntry(SchemaModel):
    def get_explicit_fields(self) -> dict[str, Any]:
        """Return the fields that the file sets."""
        return {key: getattr(self, key) for key in self.model_fields_set}


class UserEntry(ConfigurationEntry):
    username: Username
    name: Annotated[SingleLineText, StringConstraints(max_length=150)] = ""
    email: Annotated[SingleLineText, StringConstraints(max_length=254), AfterValidator(_validate_email)] = ""
    aliases: Annotated[Items[Name], AfterValidator(_validate_aliases)] = ()
    groups: GroupNames = ()
    manager: Username | None = None
    active: StrictBool = True


class CostCentreEntry(ConfigurationEntry):
    code: Annotated[Name, StringConstraints(max_length=100)]
    name: Annotated[SingleLineText, StringConstraints(max_length=200)] = ""
    owner: Username | None = None
    budget: Budget | None = None

    @model_validator(mode="after")
    def validate_budget_scope(self) -> Self:
        if self.budget and self.budget.per:
            message = _("The budget of %s covers all its spending, so it takes no “per”.") % self.code
            raise CrossFieldError(message, "budget", "per")
        return self


class AgentEntry(ConfigurationEntry):
    name: Annotated[Name, StringConstraints(max_length=100)]
    owner: Username | None = None
    webhook: Annotated[SingleLineText, _build_url_validator(validate_webhook_url)] = ""
    active: StrictBool = True


class QueueEntry(ConfigurationEntry, QueuePolicy):
    deciders: GroupNames = ()
    viewers: GroupNames = ()
    delegates: GroupNames = ()
    channels: Items[ChannelUrl] = ()


class Configuration(SchemaModel):
    users: Items[UserEntry] = ()
    cost_centres: Items[CostCentreEntry] = ()
    agents: Items[AgentEntry] = ()
    queues: Items[QueueEntry] = ()
    actions: Items[Annotated[Action, AfterValidator(validate_line_paths)]] = ()
    calendar: Calendar | None = None  # Replaced whole. None leaves it unchanged.
    exchange_rates: ExchangeRates | None = None
    counterparties: Annotated[Items[CounterpartyEntry], AfterValidator(validate_distinct_names)] = ()

    @model_validator(mode="after")
    def validate_unique_names(self) -> Self:
        for section, key in SECTION_KEY_FIELDS.items():
            seen_names = set()
            for index, entry in enumerate(getattr(self, section)):
                name = getattr(entry, key)
                if name in (CHANGE_ACTION, CHANGE_AGENT, CHANGE_QUEUE):
                    raise CrossFieldError(_("“%s” is reserved for changes to the set-up.") % name, section, index)
                normalized_name = name.lower() if section == "users" else name
                if section == "cost_centres":
                    normalized_name = get_cost_centre_key(name)
                if normalized_name in seen_names:
                    raise CrossFieldError(_("“%s” is named twice.") % name, section, index)
                seen_names.add(normalized_name)
        return self
