"""Separation of duties follows a user's e-mail addresses at the OIDC provider. All names are fictional."""

from datetime import timedelta

import pytest
import urllib3
from django.test import Client
from django.utils import timezone

from hitl_site.settings.auth import parse_group_mapping
from tests.approvals.test_separation_of_duties import build_requester_rule, is_barred, update_user
from tests.support.oidc_provider import CLIENT_ID, CLIENT_SECRET, OidcProvider

MEI_CLAIMS = {"sub": "1001", "email": "Mei@Example.com", "email_verified": True, "groups": ["Finance Managers"]}


@pytest.fixture(scope="module")
def provider():
    with OidcProvider() as running_provider:
        yield running_provider


@pytest.fixture
def sign_in(provider, api, settings):
    """Return a function that signs in through `provider` and returns the response of the callback."""
    settings.SAYSO_OIDC_ISSUER, settings.SAYSO_PASSWORD_SIGN_IN = provider.issuer, False
    settings.SAYSO_OIDC_CLIENT_ID, settings.SAYSO_OIDC_CLIENT_SECRET = CLIENT_ID, CLIENT_SECRET
    settings.SAYSO_OIDC_GROUPS = parse_group_mapping("Finance Managers=managers")
    update_user(api, "mei", name="Mei Chen")

    def complete_flow(claims, *, token=None):
        provider.claims, provider.token_claims, client = claims, token or {}, Client()
        authorization_url = client.post("/accounts/oidc/login/").url
        return client.get(urllib3.request("GET", authorization_url, redirect=False).headers["Location"])

    return complete_flow


@pytest.mark.parametrize(
    ("token_claims", "expected_email", "expected_bar"),
    [
        ({"xms_edov": True}, "mc@new.test", True),
        ({"xms_edov": "1"}, "mc@new.test", True),
        ({}, "mei@example.com", True),
        ({"xms_edov": False}, "mei@example.com", False),
        ({"xms_edov": "0"}, "mei@example.com", False),
        ({"xms_edov": True, "email_verified": False}, "mei@example.com", False),
    ],
)
def test_address_changed_at_entra_id_is_stored_or_barred_according_to_verification(
    api, sign_in, token_claims, expected_email, expected_bar
):
    sign_in(MEI_CLAIMS)
    claims = {"sub": MEI_CLAIMS["sub"], "groups": MEI_CLAIMS["groups"], "email": "mc@new.test"}
    sign_in(claims, token={"email": "mc@new.test", **token_claims})
    assert api.get_user("mei").email == expected_email
    assert is_barred(api, api.propose(requested_by="mc@new.test")) == expected_bar


def test_xms_edov_verifies_only_the_address_in_the_id_token(api, sign_in):
    claims = {"sub": "7", "email": "mei@example.com", "groups": MEI_CLAIMS["groups"]}
    assert "has not verified" in sign_in(claims, token={"xms_edov": True}).text
    sign_in(claims, token={"xms_edov": True, "email": "mei@example.com"})
    assert api.get_user("mei").socialaccount_set.get().uid == "7"


def test_previous_provider_address_bars_but_satisfies_no_rule(api, sign_in, time_machine):
    for address in ("mei@example.com", "mc@old.test", "mc@new.test"):
        sign_in({**MEI_CLAIMS, "email": address})
    time_machine.move_to(timezone.now() + timedelta(seconds=1))
    api.update_action(rules=[build_requester_rule("mc@old.test", "allow")])
    assert api.propose(requested_by="mei")["state"] == "pending"
    assert is_barred(api, api.propose(claim={"employee": "mc@old.test"}, requested_by="sam"))
