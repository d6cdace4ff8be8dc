"""Merge and save the exchange rates, which are one entry of the policy document."""

from django.utils.translation import gettext as _

from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError
from approvals.configuration.schema import Configuration
from approvals.policy.descriptions import describe_rate_expiry
from approvals.policy.periods import get_local_date
from approvals.policy.schema import ExchangeRates, Policy

EXPIRY_WARNING_DAYS = 7


def merge_exchange_rates(policy: Policy, configuration: Configuration) -> ExchangeRates | None:
    """Return the rates of `configuration`, or those of `policy` if it omits the section or repeats them.

    Raise InvalidConfigurationError if new rates have already expired.
    """
    rates = configuration.exchange_rates
    if "exchange_rates" not in configuration.model_fields_set or rates == policy.exchange_rates:
        return policy.exchange_rates
    if rates and rates.valid_until < get_local_date():
        message = _("The exchange rates for %(currencies)s expired on %(date)s. Give today's date or a later one.")
        message %= {"currencies": ", ".join(rates.rates), "date": rates.valid_until}
        raise InvalidConfigurationError(ConfigurationIssue(("exchange_rates", "valid_until"), message))
    return rates


def check_exchange_rates(policy: Policy) -> list[ConfigurationIssue]:
    """Return a warning if the rates of `policy` have expired, or expire within EXPIRY_WARNING_DAYS."""
    rates = policy.exchange_rates
    if not rates or (rates.valid_until - get_local_date()).days > EXPIRY_WARNING_DAYS:
        return []
    return [ConfigurationIssue(("exchange_rates", "valid_until"), describe_rate_expiry(rates))]
