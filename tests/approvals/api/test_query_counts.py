"""Each hot endpoint runs a bounded number of queries, none of which is a full table scan."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

MAX_QUERY_COUNTS = {"propose": 13, "decide": 7, "claim": 10, "receipt": 5, "list": 7}
GROWING_TABLES = "approvals_(proposal|decision|refusal|revision|unknown|payment|counterparty|known)|audit_event"


def capture_cycle_queries(api):
    queries = {}

    def capture_queries(name, call):
        with CaptureQueriesContext(connection) as captured:
            response = call()
        queries[name] = [query["sql"] for query in captured if "SAVEPOINT" not in query["sql"]]
        return response

    proposal = capture_queries("propose", lambda: api.propose(claim={"employee": "Li Si"}, run="r"))
    capture_queries("decide", lambda: api.decide(proposal))
    capture_queries("claim", lambda: api.claim(proposal))
    capture_queries("receipt", lambda: api.file_receipt(proposal))
    capture_queries("list", lambda: api.send_request("mei", "GET", "proposals?state=succeeded"))
    return queries


def test_query_counts_do_not_grow_with_history(api):
    api.pay(8500, claim={"employee": "Li Si"})
    initial = {name: len(queries) for name, queries in capture_cycle_queries(api).items()}
    for _ in range(10):
        api.pay(8500, claim={"employee": "Li Si"})
    final = {name: len(queries) for name, queries in capture_cycle_queries(api).items()}
    assert all(final[name] <= initial[name] <= MAX_QUERY_COUNTS[name] for name in MAX_QUERY_COUNTS), (initial, final)


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL rightly scans tables this small")
def test_cycle_queries_scan_no_growing_table(api):
    api.pay(8500)
    for sql in (sql for queries in capture_cycle_queries(api).values() for sql in queries if sql.startswith("SELECT")):
        with connection.cursor() as cursor:
            plan = " ".join(row[-1] for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall())
        assert not re.search(f"SCAN ({GROWING_TABLES})", plan), (sql, plan)
