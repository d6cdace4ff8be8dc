"""Reauthentication at the OpenID Connect provider. Unlike a sign-in, it keeps the session."""

import time
from typing import Any

from allauth.account.views import ReauthenticateView
from allauth.socialaccount.adapter import get_adapter
from allauth.socialaccount.models import SocialLogin
from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from requests import RequestException

from agents.models import User
from hitl_site.auth import presence
from hitl_site.auth.signals import SIGN_IN_ACTOR, record_auth_event

STATE_DATA = "reauthentication"
# `max_age` obliges the provider to send `auth_time`. Some providers ignore or reject a value of 0.
AUTHORIZATION_PARAMS = {"prompt": "login", "max_age": "60"}


class OidcReauthenticateView(ReauthenticateView):
    template_name = "account/reauthenticate_oidc.html"

    def get_form(self) -> forms.Form:
        return forms.Form(self.request.POST)

    def form_valid(self, form: forms.Form) -> HttpResponse:
        provider = get_adapter().get_provider(self.request, settings.SAYSO_OIDC_ID)
        next_url = self.get_success_url()
        try:
            return provider.redirect(self.request, "login", next_url, STATE_DATA, auth_params={**AUTHORIZATION_PARAMS})
        except RequestException as error:
            return get_adapter().on_authentication_error(
                self.request, provider, exception=error, extra_context={"state": {"data": STATE_DATA, "next": next_url}}
            )


def is_reauthentication(request: HttpRequest, state: dict[str, Any]) -> bool:
    return request.user.is_authenticated and state.get("data") == STATE_DATA


def complete_reauthentication(request: HttpRequest, login: SocialLogin) -> HttpResponse:
    """Store a proof of presence if the ID token says that the session's user authenticated recently."""
    assert isinstance(request.user, User)
    auth_time = login.account.extra_data.get("id_token", {}).get("auth_time")
    if not login.is_existing or login.user != request.user:
        reason = _("You signed in there as somebody else. Sign in as %s.") % request.user.username
    elif not isinstance(auth_time, int | float):
        reason = _(
            "Your company’s sign-in service did not say when you signed in. Ask whoever runs Sayso to have it send "
            "“auth_time”, or to require a second step, so that you can use a passkey or a code."
        )
    elif not presence.is_recent(auth_time):
        reason = _("Your company’s sign-in service did not ask you to sign in again. Sign out there, then try again.")
    else:
        presence.store_proof(request, request.user, "oidc", min(auth_time, time.time()))
        record_auth_event("person.reauthenticated", request, request.user, method="oidc")
        return redirect(login.state["next"])
    record_auth_event("person.sign_in_failed", request, request.user, actor=SIGN_IN_ACTOR, step="oidc")
    return redirect_with_error(request, login.state, reason)


def redirect_with_error(request: HttpRequest, state: dict[str, Any], reason: str) -> HttpResponse:
    """Return to the reauthentication page with `reason`, so that a suspended submission can still be resumed."""
    messages.error(request, reason)
    return redirect(reverse("oidc_reauthenticate", query={"next": state["next"]}))
