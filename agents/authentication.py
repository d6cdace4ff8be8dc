from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from agents.api_keys import get_key_holder
from agents.models import Agent, User
from common.exceptions import ForbiddenError


class ApiKeyAuthentication(BaseAuthentication):
    """Reads `Authorization: Bearer KEY`, and sets `request.user` to an Agent or a User."""

    def authenticate(self, request: Request) -> tuple[Agent | User, None]:
        scheme, _, key = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() != "bearer" or not key.strip():
            raise AuthenticationFailed("Expected the header `Authorization: Bearer KEY`. `sayso key` issues a key.")
        holder = get_key_holder(key.strip())
        if holder is None:
            raise AuthenticationFailed("The API key is unknown, expired or revoked. `sayso key` issues a new one.")
        if settings.SAYSO_REQUIRE_TOTP and isinstance(holder, User) and not is_mfa_enabled(holder):
            detail = f"A second factor is required, and {holder.username} has none. Sign in to the admin to add one."
            raise ForbiddenError(detail, code="second_factor_required")
        if isinstance(holder, User) and not holder.has_used_key:
            User.objects.filter(pk=holder.pk).update(has_used_key=True)
        return holder, None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class ApiKeyScheme(OpenApiAuthenticationExtension):
    target_class = ApiKeyAuthentication
    name = "key"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
