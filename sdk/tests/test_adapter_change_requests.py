"""Change requests through every adapter and the MCP proxy, with the real frameworks and a live server."""

# ruff: noqa: F401, F811

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from frameworks import load_framework
from test_adapters import (
    build_call,
    create_worker,
    drain_until_finished,
    framework,
    list_proposals,
    match_amount,
    run_until_paused,
)
from test_mcp import bank, get_text
from webhooks import build_webhook

import sayso


def build_reply_arguments(tool_outputs):
    request_id = re.findall(r'request_id \\?"([0-9a-f/-]+)', " ".join(tool_outputs))[-1]
    return {"request_id": request_id, "reply": "The parcel was lost."}


REPLY_CALL = ("reply_to_reviewer", build_reply_arguments)


def run_to_end(framework, *script, **options):
    """Run `script` in this process, which waits for each decision."""
    return framework.run(framework.create_agent(*script, **options, accepts_changes=True, wait=True))


def test_model_replies_then_revises_the_same_proposal(framework, reviewer, build_call, match_amount, list_proposals):
    reviewer.will.request_changes("Why?", **match_amount(100))
    reviewer.will.request_changes("Pay 60.", **match_amount(100))
    reviewer.will.approve(**match_amount(60))
    script = [build_call(100)], [REPLY_CALL, build_call(100)], [build_call(60)]
    first, *middle, last = run_to_end(framework, *script)
    assert "Why?" in first and "Pay 60." in "".join(middle) and "The reply was sent" in "".join(middle)
    [proposal] = list_proposals()
    assert (last, framework.effects, proposal["revision"]) == ("paid 60", [60], 2)
    assert proposal["decisions"][0]["reply"] == "The parcel was lost."


def test_paused_run_is_resumed_by_the_request_and_again_by_the_approval(framework, reviewer, build_call, match_amount):
    agent = framework.create_agent([build_call(100)], [REPLY_CALL], [build_call(60)], accepts_changes=True, wait=False)
    worker, final_results = create_worker(framework, agent)
    proposal = run_until_paused(framework, agent)
    reviewer.request_changes("Pay 60.", **match_amount(100))
    assert [outcome.state for outcome in worker.drain(wait=30)] == ["pending"]
    assert worker.receive(*build_webhook(proposal)) is None  # A repeated delivery.
    assert (framework.effects, final_results) == ([], [])
    assert reviewer.approve(**match_amount(60))["id"] == proposal["id"]
    drain_until_finished(worker, final_results)
    assert (final_results[0][-1], framework.effects) == ("paid 60", [60])


def test_most_similar_call_of_the_turn_is_the_revision(framework, reviewer, build_call, match_amount, unique_id):
    other_call = ("pay", {"order": f"other-{unique_id}", "amount": 7})
    reviewer.will.request_changes("Pay 60.", **match_amount(100))
    reviewer.will.approve(revision=2, **match_amount(60))
    reviewer.will.approve(revision=1, arguments=other_call[1])
    reviewer.will.approve(revision=1, **match_amount(5))
    run_to_end(framework, [build_call(100)], [other_call, build_call(60)], [build_call(5)])
    assert sorted(framework.effects) == [5, 7, 60]


def test_invalid_revision_can_be_corrected(framework, reviewer, build_call, match_amount, list_proposals):
    reviewer.will.request_changes("Pay 60.", **match_amount(100))
    reviewer.will.approve(**match_amount(60))
    bad_reply = ("reply_to_reviewer", {"request_id": "../cancel", "reply": "Done."})
    outputs = run_to_end(framework, [build_call(100)], [bad_reply], [build_call("much")], [build_call(60)])
    assert "was not sent" in outputs[1] and (outputs[-1], len(list_proposals())) == ("paid 60", 1)


def test_repeat_of_a_rejected_revision_meets_the_rejection(
    framework, reviewer, build_call, match_amount, list_proposals
):
    reviewer.will.request_changes("Pay less.", **match_amount(100))
    reviewer.will.reject("Never.", **match_amount(60))
    reviewer.will.approve(revision=1, **match_amount(5))
    outputs = run_to_end(framework, [build_call(100)], [build_call(60)], [build_call(60)], [build_call(5)])
    assert "Never." in outputs[1] and "Never." in outputs[2]
    assert (framework.effects, len(list_proposals())) == ([5], 2)


def test_approval_before_the_revision_runs_the_approved_arguments(
    framework, reviewer, build_call, match_amount, list_proposals
):
    def approve_then_revise(tool_outputs):
        reviewer.approve(change_request={"number": 1}, **match_amount(100))
        return build_call(60)[1]

    reviewer.will.request_changes("Why?", **match_amount(100))
    outputs = run_to_end(framework, [build_call(100)], [("pay", approve_then_revise)])
    assert outputs[-1].startswith("paid 100") and "Nothing ran with this call's arguments" in outputs[-1]
    assert (framework.effects, len(list_proposals())) == ([100], 1)


