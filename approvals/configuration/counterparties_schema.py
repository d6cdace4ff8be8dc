"""The entries of the set-up file's `counterparties` section. A validated entry holds no account number."""

from collections.abc import Callable
from typing import Annotated, Self

from django.utils.translation import gettext as _
from pydantic import AfterValidator, StrictBool, StringConstraints, model_validator

from approvals.configuration import counterparties_keys as keys
from approvals.configuration.counterparties_keys import KeyedText
from approvals.models import AccountSource
from approvals.policy.field_types import CrossFieldError, Items
from approvals.policy.schema import SchemaModel
from approvals.policy.values import fold_text
from common.exceptions import InvalidInputError

ACCOUNT_FIELDS_BY_SOURCE = {
    AccountSource.IMPORT: "accounts",
    AccountSource.APPROVAL: "approved_accounts",
    AccountSource.FIRST_PAYMENT: "first_payment_accounts",
    AccountSource.WITHDRAWN: "withdrawn_accounts",
}


def _build_validator(normalize: Callable[[str], str]) -> AfterValidator:
    def validate(text: str) -> str:
        try:
            return normalize(text)
        except InvalidInputError as error:
            raise ValueError(error.detail) from None

    return AfterValidator(validate)


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
_Name = Annotated[_Text, _build_validator(lambda text: keys.format_name(keys.parse_name(text)))]
_Accounts = Items[Annotated[_Text, _build_validator(keys.normalize_account)]]


class CounterpartyEntry(SchemaModel):
    name: _Name
    aliases: Items[_Name] = ()
    accounts: _Accounts = ()
    approved_accounts: _Accounts = ()
    first_payment_accounts: _Accounts = ()
    withdrawn_accounts: _Accounts = ()
    blocked: StrictBool = False

    @property
    def names(self) -> list[KeyedText]:
        """Return the name, then the aliases."""
        return [keys.parse_name(text) for text in (self.name, *self.aliases)]

    @property
    def all_accounts(self) -> list[str]:
        return [text for field in ACCOUNT_FIELDS_BY_SOURCE.values() for text in getattr(self, field)]

    @property
    def sources_by_account(self) -> dict[KeyedText, AccountSource]:
        fields = ACCOUNT_FIELDS_BY_SOURCE.items()
        return {keys.parse_account(text): source for source, field in fields for text in getattr(self, field)}

    @model_validator(mode="after")
    def validate_no_repeats(self) -> Self:
        for fields in (["aliases"], ACCOUNT_FIELDS_BY_SOURCE.values()):
            seen_texts = set()
            for field, value in [(name, item) for name in fields for item in getattr(self, name)]:
                text = value if field == "aliases" else keys.format_account(keys.parse_account(value))
                if fold_text(text) in seen_texts:
                    values = {"name": keys.strip_digest(self.name), "value": keys.strip_digest(text)}
                    raise CrossFieldError(_("The counterparty “%(name)s” lists “%(value)s” twice.") % values, field)
                seen_texts.add(fold_text(text))
        return self


def validate_distinct_names(entries: tuple[CounterpartyEntry, ...]) -> tuple[CounterpartyEntry, ...]:
    """Return `entries`. Raise CrossFieldError if a name or an alias matches two of them."""
    indexes_by_key: dict[str, int] = {}
    for index, entry in enumerate(entries):
        for name in entry.names:
            if (first_index := indexes_by_key.setdefault(name.key, index)) != index:
                first, second = (keys.strip_digest(other.name) for other in (entries[first_index], entry))
                message = _("“%(name)s” matches two counterparties: “%(first)s” and “%(second)s”.")
                raise CrossFieldError(message % {"name": name.text, "first": first, "second": second}, index)
    return entries
