"""The queue admin: deciders, limit, escalation and chat channels."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.paginator import Page
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _

from agents.admin.base import ButtonForm
from agents.http import AdminRequest
from approvals import permissions
from approvals.admin.configuration.entries import EntryForm, EntryModelAdmin, build_groups_field
from approvals.admin.configuration.fields import CurrencyAmountsField, NameListField, format_amounts_input
from approvals.configuration import dump
from approvals.configuration.edits import EntryData, change_channels, get_queue_in_use_reason, remove_queue
from approvals.configuration.warnings import ConfigurationLinter
from approvals.models import Queue
from approvals.notifications.chat import describe_channel
from approvals.policy import versions
from approvals.policy.descriptions import describe_queue_limit, describe_queue_reauthentication

AMOUNT_KEYS = ("limit", "reauthenticate_above")


class QueueForm(EntryForm):
    section, groups_field = "queues", "deciders"

    name = forms.CharField(label=_("Name"), help_text=_("It cannot be changed later."))
    deciders = build_groups_field(_("Groups that decide"))
    new_deciders = NameListField(label=_("A new group that decides"), required=False)
    viewers = build_groups_field(_("Groups that only look on"))
    delegates = build_groups_field(
        _("Groups that may stand in"),
        _(
            "Besides its deciders, only these can be given a hand-over or absence cover in this queue. "
            "With none chosen, whoever decides in some queue can."
        ),
    )
    limit = CurrencyAmountsField(
        label=_("Limit"),
        required=False,
        help_text=_(
            "The most on which they have the last word, like CNY 200,000; USD 25,000. "
            "Another currency exceeds it, unless an exchange rate converts it."
        ),
    )
    escalates_to = forms.ChoiceField(
        label=_("Escalates to"),
        required=False,
        help_text=_("Takes over what exceeds the limit, is overdue, or has too few people here."),
    )
    reauthenticate_above = CurrencyAmountsField(
        label=_("Confirm identity above"),
        required=False,
        help_text=_(
            "Like GBP 50,000. Above it, or in a currency that has no rate, "
            "approving needs a fresh passkey, code or password, "
            "and API keys are refused. Rejecting never does."
        ),
    )

    def configure_fields(self, fields: dict[str, Any]) -> None:
        other_queues = Queue.objects.exclude(name=self.original_entry.get("name", "")).order_by("name")
        fields["escalates_to"].choices = [("", _("Nowhere")), *other_queues.values_list("name", "name")]
        for key in AMOUNT_KEYS:
            if len(currencies := self.original_entry.get(key, ())) == 1:
                [fields[key].default_currency] = currencies

    def build_initial(self, entry: EntryData) -> dict[str, Any]:
        return {**entry, **{key: format_amounts_input(entry.get(key)) for key in AMOUNT_KEYS}}


class ChangeChannelsForm(ButtonForm[Queue]):
    buttons = ("add_channel", "remove_channel")
    add_channel = forms.CharField(required=False, strip=False)
    remove_channel = forms.CharField(required=False, strip=False)

    def save(self, request: AdminRequest, queue: Queue) -> None:
        url, label = self.cleaned_data["add_channel"], self.cleaned_data["remove_channel"]
        change_channels(actor=request.user.as_actor("admin"), queue=queue, add=url, remove=label)
        messages.success(request, _("The channels are saved."))


class RemoveQueueForm(ButtonForm[Queue]):
    buttons = ("remove",)

    def save(self, request: AdminRequest, queue: Queue) -> HttpResponse:
        name = queue.name  # Deleting the queue clears its primary key.
        remove_queue(actor=request.user.as_actor("admin"), queue=queue)
        messages.success(request, _("Removed “%s”.") % name)
        return redirect("admin:queues")


@admin.register(Queue)
class QueueAdmin(EntryModelAdmin[Queue]):
    entry_form_class = QueueForm
    button_forms = (ChangeChannelsForm, RemoveQueueForm)
    list_route = "queues/"
    add_title = _("Add a queue")
    ordering = ("name",)

    def get_changelist_context(self, page: Page[Queue]) -> dict[str, object]:
        linter = ConfigurationLinter(versions.get_current_version().policy)
        entries = dump.dump_queues(linter.policy)
        rows = [
            entries[queue.name]
            | _summarize_queue(queue, linter)
            | {"decider_count": len(linter.decider_ids_by_queue[queue.name])}
            for queue in page
            if queue.name in entries  # Another admin may have removed it between the two queries.
        ]
        return {"title": _("Queues"), "rows": rows}

    def get_change_context(self, request: AdminRequest, queue: Queue) -> dict[str, object]:
        return _summarize_queue(queue, ConfigurationLinter(versions.get_current_version().policy)) | {
            "title": queue.name,
            "queue": queue,
            "deciders": sorted(permissions.get_deciders(queue.name), key=str),
            "in_use_reason": get_queue_in_use_reason(queue),
        }


def _summarize_queue(queue: Queue, linter: ConfigurationLinter) -> dict[str, object]:
    queue_policy = linter.policy.get_queue(queue.name)
    return {
        "description": f"{describe_queue_limit(queue_policy)} {describe_queue_reauthentication(queue_policy)}".strip(),
        "warnings": linter.check_queue(queue_policy),
        "channels": [describe_channel(channel) for channel in queue.channels],
    }
