"""Compare the ledger with the plan and with the final contents of the database."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Self

import psycopg

from benchmarks.faults.ledger import LedgerLine
from benchmarks.faults.plan import ExpenseClaim


@dataclass
class DatabaseSnapshot:
    """A snapshot of the database. Every field is indexed by proposal key, or by a tuple that starts with it."""

    ids: dict[str, str]
    states: dict[str, str]
    decisions: Counter[tuple[str, str, str]]
    events: Counter[tuple[str, str]]
    decision_events: Counter[tuple[str, str, str]]
    pending_resumption_keys: list[str]

    @classmethod
    def from_database(cls, database_url: str) -> Self:
        with psycopg.connect(database_url) as connection:

            def fetch_rows(columns: str, join: str = "") -> list[tuple]:
                return connection.execute(f"SELECT p.key, {columns} FROM approvals_proposal p {join}").fetchall()

            event_join = "JOIN audit_event e ON e.subject = p.id::text"
            decision_join = f"{event_join} WHERE e.actor_kind = 'person' AND e.decision <> ''"
            resumption_join = "JOIN agents_resumption r ON r.subject = p.id::text WHERE r.offer_at IS NOT NULL"
            return cls(
                dict(fetch_rows("p.id::text")),
                dict(fetch_rows("p.state")),
                Counter(fetch_rows("d.by_name, d.type", "JOIN approvals_decision d ON d.proposal_id = p.id")),
                Counter(fetch_rows("e.name", event_join)),
                Counter(fetch_rows("e.actor, e.decision", decision_join)),
                [key for key, _ in fetch_rows("1", resumption_join)],
            )


def find_violations(
    claims: dict[str, ExpenseClaim], lines: list[LedgerLine], snapshot: DatabaseSnapshot
) -> dict[str, list[str]]:
    """Return, for each kind of violation, the keys of the claims that it affects."""
    payment_counts: Counter[str] = Counter()
    reviewers_by_key, resumed_keys = defaultdict(set), set()
    approvals = {(key, name) for key, name, decision in snapshot.decisions if decision in ("approve", "edit")}
    unapproved_keys, mismatched_keys, lost_keys = [], [], []
    for kind, key, who, data in lines:
        claim = claims[key]
        if kind == "deciding":
            reviewers_by_key[key].add(who)
        elif kind == "resumed":
            resumed_keys.add(key)
        elif kind == "paid":
            payment_counts[key] += 1
            approvers = {name for name in reviewers_by_key[key] if (key, name) in approvals}
            if claim.payable_arguments is None or not claim.approvers <= approvers:
                unapproved_keys.append(key)
            elif data != claim.payable_arguments:
                mismatched_keys.append(key)
        is_persisted = {
            "proposed": snapshot.ids.get(key) == data,
            "decided": kind == "decided" and snapshot.decisions[key, who, data] == 1,
            "paid": snapshot.events[key, "proposal.claimed"] > 0,
            "ended": snapshot.states.get(key) == data,
        }
        if not is_persisted.get(kind, True):
            lost_keys.append(key)
    unmatched_decisions = (snapshot.decisions - snapshot.decision_events) + (
        snapshot.decision_events - snapshot.decisions
    )
    return {
        "paid twice": [
            key for key in claims if payment_counts[key] > 1 or snapshot.events[key, "proposal.claimed"] > 1
        ],
        "paid unapproved": unapproved_keys,
        "paid differently from the approval": mismatched_keys,
        "acknowledged write lost": lost_keys,
        "stuck": [key for key, claim in claims.items() if snapshot.states.get(key) not in claim.expected_states]
        + snapshot.pending_resumption_keys,
        "record differs from the ledger": [
            key for key in claims if (snapshot.states.get(key) == "succeeded") != (key in payment_counts)
        ],
        "resumption not delivered": [
            key
            for key, claim in claims.items()
            if claim.resume and claim.payable_arguments is None and key not in resumed_keys
        ],
        "audit event mismatch": [key for key in claims if snapshot.events[key, "proposal.created"] != 1]
        + [key for key, _, _ in unmatched_decisions],
    }
