"""Pays a fictional claim, and responds when a manager requests changes."""

import asyncio
from decimal import Decimal

from sayso import ChangeRequest, Revision, human

CLAIM = {"employee": "Sun Qi", "amount": "8500", "currency": "CNY"}


def pay_expense(employee: str, amount: Decimal, currency: str) -> None:
    """Transfer money to an employee."""
    print(f"BANK: paid {currency} {amount} to {employee}")


def respond_to_request(request: ChangeRequest) -> str | Revision:
    if "cap" in request.comment:
        return Revision({"amount": Decimal("6200")}, comment="Reduced to the cap.")
    return "No economy seat was left."


async def main() -> None:
    outcome = await human(pay_expense, CLAIM, key="EXP-CAP", on_changes=respond_to_request)
    print(outcome.state)


if __name__ == "__main__":
    asyncio.run(main())
