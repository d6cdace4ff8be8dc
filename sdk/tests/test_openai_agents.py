"""Behaviour specific to the OpenAI Agents SDK adapter."""

import asyncio
import json
import sys
from pathlib import Path

import pydantic
import pytest
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from frameworks import PROMPT
from frameworks.with_openai_agents import create_scripted_model
from openai.types.responses.response_output_item import McpApprovalRequest

import agents
from agents import (
    Agent,
    Handoff,
    HostedMCPTool,
    ModelBehaviorError,
    RunContextWrapper,
    Runner,
    RunState,
    WebSearchTool,
    function_tool,
    handoff,
)
from sayso import ConfigurationError, Paused, Worker, gate
from sayso.openai_agents import gate_agent, resume_with, run_or_pause_sync

pytestmark = pytest.mark.usefixtures("framework_client")


@function_tool
def send(to: str) -> str:
    """Send a message."""
    return f"sent to {to}"


def create_agent(*script, tools=(send,), **settings):
    return Agent("clerk", model=create_scripted_model(script), tools=list(tools), **settings)


def get_final_output(agent):
    return asyncio.run(Runner.run(agent, PROMPT)).final_output


def test_streamed_run_is_gated(reviewer, unique_id):
    async def run_scenario():
        result = Runner.run_streamed(gate_agent(create_agent([("send", {"to": unique_id})])), PROMPT)
        async for _ in result.stream_events():
            pass
        return result.final_output

    reviewer.will.edit({"to": "Li Si"}, arguments={"to": unique_id})
    assert "sent to Li Si" in asyncio.run(run_scenario())


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff])
def test_handoff_target_is_gated(reviewer, unique_id, wrap):
    script = [("transfer_to_clerk", {})], [("send", {"to": unique_id})]
    target = create_agent(*script)
    reviewer.will.reject("Not them.", arguments={"to": unique_id})
    assert "Not them." in get_final_output(
        gate_agent(Agent("triage", model=create_scripted_model(script), handoffs=[wrap(target)]))
    )


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff])
def test_handoff_added_after_gating_stops_run(unique_id, wrap):
    script = [("transfer_to_clerk", {})], [("send", {"to": unique_id})]
    triage, target = gate_agent(Agent("triage", model=create_scripted_model(script))), create_agent(*script)
    triage.handoffs.append(wrap(target))
    with pytest.raises(ConfigurationError, match="call gate_agent again"):
        get_final_output(triage)


def test_mcp_server_tools_are_gated(reviewer, unique_id, tmp_path):
    effects_path = tmp_path / "ledger"
    command = {
        "command": sys.executable,
        "args": ["-I", str(Path(__file__).with_name("mcp_bank.py")), str(effects_path)],
    }

    async def run_scenario():
        async with MCPServerStdio(command, client_session_timeout_seconds=60) as bank:
            await Runner.run(
                gate_agent(create_agent([("transfer", {"amount": unique_id})], mcp_servers=[bank])), PROMPT
            )

    reviewer.will.edit({"amount": "7"}, arguments={"amount": unique_id})
    asyncio.run(run_scenario())
    assert effects_path.read_text().split() == ["7"]


def test_tool_timeout_excludes_wait_for_decision(framework_client, unique_id):
    @function_tool(timeout=0.05)
    async def expiring(to: str) -> str:
        return "sent"

    assert "expired" in get_final_output(gate_agent(create_agent([("expiring", {"to": unique_id})], tools=[expiring])))


def test_refusal_bypasses_output_schema(unique_id):
    class Receipt(pydantic.BaseModel):
        number: int

    @function_tool(output_type=Receipt)
    def denied(to: str) -> Receipt:
        return Receipt(number=1)

    assert "refused" in get_final_output(gate_agent(create_agent([("denied", {"to": unique_id})], tools=[denied])))


@pytest.mark.parametrize("wait", [True, False])
def test_invalid_json_returns_to_model(wait):
    agent = gate_agent(create_agent([("send", '{"to": ')]), wait=wait)
    assert "not valid" in run_or_pause_sync(agent, PROMPT).final_output


def test_sdk_rejects_duplicate_call_ids():
    """The adapter's keys rely on call ids being unique within a turn."""
    calls = [function_call("send", {"to": to}, call_id="call_0", item_id=to) for to in "ab"]
    with pytest.raises(ModelBehaviorError):
        get_final_output(gate_agent(Agent("clerk", model=ScriptedModel([calls]), tools=[send])))


