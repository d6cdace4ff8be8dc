"""Record sign-ins and credential changes in the audit log."""

from typing import Any

from allauth.account.signals import authentication_step_completed
from allauth.core import context
from allauth.mfa import signals as mfa
from allauth.mfa.models import Authenticator
from django.contrib.auth.signals import user_logged_out
from django.db import transaction
from django.db.models.signals import post_save
from django.dispatch import receiver
from django.http import HttpRequest

from agents.models import User
from audit.log import Actor, record_event
from hitl_site.auth import presence, totp

VIA = "sign-in"
SIGN_IN_ACTOR = Actor("system", "sign-in", VIA)
# By allauth's method or authenticator type. An OIDC sign-in is no proof: the provider may have asked for nothing.
_PROOF_METHODS = {"password": "password", "totp": "code", "recovery_codes": "recovery_code", "webauthn": "passkey"}


@receiver(authentication_step_completed)
def _store_presence_proof(request: HttpRequest, user: User, method: str, **details: object) -> None:
    if proof_method := _PROOF_METHODS.get(str(details.get("type", method))):
        presence.store_proof(request, user, proof_method)
        if details.get("reauthenticated"):
            record_auth_event("person.reauthenticated", request, user, method=proof_method)


@receiver(user_logged_out)
def _record_sign_out(request: HttpRequest, user: User | None, **_: object) -> None:
    if user:
        record_auth_event("person.signed_out", request, user)


@receiver(mfa.authentication_failed)
def _record_totp_failure(request: HttpRequest, user: User, **_: object) -> None:
    record_auth_event("person.sign_in_failed", request, user, actor=SIGN_IN_ACTOR, step="code")


@receiver(post_save, sender=Authenticator)  # allauth's own signal comes only after the commit.
def _record_authenticator_added(instance: Authenticator, created: bool, **_: object) -> None:
    if created and instance.type != Authenticator.Type.RECOVERY_CODES:
        totp.update_session_verification(context.request, instance.user)
        record_auth_event("person.second_factor_added", context.request, instance.user, **_build_facts(instance))


@receiver(mfa.authenticator_removed)
def _record_authenticator_removed(request: HttpRequest, user: User, authenticator: Authenticator, **_: object) -> None:
    if authenticator.type != Authenticator.Type.RECOVERY_CODES:
        record_auth_event("person.second_factor_removed", request, user, **_build_facts(authenticator))


def _build_facts(authenticator: Authenticator) -> dict[str, Any]:
    return {"passkey": True} if authenticator.type == Authenticator.Type.WEBAUTHN else {}


@transaction.atomic
def record_auth_event(name: str, request: HttpRequest, user: User, actor: Actor | None = None, **facts: object) -> None:
    origin = {
        "address": request.META.get("REMOTE_ADDR", ""),
        "forwarded_for": request.META.get("HTTP_X_FORWARDED_FOR", "")[-200:],
    }
    record_event(name, actor=actor or user.as_actor(VIA), subject=user.username, facts=facts, body=origin)
