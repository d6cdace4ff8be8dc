"""A fictional support ticket: one question, one refund. Running it again repeats neither."""

from decimal import Decimal

from sayso import Refused, ask_sync, gate, run


@gate
def refund(order: str, amount: Decimal, cost_centre: str) -> str:
    """Refund part of an order."""
    return f"Refunded {amount} on {order} from {cost_centre}"


def handle_ticket(ticket: str) -> str:
    with run(ticket):
        try:
            centre = ask_sync("Which cost centre?", {"enum": ["R&D", "Sales"]})
            return refund("A-17", Decimal("100.00"), centre)
        except Refused as refused:
            return refused.outcome.message
