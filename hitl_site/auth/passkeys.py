"""Passkeys: allauth's WebAuthn forms and views, with Sayso's restrictions and audit events."""

from typing import Any

from allauth.core import context
from allauth.mfa.adapter import get_adapter
from allauth.mfa.models import Authenticator
from allauth.mfa.webauthn import forms as webauthn_forms
from allauth.mfa.webauthn import views as webauthn_views
from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse, reverse_lazy
from django.utils.translation import gettext_lazy as _
from fido2.rpid import verify_rp_id

from agents.models import User
from hitl_site.auth.passwords import get_password_users
from hitl_site.auth.signals import SIGN_IN_ACTOR, record_auth_event

REJECTED_MESSAGE = _("The passkey was not accepted. Try again, or use another way.")


class AddPasskeyForm(webauthn_forms.AddWebAuthnForm):
    name = forms.CharField(
        label=_("Name"), required=False, max_length=100, help_text=_("To tell it from your others, such as “Laptop”.")
    )
    passwordless = forms.BooleanField(label=_("Also sign in with it, without a password"), required=False, initial=True)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not get_password_users().contains(self.user):
            del self.fields["passwordless"]

    def clean(self) -> dict[str, Any]:
        try:
            return super().clean()
        except forms.ValidationError:
            raise forms.ValidationError(REJECTED_MESSAGE) from None


class AuthenticatePasskeyForm(webauthn_forms.AuthenticateWebAuthnForm):
    def clean_credential(self) -> Authenticator:
        try:
            return super().clean_credential()
        except forms.ValidationError as error:
            if error.code != "incorrect_code":  # The rate limit has its own message.
                raise
        if self.user:  # At a passwordless sign-in, only the rejected response names a user.
            record_auth_event("person.sign_in_failed", context.request, self.user, actor=SIGN_IN_ACTOR, step="passkey")
        raise forms.ValidationError(REJECTED_MESSAGE)


class ReauthenticatePasskeyForm(AuthenticatePasskeyForm, webauthn_forms.ReauthenticateWebAuthnForm):
    pass


class PasskeySignInForm(AuthenticatePasskeyForm, webauthn_forms.LoginWebAuthnForm):
    def clean_credential(self) -> Authenticator:
        """Accept only users who may use a password, so that disabling an OIDC user at the provider is enough."""
        authenticator = super().clean_credential()
        user = authenticator.user
        if get_password_users().contains(user):
            return authenticator
        record_auth_event("person.sign_in_failed", context.request, user, actor=SIGN_IN_ACTOR, step="passkey")
        if user.is_active and user.is_staff:
            raise forms.ValidationError(_("Sign in with your company account. The passkey is your second step."))
        raise forms.ValidationError(_("Your account in Sayso is deactivated."))


class AddPasskeyView(webauthn_views.AddWebAuthnView):
    form_class = AddPasskeyForm

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        relying_party_id = get_adapter().get_public_key_credential_rp_entity()["id"]
        is_supported = verify_rp_id(relying_party_id, self.request.build_absolute_uri("/"))
        return {**super().get_context_data(**kwargs), "is_origin_supported": is_supported}

    @transaction.atomic  # The passkey and its event commit together.
    def form_valid(self, form: AddPasskeyForm) -> HttpResponse:
        return super().form_valid(form)


class RemovePasskeyView(webauthn_views.RemoveWebAuthnView):
    success_url = reverse_lazy("mfa_index")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return {**super().get_context_data(**kwargs), "can_delete": get_adapter().can_delete_authenticator(self.object)}

    @transaction.atomic
    def form_valid(self, form: forms.Form) -> HttpResponse:
        # allauth asks `can_delete_authenticator` only for TOTP. The lock serializes the removal of the last two.
        User.objects.select_for_update().get(pk=self.request.user.pk)
        if not get_adapter().can_delete_authenticator(self.object):
            return self.form_invalid(form)
        return super().form_valid(form)


class PasskeySignInView(webauthn_views.LoginWebAuthnView):
    form_class = PasskeySignInForm

    def form_invalid(self, form: PasskeySignInForm) -> HttpResponse:
        """Return to the sign-in page, keeping `next`, which allauth drops."""
        for message in form.errors["credential"]:
            messages.error(self.request, str(message))
        next_url = self.request.POST.get("next")
        return redirect(reverse("account_login", query={"next": next_url} if next_url else None))


class ReauthenticatePasskeyView(webauthn_views.ReauthenticateWebAuthnView):
    form_class = ReauthenticatePasskeyForm

    def form_invalid(self, form: ReauthenticatePasskeyForm) -> HttpResponse:
        """Redisplay the page. allauth redirects to the sign-in page without `next`, which would lose a submission."""
        return self.render_to_response(self.get_context_data() | {"form": form})
