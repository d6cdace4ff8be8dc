"""Password sign-in and password reset. There is no sign-up."""

import logging
import time
from typing import Any

from allauth.account import forms
from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.authentication import get_authentication_records
from allauth.core import context
from allauth.mfa.utils import is_mfa_enabled
from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from agents.models import User
from hitl_site.auth import presence, totp
from hitl_site.auth.email_addresses import has_trusted_email
from hitl_site.auth.signals import SIGN_IN_ACTOR, record_auth_event

logger = logging.getLogger(__name__)

SIGNED_IN_AT_SESSION_KEY = "signed_in_at"
# By URL name, in order of preference.
REAUTHENTICATION_LABELS = {
    "mfa_reauthenticate_webauthn": _("Use a passkey"),
    "mfa_reauthenticate": _("Enter a code"),
    "account_reauthenticate": _("Enter your password"),
    "oidc_reauthenticate": _("Sign in with your company account"),
}


def get_password_users() -> QuerySet[User]:
    """Return the users who may use a password. OIDC users may not, so disabling them at the provider is enough."""
    users = User.objects.filter(is_active=True, is_staff=True)
    if not settings.SAYSO_PASSWORD_SIGN_IN:
        return users.none()
    return users.exclude(socialaccount__provider=settings.SAYSO_OIDC_ID) if settings.SAYSO_OIDC_ISSUER else users


class SignInForm(forms.LoginForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["login"].label = _("Username or e-mail address")
        self.fields["login"].widget.attrs = {"autocomplete": "username", "autocapitalize": "none", "autofocus": True}
        self.fields["password"].widget.attrs.pop("placeholder")

    def add_prefix(self, field_name: str) -> str:
        return "username" if field_name == "login" else field_name  # As in Django's own form at this URL.

    def clean_login(self) -> str:
        """Return the stored username, so that every spelling of one user counts towards the same rate limit."""
        login = super().clean_login()
        users = User.objects.filter(username__iexact=login) or get_password_users().filter(email__iexact=login)
        return users[0].username if len(users) == 1 else login


class PasswordResetForm(forms.ResetPasswordForm):
    def clean_email(self) -> str:
        # allauth would also match the copies of earlier addresses that it keeps.
        candidates = get_password_users().filter(email__iexact=self.cleaned_data["email"])
        self.users = list(filter(has_trusted_email, candidates))
        return self.cleaned_data["email"]


def _get_sign_in_method(request: HttpRequest, user: User) -> str:
    """Return the first factor of the sign-in that `request` completes: oidc, passkey or password."""
    records = get_authentication_records(request, user)
    methods = [record["method"] for record in records if record["method"] != "mfa" or record.get("passwordless")]
    return {"socialaccount": "oidc", "mfa": "passkey"}.get(methods[-1] if methods else "", "password")


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def authenticate(self, request: HttpRequest, **credentials: str) -> User | None:
        user = super().authenticate(request, **credentials)
        return user if user and get_password_users().contains(user) else None

    def authentication_failed(self, request: HttpRequest, **credentials: str) -> None:
        # An unknown name is not recorded: it is often a password typed in the wrong field.
        if user := User.objects.filter(username=credentials.get("username")).first():
            record_auth_event("person.sign_in_failed", request, user, actor=SIGN_IN_ACTOR, step="password")

    @transaction.atomic
    def login(self, request: HttpRequest, user: User) -> None:
        super().login(request, user)
        request.session[SIGNED_IN_AT_SESSION_KEY] = time.time()
        totp.update_session_verification(request, user)
        method = _get_sign_in_method(request, user)
        second_factor = request.session[totp.VERIFIED_SESSION_KEY]
        record_auth_event("person.signed_in", request, user, method=method, second_factor=second_factor)

    def is_reauthentication_required(self, **kwargs: Any) -> bool:
        """Require a proof of presence to change second factors, since a new factor can then supply one.

        Any recent sign-in suffices for the first factor under SAYSO_REQUIRE_TOTP. Such a user can open no other page,
        and would be locked out by a provider that cannot reauthenticate.
        """
        request = context.request
        must_enrol = settings.SAYSO_REQUIRE_TOTP and not is_mfa_enabled(request.user)
        if must_enrol and presence.is_recent(request.session.get(SIGNED_IN_AT_SESSION_KEY, 0)):
            return False
        return not presence.get_recent_proof(request)

    def get_reauthentication_methods(self, user: User) -> list[dict[str, object]]:
        if not user.is_authenticated:
            return []
        urls = {method["url"] for method in super().get_reauthentication_methods(user)}
        if not get_password_users().contains(user):
            urls.discard(reverse("account_reauthenticate"))
        if settings.SAYSO_OIDC_ISSUER and SocialAccount.objects.filter(user=user, provider=settings.SAYSO_OIDC_ID):
            urls.add(reverse("oidc_reauthenticate"))
        methods: list[dict[str, object]] = [
            {"id": name, "description": label, "url": reverse(name)}
            for name, label in REAUTHENTICATION_LABELS.items()
            if reverse(name) in urls
        ]
        return methods or [{"id": "sign_in", "description": _("Sign in again"), "url": reverse("account_login")}]

    @transaction.atomic
    def set_password(self, user: User, password: str) -> None:
        user.set_password(password)
        user.save(update_fields=["password"])
        self._delete_login_attempts_cached_email(context.request, username=user.username)
        change_kind = "changed" if context.request.user == user else "reset"
        record_auth_event("person.password_changed", context.request, user, how=change_kind)

    def add_message(self, request: HttpRequest, level: int, template: Any = None, *args: Any, **kwargs: Any) -> None:
        if template != "account/messages/logged_in.txt":
            super().add_message(request, level, template, *args, **kwargs)

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return reverse("admin:index")

    def get_reset_password_from_key_url(self, key: str) -> str:
        user_id, token = key.split("-", 1)
        return settings.SAYSO_URL + reverse("account_reset_password_from_key", args=[user_id, token])

    def send_password_reset_mail(self, user: User, email: str, context: dict[str, object]) -> None:
        if not settings.SAYSO_EMAIL_URL:
            return
        try:
            super().send_password_reset_mail(user, user.email, context)
        except OSError:  # An error page would reveal that the address has an account.
            logger.exception("The mail to reset %s's password could not be sent.", user.username)