def test_revision_does_not_close_a_request_that_the_model_has_not_seen(framework, reviewer, build_call, match_amount):
    def request_again_then_revise(tool_outputs):
        reviewer.request_changes("Which order?", **match_amount(100))
        reviewer.will.approve(**match_amount(60))
        return build_call(60)[1]

    reviewer.will.request_changes("Why?", **match_amount(100))
    script = [build_call(100)], [REPLY_CALL], [("pay", request_again_then_revise)], [build_call(60)]
    outputs = run_to_end(framework, *script)
    assert "Which order?" in outputs[2] and (outputs[3], framework.effects) == ("paid 60", [60])


def test_replayed_run_does_not_undo_the_revision(framework, reviewer, build_call, match_amount, unique_id):
    reviewer.will.request_changes("Pay 60.", **match_amount(100))
    reviewer.will.approve(**match_amount(60))
    with sayso.run(unique_id):
        run_to_end(framework, [build_call(100)], [build_call(60)])
    restarted = load_framework(framework.name)
    with sayso.run(unique_id):
        [output] = run_to_end(restarted, [build_call(100)])
    assert output.startswith("paid 60") and '"amount":60' in output
    assert (framework.effects, restarted.effects) == ([60], [])


def test_subagent_responds_to_its_own_request(framework, reviewer, build_call, match_amount):
    reviewer.will.request_changes("Pay 60.", **match_amount(100))
    reviewer.will.approve(**match_amount(60))
    script = [build_call(100)], [REPLY_CALL], [build_call(60)]
    options = {"gated": False} if framework.name == "pydantic_ai" else {"accepts_changes": True}
    subagent = framework.create_subagent(*script, **options)
    delegate_call = "delegate", {"input": "Pay."} if framework.name == "openai_agents" else {}
    [output] = run_to_end(framework, [delegate_call], subagent=subagent)
    assert "The reply was sent" in output and framework.effects == [60]


def test_agent_that_does_not_opt_in_has_no_reply_tool(framework, build_call, list_proposals):
    offered_tools = []
    framework.run(
        framework.create_agent([build_call(1, "allowed")], context=lambda data: offered_tools.extend(data["tools"]))
    )
    assert {tool["function"]["name"] for tool in offered_tools} == {"pay", "allowed", "expiring", "ask_user"}
    assert not list_proposals("allowed")[0]["accepts_changes"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_mcp_client_replies_then_revises_after_a_restart(bank, agent_client, reviewer, mode):
    bank.options = ["--accept-changes"]
    reviewer.will.request_changes("Why?", run=bank.run)
    reviewer.will.request_changes("Send 60.", run=bank.run)
    reviewer.will.approve(run=bank.run, revision=2)
    reviewer.will.approve(run=bank.run, revision=1, arguments={"amount": "5"})

    async def reply_to_request(client):
        assert "reply_to_reviewer" in [tool.name for tool in (await client.list_tools()).tools]
        first = await client.call_tool("transfer", {"amount": "100"})
        assert (await client.call_tool("reply_to_reviewer", {"request_id": 1})).is_error
        assert not (await client.call_tool("reply_to_reviewer", build_reply_arguments([get_text(first)]))).is_error
        return first, await client.call_tool("transfer", {"amount": "100"})

    async def revise_call(client):
        return [await client.call_tool("transfer", {"amount": amount}) for amount in ("60", "5")]

    first, second = bank.run_session(reply_to_request, mode=mode)
    assert first.is_error and "Why?" in get_text(first) and "Send 60." in get_text(second) and bank.effects == []
    assert [get_text(result) for result in bank.run_session(revise_call, mode=mode)] == ["sent 60", "sent 5"]
    assert (bank.effects, len(agent_client.proposals(run=bank.run)["results"])) == (["60", "5"], 2)


def test_mcp_revision_that_outlasts_the_wait_runs_once_on_repeat(bank, agent_client, reviewer):
    bank.options = ["--accept-changes"]

    async def run_scenario(client):
        results = [await client.call_tool("transfer", {"amount": "100"})]
        reviewer.request_changes("Send 60.", run=bank.run)
        results += [await client.call_tool("transfer", {"amount": amount}) for amount in ("100", "60")]
        reviewer.approve(run=bank.run, revision=2)
        return [get_text(result) for result in (*results, await client.call_tool("transfer", {"amount": "60"}))]

    pending, requested, revised, sent = bank.run_session(run_scenario, wait=0)
    assert "Pending" in pending and "Send 60." in requested and "Pending" in revised
    assert (sent, bank.effects) == ("sent 60", ["60"])
