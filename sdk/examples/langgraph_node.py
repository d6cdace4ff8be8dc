"""A bare LangGraph node asks a question and refunds a fictional order."""

from decimal import Decimal
from typing import TypedDict

from langgraph.graph import START, StateGraph

from sayso import Refused, ask_sync, gate
from sayso.langchain import node


class Ticket(TypedDict, total=False):
    order: str
    reply: str


@gate
def refund(order: str, amount: Decimal) -> str:
    """Refund part of an order."""
    return f"Refunded {amount} on {order}."


@node
def settle(ticket: Ticket) -> Ticket:
    try:
        amount = ask_sync(f"How much of {ticket['order']} is owed?", Decimal)
        return {"reply": refund(ticket["order"], amount)}
    except Refused as refused:
        return {"reply": refused.outcome.message}


graph = StateGraph(Ticket).add_node(settle).add_edge(START, "settle").compile()

if __name__ == "__main__":
    print(graph.invoke({"order": "B-4"})["reply"])
