"""Run scenarios on a simulated past clock, through the same services as the API and the admin."""

import heapq
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta, tzinfo
from typing import Any
from unittest.mock import patch

from django.utils import timezone

from agents import outbox
from agents.models import Agent, User
from approvals.counterparties.iban import check_iban
from approvals.models import Proposal
from approvals.services.claims import claim_proposal
from approvals.services.decisions import decide_proposal
from approvals.services.proposals import submit_proposal
from approvals.services.receipts import record_receipt
from audit.chain.sealing import seal_events

Scenario = Iterator[timedelta]  # A generator that yields the delay before its next step.
CLAIMANT = "demo"


def run_scenarios(scenarios: Iterable[tuple[datetime, Scenario]]) -> None:
    """Interleave `scenarios`, each from its start time, so that the audit log is in chronological order."""
    schedule = [(at, index, scenario) for index, (at, scenario) in enumerate(scenarios)]
    heapq.heapify(schedule)
    now, ticks = schedule[0][0], itertools.count()

    class SimulatedDatetime(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> Any:
            return (now + timedelta(microseconds=next(ticks))).astimezone(tz)

    # No service takes a timestamp, so that nothing real can be backdated. The demo patches Django's clock instead.
    with patch.object(timezone, "datetime", SimulatedDatetime):
        while schedule:
            now, index, scenario = heapq.heappop(schedule)
            if (delay := next(scenario, None)) is not None:
                heapq.heappush(schedule, (now + delay, index, scenario))
            seal_events()


def build_reference(seed: str) -> str:
    return f"DEMO-{zlib.crc32(seed.encode()):010d}"


def build_iban(seed: str) -> str:
    """Return an IBAN with a right checksum, at a bank that does not exist."""
    candidates = (f"GB{digits:02d}DEMO{zlib.crc32(seed.encode()):014d}" for digits in range(2, 99))
    return next(filter(check_iban, candidates))


class DemoActors:
    """The operations of the scenarios' agents and users."""

    def __init__(self) -> None:
        self.users = User.objects.in_bulk(field_name="username")
        self.agents = Agent.objects.in_bulk()
        self.serial_numbers = itertools.count(1001)

    def propose(self, agent: str, **fields: Any) -> Proposal:
        prefix = {"expense-bot": "EXP", "payables-bot": "AP"}[agent]
        key = f"{prefix}-{next(self.serial_numbers)}"
        return submit_proposal(agent=self.agents[agent], key=key, resume=True, **fields)[0]

    def propose_expense(
        self, username: str, amount: object, purpose: str, invoice: str = "", **fields: Any
    ) -> Proposal:
        arguments = {
            "employee": self.users[username].get_full_name(),
            "amount": f"{amount}",
            "currency": "CNY",
            "invoice": invoice or f"FP-{next(self.serial_numbers)}",
            "purpose": purpose,
        }
        return self.propose("expense-bot", action="pay_expense", arguments=arguments, requested_by=username, **fields)

    def propose_payable(self, action: str, arguments: Mapping[str, object], **fields: Any) -> Proposal:
        return self.propose("payables-bot", action=action, arguments=arguments, requested_by="sun.qi", **fields)

    def propose_invoice(self, supplier: str, amount: object, currency: str = "CNY", **fields: Any) -> Proposal:
        arguments = {
            "supplier": supplier,
            "amount": f"{amount}",
            "currency": currency,
            "invoice": f"INV-{next(self.serial_numbers)}",
            "account": build_iban(supplier),
            **fields.pop("extra_arguments", {}),
        }
        return self.propose_payable("pay_invoice", arguments, **fields)

    def decide(self, username: str, proposal: Proposal, type: str = "approve", **fields: Any) -> Proposal:
        fields = {"comment": "I looked into the warning." if proposal.is_flagged else "", **fields}
        fields |= {"type": type, "revision": proposal.revision}
        return decide_proposal(by=self.users[username], via="admin", proposal_id=proposal.id, **fields)

    def execute_proposal(self, proposal: Proposal, outcome: str = "succeeded", result: object = None) -> None:
        attempt: dict[str, Any] = {"agent": self.agents[proposal.agent_id], "proposal_id": proposal.id}
        claim_proposal(**attempt, claimant=CLAIMANT)
        result = result or {"reference": build_reference(proposal.key)}
        record_receipt(**attempt, claimant=CLAIMANT, outcome=outcome, result=result)

    def acknowledge_resumptions(self) -> None:
        """Acknowledge the resumptions of past scenarios, so that the live agents do not receive them."""
        for agent in self.agents.values():
            for resumption in outbox.pull_resumptions(agent=agent, limit=1000):
                outbox.acknowledge_resumption(agent=agent, resumption_id=str(resumption.id))
