"""A form for a whole JSON value: arguments to edit, or an answer to give."""

import dataclasses
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from django import forms
from django.core import signing
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.http import QueryDict
from django.utils.crypto import salted_hmac
from django.utils.datastructures import MultiValueDict
from django.utils.translation import gettext as _

from approvals.admin import fields
from approvals.admin.proposals.placeholders import Placeholders
from approvals.admin.schema_nodes import SchemaNode, ValuePath
from approvals.formatting import escape_invisible
from approvals.policy.schema import Action
from approvals.policy.values import MISSING, is_path_within
from common.exceptions import ServiceError
from sayso import exactjson

# Beyond these limits a value is edited as JSON: a schema may be recursive, and Django limits the fields in a POST.
MAX_DEPTH = 5
MAX_FIELDS = 300

UploadHandler = Callable[[UploadedFile], dict[str, Any]]


@dataclasses.dataclass
class FormNode:
    """A field, or a group of nodes that represents an object or a list."""

    label: str
    value: Any
    field: forms.BoundField | None = None
    children: dict[str, "FormNode"] = dataclasses.field(default_factory=dict)
    is_list: bool = False
    remove_field: forms.BoundField | None = None  # The checkbox that removes this item from its list.
    is_collapsed: bool = False  # True if the value is optional and not set.

    @property
    def visible_children(self) -> list["FormNode"]:
        return [child for child in self.children.values() if not child.is_collapsed]

    @property
    def collapsed_children(self) -> list["FormNode"]:
        return [child for child in self.children.values() if child.is_collapsed]

    @property
    def has_input(self) -> bool:
        if self.field:
            return self.field.form.is_bound and bool(self.field.data or self.field.errors)
        return any(child.has_input for child in self.children.values())

    @property
    def has_collapsed_input(self) -> bool:
        return any(child.has_input for child in self.collapsed_children)

    def build_value(self, cleaned_data: dict[str, Any]) -> Any:
        if self.field:
            return cleaned_data[self.field.name]
        parts = {
            key: child.build_value(cleaned_data)
            for key, child in self.children.items()
            if not (child.remove_field and cleaned_data.get(child.remove_field.name))
        }
        parts = {key: part for key, part in parts.items() if part is not MISSING}
        if not parts and (self.value is MISSING or self.value is None):
            return self.value
        return list(parts.values()) if self.is_list else parts


def build_field_name(path: ValuePath) -> str:
    return ".".join(["value", *(quote(part, safe="").replace(".", "%2E").replace("~", "%7E") for part in path)])


