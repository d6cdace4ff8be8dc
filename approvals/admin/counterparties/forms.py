"""The forms of the counterparty pages. Each calls one audited write."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agents.admin.base import ButtonForm
from agents.http import AdminRequest
from approvals.admin.counterparties.queries import compute_search_keys
from approvals.configuration import counterparties
from approvals.configuration import counterparties_keys as keys
from approvals.models import AccountSource, Counterparty
from common.admin import ServiceForm
from common.tables.forms import TableUploadForm


def _normalize_name_input(text: str) -> str:
    return keys.format_name(keys.parse_name(text))


class SearchForm(ButtonForm[Any]):
    """Redirect a posted search to its URL, which has only the digests of what may be an account number."""

    buttons = ("q",)
    q = forms.CharField(required=False)

    def save(self, request: AdminRequest, instance: object) -> HttpResponse:
        text = self.cleaned_data["q"][:200]
        masked_text = keys.mask_accounts(text)
        params = {"q": masked_text, "key": compute_search_keys(text) if masked_text != text else []}
        return HttpResponseRedirect(f"{request.path}?{urlencode(params, doseq=True)}")


class CreateForm(ServiceForm):
    name = forms.CharField(
        label=gettext_lazy("Name"),
        help_text=gettext_lazy("As agents send it. Case, punctuation and a legal form such as Ltd do not matter."),
    )

    def save(self, request: AdminRequest) -> str:
        name = _normalize_name_input(self.cleaned_data["name"])
        return counterparties.create_counterparty(actor=request.user.as_actor("admin"), name=name)


class RecordForm(ButtonForm[Counterparty]):
    """A button on a counterparty's page, with the value of the input or button next to it."""

    value = forms.CharField(required=False)

    def save(self, request: AdminRequest, record: Counterparty) -> HttpResponse | None:
        params = {"actor": request.user.as_actor("admin"), "counterparty_id": record.id}
        messages.success(request, self.call_service(self.cleaned_data["value"], params))
        return None

    def call_service(self, value: str, params: dict[str, Any]) -> str:
        """Write `value`, passing `params` to the service. Return the message for the user."""
        raise NotImplementedError


class RenameForm(RecordForm):
    buttons = ("rename",)

    def call_service(self, value: str, params: dict[str, Any]) -> str:
        counterparties.rename_counterparty(**params, name=_normalize_name_input(value))
        return _("Saved “%s”.") % keys.parse_name(value).text


class AddAliasForm(RecordForm):
    buttons = ("add_alias",)

    def call_service(self, value: str, params: dict[str, Any]) -> str:
        counterparties.add_alias(**params, alias=_normalize_name_input(value))
        return _("Payments to “%s” now belong to this counterparty.") % keys.parse_name(value).text


class RemoveAliasForm(ButtonForm[Counterparty]):
    buttons = ("remove_alias",)
    value = forms.CharField()

    def save(self, request: AdminRequest, record: Counterparty) -> HttpResponse:
        actor, name_key = request.user.as_actor("admin"), self.cleaned_data["value"]
        remaining_id = counterparties.remove_alias(actor=actor, counterparty_id=record.id, name_key=name_key)
        messages.success(request, _("The alias is removed. Any payments under it are now a counterparty of their own."))
        return redirect("admin:counterparty", remaining_id)


class AddAccountForm(RecordForm):
    buttons = ("add_account",)

    def call_service(self, value: str, params: dict[str, Any]) -> str:
        counterparties.add_known_account(**params, account=keys.normalize_account(value))
        return _("The account ending in %s is now known.") % keys.parse_account(value).text


class WithdrawAccountForm(RecordForm):
    buttons = ("withdraw_account",)

    def call_service(self, value: str, params: dict[str, Any]) -> str:
        counterparties.withdraw_known_account(**params, account_key=value)
        return _("The account is withdrawn. A payment to it now needs a person.")


class BlockForm(RecordForm):
    buttons = ("block",)

    def call_service(self, value: str, params: dict[str, Any]) -> str:
        counterparties.block_counterparty(**params, comment=value)
        return _("The counterparty is blocked.")


class UnblockForm(RecordForm):
    buttons = ("unblock",)

    def call_service(self, value: str, params: dict[str, Any]) -> str:
        counterparties.unblock_counterparty(**params, comment=value)
        return _("The counterparty is no longer blocked.")


class MergeForm(ButtonForm[Counterparty]):
    buttons = ("merge_into",)
    merge_into = forms.CharField()

    def save(self, request: AdminRequest, record: Counterparty) -> HttpResponse:
        actor, target_id = request.user.as_actor("admin"), self.cleaned_data["merge_into"]
        counterparties.merge_counterparties(actor=actor, source_id=record.id, target_id=target_id)
        messages.success(request, _("“%s” is merged into this counterparty.") % record.name)
        return redirect("admin:counterparty", target_id)


RECORD_FORMS = (RenameForm, AddAliasForm, RemoveAliasForm, AddAccountForm, WithdrawAccountForm, BlockForm, UnblockForm)


class SplitForm(ServiceForm):
    name_keys = forms.MultipleChoiceField(
        label=gettext_lazy("Names that move"),
        widget=forms.CheckboxSelectMultiple,
        help_text=gettext_lazy("The payments that were made under these names move with them."),
    )
    account_keys = forms.MultipleChoiceField(
        label=gettext_lazy("Accounts that move"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=gettext_lazy("The others stay. A block and withdrawn accounts apply to both counterparties."),
    )

    def __init__(self, data: QueryDict | None, record: Counterparty) -> None:
        super().__init__(data, label_suffix="")
        fields: dict[str, Any] = self.fields
        self.record, names = record, {name.key: name.text or _("Erased name") for name in record.names.order_by("text")}
        fields["name_keys"].choices = list(names.items())
        uses = set(record.lines.values_list("account_key", "name_key").distinct())
        fields["account_keys"].choices = [
            (
                account.key,
                _describe_account(account.suffix, [names[key] for key in names if (account.key, key) in uses]),
            )
            for account in record.accounts.exclude(source=AccountSource.WITHDRAWN).order_by("known_at")
        ]
        if not fields["account_keys"].choices:
            del fields["account_keys"]

    def save(self, request: AdminRequest) -> str:
        actor, choices = request.user.as_actor("admin"), {"account_keys": [], **self.cleaned_data}
        return counterparties.split_counterparty(actor=actor, counterparty_id=self.record.id, **choices)


def _describe_account(suffix: str, names: list[str]) -> str:
    values = {"suffix": suffix, "names": ", ".join(names)}
    return _("…%(suffix)s, used with %(names)s") % values if names else f"…{suffix}"


class ImportForm(TableUploadForm):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.fields["columns"].help_text = _(
            "Only for headers that are not recognised. One on each line, like name=Creditor."
        )
        for name in ("date_order", "decimal_separator"):  # The file has no dates or numbers.
            self.fields[name].widget = forms.HiddenInput()
