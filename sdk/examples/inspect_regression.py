"""Regression-tests an agent against reviewers' decisions, with Inspect AI.

    sayso export evals.jsonl --shape inspect --output evals.jsonl
    inspect eval inspect_regression.py -T samples="$PWD/evals.jsonl" --model mockllm/model

Replace `next_call` with your agent. The mock model is enough while that calls no model through Inspect.
"""

import json
import re
from decimal import Decimal
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import ChatMessage, ModelOutput
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver


async def next_call(messages: list[ChatMessage]) -> dict[str, Any] | None:
    """Return the call that the agent would propose, or None. This fictional agent pays every claim."""
    claim = re.search(r"(?P<employee>.+) claims (?P<currency>[A-Z]{3}) (?P<amount>[\d.]*\d)", messages[-1].text)
    return {"name": "pay_expense", "arguments": claim.groupdict()} if claim else None


@solver
def agent() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output = ModelOutput.from_content("agent", json.dumps(await next_call(state.messages)))
        return state

    return solve


@scorer(metrics=[accuracy()])
def match_decision() -> Scorer:
    """An approved or corrected call must be made exactly. A rejected action must not be proposed again."""

    async def score(state: TaskState, target: Target) -> Score:
        actual, expected = (json.loads(text, parse_float=Decimal) for text in (state.output.completion, target.text))
        is_correct = actual == expected if expected else not actual or actual["name"] != state.metadata["action"]
        explanation = f"{state.metadata['decision']}: {state.metadata['comment']}"
        return Score(
            value=CORRECT if is_correct else INCORRECT, answer=state.output.completion, explanation=explanation
        )

    return score


@task
def regression(samples: str = "evals.jsonl") -> Task:
    return Task(dataset=json_dataset(samples), solver=agent(), scorer=match_decision())
