"""Choose a user from a list or, if there are many, in a text input that suggests matches."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpRequest, JsonResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from django_stubs_ext import StrOrPromise

from agents.models import User
from approvals.permissions import find_user_by_name_or_email
from common.text import strip_nul

MAX_SELECT_OPTIONS = 100
MAX_SUGGESTIONS = 20
_SEARCH_FIELDS = ("username", "first_name", "last_name", "email")


class UsernameField(forms.CharField):
    """Clean a username or an e-mail address to a username. The service reports an unknown one."""

    def to_python(self, value: object) -> str:
        text = super().to_python(value) or ""
        user = find_user_by_name_or_email(strip_nul(text))
        return user.username if user else text


def set_user_choices(
    field: forms.Field,
    users: QuerySet[User],
    *,
    empty_label: StrOrPromise,
    search_url_name: str,
    search_url_args: Sequence[object] = (),
    is_offered: Callable[[User], bool] = bool,
) -> None:
    """Give `field` a widget that offers `users`. The view `search_url_name` suggests them if there are too many.

    `is_offered` is for a condition that has no SQL form. It is called for at most MAX_SELECT_OPTIONS users.
    """
    first_users = list(users.order_by("username")[: MAX_SELECT_OPTIONS + 1])
    if len(first_users) <= MAX_SELECT_OPTIONS:
        first_users = list(filter(is_offered, first_users))
        choices: list[Any] = [("", empty_label), *((user.username, user.get_label()) for user in first_users)]
        field.widget = forms.Select(choices=choices)
    else:
        attributes = {"data-suggest": reverse(search_url_name, args=search_url_args), "autocomplete": "off"}
        field.widget = forms.TextInput(attributes | {"placeholder": _("Username or e-mail address")})


def set_active_user_choices(field: forms.Field, selected_username: str) -> None:
    """Offer the active users and `selected_username` in `field`, on a page for policy admins."""
    users = User.objects.filter(Q(is_active=True) | Q(username=selected_username))
    set_user_choices(field, users, empty_label=_("Nobody"), search_url_name="admin:search_users")


def build_suggestions_response(
    request: HttpRequest, users: QuerySet[User], is_offered: Callable[[User], bool] = bool
) -> JsonResponse:
    """Return the first of `users` who match every word of the query parameter `q`."""
    for term in strip_nul(request.GET.get("q", ""))[:200].split()[:5]:
        users = users.filter(Q(*((f"{name}__icontains", term) for name in _SEARCH_FIELDS), _connector=Q.OR))
    matches = islice(filter(is_offered, users.order_by("username")[:MAX_SELECT_OPTIONS]), MAX_SUGGESTIONS)
    return JsonResponse({"results": [{"value": user.username, "label": user.get_label()} for user in matches]})
