"""On PostgreSQL, a write sends its NOTIFY in the same statement as its rows, and hot queries use their own cursors."""

from datetime import UTC

import pytest
from django.db import connection, transaction

from approvals.models import Proposal
from approvals.services.persistence import lock_proposal
from common.db.signals import CHANGE_CHANNEL

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has no NOTIFY and no prepared cursors"),
]


def test_decision_notifies_listeners_only_on_commit(factory):
    rolled_back, committed = factory.propose(), factory.propose()
    with connection.Database.connect(**connection.get_connection_params(), autocommit=True) as listener:
        listener.execute(f"LISTEN {CHANGE_CHANNEL}")
        with transaction.atomic():
            factory.decide(rolled_back)
            transaction.set_rollback(True)
        factory.decide(committed)
        payloads = [notify.payload for notify in listener.notifies(timeout=10, stop_after=1)]
    assert payloads == [f"proposal:{committed.id}"]


def test_prepared_query_loads_the_same_timestamps_as_the_orm(factory):
    proposal_id = factory.propose().id
    with transaction.atomic():
        created_at = lock_proposal(proposal_id).created_at
    assert (created_at, created_at.tzinfo) == (Proposal.objects.get(id=proposal_id).created_at, UTC)