class ValueForm(forms.Form):
    """Builds typed fields from `schema`, or from `value` where the schema gives no type."""

    def __init__(
        self,
        data: QueryDict | None = None,
        files: "MultiValueDict[str, UploadedFile] | None" = None,
        *,
        schema: dict[str, Any] | None,
        value: Any = MISSING,
        label: str,
        action: Action | None = None,
        as_json: bool = False,
        store_upload: UploadHandler | None = None,
        placeholders: Placeholders | None = None,
    ) -> None:
        super().__init__(data.copy() if data is not None else None, files)
        self.action, self.store_upload, self.placeholders = action, store_upload, placeholders
        self.field_names: dict[str, str] = {}
        self.upload_names: list[str] = []
        self.is_answer = value is MISSING
        root_schema = SchemaNode.from_schema(schema)
        if as_json:
            field = fields.JSONValueField(root_schema, value, is_required=True)
            self.root = self._build_leaf_node(field, (), label, value)
        else:
            self.root = self._build_node(root_schema, value, (), label, is_required=True)

    def _build_node(
        self, schema: SchemaNode, value: Any, path: ValuePath, label: str, *, is_required: bool, sibling: Any = MISSING
    ) -> FormNode:
        """Return the node for `value`. Without a schema, a new list item takes its fields from `sibling`."""
        sample = sibling if value is MISSING else value
        json_type = schema.get_display_type(sample)
        if self.store_upload and schema.get_keyword("format") == "file":
            self.upload_names.append(build_field_name(path))
            self.fields[f"{build_field_name(path)}~kept"] = forms.CharField(required=False, widget=forms.HiddenInput)
            return self._build_leaf_node(forms.FileField(required=False), path, label, value)
        size = len(sample) if isinstance(sample, dict | list) else 0
        if len(path) < MAX_DEPTH and len(self.fields) + size < MAX_FIELDS:
            if json_type == "object" and (size or schema.keys):
                return self._build_object_node(schema, value, path, label, sibling)
            if json_type == "array" and (all(isinstance(item, dict) for item in sample) if size else schema.item.keys):
                return self._build_list_node(schema, value, path, label)
        amount_path = tuple(self.action.amount.split(".")) if self.action and self.action.amount else ()
        is_amount = len(path) == len(amount_path) > 0 and is_path_within(path, amount_path)
        field = self._build_value_field(
            schema, value, sample, is_amount=is_amount, is_required=is_required, is_root=not path
        )
        field.is_amount = is_amount
        hints = {fields.ListValueField: _("One on each line."), fields.JSONValueField: _("Written as JSON.")}
        if is_amount and self.action and self.action.amount_in == "minor":
            hints[fields.NumberValueField] = _("In the currency’s smallest unit, such as cents: 1050 is 10.50.")
        description = escape_invisible(schema.get_keyword("description"))
        field.help_text = " ".join(filter(None, [description, hints.get(type(field))]))
        return self._build_leaf_node(field, path, label, value)

    def _build_value_field(
        self, schema: SchemaNode, value: Any, sample: Any, *, is_amount: bool, **options: bool
    ) -> fields.ValueField:
        """Return the field for `value`. A placeholder gets the type of field that its secret would."""
        get_secret = self.placeholders.get_secret if self.placeholders else lambda value: value
        secret = get_secret(sample)
        field_class = fields.select_field_class(schema, secret, is_amount=is_amount)
        if secret is sample or field_class is fields.ChoiceValueField:
            return field_class(schema, value, **options)
        if field_class is not fields.NumberValueField:
            return fields.ValueField(schema, value, **options)
        field = fields.NumberValueField(schema, value, **options)
        field.value = get_secret(value)
        return field

    def _build_leaf_node(self, field: forms.Field, path: ValuePath, label: str, value: Any) -> FormNode:
        field.label = escape_invisible(label)
        name = self.field_names[".".join(path)] = build_field_name(path)
        self.fields[name] = field
        return FormNode(label, value, self[name])

    def _build_object_node(self, schema: SchemaNode, value: Any, path: ValuePath, label: str, sibling: Any) -> FormNode:
        node = FormNode(label, value)
        members, sibling_members = (item if isinstance(item, dict) else {} for item in (value, sibling))
        for key in dict.fromkeys([*members, *sibling_members, *schema.keys]):
            child_schema, is_required = schema.get_child(key), schema.is_required(key)
            member, sample = members.get(key, MISSING), sibling_members.get(key, MISSING)
            title = child_schema.get_label(key)
            child = node.children[key] = self._build_node(
                child_schema, member, (*path, key), title, is_required=is_required, sibling=sample
            )
            if self.is_answer and child.field and not is_required:
                child.field.label = _("%(field)s (optional)") % {"field": child.field.label}
            child.is_collapsed = bool(members) and key not in members and not is_required
        return node

    def _build_list_node(self, schema: SchemaNode, value: Any, path: ValuePath, label: str) -> FormNode:
        node = FormNode(label, value, is_list=True)
        items = value if isinstance(value, list) else []
        for index, item in enumerate([*items, MISSING]):
            item_path = (*path, str(index))
            title = _("New item") if item is MISSING else _("Item %(number)s") % {"number": index + 1}
            child = node.children[str(index)] = self._build_node(
                schema.item, item, item_path, title, is_required=False, sibling=items[0] if items else MISSING
            )
            child.is_collapsed = item is MISSING and not self.is_answer
            if item is not MISSING:
                name = f"{build_field_name(item_path)}~remove"
                self.fields[name] = forms.BooleanField(required=False, label=_("Remove this item"))
                child.remove_field = self[name]
        return node

    def clean(self) -> None:
        for name in self.upload_names:
            self.cleaned_data[name] = self._clean_upload(name)
        # Reading `value` raises the ValidationError of a misplaced placeholder.
        if not self.errors and self.value is MISSING and not self.root.children:
            self.add_error(build_field_name(()), _("Fill this in."))

    def _clean_upload(self, name: str) -> Any:
        """Store the upload and return its metadata, signed into a hidden field: a file input cannot be pre-filled."""
        stored_name = f"{name}~kept"
        try:
            if (upload := self.cleaned_data.get(name)) and self.store_upload:
                self.data[stored_name] = signing.dumps(self.store_upload(upload), salt=name)  # type: ignore[index]
            metadata = signing.loads(self.data[stored_name], salt=name) if self.data.get(stored_name) else MISSING
        except ServiceError as error:
            raise ValidationError({name: error.detail}) from None
        except signing.BadSignature:
            raise ValidationError({name: _("Choose the file again.")}) from None
        if metadata is not MISSING:
            self[name].help_text = _("Uploaded: %(name)s") % {"name": escape_invisible(metadata["name"])}
        return metadata

    @property
    def value(self) -> Any:
        value = self.root.build_value(self.cleaned_data)
        if value is MISSING and self.root.children:
            return [] if self.root.is_list else {}
        return self.placeholders.restore_secrets(value) if self.placeholders and value is not MISSING else value

    @property
    def digest(self) -> str:
        """The keyed digest of `value`, so that a confirmation is valid only for the value that was displayed."""
        return salted_hmac(__name__, exactjson.encode(self.value), algorithm="sha256").hexdigest()

    @property
    def has_normalized_number(self) -> bool:
        """Whether a number was parsed to a form that differs from its input, such as 8000 from 8,000."""
        for name, field in self.fields.items():
            if isinstance(field, fields.NumberValueField | fields.ListValueField):
                tokens = self.data.get(name, "").split()
                if tokens and tokens != field.format_value(self.cleaned_data[name]).split():
                    return True
        return False

    def add_service_error(self, error: ServiceError) -> None:
        """Add `error` to the field that `error.field` names, or to its nearest ancestor, or else to the form."""
        path = error.field.split(".")[1:] if error.field.split(".")[0] in ("arguments", "result") else None
        while path and ".".join(path) not in self.field_names:
            path.pop()
        name = None if path is None else self.field_names.get(".".join(path))
        is_exact_path = name and error.field.partition(".")[2] == ".".join(path or ())
        if name and is_exact_path and self.cleaned_data.get(name) is MISSING:
            self.add_error(name, _("Fill this in."))
        else:
            self.add_error(name, error.detail.removeprefix(f"{error.field}: ") if is_exact_path else error.detail)

    def merge_input_into(self, other: "ValueForm") -> QueryDict:
        """Return this form's modified input merged over the initial values of `other`, a newer revision's form."""
        data = self.data.copy()  # type: ignore[attr-defined]
        for name, field in other.fields.items():
            own_field = self.fields.get(name)
            if not isinstance(field, fields.ValueField):
                data.pop(name, None)  # The item that was to be removed may now have another index.
            elif not (isinstance(own_field, fields.ValueField) and own_field.is_modified(self[name].data)):
                data.setlist(name, field.initial if isinstance(field.initial, list) else [field.initial])
        return data
