"""Each user's language and time zone: the middleware that activates them, and the page that sets them."""

import zoneinfo
from functools import cache

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils import timezone, translation
from django.utils.translation import gettext, gettext_lazy

from agents.http import AdminRequest
from agents.models import User
from common.admin import View


def apply_preferences(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        if language := getattr(request.user, "language", ""):
            translation.activate(language)
        with timezone.override(getattr(request.user, "time_zone", "") or None):
            return get_response(request)

    return middleware


@cache
def _list_time_zones() -> list[tuple[str, str]]:
    # Etc/ zones have inverted signs: Etc/GMT+8 is eight hours behind UTC.
    names = [name for name in zoneinfo.available_timezones() if "/" in name and not name.startswith("Etc/")]
    return [(name, name.replace("_", " ")) for name in ["UTC", *sorted(names)]]


def _get_time_zone_choices() -> list[tuple[str, str]]:
    return [("", gettext("The server’s (%(zone)s)") % {"zone": settings.TIME_ZONE}), *_list_time_zones()]


class PreferencesForm(forms.Form):
    language = forms.ChoiceField(
        label=gettext_lazy("Language"),
        required=False,
        choices=[("", gettext_lazy("The browser’s")), *settings.LANGUAGES],
        help_text=gettext_lazy("Mail to you is written in the language that you choose here."),
    )
    time_zone = forms.ChoiceField(label=gettext_lazy("Time zone"), required=False, choices=_get_time_zone_choices)


def preferences_view(request: AdminRequest) -> HttpResponse:
    user = request.user
    form = PreferencesForm(request.POST or None, initial={"language": user.language, "time_zone": user.time_zone})
    if form.is_valid():
        User.objects.filter(pk=user.pk).update(**form.cleaned_data)
        with translation.override(form.cleaned_data["language"] or translation.get_language_from_request(request)):
            messages.success(request, gettext("Your preferences are saved."))
        return redirect("admin:preferences")
    return TemplateResponse(request, "admin/preferences.html", {"form": form, "now": timezone.now()})
