"""A LangChain agent refunds a fictional order: `wait` for the decision here, or `pause` and resume with `work`."""

import sqlite3
import sys
from decimal import Decimal
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver

from sayso import Worker
from sayso.langchain import HumanInTheLoopMiddleware, resume_with


class ScriptedModel(BaseChatModel):
    """A fake model that requests one refund, then repeats the tool's output."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *stop, **options):
        call = {"id": "call_0", "name": "refund", "args": {"order": "A-17", "amount": "100.00"}}
        message = AIMessage(messages[-1].text) if messages[-1].type == "tool" else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


model = ScriptedModel()


def refund(order: str, amount: Decimal) -> str:
    """Refund part of an order."""
    print(f"BANK: refunded {amount} on {order}")
    return f"Refunded {amount}."


def wait() -> None:
    agent = create_agent(model, [refund], middleware=[HumanInTheLoopMiddleware()])
    result = agent.invoke({"messages": ["Refund order A-17."]})
    print(result["messages"][-1].text)


def pausing_agent():
    checkpointer = SqliteSaver(sqlite3.connect("threads.sqlite3", check_same_thread=False))
    approvals = HumanInTheLoopMiddleware(interrupt_on={"refund": True}, wait=False)
    return create_agent(model, [refund], middleware=[approvals], checkpointer=checkpointer)


def pause() -> None:
    thread = {"configurable": {"thread_id": uuid4().hex}}
    result = pausing_agent().invoke({"messages": ["Refund order A-17."]}, thread)
    print("Waiting at", result["__interrupt__"][0].value["url"])


def work() -> None:
    worker = Worker()
    resume_with(worker, pausing_agent(), then=lambda result, run: print(result["messages"][-1].text))
    worker.run()


if __name__ == "__main__":
    {"wait": wait, "pause": pause, "work": work}[sys.argv[1] if sys.argv[1:] else "wait"]()
