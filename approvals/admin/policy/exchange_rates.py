"""The page on which the exchange rates are maintained."""

import re
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _

from agents.http import AdminRequest
from approvals.admin.configuration.entries import load_original_entry, sign_entry
from approvals.configuration.edits import EditConflictError, EntryData, get_entry, save_exchange_rates
from approvals.configuration.errors import InvalidConfigurationError
from approvals.configuration.exchange_rates import check_exchange_rates
from approvals.policy import versions
from approvals.policy.descriptions import describe_rate
from approvals.policy.values import FULL_WIDTH_TO_ASCII
from common.admin import ServiceForm
from common.dates import DayField
from common.exceptions import ServiceError

_RATE_LINE_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9]{2,9})[\s:=;,]+(\S+)")


class ExchangeRatesForm(ServiceForm):
    base = forms.CharField(label=_("Base currency"), help_text=_("The currency of your limits, such as GBP."))
    rates = forms.CharField(
        label=_("Rates"),
        help_text=_(
            "One currency a line, with what one unit of it costs in the base currency: EUR 0.85. "
            "You can paste two columns from a spreadsheet."
        ),
        widget=forms.Textarea({"rows": 8, "class": "mono", "spellcheck": "false"}),
    )
    valid_until = DayField(_("Valid until"), required=True, help_text=_("The last day on which they apply."))
    comment = forms.CharField(label=_("Source, for the history"), required=False, max_length=500)

    def __init__(self, data: QueryDict | None, *, original: EntryData) -> None:
        lines = [f"{code} {Decimal(rate):f}" for code, rate in original.get("rates", {}).items()]
        super().__init__(data, initial={**original, "rates": "\n".join(lines)}, label_suffix="")
        self.signed_entry = sign_entry(original)

    def clean_rates(self) -> dict[str, str]:
        rates: dict[str, str] = {}
        for line in filter(None, map(str.strip, self.cleaned_data["rates"].splitlines())):
            if not (match := _RATE_LINE_PATTERN.fullmatch(line.translate(FULL_WIDTH_TO_ASCII))):
                raise ValidationError(_("“%s” is not a currency and a rate. Write it like EUR 0.85.") % line)
            if (code := match[1].upper()) in rates:
                raise ValidationError(_("“%s” is named twice.") % code)
            rates[code] = match[2]
        return rates

    def build_entry(self) -> EntryData:
        return {key: self.cleaned_data[key] for key in ("base", "rates", "valid_until")}

    def add_service_error(self, error: ServiceError) -> None:
        if isinstance(error, InvalidConfigurationError):
            for issue in error.issues:
                self.add_error(next((str(key) for key in issue.path[1:2] if key in self.fields), None), issue.message)
        else:
            super().add_service_error(error)


def edit_exchange_rates(request: AdminRequest) -> HttpResponse:
    is_post, is_removal = request.method == "POST", "remove" in request.POST
    original = load_original_entry(request) if is_post else get_entry("exchange_rates", "")
    form = ExchangeRatesForm(request.POST if is_post and not is_removal else None, original=original)
    context: dict[str, Any] = {}
    if is_removal or form.is_valid():
        edited, comment = ({}, "") if is_removal else (form.build_entry(), form.cleaned_data["comment"])
        try:
            save_exchange_rates(actor=request.user.as_actor("admin"), original=original, edited=edited, comment=comment)
        except EditConflictError as conflict:
            form.signed_entry, context["conflict"] = sign_entry(conflict.current_entry), conflict
        except ServiceError as error:
            messages.error(request, error.detail) if is_removal else form.add_service_error(error)
        else:
            messages.success(request, _("The rates are removed.") if is_removal else _("The rates are in force."))
            return redirect("admin:exchange_rates")
    policy = versions.get_current_version().policy
    current = policy.exchange_rates
    context |= {
        "title": _("Exchange rates"),
        "form": form,
        "current": current,
        "descriptions": current and [describe_rate(code, rate, current.base) for code, rate in current.rates.items()],
        "warnings": check_exchange_rates(policy),
    }
    return TemplateResponse(request, "admin/approvals/policyversion/exchange_rates.html", context)
