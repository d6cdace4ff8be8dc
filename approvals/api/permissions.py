"""Permission classes check the type of the caller. The services check its permissions on each object."""

from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.views import APIView

from agents.models import Agent, User


class IsAgent(BasePermission):
    message = "This operation requires an agent's API key, not a user's."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, Agent)


class IsUser(BasePermission):
    message = "This operation requires a user's API key, not an agent's."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, User)


# For annotations: the type of `request.user` after authentication, and after each permission class.
class CallerRequest(Request):
    user: Agent | User  # type: ignore[assignment]


class AgentRequest(CallerRequest):
    user: Agent


class UserRequest(CallerRequest):
    user: User
