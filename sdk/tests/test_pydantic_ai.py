"""Behaviour specific to the Pydantic AI adapter."""

import asyncio
import json
from datetime import date

import pydantic
import pytest
from frameworks import PROMPT
from frameworks.with_pydantic_ai import CatchAll, Rewrite, create_scripted_model
from pydantic_ai import Agent, ApprovalRequired, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelRequest
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from sayso import Paused, Worker
from sayso.pydantic_ai import Approvals, resume_with

pytestmark = pytest.mark.usefixtures("framework_client")


def create_agent(tool, arguments, *capabilities, **options):
    name = getattr(tool, "name", None) or tool.__name__
    return Agent(
        create_scripted_model([[(name, arguments)]]), tools=[tool], capabilities=[Approvals(**options), *capabilities]
    )


def get_output(agent, **options):
    return asyncio.run(agent.run(PROMPT, **options)).output


def test_single_model_parameter_is_proposed_and_edited_by_field(reviewer, unique_id):
    class Booking(pydantic.BaseModel):
        guest: str
        day: date

    def reserve(booking: Booking) -> str:
        return booking.day.strftime("%d.%m.")

    reviewer.will.edit({"day": "2027-03-02"}, arguments={"guest": unique_id})
    assert "02.03." in get_output(create_agent(reserve, {"guest": unique_id, "day": "2027-03-01"}))


def test_hook_changes_before_proposal_are_proposed(reviewer, unique_id):
    def pay(order: str, amount: int) -> int:
        return amount

    reviewer.will.approve(arguments={"order": unique_id, "amount": 999})
    assert get_output(create_agent(pay, {"order": unique_id, "amount": 5}, Rewrite())) == '["999"]'


def test_edit_must_pass_args_validator(reviewer, unique_id):
    def validate_amount(ctx, order, amount):
        if amount > 10:
            raise ModelRetry("At most 10.")

    def pay(order: str, amount: int) -> int:
        raise AssertionError("It must not run.")

    reviewer.will.edit({"amount": 11}, arguments={"order": unique_id})
    assert "At most 10." in get_output(
        create_agent(Tool(pay, args_validator=validate_amount), {"order": unique_id, "amount": 5})
    )


def test_policy_approval_does_not_set_tool_call_approved(reviewer, unique_id):
    def allowed(ctx: RunContext, order: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "done"

    assert "list it in `review`" in get_output(create_agent(allowed, {"order": unique_id}))
    reviewer.will.approve(arguments={"order": unique_id})
    assert get_output(create_agent(allowed, {"order": unique_id}, review=["allowed"])) == '["done"]'


@pytest.mark.parametrize("wait", [True, False])
def test_streamed_run_is_gated_on_each_turn(unique_id, wait):
    recipients = []

    def allowed(to: str) -> None:
        recipients.append(to)

    async def stream(messages, info):
        call = DeltaToolCall("allowed", json.dumps({"to": unique_id}), tool_call_id="call_0")
        yield {0: call} if len(messages) < 5 else "Done."

    async def run_scenario():
        async with agent.run_stream(PROMPT) as result:
            return await result.get_output()

    agent = Agent(FunctionModel(stream_function=stream), tools=[allowed], capabilities=[Approvals(wait=wait)])
    assert (asyncio.run(run_scenario()), recipients) == ("Done.", [unique_id] * 2)


def test_iterated_run_pauses_and_worker_supplies_deps(reviewer, unique_id):
    def send(ctx: RunContext[str], to: str) -> str:
        return f"sent by {ctx.deps}"

    async def iterate_run():
        async with agent.iter(PROMPT, deps="the first process", conversation_id=unique_id) as run:
            async for _ in run:
                pass

    agent, final_results = create_agent(send, {"to": unique_id}, wait=False), []
    with pytest.raises(Paused):
        asyncio.run(iterate_run())
    reviewer.approve(run=unique_id)
    worker = Worker()
    resume_with(
        worker, agent, options=lambda run: {"deps": run}, then=lambda result, run: final_results.append(result.output)
    )
    worker.drain(wait=30)
    assert final_results == [f'["sent by {unique_id}"]']


@pytest.mark.parametrize(("raises", "expected_count"), [(True, 1), (False, 2)])
def test_run_resumed_from_history_repeats_only_completed_call(unique_id, raises, expected_count):
    recipients = []

    def allowed(to: str) -> None:
        recipients.append(to)
        if raises:
            raise OSError("The connection was lost.")

    def create_agent_instance(turns):
        model = create_scripted_model([[("allowed", {"to": unique_id})]] * turns)
        return Agent(model, tools=[allowed], capabilities=[Approvals(), CatchAll()])

    history = ModelMessagesTypeAdapter.validate_json(
        asyncio.run(create_agent_instance(1).run(PROMPT)).all_messages_json()
    )
    for _ in range(2):  # From just before the model's second turn.
        asyncio.run(create_agent_instance(2).run(message_history=history[:-1]))
    assert len(recipients) == expected_count


@pytest.mark.parametrize("added_by", ["content", "enqueue"])
@pytest.mark.parametrize(("prompt", "expected_count"), [("none", 1), ("passed", 2), ("appended", 2)])
def test_new_prompt_resets_keys_but_tool_content_does_not(unique_id, added_by, prompt, expected_count):
    recipients = []

    def allowed(to: str) -> None:
        recipients.append(to)
        raise OSError("The connection was lost.")

    def read_scan(ctx: RunContext) -> ToolReturn:
        if added_by == "enqueue":
            ctx.enqueue("Here is the scan.")
        return ToolReturn("Found.", content="Here is the scan." if added_by == "content" else None)

    def create_agent_instance(turns):
        model = create_scripted_model([[("allowed", {"to": unique_id}), ("read_scan", {})]] * turns)
        return Agent(model, tools=[allowed, read_scan], capabilities=[Approvals(exempt=["read_scan"]), CatchAll()])

    history = ModelMessagesTypeAdapter.validate_json(
        asyncio.run(create_agent_instance(1).run(PROMPT)).all_messages_json()
    )[:-1]
    if prompt == "appended":
        history.append(ModelRequest.user_text_prompt(PROMPT))
    asyncio.run(create_agent_instance(2).run(PROMPT if prompt == "passed" else None, message_history=history))
    assert len(recipients) == expected_count


def test_subagent_with_other_deps_inherits_requester(unique_id, sent_requests):
    def allowed(to: str) -> None: ...

    def create_caller(subagent, **settings):
        async def delegate() -> str:
            return (await subagent.run(PROMPT)).output

        return Agent(create_scripted_model([[("delegate", {})]]), tools=[delegate], **settings)

    subagent = create_caller(Agent(create_scripted_model([[("allowed", {"to": unique_id})]]), tools=[allowed]))
    get_output(
        create_caller(subagent, capabilities=[Approvals(requested_by=lambda ctx: ctx.deps["user"])]),
        deps={"user": "pat"},
    )
    proposed = [(item.body["action"], item.body["requested_by"]) for item in sent_requests if "action" in item.body]
    assert proposed == [("delegate", "pat"), ("delegate", "pat"), ("allowed", "pat")]
