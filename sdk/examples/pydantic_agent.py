"""A Pydantic AI agent refunds a fictional order: `wait` for the decision here, or `pause` and resume with `work`."""

import sys
from decimal import Decimal

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from sayso import Paused, Worker
from sayso.pydantic_ai import Approvals, resume_with


def generate_response(messages, info):
    """Fake a model: request one refund, then repeat the tool's output."""
    if (last := messages[-1].parts[-1]).part_kind == "tool-return":
        return ModelResponse([TextPart(last.content)])
    return ModelResponse([ToolCallPart("refund", {"order": "A-19", "amount": "100.00"}, "call_0")])


model = FunctionModel(generate_response)


def refund(order: str, amount: Decimal) -> str:
    """Refund part of an order."""
    print(f"BANK: refunded {amount} on {order}")
    return f"Refunded {amount}."


def wait() -> None:
    agent = Agent(model, tools=[refund], capabilities=[Approvals()])
    print(agent.run_sync("Refund order A-19.").output)


pausing_agent = Agent(model, tools=[refund], capabilities=[Approvals(wait=False)])


def pause() -> None:
    try:
        print(pausing_agent.run_sync("Refund order A-19.").output)
    except Paused as paused:
        print("Waiting at", paused.url)


def work() -> None:
    worker = Worker()
    resume_with(worker, pausing_agent, then=lambda result, run: print(result.output))
    worker.run()


if __name__ == "__main__":
    {"wait": wait, "pause": pause, "work": work}[sys.argv[1] if sys.argv[1:] else "wait"]()
