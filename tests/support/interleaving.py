"""Run two transactions in a fixed, overlapping order, so that a race test does not depend on timing."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

from django.db import connection, connections

TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.005


def run_interleaved(first_job, second_job):
    """Suspend `first_job` before its first commit, until `second_job` has returned or is blocked by a lock.

    Return the results of both jobs. Each job has its own thread and database connection.
    """
    first_is_suspended, first_may_commit, second_has_begun = (threading.Event() for _ in range(3))

    def run_first():
        database = connections["default"]
        commit = database.commit

        def suspend_and_commit():
            first_is_suspended.set()
            assert first_may_commit.wait(TIMEOUT_SECONDS)
            commit()

        database.commit = suspend_and_commit
        try:
            return first_job()
        finally:
            first_is_suspended.set()
            database.close()

    def detect_begin(execute, sql, *arguments):
        if sql == "BEGIN IMMEDIATE":  # On SQLite this blocks while another write transaction is open.
            second_has_begun.set()
        return execute(sql, *arguments)

    def run_second():
        try:
            with connection.execute_wrapper(detect_begin):
                return second_job()
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as executor:
        try:
            first_future = executor.submit(run_first)
            assert first_is_suspended.wait(TIMEOUT_SECONDS)
            assert not first_future.done(), first_future.result()
            second_future = executor.submit(run_second)
            while not (second_future.done() or second_has_begun.is_set() or has_blocked_session()):
                wait([second_future], POLL_SECONDS)
        finally:
            first_may_commit.set()
        return first_future.result(), second_future.result()


def has_blocked_session():
    """Return whether a PostgreSQL session of the test database is waiting for a lock."""
    if connection.vendor != "postgresql":
        return False
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pg_blocking_pids(pid) <> '{}'"
        )
        return bool(cursor.fetchone())
