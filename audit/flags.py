"""The label of each flag that a proposal's events can name."""

from django.utils.translation import gettext_lazy as _

FLAG_LABELS = {
    "duplicate": _("Possible duplicate"),
    "possible_duplicate": _("Similar invoice"),
    "account_changed": _("Account changed"),
    "shared_account": _("Shared account"),
    "split": _("Possible split"),
    "repeat": _("Refused before"),
    "restored": _("May have run"),
    "new_counterparty": _("New counterparty"),
}
