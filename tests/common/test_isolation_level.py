"""Test that budgets hold on a PostgreSQL server whose default isolation level is not READ COMMITTED."""

from functools import partial

import pytest
from django.db import connection, transaction

from tests.support.api_client import run_concurrently

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one isolation level"),
]


@pytest.fixture(params=["repeatable read", "serializable"], autouse=True)
def database_default_isolation(request, transactional_db):
    alter_database = f"ALTER DATABASE {connection.settings_dict['NAME']}"
    with connection.cursor() as cursor:
        cursor.execute(f"{alter_database} SET default_transaction_isolation = '{request.param}'")
    connection.close()
    yield
    with connection.cursor() as cursor:
        cursor.execute(f"{alter_database} RESET default_transaction_isolation")
    connection.close()


def get_isolation_level():
    with connection.cursor() as cursor:
        cursor.execute("SHOW transaction_isolation")
        return cursor.fetchone()[0]


def test_transactions_and_autocommit_statements_use_read_committed():
    assert get_isolation_level() == "read committed"
    with transaction.atomic():
        assert get_isolation_level() == "read committed"


def test_concurrent_proposals_stay_within_the_budget(api):
    api.update_action("search", risk="costly", amount="cost", fixed_currency="USD", budget={"USD": 10, "within": "1d"})
    api.get_key("expense-bot")
    proposals = run_concurrently(
        [
            partial(api.propose, action="search", arguments={"cost": 1, "query": index}, claimant="first")
            for index in range(30)
        ]
    )
    assert sum(proposal["claimed"] for proposal in proposals) == 10
