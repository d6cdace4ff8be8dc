"""An OpenAI agent refunds a fictional order: `wait` for the decision here, or `pause` and resume with `work`."""

import sys
from decimal import Decimal

from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from agents import Agent, Runner, function_tool, set_tracing_disabled
from sayso import Paused, Worker
from sayso.openai_agents import gate_agent, resume_with, run_or_pause_sync


def generate_response(call):
    """Fake a model: request one refund, then repeat the tool's output."""
    if "output" in call.input[-1]:
        return [assistant_message(call.input[-1]["output"])]
    return [function_call("refund", {"order": "A-18", "amount": "100.00"}, call_id="call_0")]


model = ScriptedModel([ModelStep.respond(generate_response)] * 100)
set_tracing_disabled(True)


@function_tool
def refund(order: str, amount: Decimal) -> str:
    """Refund part of an order."""
    print(f"BANK: refunded {amount} on {order}")
    return f"Refunded {amount}."


def wait() -> None:
    agent = gate_agent(Agent("support", model=model, tools=[refund]))
    print(Runner.run_sync(agent, "Refund order A-18.").final_output)


pausing_agent = gate_agent(Agent("support", model=model, tools=[refund]), wait=False)


def pause() -> None:
    try:
        print(run_or_pause_sync(pausing_agent, "Refund order A-18.").final_output)
    except Paused as paused:
        print("Waiting at", paused.url)


def work() -> None:
    worker = Worker()
    resume_with(worker, pausing_agent, then=lambda result, run: print(result.final_output))
    worker.run()


if __name__ == "__main__":
    {"wait": wait, "pause": pause, "work": work}[sys.argv[1] if sys.argv[1:] else "wait"]()
