"""Pays two fictional claims. Policy allows the first; the second waits for a manager."""

import asyncio
from decimal import Decimal

from sayso import human, proposal_id

CLAIMS = {
    "EXP-001": {"employee": "Zhang San", "amount": "1200", "currency": "CNY"},
    "EXP-002": {"employee": "Li Si", "amount": "8500", "currency": "CNY"},
}


def pay_expense(employee: str, amount: Decimal, currency: str) -> dict[str, str]:
    """Transfer money to an employee."""
    print(f"BANK: paid {currency} {amount} to {employee}")
    return {"transfer": proposal_id()}


async def main() -> None:
    for number, claim in CLAIMS.items():
        outcome = await human(pay_expense, claim, key=number)
        print(number, outcome.state, outcome.result)


if __name__ == "__main__":
    asyncio.run(main())
