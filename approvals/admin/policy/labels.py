"""Replace the configuration keys in a diff with the labels of their form fields."""

from dataclasses import replace

from approvals.admin.configuration.cost_centres import CostCentreForm
from approvals.admin.configuration.queues import QueueForm
from approvals.admin.configuration.users import UserForm
from approvals.admin.policy.action_forms import ActionForm
from approvals.admin.policy.calendars import CalendarForm
from approvals.admin.policy.exchange_rates import ExchangeRatesForm
from approvals.configuration.diff import EntryChange, FieldDifference
from approvals.policy.descriptions import RISK_LABELS

FORM_FIELDS = {
    "holidays": CalendarForm.base_fields["holidays"],
    "manager": UserForm.base_fields["manager"],
    "owner": CostCentreForm.base_fields["owner"],
    **ExchangeRatesForm.base_fields,
    **ActionForm.base_fields,
    **QueueForm.base_fields,
}


def apply_field_labels(changes: list[EntryChange]) -> list[EntryChange]:
    return [replace(change, differences=list(map(_apply_field_label, change.differences))) for change in changes]


def _apply_field_label(difference: FieldDifference) -> FieldDifference:
    if difference.key not in FORM_FIELDS:
        return difference
    value_labels = RISK_LABELS if difference.key == "risk" else {}
    before, after = (str(value_labels.get(value, value)) for value in (difference.before, difference.after))
    return FieldDifference(str(FORM_FIELDS[difference.key].label), before, after)
