"""The migrations cover the unknown outcomes and restores of release 0.1.0. All names and figures are fictional."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from agents.models import Agent
from approvals.services.erasure import erase_proposals
from audit.log import OPERATOR_ACTOR, record_event
from hitl_site.server.migration import migrate_database
from tests.approvals.configuration.test_restore_review import activate_agents, is_under_review
from tests.approvals.services.test_unknown_outcomes import (
    MONEY_SETTINGS,
    create_unknown,
    is_duplicate,
    propose_payment,
    resolve_outcome,
    start_execution,
)

pytestmark = pytest.mark.django_db(transaction=True)


def unapply_migrations():
    """Drop the tables and columns that release 0.1.0 did not have."""
    MigrationExecutor(connection).migrate([(app, "0001_initial") for app in ("approvals", "agents")])


def rerun_migrations():
    unapply_migrations()
    call_command("migrate", verbosity=0)


def test_upgrade_flags_repeats_of_earlier_unknown_outcomes(api):
    api.update_action("pay", **MONEY_SETTINGS, reference="invoice")
    create_unknown(api, amount=1)
    resolve_outcome(api, create_unknown(api, amount=2))
    erased = resolve_outcome(api, create_unknown(api, amount=3, invoice="INV-3"))
    erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[erased["id"]], reason="Requested.")
    api.file_receipt(api.file_receipt(start_execution(api, propose_payment(api, amount=4)), "failed"), "unknown")
    api.file_receipt(start_execution(api, propose_payment(api, amount=5)), "failed")
    unclassified = api.propose(action="transfer", arguments={"sum": 7, "memo": "Rent"})
    resolve_outcome(api, api.file_receipt(api.claim(api.edit(unclassified, sum=6)), "unknown"))

    rerun_migrations()

    assert [amount for amount in range(1, 7) if is_duplicate(api, amount=amount, memo="Rent")] == [1, 2, 3, 4]
    assert is_duplicate(api, amount=3, invoice="inv 3") and not is_duplicate(api, amount=3, invoice="INV-4")
    repeats = [api.propose(action="transfer", arguments={"sum": value}) for value in ("6.00", 7, 8)]
    assert [repeat["flags"] for repeat in repeats] == [["duplicate"], ["duplicate"], []]


def test_upgrade_with_wrong_digest_key_stores_no_keys(api, settings):
    migrate_database()
    resolve_outcome(api, create_unknown(api))
    unapply_migrations()
    digest_key, settings.SAYSO_DIGEST_KEY = settings.SAYSO_DIGEST_KEY, "0" * 64
    with pytest.raises(ImproperlyConfigured, match="SAYSO_DIGEST_KEY"):
        migrate_database()
    settings.SAYSO_DIGEST_KEY = digest_key
    migrate_database()
    assert is_duplicate(api, memo="Rent")


@transaction.atomic
def record_legacy_restore(api):
    """Write what `sayso restore` wrote in release 0.1.0."""
    agent_names = list(Agent.objects.filter(active=True).values_list("name", flat=True))
    record_event(
        "backup.restored",
        actor=OPERATOR_ACTOR,
        subject="database",
        facts={"made_at": timezone.now(), "stopped": agent_names},
    )
    api.apply_setup({"agents": [{"name": name, "active": False} for name in agent_names]})


def test_upgrade_reviews_agents_deactivated_by_earlier_restore(api):
    api.apply_setup({"agents": [{"name": "inactive-bot", "active": False}]})
    record_legacy_restore(api)
    activate_agents(api, "other-bot", "unused-bot", "working-bot")
    api.pay(agent="working-bot")

    rerun_migrations()

    activate_agents(api, "expense-bot", "inactive-bot", "new-bot")
    reviewed_agents = {agent.name for agent in Agent.objects.all() if is_under_review(api, agent.name)}
    assert reviewed_agents == {"expense-bot", "inactive-bot", "unused-bot", "new-bot"}


def test_upgrade_does_not_reopen_finished_restore_review(api):
    record_legacy_restore(api)
    activate_agents(api, "expense-bot", "other-bot")
    api.apply_setup({"agents": [{"name": "other-bot", "active": False}]})

    rerun_migrations()

    activate_agents(api, "other-bot", "new-bot")
    assert not any(is_under_review(api, agent.name) for agent in Agent.objects.all())
