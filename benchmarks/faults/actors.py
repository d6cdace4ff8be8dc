"""An agent or reviewer process that uses only the SDK. Arguments: NAME LEDGER_PATH SEED CLAIM_COUNT."""

import asyncio
import logging
import random
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.faults import plan
from benchmarks.faults.ledger import Ledger
from sayso import ApiError, AsyncClient, NotDone, Tool, human

CONCURRENCY = 16
REPLAY_COUNT = 10
RETRY_TIMEOUT_SECONDS = 3600


class PaymentAgent:
    """Two replicas of each agent process the same claims, so they race for every approval."""

    def __init__(self, name: str, ledger: Ledger, claims: dict[str, plan.ExpenseClaim]) -> None:
        self.name, self.ledger, self.client = name, ledger, AsyncClient(retry_for=RETRY_TIMEOUT_SECONDS)
        # Replay the last finished claims, like an agent that resumes from an old checkpoint.
        skipped_keys = set(ledger.list_keys("ended", name)[:-REPLAY_COUNT])
        self.backlog = (claims[key] for key in claims if name.startswith(claims[key].agent) and key not in skipped_keys)

    async def run(self) -> None:
        await asyncio.gather(self.consume_resumptions(), *(self.process_backlog() for _ in range(CONCURRENCY)))

    async def process_backlog(self) -> None:
        for claim in self.backlog:
            await self.process_claim(claim)

    async def process_claim(self, claim: plan.ExpenseClaim) -> None:
        async def pay_claim(arguments: dict[str, str]) -> str:
            await asyncio.sleep(random.uniform(0, 0.1))  # Widens the window for a kill, before and after the payment.
            if not self.ledger.append_line("paid", claim.key, self.name, arguments, unless_kind="withdrawn"):
                raise NotDone(f"Payment {claim.key} was withdrawn by a lookup.")
            await asyncio.sleep(random.uniform(0, 0.1))
            return "paid"

        async def look_up_payment(proposal_id: str) -> str:
            if self.ledger.append_line("withdrawn", claim.key, self.name, unless_kind="paid"):
                raise NotDone(f"Payment {claim.key} was not made and is now withdrawn.")
            return "paid"

        options = {"key": claim.key, "resume": claim.resume}
        proposal = await self.client.propose(action=claim.action, arguments=claim.arguments, **options)
        self.ledger.append_line("proposed", claim.key, self.name, proposal["id"])
        tool, state = Tool(claim.action, pay_claim, lookup=look_up_payment), "unknown"
        while state == "unknown":
            state = (await human(tool, claim.arguments, client=self.client, **options)).state
        self.ledger.append_line("ended", claim.key, self.name, state)

    async def consume_resumptions(self) -> None:
        while True:
            for resumption in (await self.client.pull(wait=5, lease=5))["results"]:
                proposal = resumption["proposal"]
                self.ledger.append_line("resumed", proposal["key"], self.name, proposal["state"])
                await self.client.ack(resumption["id"])


async def run_reviewer(name: str, ledger: Ledger, claims: dict[str, plan.ExpenseClaim]) -> None:
    client = AsyncClient(retry_for=RETRY_TIMEOUT_SECONDS)

    async def decide_proposal(proposal: dict) -> None:
        claim = claims[proposal["key"]]
        decision = {
            "rejected": {"type": "reject", "comment": "Not ours."},
            "edited": {"type": "edit", "arguments": claim.payable_arguments},
        }.get(claim.kind, {"type": "approve"})
        ledger.append_line("deciding", claim.key, name)
        with suppress(ApiError):  # Retrying a decision whose response was lost causes a conflict.
            await client.decide(proposal["id"], revision=proposal["revision"], **decision)
            ledger.append_line("decided", claim.key, name, decision["type"])

    while True:
        proposals = (await client.proposals(state="pending", queue=plan.QUEUE_BY_REVIEWER[name]))["results"]
        undecided = [proposal for proposal in proposals if name not in {vote["by"] for vote in proposal["decisions"]}]
        await asyncio.gather(asyncio.sleep(0.2), *map(decide_proposal, undecided))


if __name__ == "__main__":
    logging.getLogger("sayso").setLevel(logging.ERROR)
    name, ledger_path, seed, claim_count = sys.argv[1:]
    arguments = name, Ledger(Path(ledger_path)), plan.generate_claims(int(seed), int(claim_count))
    asyncio.run(run_reviewer(*arguments) if name in plan.QUEUE_BY_REVIEWER else PaymentAgent(*arguments).run())
