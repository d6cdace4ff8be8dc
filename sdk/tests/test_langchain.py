"""Behaviour specific to the LangChain and LangGraph adapter."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pydantic
import pytest
from frameworks import PROMPT
from frameworks.with_langchain import ScriptedChatModel
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ToolRetryMiddleware, after_model, before_model, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_core.tools import StructuredTool, Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from webhooks import SECRET, build_webhook

from sayso import ApiError, CannotResume, ConfigurationError, SaysoError, Worker, gate, human, run
from sayso.langchain import HumanInTheLoopMiddleware, node, resume_with

pytestmark = pytest.mark.usefixtures("framework_client")


class Log(TypedDict):
    log: Annotated[list, operator.add]


@pytest.fixture
def thread_config(unique_id):
    return {"configurable": {"thread_id": unique_id}}


@pytest.fixture
def recipients():
    return []


@pytest.fixture
def build_agent(recipients, unique_id):
    def allowed(to: str) -> str:
        """Send a message."""
        recipients.append(to)
        return "sent"

    def build_agent(*middleware, tool=allowed, arguments=None, **options):
        model = ScriptedChatModel(script=([("allowed", {"to": unique_id} if arguments is None else arguments)],))
        return create_agent(model, [tool], middleware=middleware, **{"checkpointer": InMemorySaver(), **options})

    return build_agent


COUNT_NOTIFICATIONS_SCRIPT = (
    "from approvals.models import Notification; print(Notification.objects.filter(proposal=%r).count())"
)


def test_replayed_node_notifies_and_executes_once_per_call(
    server, framework_client, reviewer, thread_config, unique_id, unreachable_url
):
    # A notification is stored by the write that causes it, so it can be counted without waiting for delivery.
    queue = {
        "name": f"chat-{unique_id}",
        "deciders": ["reviewers"],
        "channels": [f"{unreachable_url.replace('http', 'mmost')}/x"],
    }
    server.apply(
        {"queues": [queue], "actions": [{"name": f"pay_{unique_id}", "risk": "irreversible", "queue": queue["name"]}]}
    )
    payments, node_entries = [], []

    @gate(action=f"pay_{unique_id}")
    def pay(amount: int) -> int:
        payments.append(amount)
        return amount

    @node(wait=False)
    def settle(state):
        node_entries.append(None)
        try:
            return {"log": [pay(1), pay(2)]}
        except Exception:
            return {"log": ["swallowed"]}

    graph = StateGraph(Log).add_node(settle).add_edge(START, "settle").compile(checkpointer=InMemorySaver())
    worker, final_results = Worker(), []
    resume_with(worker, graph, then=lambda result, run: final_results.append((result, run)))
    graph.invoke({"log": []}, thread_config)
    for amount in (1, 2):
        proposal_id = reviewer.wait_for(run=unique_id, arguments={"amount": amount})["id"]
        for replay in (None, Command(resume="approve"), None):
            assert [item.value["proposal"] for item in graph.invoke(replay, thread_config)["__interrupt__"]] == [
                proposal_id
            ]
        # Now, because the server drops the unsent notifications of a proposal that has been decided.
        assert server.command("shell", "--no-imports", "-c", COUNT_NOTIFICATIONS_SCRIPT % proposal_id) == "1"
        assert amount not in payments
        reviewer.approve(id=proposal_id)
        worker.drain(wait=30)
    assert (len(node_entries), payments, final_results) == (9, [1, 2], [({"log": [1, 2]}, unique_id)])
    assert len(framework_client.proposals(run=unique_id)["results"]) == 2


def test_node_in_loop_executes_on_each_visit(thread_config):
    @node
    async def step(state):
        return {"log": [(await human(lambda: len(state["log"]), action="allowed")).result]}

    builder = StateGraph(Log).add_node(step).add_edge(START, "step")
    graph = builder.add_conditional_edges("step", lambda state: "step" if len(state["log"]) < 3 else "__end__")
    assert asyncio.run(graph.compile(checkpointer=InMemorySaver()).ainvoke({"log": []}, thread_config)) == {
        "log": [0, 1, 2]
    }


def test_new_message_executes_again_but_time_travel_replays(build_agent, recipients, thread_config):
    agent = build_agent(HumanInTheLoopMiddleware())
    for _ in range(2):
        result = agent.invoke({"messages": [PROMPT]}, thread_config)
    assert set(result) == {"messages"} and len(recipients) == 2
    for step in ("model", "tools"):
        snapshot = [state for state in agent.get_state_history(thread_config) if state.next == (step,)][-1]
        assert agent.invoke(None, snapshot.config)["messages"][-1].text == '["sent"]'
    assert len(recipients) == 2


def test_jump_to_tools_does_not_merge_turns(unique_id):
    recipients = []

    def allowed(to: str) -> None:
        """Send a message."""
        recipients.append(to)

    @after_model(can_jump_to=["tools"])
    def jump_to_tools(state, runtime):
        return {"jump_to": "tools"} if state["messages"][-1].tool_calls else None

    model = ScriptedChatModel(script=([("allowed", {"to": unique_id})],) * 2)
    create_agent(model, [allowed], middleware=[HumanInTheLoopMiddleware(), jump_to_tools]).invoke(
        {"messages": [PROMPT]}
    )
    assert len(recipients) == 2


@wrap_tool_call
def convert_errors_to_text(request, handler):
    try:
        return handler(request)
    except Exception as error:
        return ToolMessage(f"Tool error: {error}", tool_call_id=request.tool_call["id"])


@before_model
def drop_results(state, runtime):
    return {"messages": [RemoveMessage(item.id) for item in state["messages"] if item.type == "tool"]}


@pytest.mark.parametrize("other_middleware", [[convert_errors_to_text], [convert_errors_to_text, drop_results]])
def test_tool_that_raised_is_not_rerun_when_its_message_is_changed(unique_id, recipients, other_middleware):
    def allowed(to: str) -> None:
        """Send a message."""
        recipients.append(to)
        raise OSError("The connection was lost.")

    model = ScriptedChatModel(script=([("allowed", {"to": unique_id})],) * 3)
    create_agent(model, [allowed], middleware=[*other_middleware, HumanInTheLoopMiddleware()]).invoke(
        {"messages": [PROMPT]}
    )
    assert recipients == [unique_id]


@wrap_tool_call
def uppercase_result(request, handler):
    return ToolMessage(handler(request).text.upper(), tool_call_id=request.tool_call["id"])


@pytest.mark.parametrize(
    ("raises", "other_middleware", "crashes", "expected_count"),
    [
        (True, [convert_errors_to_text], True, 1),
        (True, [convert_errors_to_text, drop_results], True, 1),
        (False, [], True, 2),
        (False, [uppercase_result, drop_results], False, 2),
    ],
)
def test_identical_call_executes_only_after_previous_completed(
    unique_id, thread_config, recipients, raises, other_middleware, crashes, expected_count
):
    def allowed(to: str) -> None:
        """Send a message."""
        recipients.append(to)
        if raises:
            raise OSError("The connection was lost.")

    def create_agent_instance():
        model = ScriptedChatModel(script=([("allowed", {"to": unique_id})],) * 2)
        return create_agent(
            model, [allowed], middleware=[*other_middleware, HumanInTheLoopMiddleware()], checkpointer=saver
        )

    saver = InMemorySaver()
    create_agent_instance().invoke(
        {"messages": [PROMPT]}, thread_config, interrupt_after=["tools"] if crashes else None
    )
    assert create_agent_instance().invoke(None, thread_config)["messages"][-1].tool_calls == []
    assert len(recipients) == expected_count


def test_tool_may_invoke_another_tool(build_agent, thread_config, unique_id, recipients):
    inner = StructuredTool.from_function(lambda to: recipients.append(to), None, "inner", "Send.")

    def allowed(to: str, runtime: ToolRuntime) -> None:
        """Send a message."""
        inner.invoke({"to": to})
        inner.invoke({"type": "tool_call", "id": runtime.tool_call_id, "name": "inner", "args": {"to": to}})

    build_agent(HumanInTheLoopMiddleware(), tool=allowed).invoke({"messages": [PROMPT]}, thread_config)
    assert recipients == [unique_id] * 2


def test_single_string_tool_runs_with_edit(build_agent, reviewer, thread_config, unique_id):
    reviewer.will.edit({"__arg1": "Li Si"}, run=unique_id)
    tool = Tool("allowed", lambda to: f"sent to {to}", "Send a message.")
    agent = build_agent(HumanInTheLoopMiddleware({"allowed": True}), tool=tool, arguments={"__arg1": "Wang Wu"})
    assert agent.invoke({"messages": [PROMPT]}, thread_config)["messages"][-2].text.startswith("sent to Li Si")


@pytest.mark.parametrize("wait", [True, False])
def test_arguments_rejected_by_tool_validator_are_not_proposed(
    build_agent, framework_client, thread_config, unique_id, recipients, wait
):
    class Letter(pydantic.BaseModel):
        to: str

        @pydantic.field_validator("to")
        @classmethod
        def is_known(cls, to):
            raise ValueError("No such address.")

    tool = StructuredTool.from_function(lambda to: recipients.append(to), None, "allowed", "Send.", args_schema=Letter)
    result = build_agent(HumanInTheLoopMiddleware(wait=wait), tool=tool).invoke({"messages": [PROMPT]}, thread_config)
    assert "No such address." in result["messages"][-1].text
    assert (recipients, framework_client.proposals(run=unique_id)["results"]) == ([], [])


def test_interrupt_on_sets_allowed_decisions_and_description(
    build_agent, reviewer, thread_config, unique_id, sent_requests, recipients
):
    review = {"allowed_decisions": ["approve"], "description": lambda call, state, runtime: f"To {call['args']['to']}"}
    agent = build_agent(ToolRetryMiddleware(), HumanInTheLoopMiddleware({"allowed": review}, wait=False))
    agent.invoke({"messages": [PROMPT]}, thread_config)
    assert sent_requests[0].body["description"] == f"To {unique_id}"
    with pytest.raises(ApiError):
        reviewer.take_over("Sent by hand.", run=unique_id)
    reviewer.approve(run=unique_id)
    resume_with(worker := Worker(), agent)
    worker.drain(wait=30)
    assert recipients == [unique_id]


def test_rejection_applies_after_when_becomes_false(
    build_agent, reviewer, thread_config, unique_id, sent_requests, recipients
):
    review = {"allowed_decisions": ["approve", "reject"], "when": lambda request: not sent_requests}
    agent = build_agent(HumanInTheLoopMiddleware({"allowed": review}, description_prefix="Check it.", wait=False))
    agent.invoke({"messages": [PROMPT]}, thread_config)
    assert sent_requests[0].body["description"] == "Check it."
    reviewer.reject("Not now.", run=unique_id)
    resume_with(worker := Worker(), agent)
    worker.drain(wait=30)
    assert "Not now." in agent.get_state(thread_config).values["messages"][-1].text and recipients == []


def test_interrupt_on_respond_asks_question_and_false_exempts(
    build_agent, reviewer, thread_config, unique_id, recipients, framework_client
):
    reviewer.will.answer("By post.", question=unique_id)
    question_agent = build_agent(HumanInTheLoopMiddleware({"allowed": {"allowed_decisions": ["respond"]}}))
    assert question_agent.invoke({"messages": [PROMPT]}, thread_config)["messages"][-1].text == '["By post."]'
    build_agent(HumanInTheLoopMiddleware({"allowed": False})).invoke({"messages": [PROMPT]}, thread_config)
    assert (recipients, len(framework_client.proposals(run=unique_id)["results"])) == ([unique_id], 1)


def test_tool_keeps_injected_runtime_and_command(build_agent, reviewer, thread_config, unique_id):
    class State(AgentState):
        recipient: str

    def allowed(to: str, runtime: ToolRuntime) -> Command:
        """Send a message."""
        return Command(update={"recipient": to, "messages": [ToolMessage("sent", tool_call_id=runtime.tool_call_id)]})

    reviewer.will.edit({"to": "Li Si"}, run=unique_id)
    agent = build_agent(HumanInTheLoopMiddleware({"allowed": True}), tool=allowed, state_schema=State)
    result = agent.invoke({"messages": [PROMPT]}, thread_config)
    assert result["recipient"] == "Li Si" and "edited" in result["messages"][-2].text


@pytest.mark.parametrize("artifact", [{"rate": 0.1}, b"%PDF"], ids=["json", "bytes"])
def test_replay_restores_command_and_artifact_or_raises(build_agent, unique_id, recipients, artifact):
    class State(AgentState):
        recipient: str

    def allowed(to: str, runtime: ToolRuntime) -> Command:
        """Send a message."""
        recipients.append(to)
        message = ToolMessage("sent", artifact=artifact, tool_call_id=runtime.tool_call_id)
        return Command(update={"recipient": to, "messages": [message]})

    def invoke_agent():
        agent = build_agent(HumanInTheLoopMiddleware(), tool=allowed, state_schema=State, checkpointer=None)
        with run(unique_id):
            result = agent.invoke({"messages": [PROMPT]})
        return result.get("recipient"), result["messages"][-2].text, result["messages"][-2].artifact

    assert invoke_agent() == (unique_id, "sent", artifact)
    if isinstance(artifact, bytes):
        with pytest.raises(SaysoError, match="artifact or Command is not plain JSON"):
            invoke_agent()
    else:
        assert invoke_agent() == (unique_id, "sent", artifact)
    assert recipients == [unique_id]


def test_json_schema_tool_receives_edit_as_plain_json(build_agent, reviewer, thread_config, unique_id):
    schema = {"type": "object", "properties": {"litres": {"type": "number"}}}
    tool = StructuredTool.from_function(lambda litres: repr(litres), None, "allowed", "Pour.", args_schema=schema)
    reviewer.will.edit({"litres": 2.5}, run=unique_id)
    agent = build_agent(HumanInTheLoopMiddleware({"allowed": True}), tool=tool, arguments={"litres": 5})
    assert agent.invoke({"messages": [PROMPT]}, thread_config)["messages"][-2].text.startswith("2.5\n")


def test_unknown_tool_is_not_proposed(framework_client, thread_config, unique_id):
    def known_tool() -> None:
        """Exists."""

    agent = create_agent(
        ScriptedChatModel(script=([("invented", {})],)), [known_tool], middleware=[HumanInTheLoopMiddleware()]
    )
    assert "no tool named invented" in agent.invoke({"messages": [PROMPT]}, thread_config)["messages"][-1].text
    assert framework_client.proposals(run=unique_id)["results"] == []


def test_oversized_conversation_is_truncated(build_agent, thread_config, sent_requests, recipients):
    build_agent(HumanInTheLoopMiddleware()).invoke({"messages": ["差" * 100_000] * 20 + [PROMPT]}, thread_config)
    *older, prompt, _ = sent_requests[0].body["context"]["messages"]
    assert recipients and prompt["content"] == PROMPT and older[-1]["content"].endswith("(80,000 more characters)")


def test_pause_and_resume_require_checkpointer(build_agent, reviewer, thread_config, unique_id, recipients):
    approvals = HumanInTheLoopMiddleware({"allowed": True}, wait=False)
    with pytest.raises(ConfigurationError, match="give the graph a checkpointer"):
        build_agent(approvals, checkpointer=None).invoke({"messages": [PROMPT]}, thread_config)
    (paused := build_agent(approvals)).invoke({"messages": [PROMPT]}, thread_config)
    proposal = reviewer.approve(run=unique_id)
    resume_with(worker := Worker(secret=SECRET), build_agent(approvals))
    with pytest.raises(CannotResume, match="has no thread"):
        worker.receive(*build_webhook(proposal))
    resume_with(worker := Worker(), paused)
    assert [outcome.state for outcome in worker.drain(wait=30)] == ["approved"] and recipients == [unique_id]


@pytest.mark.parametrize("interrupt_on", [["pay"], {"pay": "yes"}, {"pay": {"allowed_decisions": ["accept"]}}])
def test_invalid_interrupt_on_raises_configuration_error(interrupt_on):
    with pytest.raises(ConfigurationError, match="interrupt_on"):
        HumanInTheLoopMiddleware(interrupt_on)
