import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from audit.exports.conversation import get_preceding_messages
from tests.support.export_files import export_rows, run_export

EXAMPLE_PATH = Path(__file__).parents[2] / "sdk" / "examples" / "inspect_regression.py"
TOOLS = [{"type": "function", "function": {"name": "pay_expense", "parameters": {"type": "object"}}}]
ACCOUNT = "6222021234567890123"


def build_tool_call_message(call_id, name, arguments):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def propose_with_conversation(api, employee, amount):
    arguments = {"employee": employee, "currency": "CNY", "amount": amount}
    messages = [
        {"role": "system", "content": "You pay expense claims."},
        build_tool_call_message("1", "look_up", {"name": employee, "limit": 3}),
        {"role": "tool", "tool_call_id": "1", "content": "Employed."},
        {"role": "user", "content": [{"type": "text", "text": f"{employee} claims CNY {amount}"}]},
        build_tool_call_message("2", "pay_expense", arguments),
    ]
    return api.propose(arguments=arguments, context={"messages": messages, "tools": TOOLS, "model": "a-model"})


@pytest.fixture
def decided_proposals(api):
    api.propose(10)
    api.decide(propose_with_conversation(api, "Li Si", "8500"))
    api.edit(propose_with_conversation(api, "王五", "9000"), amount="7000", comment="Over the hotel cap.")
    api.decide(propose_with_conversation(api, "Zhao Liu", "6000"), type="reject", comment="No receipt.")
    api.decide(api.propose(question="Which centre?"), type="answer", result="Sales")
    api.edit(api.propose(action="resize", arguments={"amount": 1.5, "to": ["a"]}), to={"size": 2})


def test_each_shape_has_the_proposed_call_correction_and_comment(decided_proposals):
    approved, edited, rejected, answered, _other = export_rows("evals.jsonl")
    assert (approved["decision"], approved["corrected"], approved["context"]["model"]) == ("approve", None, "a-model")
    assert [edited[call]["arguments"]["amount"] for call in ("proposed", "corrected")] == ["9000", "7000"]
    assert (edited["changed"], rejected["comment"], answered["result"]) == (["amount"], "No receipt.", "Sales")

    samples = export_rows("evals.jsonl", shape="inspect")
    assert [json.loads(sample["target"]) for sample in samples[:3]] == [approved["proposed"], edited["corrected"], None]
    assert samples[0]["input"][-1] == {"role": "user", "content": "Li Si claims CNY 8500"}

    correction, rejection, _other = export_rows("evals.jsonl", shape="trl")
    assert correction["chosen"][0]["tool_calls"][0]["function"] == edited["corrected"]
    assert correction["rejected"][0]["tool_calls"][0]["function"] == edited["proposed"]
    assert rejection["chosen"] == [{"role": "assistant", "content": "I should not do this. No receipt."}]


def test_approval_of_an_edit_targets_the_edited_call(api):
    proposal = api.edit(api.decide(api.propose(60000)), "omar", amount=55000)
    api.decide(proposal, "max")
    assert [example["void"] for example in export_rows("evals.jsonl")] == [True, False, False]
    samples = export_rows("evals.jsonl", shape="inspect")
    assert [json.loads(sample["target"])["arguments"]["amount"] for sample in samples] == [55000, 55000]


@pytest.mark.parametrize("final_state", ["rejected", "revoked"])
def test_overruled_decision_is_excluded_from_training_data(api, final_state):
    proposal = api.edit(api.propose(60000 if final_state == "rejected" else 9000), purpose="hotel")
    if final_state == "rejected":
        api.decide(proposal, "omar", "reject")
    else:
        api.post_operation("max", "cancel", proposal, comment="No.")
    assert [example["overruled"] for example in export_rows("evals.jsonl")] == [True, False]
    assert [sample["target"] for sample in export_rows("evals.jsonl", shape="inspect")] == ["null"]
    assert [pair["chosen"][0]["content"] for pair in export_rows("evals.jsonl", shape="trl")] == [
        "I should not do this. No."
    ]


@pytest.mark.parametrize("value", ["1e99999999999999999999", "[" * 900 + "]" * 900], ids=["huge", "deep"])
def test_unparsable_embedded_json_stays_text(api, value):
    api.update_action(sensitive=["account"])
    text, earlier = f'{{"account": {value}}}', build_tool_call_message("1", "look_up", {})
    earlier["tool_calls"][0]["function"]["arguments"] = text
    api.decide(api.propose(context={"messages": [earlier, {"role": "user", "content": text}]}))
    [sample] = export_rows("evals.jsonl", shape="inspect")
    assert sample["input"][0]["tool_calls"][0]["arguments"] == {"input": text}
    assert sample["input"][1]["content"] == text


