"""The real frameworks behind one interface, with a model that follows a script.

A script is a list of turns, and a turn a list of `(tool, arguments)`. After the last turn the model answers with
all of its tools' outputs. It keeps no state, so it can resume in another process. `arguments` may be a function of the
tool outputs so far.
"""

import json
from decimal import Decimal
from importlib import import_module
from uuid import uuid4

from sayso import NotDone

FRAMEWORK_NAMES = ["langchain", "langchain-async", "openai_agents", "pydantic_ai"]
PROMPT = "Settle the fictional order."
SYSTEM = "You settle orders."


class Framework:
    """Subclasses implement `build_agent`, `invoke_agent` and `resume_with`."""

    def __init__(self, name):
        self.name = name
        self.effects = []

    def create_tools(self):
        def pay(order: str, amount: Decimal) -> str:
            """Pay for an order."""
            self.effects.append(amount)
            if amount == 13:
                raise OSError("The bank hung up.")
            if amount == 14:
                raise NotDone("The account is closed.")
            return f"paid {amount}"

        def allowed(order: str, amount: Decimal) -> str:
            """Allowed by policy."""
            return pay(order, amount)

        def expiring(order: str, amount: Decimal) -> str:
            """Expires before a decision."""
            return pay(order, amount)

        def ask_user(question: str) -> str:
            """Ask the user."""
            raise AssertionError("A question has no code.")

        return [pay, allowed, expiring, ask_user]

    def create_agent(self, *script, **options):
        return self.build_agent(script, self.create_tools(), **options)

    create_subagent = create_agent

    def run(self, agent):
        """Run `agent` and return the tool outputs that the model received, in order."""
        return json.loads(self.invoke_agent(agent))

    @staticmethod
    def get_next_step(script, turn, tool_outputs):
        """Return the model's calls as `(id, tool, arguments)`, or its answer. Only the first turn's ids repeat."""
        if turn >= len(script):
            return json.dumps(tool_outputs)
        calls = [
            (name, arguments(tool_outputs) if callable(arguments) else arguments) for name, arguments in script[turn]
        ]
        return [(uuid4().hex if turn else f"call_{index}", *call) for index, call in enumerate(calls)]


def load_framework(name):
    return import_module(f"frameworks.with_{name.partition('-')[0]}").Adapter(name)
