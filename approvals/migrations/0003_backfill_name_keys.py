"""Index the names that existing users and proposals hold, and record when delegation became restricted."""

from typing import Any

from django.db import migrations
from django.utils import timezone

from approvals import names
from approvals.policy.facts import get_counterparty_parts
from approvals.policy.schema import Action
from sayso import exactjson

BATCH_SIZE = 500


def index_users(apps: Any, schema_editor: Any) -> None:
    key_model = apps.get_model("approvals", "UserNameKey")
    users = apps.get_model("agents", "User").objects.values_list("id", "username", "email", "first_name", "last_name")
    rows = [
        key_model(user_id=user_id, key=key)
        for user_id, username, email, first_name, last_name in users
        for key in names.get_user_keys(username, email, f"{first_name} {last_name}")
    ]
    key_model.objects.bulk_create(rows, batch_size=BATCH_SIZE)


def index_proposals(apps: Any, schema_editor: Any) -> None:
    version = apps.get_model("approvals", "PolicyVersion").objects.order_by("number").last()
    actions = exactjson.loads(version.document).get("actions", ()) if version else ()
    paths_by_action = {action["name"]: action.get("counterparty", ()) for action in actions}
    proposals = apps.get_model("approvals", "Proposal").objects
    remaining = proposals.only("action", "arguments_json", "requested_by").order_by("id")
    batch = list(remaining[:BATCH_SIZE])
    while batch:
        for proposal in batch:
            action = Action(name="action", counterparty=paths_by_action.get(proposal.action, ()))
            parts = get_counterparty_parts(action, exactjson.loads(proposal.arguments_json))
            proposal.name_keys = names.join_keys(names.get_proposal_keys(proposal.requested_by, parts))
            proposal.requester_key = names.get_canonical_key(proposal.requested_by)
        proposals.bulk_update(batch, ["name_keys", "requester_key"])
        batch = list(remaining.filter(id__gt=batch[-1].id)[:BATCH_SIZE])


def record_delegation_restriction(apps: Any, schema_editor: Any) -> None:
    """Add the event before which the access export counts every stored hand-over and cover as a right."""
    events = apps.get_model("audit", "Event").objects
    if events.filter(name__in=["cover.arranged", "proposal.handed_over"]).exists():
        actor = {"actor_kind": "system", "actor": "operator", "via": "command"}
        events.create(at=timezone.now(), name="delegation.restricted", subject="policy", facts="{}", body="{}", **actor)


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0002_names_and_delegates"),
        ("audit", "0002_append_only"),
    ]

    operations = [
        migrations.RunPython(index_users, migrations.RunPython.noop),
        migrations.RunPython(index_proposals, migrations.RunPython.noop),
        migrations.RunPython(record_delegation_restriction, migrations.RunPython.noop),
    ]
