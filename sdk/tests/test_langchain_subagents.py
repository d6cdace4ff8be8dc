"""Which nested tool calls the LangChain sub-agent guard blocks, and which it allows."""

import asyncio

import pytest
from frameworks import PROMPT
from frameworks.with_langchain import ScriptedChatModel
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from sayso import ConfigurationError, gate
from sayso.langchain import HumanInTheLoopMiddleware

pytestmark = pytest.mark.usefixtures("framework_client")


class FakeToolCallingModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


@pytest.fixture(params=["sync", "async"])
def run_inside_tool(request):
    """Return a function that invokes a runnable inside a gated agent's tool."""

    def run(runnable, *messages, exempt=()):
        agent_input = {"messages": [PROMPT, *messages]}

        def delegate() -> None:
            """Delegate the task."""
            runnable.invoke(agent_input)

        async def delegate_async() -> None:
            """Delegate the task."""
            await runnable.ainvoke(agent_input)

        tools = [tool("delegate")(delegate if request.param == "sync" else delegate_async)]
        approvals = HumanInTheLoopMiddleware(exempt=exempt)
        agent = create_agent(ScriptedChatModel(script=([("delegate", {})],)), tools, middleware=[approvals])
        initial_state = {"messages": [PROMPT]}
        return agent.invoke(initial_state) if request.param == "sync" else asyncio.run(agent.ainvoke(initial_state))

    return run


@pytest.fixture
def recipients():
    return []


@pytest.fixture
def send(recipients):
    @tool(response_format="content_and_artifact")
    def send(to: str):
        """Send a message."""
        recipients.append(to)
        return "sent", b"receipt"

    return send


def build_call(name="send", call_id="1"):
    return {"type": "tool_call", "id": call_id, "name": name, "args": {"to": "Li Si"}}


def create_model(tool_call):
    return FakeToolCallingModel(messages=iter([AIMessage("", tool_calls=[tool_call]), AIMessage("Done.")]))


def create_graph(name, step):
    return StateGraph(MessagesState).add_node(name, step).add_edge(START, name).compile()


@pytest.mark.parametrize("call_id", ["1", None])
@pytest.mark.parametrize("kind", ["agent", "loop", "resumed"])
def test_nested_model_call_is_blocked_however_dispatched(run_inside_tool, send, recipients, kind, call_id):
    model = create_model(build_call(call_id=call_id))
    subagent = {
        "agent": create_agent(model, [send]),
        "loop": RunnableLambda(lambda state: send.invoke(model.invoke(state["messages"]).tool_calls[0])),
        "resumed": create_graph("tools", ToolNode([send])),
    }[kind]
    with pytest.raises(ConfigurationError, match="A sub-agent called send"):
        run_inside_tool(subagent, AIMessage("", tool_calls=[build_call(call_id=call_id)]))
    assert recipients == []


def test_exempt_call_does_not_unblock_sibling_call(run_inside_tool, send, recipients):
    search = tool("search", description="Search.")(lambda to: "found")
    subagent = create_graph("tools", ToolNode([search, send])).with_config(max_concurrency=1)
    with pytest.raises(ConfigurationError, match="A sub-agent called send"):
        run_inside_tool(
            subagent, AIMessage("", tool_calls=[build_call("search", "0"), build_call()]), exempt=["search"]
        )
    assert recipients == []


def test_tool_code_may_invoke_tool_for_artifact(run_inside_tool, send, recipients):
    run_inside_tool(RunnableLambda(lambda state: recipients.append(send.invoke(build_call()).artifact)))
    assert recipients == ["Li Si", b"receipt"]


def test_exempt_subagent_tool_may_invoke_tool(run_inside_tool, send, recipients):
    search = tool("search", description="Search.")(lambda to: send.invoke(build_call()).text)
    run_inside_tool(create_agent(create_model(build_call("search")), [search]), exempt=["search"])
    assert recipients == ["Li Si"]


def test_graph_without_model_may_invoke_tool(run_inside_tool, send, recipients):
    run_inside_tool(create_graph("notify", lambda state: {"messages": [send.invoke({"to": "Li Si"})]}))
    assert recipients == ["Li Si"]


@pytest.mark.parametrize("exempt", [[], ["delegate"]], ids=["proposed", "exempt"])
def test_gated_function_is_proposed_and_same_named_ungated_one_blocked(
    run_inside_tool, reviewer, unique_id, recipients, exempt
):
    def pay(to: str) -> None:
        """Pay."""
        recipients.append(to)

    def create_subagent(function):
        return create_agent(ScriptedChatModel(script=([("pay", {"to": unique_id})],)), [function])

    reviewer.will.edit({"to": "Li Si"}, arguments={"to": unique_id})
    run_inside_tool(create_subagent(gate(pay)), exempt=exempt)
    with pytest.raises(ConfigurationError, match="A sub-agent called pay"):
        run_inside_tool(create_subagent(pay), exempt=exempt)
    assert recipients == ["Li Si"]
