"""Time sealing, the exports, verification, insights and the audit list on a large fictional log.

    python benchmarks/exports.py --size 1000000 [--database-url postgresql://…/an_empty_database]

Each proposal has one decision and, unless it was rejected, a claim and a receipt. Every step runs in a separate
process, so that its peak memory is measured in isolation.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COLUMNS = "at, name, actor_kind, actor, actor_role, via, subject, agent, action, state, decision, amount, magnitude, currency, facts, body"  # noqa: E501
ACTIONS = ["pay_expense", "refund_order", "pay_invoice", "issue_credit", "buy_compute", "raise_limit"]
REVIEWERS = [f"reviewer{index}" for index in range(20)]


def generate_event_rows(proposal_count: int) -> Iterator[tuple[object, ...]]:
    from sayso.exactjson import dumps

    rng, now = random.Random(1), datetime.now(UTC).replace(tzinfo=None)
    for index in range(proposal_count):
        created_at = now - timedelta(days=364) * (1 - index / proposal_count)
        subject, action = str(uuid.UUID(int=index << 64 | rng.getrandbits(64))), rng.choice(ACTIONS)
        cents, payee = int(10 ** rng.uniform(2, 7)), f"Supplier {rng.randrange(5000)}"
        amount = f"{cents // 100}.{cents % 100:02}"
        displayed = {"summary": f"Pay CNY {amount} to {payee} for 差旅报销", "digest": rng.randbytes(32).hex()}
        arguments = {"employee": payee, "amount": amount, "currency": "CNY", "invoice": f"INV-{index}"}
        base_facts = {"revision": 1, "policy_version": 1, "queue": "managers"}
        routing = {"outcome": "review", "waits_in": "managers", "rules": ["large"]}
        created_facts = {**base_facts, "key": f"EXP-{index}", **routing}
        decision_facts = {**base_facts, "final": True, "step": "managers", "waited": int(10 ** rng.uniform(1, 5))}
        agent, reviewer = ("agent", "expense-bot", ""), ("person", rng.choice(REVIEWERS), "managers")
        decision_body = {"comment": "Checked against the receipt.", "shown": displayed}
        created_body = {"arguments": arguments, "counterparty": payee, **displayed}
        events = [("created", agent, "pending", "", created_facts, created_body)]
        if rng.random() < 0.05:
            events.append(("rejected", reviewer, "rejected", "reject", decision_facts, decision_body))
        else:
            events.append(("approved", reviewer, "approved", "approve", decision_facts, decision_body))
            events.append(("claimed", agent, "executing", "", base_facts, {}))
            events.append(("succeeded", agent, "succeeded", "", base_facts, {"result": {"transfer": f"TX-{index}"}}))
        for offset_ms, (name, actor, state, decision, facts, body) in enumerate(events):
            timestamp = str(created_at + timedelta(milliseconds=offset_ms))
            header = (timestamp, f"proposal.{name}", *actor, "api", subject, "expense-bot", action, state, decision)
            yield (*header, amount, cents * 100, "CNY", dumps(facts), dumps(body))


def insert_events(proposal_count: int) -> None:
    from django.core.management import call_command
    from django.db import connection, transaction

    from audit.models import Event

    call_command("migrate", verbosity=0)
    if Event.objects.exists():
        sys.exit("--database-url must name an empty database: this one contains events, which cannot be deleted.")
    rows = generate_event_rows(proposal_count)
    while batch := list(islice(rows, 20_000)):
        with transaction.atomic(), connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.executemany(f"INSERT INTO audit_event ({COLUMNS}) VALUES ({', '.join(['%s'] * 16)})", batch)
                continue
            with cursor.copy(f"COPY audit_event ({COLUMNS}) FROM STDIN") as copy:
                for row in batch:
                    copy.write_row(row)


def measure_sealing() -> None:
    from django.db import connection

    from audit.chain import sealing

    started_at = time.perf_counter()
    event_count = sealing.seal_events()
    print(f"  {event_count:,} events, {(time.perf_counter() - started_at) / event_count * 1e6:.0f} µs each")
    if connection.vendor == "postgresql":  # Autovacuum would have run if the log had grown at a realistic rate.
        connection.cursor().execute("VACUUM ANALYZE audit_event")


def measure_pages() -> None:
    from django.contrib.auth.models import Group
    from django.test import Client

    from agents.models import AUDITORS, User

    auditor = User.objects.create(username="auditor", is_staff=True)
    auditor.groups.add(Group.objects.get_or_create(name=AUDITORS)[0])
    client = Client(headers={"host": "localhost"})
    client.force_login(auditor)
    past_date = datetime.now(UTC) - timedelta(days=300)
    query_strings = [
        *("", f"to={past_date:%Y-%m-%d}", f"before={int(past_date.timestamp() * 1e6)}-0", "person=reviewer3"),
        *("person=reviewer3&action=pay_invoice&state=rejected", "person=reviewer3&state=executing"),
        *("least=1234&most=1235", "least=100", "q=EXP-7", "q=no such text"),
    ]
    for path in ["insights/?days=365", "audit/integrity/", *(f"audit/?{query}" for query in query_strings)]:
        durations = []
        for _ in range(5):
            started_at = time.perf_counter()
            assert client.get(f"/admin/{path}").status_code == 200, path
            durations.append(time.perf_counter() - started_at)
        print(f"  {path:<64}{statistics.median(durations) * 1000:6.0f} ms")


def measure_process(label: str, arguments: list[str], row_count: int = 0) -> None:
    """Run Python with `arguments`. Print its peak RSS and its duration, which includes Python and Django startup."""
    started_at = time.perf_counter()
    child = subprocess.Popen([sys.executable, *arguments], cwd=ROOT)
    _, status, usage = os.wait4(child.pid, 0)
    seconds, megabytes = (
        time.perf_counter() - started_at,
        usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024),
    )
    if status:
        sys.exit(f"{label} failed with exit code {os.waitstatus_to_exitcode(status)}.")
    rate = f"{row_count / seconds:10,.0f} rows/s" if row_count else ""
    print(f"== {label:<16}{seconds:8.1f} s{megabytes:6.0f} MB{rate}", flush=True)


def main() -> None:
    steps = {"fill": lambda: insert_events(options.size), "seal": measure_sealing, "pages": measure_pages}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=100_000, help="the number of proposals, and of decisions")
    parser.add_argument("--database-url", default="", help="an empty PostgreSQL database (default: SQLite)")
    parser.add_argument("--step", choices=steps, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        import django

        django.setup()
        return steps[options.step]()
    with tempfile.TemporaryDirectory(prefix="sayso-benchmark-") as data_directory:
        for name in [name for name in os.environ if name.startswith("SAYSO_")]:
            del os.environ[name]
        os.environ |= {"SAYSO_DATA_DIR": data_directory, "SAYSO_DATABASE_URL": options.database_url}
        os.environ["DJANGO_SETTINGS_MODULE"] = "hitl_site.settings"
        for step in steps:
            measure_process(step, [str(Path(__file__).resolve()), "--step", step, "--size", str(options.size)])
        for name in ("decisions.csv", "proposals.csv", "evidence.zip"):
            command = ["-m", "sayso", "export", name, "--output", f"{data_directory}/{name}"]
            measure_process(name, command, options.size if name.endswith(".csv") else 0)
        measure_process("verify", ["-m", "sayso", "verify", f"{data_directory}/evidence.zip"])
    return None


if __name__ == "__main__":
    main()
