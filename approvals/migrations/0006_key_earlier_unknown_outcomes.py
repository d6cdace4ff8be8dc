"""Store the keys of every proposal whose outcome was ever unknown, according to the log."""

import json
from typing import Any

from django.db import migrations
from django.db.models import Q

from sayso import exactjson


def store_keys(apps: Any, schema_editor: Any) -> None:
    # The keys must equal those that the running code looks up, so its functions compute them. They make no query.
    from approvals.policy.schema import Policy
    from approvals.services.unknown_outcomes import compute_stored_keys

    def get_rows(label: str) -> Any:
        return apps.get_model(label).objects.using(schema_editor.connection.alias)

    events = get_rows("audit.Event").filter(Q(name="proposal.unknown") | Q(name="proposal.receipt_noted"))
    proposal_ids = {
        subject
        for subject, name, facts in events.values_list("subject", "name", "facts").iterator()
        if name == "proposal.unknown" or json.loads(facts)["outcome"] == "unknown"
    }
    if not proposal_ids:
        return
    version = get_rows("approvals.PolicyVersion").order_by("number").last()
    policy = Policy.model_validate(exactjson.loads(version.document)) if version else Policy()
    keys = get_rows("approvals.UnknownOutcomeKey")
    for proposal_id in sorted(proposal_ids):
        proposal = get_rows("approvals.Proposal").get(id=proposal_id)
        revisions = list(get_rows("approvals.Revision").filter(proposal=proposal).order_by("number"))
        numbers = {proposal.revision, *(attempt["revision"] for attempt in proposal.attempts)}
        numbers.add(max(revision.number for revision in revisions if not revision.by_name))  # The agent's own.
        argument_sets = [exactjson.loads(each.arguments_json) for each in revisions if each.number in numbers]
        computed = compute_stored_keys(proposal, policy.get_action(proposal.action), argument_sets)
        keys.bulk_create(keys.model(key=key, reference=value, proposal=proposal) for key, value in computed.items())


class Migration(migrations.Migration):
    dependencies = [("approvals", "0005_unknown_outcome_keys"), ("audit", "0002_append_only")]

    operations = [migrations.RunPython(store_keys, migrations.RunPython.noop)]
