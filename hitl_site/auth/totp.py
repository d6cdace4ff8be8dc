"""Second factors: encryption of TOTP secrets, and the middleware that requires an authenticator app or a passkey."""

import base64
import hmac

from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from allauth.mfa.utils import is_mfa_enabled
from cryptography.fernet import Fernet
from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.views import redirect_to_login
from django.db import transaction
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _

from agents.models import User
from approvals.configuration.users import delete_user_sessions
from audit.log import Actor, record_event
from common.admin import View

VERIFIED_SESSION_KEY = "second_factor_given"
_EXEMPT_URL_NAMES = (
    "mfa_activate_totp",
    "mfa_add_webauthn",
    "account_reauthenticate",
    "oidc_reauthenticate",
    "account_login",
    "account_logout",
    "openid_connect_login",
    "openid_connect_callback",
)


class SecondFactorAdapter(DefaultMFAAdapter):
    def encrypt(self, text: str) -> str:
        return _build_cipher().encrypt(text.encode()).decode()

    def decrypt(self, encrypted_text: str) -> str:
        return _build_cipher().decrypt(encrypted_text).decode()

    def can_delete_authenticator(self, authenticator: Authenticator) -> bool:
        factors = Authenticator.objects.filter(user=authenticator.user).exclude(type=Authenticator.Type.RECOVERY_CODES)
        return not settings.SAYSO_REQUIRE_TOTP or factors.exclude(pk=authenticator.pk).exists()

    def generate_authenticator_name(self, user: User, type: str) -> str:
        return _("Passkey %d") % (Authenticator.objects.filter(user=user, type=type).count() + 1)

    def get_public_key_credential_rp_entity(self) -> dict[str, str]:
        return {**super().get_public_key_credential_rp_entity(), "name": "Sayso"}


def _build_cipher() -> Fernet:
    # Not from SECRET_KEY, whose replacement must invalidate only sessions.
    return Fernet(base64.urlsafe_b64encode(hmac.digest(settings.SAYSO_DIGEST_KEY.encode(), b"totp", "sha256")))


def update_session_verification(request: HttpRequest, user: User) -> None:
    """Mark the session after a sign-in or an enrolment, in which allauth verified a second factor if `user` has one."""
    request.session[VERIFIED_SESSION_KEY] = is_mfa_enabled(user)


def require_second_factor(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        is_required = settings.SAYSO_REQUIRE_TOTP and request.user.is_authenticated
        if not is_required or request.session.get(VERIFIED_SESSION_KEY):
            return get_response(request)
        if is_mfa_enabled(request.user):  # Enrolled in another browser: this session has not verified it.
            auth.logout(request)
            return redirect_to_login(request.get_full_path())
        if request.path in map(reverse, _EXEMPT_URL_NAMES):
            return get_response(request)
        if not messages.get_messages(request):
            messages.info(request, _("Everyone here signs in with a second step. Set yours up to go on."))
        return redirect("mfa_activate_totp")

    return middleware


@transaction.atomic
def remove_second_factor(*, user: User, actor: Actor) -> bool:
    """Delete the authenticators and sessions of `user`. Return False if there was no authenticator."""
    if not Authenticator.objects.filter(user=user).delete()[0]:
        return False
    delete_user_sessions(user)
    record_event("person.second_factor_removed", actor=actor, subject=user.username)
    return True
