"""The data migration applies name matching and the restriction of delegates to rows that release 0.1.0 stored."""

from datetime import timedelta

from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from approvals import permissions, user_matching
from approvals.models import Delegation, Proposal, UserNameKey
from approvals.services import delegation
from tests.approvals.test_separation_of_duties import TOTAL_RULES, propose_in_both_roles, update_user
from tests.support.export_files import export_rows


def run_backfill():
    """Clear what 0.1.0 did not store, then run the data migration with its historical models."""
    Proposal.objects.update(name_keys="", requester_key="", requester=None)
    UserNameKey.objects.all().delete()
    loader = MigrationLoader(connection)
    [node] = [node for node in loader.graph.nodes if node[1].endswith("_backfill_name_keys")]
    for operation in loader.graph.nodes[node].operations:
        operation.code(loader.project_state(node).apps, None)


def test_backfill_removes_barred_proposals_from_inbox_and_counts_them_in_totals(api):
    update_user(api, "mei", name="Mei Chen")
    barred, unrelated = propose_in_both_roles(api, "Ms Mei Chen"), api.propose(requested_by="Meihua Chen")
    run_backfill()
    assert list(permissions.get_inbox_proposals(api.get_user("mei"))) == [api.load_row(unrelated)]
    assert [api.decide(proposal, "mei", expect=403)["code"] for proposal in barred] == ["barred"] * 2
    assert user_matching.identify_user("Chen, Mei") == api.get_user("mei")
    api.update_action(rules=TOTAL_RULES)
    assert [api.propose(1, requested_by=name)["state"] for name in ("mei", "max")] == ["pending", "approved"]


def test_access_export_ends_an_ineligible_delegation_at_the_upgrade(api, time_machine):
    time_machine.move_to("2090-01-01T00:00:00Z", tick=False)
    mei, now = api.get_user("mei"), timezone.now()
    absence = Delegation.objects.create(
        absent=mei, deputy=api.get_user("sam"), starts_at=now, ends_at=now + timedelta(days=9)
    )
    delegation._record_delegation_event("cover.arranged", absence, mei, "admin")
    time_machine.move_to("2090-01-03T00:00:00Z", tick=False)
    run_backfill()
    periods = {(row["from"][:10], row["to"][:10]) for row in export_rows("access.csv") if row["person"] == "sam"}
    assert periods == {("2090-01-01", "2090-01-03")}
