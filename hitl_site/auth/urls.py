"""The pages of allauth that Sayso serves. Sign-up, changing one's e-mail address and linking accounts are left out."""

from allauth.account import views as account
from allauth.mfa.base import views as mfa
from allauth.mfa.recovery_codes import views as recovery
from allauth.mfa.totp import views as totp
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.conf import settings
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.urls import path, re_path
from django.views.generic import RedirectView, TemplateView
from requests import RequestException

from common.admin import View
from hitl_site.auth import passkeys
from hitl_site.auth.oidc import render_provider_error
from hitl_site.auth.oidc_reauthentication import OidcReauthenticateView
from hitl_site.auth.presence import resume_submission_view


class SignInOptionsMixin:
    """Add the configured sign-in methods to the template context."""

    @property
    def extra_context(self) -> dict[str, str | bool]:
        return {
            "oidc_enabled": bool(settings.SAYSO_OIDC_ISSUER),
            "oidc_name": settings.SAYSO_OIDC_NAME,
            "passwords_enabled": settings.SAYSO_PASSWORD_SIGN_IN,
            "email_enabled": bool(settings.SAYSO_EMAIL_URL),
        }


class SignInView(SignInOptionsMixin, account.LoginView):
    pass


class ResetPasswordView(SignInOptionsMixin, account.PasswordResetView):
    pass


def require_password_sign_in(view: View) -> View:
    def guarded_view(request: HttpRequest, **arguments: str) -> HttpResponseBase:
        if not settings.SAYSO_PASSWORD_SIGN_IN:
            raise Http404
        return view(request, **arguments)

    return guarded_view


def oidc_login_view(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        return oidc.login(request, provider_id)
    except RequestException as error:
        return render_provider_error(request, error)


provider_kwargs = {"provider_id": settings.SAYSO_OIDC_ID}
inbox_redirect_view = RedirectView.as_view(pattern_name="admin:index")
sign_in_redirect_view = RedirectView.as_view(pattern_name="account_login")
reset_password_view = require_password_sign_in(ResetPasswordView.as_view())
passkey_sign_in_view = require_password_sign_in(passkeys.PasskeySignInView.as_view())
reauthenticate_passkey_view = passkeys.ReauthenticatePasskeyView.as_view()

urlpatterns = [
    # These precede the admin's own views at the same URLs, which have no OIDC, second factor or rate limit.
    path("admin/login/", SignInView.as_view(), name="account_login"),
    path("admin/logout/", account.logout, name="account_logout"),
    path("admin/password_change/", require_password_sign_in(account.password_change), name="account_change_password"),
    path("admin/password_change/done/", inbox_redirect_view, name="account_set_password"),
    path("accounts/reauthenticate/", account.reauthenticate, name="account_reauthenticate"),
    path("accounts/resume/<slug:token>/", resume_submission_view, name="resume_submission"),
    path("accounts/inactive/", TemplateView.as_view(template_name="account/refused.html"), name="account_inactive"),
    path("accounts/password/reset/", reset_password_view, name="account_reset_password"),
    path("accounts/password/reset/sent/", account.password_reset_done, name="account_reset_password_done"),
    path("accounts/password/reset/done/", sign_in_redirect_view, name="account_reset_password_from_key_done"),
    re_path(
        r"^accounts/password/reset/key/(?P<uidb36>[0-9A-Za-z]+)-(?P<key>.+)/$",
        require_password_sign_in(account.password_reset_from_key),
        name="account_reset_password_from_key",
    ),
    path("accounts/oidc/login/", oidc_login_view, provider_kwargs, name="openid_connect_login"),
    path("accounts/oidc/callback/", oidc.callback, provider_kwargs, name="openid_connect_callback"),
    path("accounts/oidc/reauthenticate/", OidcReauthenticateView.as_view(), name="oidc_reauthenticate"),
    path("accounts/passkeys/add/", passkeys.AddPasskeyView.as_view(), name="mfa_add_webauthn"),
    path("accounts/passkeys/<int:pk>/remove/", passkeys.RemovePasskeyView.as_view(), name="mfa_remove_webauthn"),
    path("accounts/passkeys/login/", passkey_sign_in_view, name="mfa_login_webauthn"),
    path("accounts/passkeys/reauthenticate/", reauthenticate_passkey_view, name="mfa_reauthenticate_webauthn"),
    path("accounts/2fa/", mfa.index, name="mfa_index"),
    path("accounts/2fa/authenticate/", mfa.authenticate, name="mfa_authenticate"),
    path("accounts/2fa/reauthenticate/", mfa.reauthenticate, name="mfa_reauthenticate"),
    path("accounts/2fa/activate/", totp.activate_totp, name="mfa_activate_totp"),
    # In a transaction, so that the change and its event commit together.
    path("accounts/2fa/deactivate/", transaction.atomic(totp.deactivate_totp), name="mfa_deactivate_totp"),
    path("accounts/2fa/codes/", recovery.view_recovery_codes, name="mfa_view_recovery_codes"),
    path("accounts/2fa/codes/generate/", recovery.generate_recovery_codes, name="mfa_generate_recovery_codes"),
    path("accounts/2fa/codes/download/", recovery.download_recovery_codes, name="mfa_download_recovery_codes"),
]
