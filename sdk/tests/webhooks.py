"""Builds webhooks that are signed as the server signs them."""

from datetime import UTC, datetime, timedelta

from standardwebhooks import Webhook

from sayso import exactjson

SECRET = "whsec_ZmljdGlvbmFsLXNlY3JldC1mb3ItdGVzdHM="


def build_webhook(proposal, age=timedelta()):
    body, sent_at = exactjson.dumps({"type": "proposal.approved", "data": proposal}), datetime.now(UTC) - age
    return body, {
        "Webhook-Id": "1",
        "Webhook-Timestamp": str(int(sent_at.timestamp())),
        "Webhook-Signature": Webhook(SECRET).sign("1", sent_at, body),
    }
