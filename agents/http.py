"""Request types for views that run after authentication."""

from django.http import HttpRequest

from agents.models import User


class AdminRequest(HttpRequest):
    user: User