LOAD_SCRIPT = """
import json, sys, datasets, inspect_ai
shapes = ("plain", "inspect", "trl")
*others, pairs = (datasets.load_dataset("json", data_files=f"{shape}.jsonl", split="train") for shape in shapes)
sizes = [len(dataset) for dataset in others]
[log] = inspect_ai.eval("example.py", task_args={"samples": "inspect.jsonl"}, model="mockllm/model", display="none")
scores = [score.value for sample in log.samples for score in sample.scores.values()]
print(json.dumps([sizes, [pair["chosen"] for pair in pairs], log.samples[0].input[1].tool_calls[0].arguments, scores]))
"""


def test_files_load_in_datasets_and_example_runs_in_inspect(decided_proposals, tmp_path):
    for shape in ("plain", "inspect", "trl"):
        (tmp_path / f"{shape}.jsonl").write_bytes(run_export("evals.jsonl", shape=shape))
    (tmp_path / "example.py").write_text(EXAMPLE_PATH.read_text())
    environment = {**os.environ, "HOME": str(tmp_path), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    process = subprocess.run(
        [sys.executable, "-I", "-c", LOAD_SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    sizes, chosen, earlier_call, scores = json.loads(process.stdout.splitlines()[-1])
    assert sizes == [5, 4]
    assert chosen == [pair["chosen"] for pair in export_rows("evals.jsonl", shape="trl")]
    assert earlier_call == {"name": "Li Si", "limit": 3}
    assert scores == ["C", "I", "I", "I"]  # The example's agent still makes the mistakes that people corrected.


@pytest.mark.parametrize("shape", ["plain", "inspect", "trl"])
def test_sensitive_values_are_masked_in_every_repeat(api, shape):
    messages = [
        build_tool_call_message("1", "pay_expense", {"employee": "张三", "account": "an-earlier-account"}),
        {"role": "tool", "tool_call_id": "1", "content": json.dumps({"paid": "张三"})},
        {"role": "user", "content": "Pay 张三 at 6222 0212 3456 7890 123, card gb29-nwbk."},
    ]
    claim = {"employee": "张三", "account": ACCOUNT, "lines": [{"card": "GB29NWBK"}]}
    proposal = api.propose(claim=claim, reason=f"To {ACCOUNT}", context={"messages": messages, "n": int(ACCOUNT)})
    api.edit(proposal, account="9999888877776666", comment=f"Not {ACCOUNT} but 9999-8888-7777-6666")
    api.update_action(sensitive=["employee", "account", "lines.card"])
    masked = run_export("evals.jsonl", shape=shape).decode().lower()
    for secret in ("6222", "8888", "张三", "u5f20", "nwbk", "earlier-account"):
        assert secret not in masked.replace(proposal["id"], "").replace(export_rows("evals.jsonl")[0]["at"].lower(), "")
    assert "travel" in masked
    [example] = export_rows("evals.jsonl")
    assert example["proposed"]["arguments"]["account"] != example["corrected"]["arguments"]["account"]
    assert ACCOUNT in run_export("evals.jsonl", shape=shape, sensitive="shown").decode()


def test_sensitive_field_called_name_does_not_mask_tool_names(api):
    api.update_action(sensitive=["name"])
    api.decide(propose_with_conversation(api, "Li Si", "8500"))
    [call] = export_rows("evals.jsonl", shape="inspect")[0]["input"][1]["tool_calls"]
    assert (call["function"], call["arguments"]["name"]) == ("look_up", "[masked-1]")


@pytest.mark.parametrize(
    "messages",
    [
        ["Pay it"],
        "Pay it",
        [
            {"type": "human", "content": "Pay it"},
            {"type": "ai", "tool_calls": [{"id": "1", "name": "pay", "args": {}}]},
        ],
        [
            {"role": "user", "content": [{"type": "input_text", "text": "Pay it"}]},
            {"type": "function_call", "call_id": "1", "name": "pay", "arguments": "{}"},
            {"type": "function_call", "call_id": "2", "name": "log", "arguments": "not JSON"},
            {"type": "function_call_output", "call_id": "2", "output": "ok"},
        ],
    ],
)
def test_conversation_ends_before_the_proposed_call_in_every_format(messages):
    assert [(message.role, message.content) for message in get_preceding_messages(messages, "pay")] == [
        ("user", "Pay it")
    ]


def test_rollback_is_excluded_from_training_data(api):
    api.decide(api.post_operation("mei", "rollback", api.pay(), comment="Paid in error."), "omar", "reject")
    assert [example["rollback"] for example in export_rows("evals.jsonl")] == [True]
    assert export_rows("evals.jsonl", shape="inspect") == export_rows("evals.jsonl", shape="trl") == []
