"""Approve a proposal with whichever authentication its step requires."""

from django.utils import timezone

from agents.presence import PresenceProof
from approvals.services.decisions import decide_proposal


def approve_as(api, proposal, username):
    """Approve with an API key or, if that is refused, with a passkey. Return whether the passkey was required."""
    response = api.decide(proposal, username, expect=None, comment="Checked.")
    if response.status == 200:
        return False
    assert response["code"] == "reauthentication_required", response
    user = api.get_user(username)
    user.presence_proof = PresenceProof("passkey", timezone.now())
    decide_proposal(
        by=user,
        via="admin",
        proposal_id=proposal["id"],
        type="approve",
        revision=proposal["revision"],
        comment="Checked.",
    )
    return True
