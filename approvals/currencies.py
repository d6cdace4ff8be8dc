"""The minor units of currencies, as powers of ten."""

from iso4217 import Currency

MINOR_UNITS = {currency.code: currency.exponent for currency in Currency if currency.exponent is not None}
# Providers use other minor units for these than ISO 4217: Stripe ISK, MGA and UGX; Adyen CLP, CVE, IDR and ISK.
DISPUTED_EXPONENTS = frozenset(["CLP", "CVE", "IDR", "ISK", "MGA", "UGX"])
