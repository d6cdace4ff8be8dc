"""Helpers for the sign-in tests."""

import base64
import time

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.test import Client

from audit.models import Event
from tests.support.admin_pages import HtmlPage

PASSWORD = "plum-lantern-river"


def set_password(api, name="mei"):
    user = api.get_user(name)
    user.set_password(PASSWORD)
    user.save()


def sign_in(name="mei", password=PASSWORD, **fields):
    """Post the sign-in form from a new client, and return that client with the response attached."""
    browser = Client()
    browser.response = browser.post("/admin/login/", {"username": name, "password": password, **fields})
    return browser


def get_signed_in_username(browser):
    """Return the username for which the inbox opens, or None."""
    response = browser.get("/admin/")
    return response.wsgi_request.user.username if response.status_code == 200 else None


def generate_totp_code(secret):
    return TOTP(base64.b32decode(secret), 6, SHA1(), 30).generate(time.time()).decode()


def enrol_authenticator(browser):
    """Activate TOTP for the user of `browser`, and return its secret."""
    secret = browser.get("/accounts/2fa/activate/").context["form"].secret
    assert browser.post("/accounts/2fa/activate/", {"code": generate_totp_code(secret)}).status_code == 302
    return secret


def list_recorded_events(name):
    return [(event.subject, event.parsed_facts) for event in Event.objects.filter(name=name).order_by("id")]


def open_proposal(browser, proposal):
    return HtmlPage(browser, browser.get(f"/admin/proposals/{proposal['id']}/"))


def get_presence_method(proposal):
    """Return how presence was proved for the last event of `proposal`, or None."""
    return Event.objects.filter(subject=proposal["id"]).latest("id").parsed_facts.get("presence")
