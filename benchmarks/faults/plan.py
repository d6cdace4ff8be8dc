"""The fictional claims and their expected outcomes, which the checks derive independently of the server."""

import random
from dataclasses import dataclass

AGENTS = ("north-bot", "south-bot")
QUEUE_BY_REVIEWER = {"mei": "managers", "omar": "controllers", "noor": "controllers"}

SETUP_YAML = """
users:
  - {username: mei, groups: [managers]}
  - {username: omar, groups: [controllers]}
  - {username: noor, groups: [controllers]}
  - {username: away, groups: [absent]}
agents: [{name: north-bot}, {name: south-bot}]
queues:
  - {name: managers, deciders: [managers]}
  - {name: controllers, deciders: [controllers]}
  - {name: unwatched, deciders: [absent]}
actions:
  - name: pay
    risk: irreversible
    queue: managers
    amount: amount
    fixed_currency: CNY
    counterparty: [payee]
    reference: invoice
    receipt_within: 5s
    rules:
      - {name: small, when: [{field: amount, op: "<=", value: {CNY: 5000}}], then: allow}
      - name: medium
        when: [{field: amount, op: ">", value: {CNY: 4000}}, {field: amount, op: "<=", value: {CNY: 5000}}]
        then: hold
        for: 1s
      - name: large
        when: [{field: amount, op: ">", value: {CNY: 50000}}]
        then: review
        steps: [{queue: managers}, {queue: controllers, quorum: 2}]
  - {name: pay_unwatched, risk: irreversible, queue: unwatched, timeout: 2s}
"""

# Claim kind -> (relative frequency, minimum amount, maximum amount).
CLAIM_KINDS = {
    "allowed": (30, 1, 4000),
    "held": (10, 4001, 5000),
    "approved": (25, 6000, 50000),
    "edited": (12, 6000, 50000),
    "rejected": (10, 6000, 50000),
    "large": (10, 50001, 90000),
    "ignored": (3, 1, 90000),
}


@dataclass(frozen=True)
class ExpenseClaim:
    key: str
    agent: str
    kind: str
    amount: int
    resume: bool

    @property
    def action(self) -> str:
        return "pay_unwatched" if self.kind == "ignored" else "pay"

    @property
    def arguments(self) -> dict[str, str]:
        return {"payee": f"Payee {self.key}", "amount": f"{self.amount}.00", "invoice": self.key}

    @property
    def payable_arguments(self) -> dict[str, str] | None:
        """Return the only arguments with which the claim may be paid, or None if it must not be paid."""
        if self.kind in ("rejected", "ignored"):
            return None
        return {**self.arguments, "amount": f"{self.amount - 500}.00"} if self.kind == "edited" else self.arguments

    @property
    def approvers(self) -> set[str]:
        return {"large": set(QUEUE_BY_REVIEWER), "approved": {"mei"}, "edited": {"mei"}}.get(self.kind, set())

    @property
    def expected_states(self) -> set[str]:
        """Return the valid final states. `failed` occurs when the claimant is killed before it pays."""
        return {"rejected": {"rejected"}, "ignored": {"expired"}}.get(self.kind, {"succeeded", "failed"})


def generate_claims(seed: int, count: int) -> dict[str, ExpenseClaim]:
    rng = random.Random(seed)
    kinds = rng.choices(list(CLAIM_KINDS), [weight for weight, _, _ in CLAIM_KINDS.values()], k=count)
    claims = [
        ExpenseClaim(
            f"EXP-{index:06}", AGENTS[index % 2], kind, rng.randint(*CLAIM_KINDS[kind][1:]), rng.random() < 0.3
        )
        for index, kind in enumerate(kinds)
    ]
    return {claim.key: claim for claim in claims}