def test_worker_supplies_context(reviewer, unique_id):
    @function_tool
    def send(context: RunContextWrapper, to: str) -> str:
        return f"sent by {context.context['sender']}"

    agent, final_results = gate_agent(create_agent([("send", {"to": unique_id})], tools=[send]), wait=False), []
    with pytest.raises(Paused):
        run_or_pause_sync(agent, PROMPT, context={"sender": "the first process"})
    reviewer.approve(arguments={"to": unique_id})
    options = {"context": {"sender": "the worker"}}
    resume_with(
        worker := Worker(), agent, options=options, then=lambda result, run: final_results.append(result.final_output)
    )
    worker.drain(wait=30)
    assert final_results == ['["sent by the worker"]']


def test_exempt_tool_keeps_native_approval():
    def greet_user() -> str:
        return "greeted"

    agent = gate_agent(
        create_agent([("greet_user", {})], tools=[function_tool(greet_user, needs_approval=True)]),
        exempt=["greet_user"],
    )

    async def run_scenario():
        result = await Runner.run(agent, PROMPT)
        state = await RunState.from_string(agent, result.to_state().to_string())
        state.approve(*state.get_interruptions())
        return (await Runner.run(agent, state)).final_output

    assert asyncio.run(run_scenario()) == '["greeted"]'


def test_run_resumed_without_keys_reviews_repeated_call(reviewer, unique_id):
    recipients = []

    @function_tool
    def allowed(to: str) -> None:
        recipients.append(to)
        raise OSError("The connection was lost.")

    repeated_call, other_call = ("allowed", {"to": unique_id}), ("allowed", {"to": "Li Si"})
    history = asyncio.run(
        Runner.run(gate_agent(create_agent([repeated_call], tools=[allowed])), PROMPT)
    ).to_input_list()
    reviewer.will.reject("It may have gone out.", arguments={"to": unique_id})
    asyncio.run(
        Runner.run(
            gate_agent(create_agent([repeated_call], [repeated_call, other_call], tools=[allowed])), history[:-1]
        )
    )
    assert recipients == [unique_id, "Li Si"]


@pytest.mark.parametrize("nested_kind", ["sub-agent", "gated function"])
def test_run_resumed_without_keys_reviews_nested_calls_of_repeated_tool(reviewer, unique_id, nested_kind):
    recipients = []

    def allowed(to: str) -> None:
        recipients.append(to)
        raise OSError("The connection was lost.")

    def delegate(input: str) -> None:
        gate(allowed)(unique_id)

    def create_agent_instance(turns):
        subagent = create_agent([("allowed", {"to": unique_id})], tools=[function_tool(allowed)])
        tool, exempt = subagent.as_tool("delegate", "Delegate the task."), []
        if nested_kind == "gated function":
            tool, exempt = function_tool(delegate), ["delegate"]
        return gate_agent(create_agent(*[[("delegate", {"input": PROMPT})]] * turns, tools=[tool]), exempt=exempt)

    history = asyncio.run(Runner.run(create_agent_instance(1), PROMPT)).to_input_list()
    reviewer.will.reject("It may have gone out.", arguments={"to": unique_id})
    asyncio.run(Runner.run(create_agent_instance(2), history[:-1]))
    assert recipients == [unique_id]


@pytest.mark.parametrize("repeated_by", ["caller", "sub-agent"])
def test_natively_approved_subagent_reviews_repeated_call(reviewer, unique_id, repeated_by):
    recipients = []

    @function_tool
    def allowed(to: str) -> None:
        recipients.append(to)
        raise OSError("The connection was lost.")

    repeated_call = [("allowed", {"to": unique_id})]
    subagent = create_agent(*[repeated_call] * (repeated_by == "sub-agent"), tools=[allowed])
    script = [repeated_call, [("delegate", {"input": PROMPT})], *[repeated_call] * (repeated_by == "caller")]
    tools = [allowed, subagent.as_tool("delegate", "Delegate the task.", needs_approval=True)]
    agent = gate_agent(create_agent(*script, tools=tools), exempt=["delegate"])

    async def run_scenario():
        state = await RunState.from_string(agent, (await Runner.run(agent, PROMPT)).to_state().to_string())
        state.approve(*state.get_interruptions())
        await Runner.run(agent, state)

    reviewer.will.reject("It may have gone out.", arguments={"to": unique_id})
    asyncio.run(run_scenario())
    assert recipients == [unique_id]


