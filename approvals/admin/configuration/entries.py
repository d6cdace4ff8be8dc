"""The form and the ModelAdmin that edit one configuration entry: a user, an agent or a queue."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.models import Group
from django.core import signing
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django_stubs_ext import StrOrPromise

from agents.admin.base import ButtonForm, ConfigurationModelAdmin, submit_button_form
from agents.http import AdminRequest
from approvals.configuration.edits import EditConflictError, EntryData, get_entry, save_entry
from approvals.configuration.errors import InvalidConfigurationError
from common.admin import ModelT, ServiceForm
from common.exceptions import ServiceError
from sayso import exactjson


def sign_entry(entry: EntryData) -> str:
    """Sign `entry` for a hidden input. It is the base of a three-way merge, which saves only the user's changes."""
    return signing.Signer(salt="seen").sign(exactjson.dumps(entry))


def load_original_entry(request: HttpRequest) -> EntryData:
    try:
        return exactjson.loads(signing.Signer(salt="seen").unsign(request.POST.get("seen", "")))
    except signing.BadSignature:
        raise BadRequest("The signed original entry is missing or invalid.") from None


def remove_blank_values(entry: EntryData) -> EntryData:
    return {key: value for key, value in entry.items() if value not in ("", None, [], {})}


def build_groups_field(label: StrOrPromise, help_text: StrOrPromise = "") -> forms.Field:
    get_choices = Group.objects.order_by("name").values_list("name", "name").all  # A new query for each form.
    return forms.MultipleChoiceField(
        label=label, help_text=help_text, required=False, choices=get_choices, widget=forms.CheckboxSelectMultiple
    )


class EntryForm(ServiceForm):
    """A form whose field names are the keys of an entry in `section`. `original` is empty for a new entry."""

    section: str
    key_field = "name"
    groups_field = ""  # The names in the field `new_<groups_field>` are added to it.

    def __init__(self, data: QueryDict | None = None, *, original: EntryData, initial_entry: EntryData | None = None):
        initial = self.build_initial(original if initial_entry is None else initial_entry)
        super().__init__(data, initial=initial, label_suffix="")
        self.original_entry, self.signed_entry = original, sign_entry(original)
        if original:
            del self.fields[self.key_field]
        self.configure_fields(self.fields)

    def configure_fields(self, fields: dict[str, Any]) -> None:
        """Set the field options that depend on `original_entry`."""

    def build_initial(self, entry: EntryData) -> dict[str, Any]:
        return {"active": True, **entry}

    def build_entry(self) -> EntryData:
        entry = remove_blank_values({self.key_field: self.original_entry.get(self.key_field), **self.cleaned_data})
        if group_names := {*entry.pop(self.groups_field, ()), *entry.pop(f"new_{self.groups_field}", ())}:
            entry[self.groups_field] = sorted(group_names)
        return {key: value for key, value in entry.items() if value is not True}

    def add_service_error(self, error: ServiceError) -> None:
        if isinstance(error, InvalidConfigurationError):
            for issue in error.issues:
                self.add_error(next((key for key in issue.path[2:3] if key in self.fields), None), issue.message)
        else:
            super().add_service_error(error)


class EntryModelAdmin(ConfigurationModelAdmin[ModelT]):
    entry_form_class: type[EntryForm]
    button_forms: tuple[type[ButtonForm[Any]], ...]
    add_title: StrOrPromise
    list_route: str
    instance_route = "named/<path:pk>/"  # Relative to `list_route`.

    def get_urls(self) -> list[URLPattern]:
        name = self.model.__name__.lower()
        return [
            self.build_path(self.list_route, self.changelist_view, f"{name}s"),
            self.build_path(f"{self.list_route}add/", self.entry_view, f"add_{name}"),
            self.build_path(self.list_route + self.instance_route, self.entry_view, name),
        ]

    def build_unbound_form(self, request: AdminRequest, instance: ModelT | None, /) -> EntryForm:
        form_class = self.entry_form_class
        return form_class(original=get_entry(form_class.section, instance.pk) if instance else {})

    def get_change_context(self, request: AdminRequest, instance: ModelT, /) -> dict[str, object]:
        raise NotImplementedError

    def build_saved_response(self, request: AdminRequest, name: str, *, is_new: bool) -> HttpResponse:
        return redirect(f"admin:{self.opts.model_name}", name)

    def entry_view(self, request: AdminRequest, pk: str | int | None = None) -> HttpResponse:
        """Add an entry, or change that of the instance `pk`.

        This replaces `changeform_view`, which saves a ModelForm inside `atomic`: an entry spans several tables, and
        `save_entry` takes the configuration lock in its own transaction.
        """
        instance = None if pk is None else get_object_or_404(self.model, pk=pk)
        if instance and (response := submit_button_form(request, instance, self.button_forms)):
            return response
        context: dict[str, object] = {}
        if request.method == "POST":
            form = self.entry_form_class(request.POST, original=load_original_entry(request))
        else:
            form = self.build_unbound_form(request, instance)
        if form.is_valid():
            actor, entry = request.user.as_actor("admin"), form.build_entry()
            try:
                save_entry(actor=actor, section=form.section, original=form.original_entry, edited=entry)
            except EditConflictError as conflict:
                form = self.entry_form_class(original=conflict.current_entry, initial_entry=conflict.merged_entry)
                context["conflict"] = conflict
            except ServiceError as error:
                form.add_service_error(error)
            else:
                messages.success(request, _("Saved “%s”.") % entry[form.key_field])
                return self.build_saved_response(request, entry[form.key_field], is_new=not instance)
        context |= self.get_change_context(request, instance) if instance else {"title": self.add_title}
        template_name = f"admin/{self.opts.app_label}/{self.opts.model_name}/change_form.html"
        return TemplateResponse(request, template_name, {**context, "form": form})
