"""Sign-in through an OpenID Connect provider, which also supplies group memberships."""

import logging
from typing import Any

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialLogin
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _

from agents.models import User
from approvals.configuration.users import retain_address, save_user, set_groups
from approvals.user_matching import find_user_by_username
from audit.log import record_event
from common.exceptions import ForbiddenError
from hitl_site.auth import oidc_reauthentication
from hitl_site.auth.email_addresses import has_trusted_email
from hitl_site.auth.signals import SIGN_IN_ACTOR

logger = logging.getLogger(__name__)

Claims = dict[str, Any]


class OidcAdapter(DefaultSocialAccountAdapter):
    def list_apps(self, request: HttpRequest, provider: object = None, client_id: object = None) -> list[SocialApp]:
        app = SocialApp(
            provider="openid_connect",
            provider_id=settings.SAYSO_OIDC_ID,
            name=settings.SAYSO_OIDC_NAME,
            client_id=settings.SAYSO_OIDC_CLIENT_ID,
            secret=settings.SAYSO_OIDC_CLIENT_SECRET,
            settings={
                "server_url": settings.SAYSO_OIDC_ISSUER,
                "scope": settings.SAYSO_OIDC_SCOPES,
                "oauth_pkce_enabled": True,
            },
        )
        return [app] if settings.SAYSO_OIDC_ISSUER else []

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        if oidc_reauthentication.is_reauthentication(request, sociallogin.state):
            raise ImmediateHttpResponse(oidc_reauthentication.complete_reauthentication(request, sociallogin))
        sociallogin.state["process"] = "login"  # Never "connect", which would link the current session's user.
        try:
            provision_oidc_user(request=request, login=sociallogin)
        except ForbiddenError as error:
            raise ImmediateHttpResponse(_render_error(request, error.detail, 403)) from None

    def on_authentication_error(self, request: HttpRequest, provider: object, **details: Any) -> None:
        state = (details.get("extra_context") or {}).get("state")
        raise ImmediateHttpResponse(render_provider_error(request, details.get("exception"), state))


def render_provider_error(
    request: HttpRequest, error: Exception | None, state: dict[str, Any] | None = None
) -> HttpResponse:
    reason, status = _("The sign-in was cancelled, or took too long."), 401
    if error is not None:
        logger.error("Signing in at %s failed: %.300s", settings.SAYSO_OIDC_ISSUER, error)
        reason, status = _("Your company’s sign-in service gave no usable answer. The server’s log says why."), 502
    if state and oidc_reauthentication.is_reauthentication(request, state):
        return oidc_reauthentication.redirect_with_error(request, state, reason)
    return _render_error(request, reason, status)


def _render_error(request: HttpRequest, reason: str, status: int) -> HttpResponse:
    return render(request, "account/refused.html", {"reason": reason}, status=status)


@transaction.atomic
def provision_oidc_user(*, request: HttpRequest, login: SocialLogin) -> None:
    """Find or create the user for `login`, and set their mapped groups to exactly those in the provider's claims."""
    responses = login.account.extra_data
    claims = {**responses.get("userinfo", {}), **responses.get("id_token", {})}
    if str(claims["sub"]) != login.account.uid:
        raise ForbiddenError(_("Your company’s sign-in service named two different people."))
    claims["email_verified"] = _get_email_verification(claims, responses.get("id_token", {}))
    granted_groups = _get_mapped_groups(claims)
    if not login.is_existing:
        login.user = _find_existing_user(claims) or _create_user(claims, granted_groups)
        login.save(request, connect=True)
        facts, body = {"issuer": settings.SAYSO_OIDC_ISSUER}, {"sub": claims["sub"]}
        record_event("person.linked", actor=SIGN_IN_ACTOR, subject=login.user.username, facts=facts, body=body)
    user = login.user
    if not (user.is_active and user.is_staff):
        raise ForbiddenError(_("Your account in Sayso is deactivated."))
    _update_address(user, claims)
    mapped_groups = {local_group for _provider_group, local_group in settings.SAYSO_OIDC_GROUPS}
    set_groups(actor=SIGN_IN_ACTOR, user=user, groups=(set(user.group_names) - mapped_groups) | granted_groups)


def _get_email_verification(claims: Claims, id_token: Claims) -> bool | None:
    """Return whether the provider verified the `email` claim, or None if it does not say.

    Entra ID sends no `email_verified`. Its optional `xms_edov`, a boolean or a string, covers the ID token's `email`.
    """
    value = claims.get("email_verified")
    if value is None and id_token.get("email"):
        value = id_token.get("xms_edov")
    return None if value is None else value in (True, "true", "1")


def _update_address(user: User, claims: Claims) -> None:
    """Adopt a changed `email` claim if it is verified and unused, and keep `user` barred under both addresses."""
    address = claims.get("email")
    if not address or address.lower() == user.email.lower():
        return
    if _is_email_verified(claims) and not User.objects.filter(email__iexact=address).exists():
        if user.email:
            retain_address(actor=SIGN_IN_ACTOR, username=user.username, address=user.email)
        save_user(actor=SIGN_IN_ACTOR, username=user.username, email=address)
    elif _is_email_verified(claims) or claims["email_verified"] is None:
        retain_address(actor=SIGN_IN_ACTOR, username=user.username, address=address)


def _get_mapped_groups(claims: Claims) -> set[str]:
    claimed_groups = claims.get(settings.SAYSO_OIDC_GROUPS_CLAIM) or []
    claimed_groups = claimed_groups if isinstance(claimed_groups, list) else [claimed_groups]
    return {group for provider_group, group in settings.SAYSO_OIDC_GROUPS if provider_group in claimed_groups}


def _is_email_verified(claims: Claims) -> bool:
    return claims["email_verified"] or settings.SAYSO_OIDC_TRUST_EMAIL


def _find_existing_user(claims: Claims) -> User | None:
    address = claims.get("email")
    users = list(User.objects.filter(email__iexact=address)) if address else []
    if not users:
        return None
    if not _is_email_verified(claims):
        raise ForbiddenError(_("Your company’s sign-in service has not verified that %s is your address.") % address)
    user = users[0]
    if len(users) > 1 or SocialAccount.objects.filter(user=user, provider=settings.SAYSO_OIDC_ID).exists():
        raise ForbiddenError(_("Somebody else in Sayso has the address %s.") % address)
    if not (has_trusted_email(user) or user == find_user_by_username(_get_username(claims))):
        message = _("The address %s was entered for you by a colleague, so it cannot identify you.")
        raise ForbiddenError(message % address)
    return user


def _create_user(claims: Claims, granted_groups: set[str]) -> User:
    if not granted_groups:
        raise ForbiddenError(_("You have no account in Sayso, and none of your company groups gives you one."))
    username = _get_username(claims)
    try:
        User._meta.get_field("username").clean(username, None)
    except ValidationError:
        message = _("“%s” cannot be a username in Sayso. Ask to be added by your address.")
        raise ForbiddenError(message % username) from None
    if find_user_by_username(username):
        raise ForbiddenError(_("Somebody in Sayso is already called %s, and has another address.") % username)
    name = claims.get("name") or ""
    return save_user(actor=SIGN_IN_ACTOR, username=username, name=name[:150], email=claims.get("email") or "")


def _get_username(claims: Claims) -> str:
    return claims.get("preferred_username") or claims.get("email") or ""