def test_ungateable_configuration_is_rejected():
    with pytest.raises(ConfigurationError, match="web_search is not a function tool"):
        gate_agent(create_agent(tools=[WebSearchTool()]))
    agent = gate_agent(create_agent(tools=[WebSearchTool()]), exempt=["web_search"])
    agent.tools.append(send)
    with pytest.raises(ConfigurationError, match="call gate_agent again"):
        get_final_output(agent)
    assert get_final_output(gate_agent(agent, exempt=["web_search"])) == "[]"
    with pytest.raises(ConfigurationError, match="run_or_pause"):
        get_final_output(gate_agent(create_agent(), wait=False))


def test_ungated_dynamic_tool_is_blocked_at_start(unique_id):
    class DynamicToolsAgent(Agent):
        async def get_all_tools(self, context):
            return [send]

    with pytest.raises(Exception, match="send is not gated"):
        get_final_output(
            gate_agent(DynamicToolsAgent("clerk", model=create_scripted_model([[("send", {"to": unique_id})]])))
        )


def test_handoff_to_ungated_agent_stops_run(unique_id):
    script = [("transfer_to_clerk", {})], [("send", {"to": unique_id})]

    async def select_agent(context, arguments):
        return create_agent(*script)

    opaque_handoff = Handoff("transfer_to_clerk", "Hand over.", {}, select_agent, "clerk")
    triage = Agent("triage", model=create_scripted_model(script), handoffs=[opaque_handoff])
    with pytest.raises(ConfigurationError, match="does not expose its agent"):
        gate_agent(triage)
    with pytest.raises(ConfigurationError, match="clerk is not gated"):
        get_final_output(gate_agent(triage, exempt=["transfer_to_clerk"]))


def test_hosted_tool_approval_is_returned_to_caller():
    approval_request = McpApprovalRequest(
        id="1", type="mcp_approval_request", server_label="bank", name="wire", arguments="{}"
    )
    bank = HostedMCPTool({"type": "mcp", "server_label": "bank", "require_approval": "always"})
    agent = Agent("clerk", model=ScriptedModel([[approval_request], [assistant_message("Wired.")]]), tools=[bank])
    result = run_or_pause_sync(gate_agent(agent, exempt=[bank.name], wait=False), PROMPT)
    assert [item.name for item in result.interruptions] == ["wire"]


def test_needs_approval_is_not_bypassed_by_default_argument(reviewer, unique_id):
    async def is_large(context, arguments, call_id):
        return arguments.get("amount", 0) > 100

    @function_tool(needs_approval=is_large, strict_mode=False)
    def allowed(order: str, amount: int = 5000) -> str:
        return f"paid {amount}"

    script = [("allowed", {"order": f"small {unique_id}", "amount": 5})], [("allowed", {"order": unique_id})]
    reviewer.will.reject("Too much.", arguments={"order": unique_id})
    small, large = json.loads(get_final_output(gate_agent(create_agent(*script, tools=[allowed]))))
    assert small == "paid 5" and "Too much." in large


def test_regating_updates_inheriting_subagents(reviewer, unique_id):
    subagent = create_agent([("send", {"to": unique_id})])
    agent = create_agent([("delegate", {"input": PROMPT})], tools=[subagent.as_tool("delegate", "Delegate the task.")])
    gate_agent(agent, exempt=["send"])
    reviewer.will.reject("Not them.", arguments={"to": unique_id})
    assert "Not them." in get_final_output(gate_agent(agent))


def rename_result_attribute(factory, attribute):
    def call_and_rename(*arguments, **options):
        instance = factory(*arguments, **options)
        vars(instance)[f"{attribute}_v2"] = vars(instance).pop(attribute)
        return instance

    return call_and_rename


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (Agent, "as_tool", rename_result_attribute(Agent.as_tool, "_agent_instance")),
        (agents, "handoff", rename_result_attribute(handoff, "_agent_ref")),
        (type(send.on_invoke_tool), "prepare_arguments", None),
    ],
)
def test_incompatible_sdk_release_is_rejected(monkeypatch, owner, name, replacement):
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(ConfigurationError, match=r"cannot gate openai-agents \d"):
        gate_agent(create_agent())
