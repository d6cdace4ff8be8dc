"""The framework examples, with no policy. A child process pauses and exits; this one resumes the run."""

import runpy
from pathlib import Path

import pytest

from sayso import Worker

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.usefixtures("framework_client")


@pytest.mark.parametrize("name", ["langchain_agent.py", "openai_agent.py", "pydantic_agent.py"])
def test_example_waits_pauses_and_resumes(name, reviewer, spawn_python, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    output, errors = spawn_python(EXAMPLES / name, "pause").communicate()
    assert output.startswith("Waiting at http") and "BANK" not in output, errors
    reviewer.edit({"amount": "60.00"}, url=output.split()[-1])

    example = runpy.run_path(str(EXAMPLES / name))
    monkeypatch.setattr(Worker, "run", lambda worker: worker.drain(wait=30))
    example["work"]()
    bank_line, answer, *_ = capsys.readouterr().out.splitlines()
    assert bank_line.startswith("BANK: refunded 60.00 on A-1") and answer == "Refunded 60.00."

    reviewer.will.approve(action="refund", agent="framework-bot")
    example["wait"]()
    assert capsys.readouterr().out.splitlines()[1:] == ["Refunded 100.00."]


def test_node_example_asks_and_refunds(reviewer, capsys):
    reviewer.will.answer("12.30", question="How much of B-4 is owed?")
    reviewer.will.approve(arguments={"order": "B-4"})
    runpy.run_path(str(EXAMPLES / "langgraph_node.py"), run_name="__main__")
    assert capsys.readouterr().out == "Refunded 12.30 on B-4.\n"
