"""The immutable values that a proposal stores as JSON."""

from decimal import Decimal

import msgspec

from sayso.logformat import EXACT_CONTEXT


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str  # The `ReviewStep.name`: the queue or the approver that policy named. Votes belong to this name.
    queue: str  # The current queue, after any escalation. An approver step starts in the action's queue.
    quorum: int
    approver: str = ""
    assignee: str = ""  # The username that `approver` resolved to. While it is set, the queue does not decide the step.
    overdue_assignee: str = ""  # The assignee from whom a timeout took the step.
    added_by: str = ""  # The username of the decider who added this step for `assignee`. Empty for a policy's step.
    added_for: str = ""  # The username on whose behalf `added_by` acted.

    def is_added_by(self, username: str) -> bool:
        return username in (self.added_by, self.added_for)


class ExchangeRate(msgspec.Struct, frozen=True):
    currency: str
    base: str
    rate: Decimal  # Units of `base` for one unit of `currency`.

    def convert_amount(self, amount: Decimal) -> Decimal:
        return EXACT_CONTEXT.multiply(amount, self.rate)


class ExecutionAttempt(msgspec.Struct, frozen=True):
    claimant: str
    revision: int
    reported: str = ""  # The outcome in its latest receipt.
