"""Pause and exit. `submit` proposes a fictional claim and exits; `work` resumes it, now or days later."""

import sys
from decimal import Decimal

from sayso import Outcome, Paused, Worker, human_sync

worker = Worker()


@worker.tool
def pay_expense(employee: str, amount: Decimal, currency: str) -> str:
    """Transfer money to an employee."""
    print(f"BANK: paid {currency} {amount} to {employee}")
    return "transferred"


@worker.resumes(1)
def close_ticket(state: dict, outcome: Outcome) -> None:
    print(f"Ticket {state['ticket']} closed: {outcome.state}")


def submit() -> None:
    claim = {"employee": "Wang Wu", "amount": "9100", "currency": "CNY"}
    state = {"ticket": 381}
    try:
        outcome = human_sync(pay_expense, claim, key="EXP-003", wait=False, checkpoint={"version": 1, "state": state})
    except Paused as paused:
        print(paused)
    else:
        close_ticket(state, outcome)


if __name__ == "__main__":
    submit() if sys.argv[1:] == ["submit"] else worker.run()
