"""The page on which an uploaded ledger is run through the policy in force."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _

from approvals.counterparties.lines import get_account_suffix
from approvals.formatting import format_money, format_single_line
from approvals.ledgers.columns import list_columns
from approvals.ledgers.reading import LedgerOptions, LedgerRow, get_policy_action, read_ledger
from approvals.ledgers.report import SimulatedRow, build_csv, count_workload
from approvals.ledgers.simulation import simulate_ledger
from approvals.models import Flag
from approvals.policy.schema import Action
from approvals.policy.summaries import get_action_title
from approvals.policy.values import EvaluationError, parse_currency_code
from audit.flags import FLAG_LABELS
from common.exceptions import NotFoundError
from common.tables.forms import TableUploadForm
from common.tables.reader import TableError

MAX_ROWS = 5000  # The simulation runs within the request.
OUTCOME_LABELS = {
    "allow": _("Passes without a person"),
    "notify": _("Passes, and people are told"),
    "hold": _("Is held first"),
    "review": _("Goes to a person"),
    "deny": _("Is refused"),
}


class LedgerUploadForm(TableUploadForm):
    currency = forms.CharField(
        label=_("Currency"), required=False, help_text=_("Only if the file does not state it. A code, such as GBP.")
    )
    amount_in = forms.ChoiceField(
        label=_("The file's amounts are in"),
        required=False,
        choices={
            "": _("the unit that the agent sends"),
            "major": _("whole units, such as 12.50"),
            "minor": _("minor units, such as 1250 cents"),
        },
    )

    def clean_currency(self) -> str:
        try:
            return self.cleaned_data["currency"] and parse_currency_code(self.cleaned_data["currency"])
        except EvaluationError:
            raise forms.ValidationError(_("Give a currency's code, such as GBP.")) from None

    @property
    def is_expanded(self) -> bool:
        return self.is_bound and any(name != "file" for name in [*self.changed_data, *self.errors])

    def get_ledger_options(self) -> LedgerOptions:
        return LedgerOptions(self.get_table_options(), self.cleaned_data["currency"], self.cleaned_data["amount_in"])


def simulate_ledger_view(request: HttpRequest, name: str) -> HttpResponse:
    """Render the upload form and, after a POST, the results. There is no redirect, since nothing is stored."""
    try:
        action = get_policy_action(name)
    except NotFoundError:
        raise Http404 from None
    form = LedgerUploadForm(request.POST, request.FILES) if request.method == "POST" else LedgerUploadForm()
    context = {
        "title": _("Try a ledger"),
        "action": action,
        "action_title": get_action_title(action),
        "column_names": [item.column.name for item in list_columns(action) if item.is_expected],
        "form": form,
        "max_rows": f"{MAX_ROWS:,}",
    }
    if form.is_valid():
        try:
            context |= _run_simulation(action, form)
        except TableError as error:
            form.add_table_error(error)
    return TemplateResponse(request, "admin/approvals/policyversion/ledger_simulation.html", context)


def _run_simulation(action: Action, form: LedgerUploadForm) -> dict[str, Any]:
    file = form.cleaned_data["file"]
    ledger = read_ledger(file, action=action, options=form.get_ledger_options(), max_rows=MAX_ROWS)
    results = simulate_ledger(ledger=ledger)
    workload = count_workload(results)

    def format_count(count: int) -> tuple[str, str]:
        return f"{count:,}", f"{count / workload.row_count:.1%}"

    flag_counts = sorted(workload.rows_by_flag.items(), key=lambda item: item[0] == "new_counterparty")
    return {
        "ledger": ledger,
        "file_name": file.name,
        "outcomes": [(OUTCOME_LABELS[name], *format_count(count)) for name, count in workload.rows_by_outcome.items()],
        "queues": [
            (name, f"{count:,}", f"{workload.decisions_by_queue[name]:,}")
            for name, count in workload.rows_by_queue.items()
        ],
        "flags": [
            (
                name,
                "bad" if Flag(name).is_warning else "warn",
                FLAG_LABELS[name],
                *format_count(count),
                _list_flagged_rows(results, name),
            )
            for name, count in flag_counts
        ],
        "csv_base64": b64encode(build_csv(results)).decode(),  # In the page, since the server keeps no copy.
    }


def _list_flagged_rows(results: Sequence[SimulatedRow], flag_name: str) -> list[dict[str, object]]:
    """Describe the rows with the flag. A stored payment is not described: the user may not be allowed to view it."""
    return [
        {
            **_describe_row(result.row),
            "outcome": OUTCOME_LABELS[result.outcome],
            "earlier": flag.earlier_row and _describe_row(flag.earlier_row),
            "is_earlier_stored": bool(flag.earlier_payment),
        }
        for result in results
        for flag in result.flags
        if flag.name == flag_name
    ]


def _describe_row(row: LedgerRow) -> dict[str, object]:
    payment = row.payment
    return {
        "number": row.number,
        "date": row.date.isoformat(),
        "counterparty": format_single_line(", ".join(payment.name)),
        "amount": "" if payment.amount is None else format_money(payment.amount, payment.currency),
        "reference": format_single_line(payment.reference),
        "account": payment.account and f"…{get_account_suffix(payment.account)}",
    }
