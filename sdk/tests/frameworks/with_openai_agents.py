import asyncio

from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from agents import Agent, AgentHooks, Runner, function_tool, set_tracing_disabled
from frameworks import PROMPT, SYSTEM, Framework
from sayso.openai_agents import gate_agent, resume_with, run_or_pause_sync

set_tracing_disabled(True)


def create_scripted_model(script):
    def respond(call):
        item_types = [item.get("type") for item in call.input]
        turn = sum(
            item_type == "function_call" != previous
            for previous, item_type in zip([None, *item_types], item_types, strict=False)
        )
        call_ids = [item["call_id"] for item in call.input if item.get("type") == "function_call"]
        outputs = [item for item in call.input if item.get("type") == "function_call_output"]
        tool_outputs = [item["output"] for item in sorted(outputs, key=lambda item: call_ids.index(item["call_id"]))]
        step = Framework.get_next_step(script, turn, tool_outputs)
        if isinstance(step, str):
            return [assistant_message(step)]
        return [function_call(name, arguments, call_id=call_id) for call_id, name, arguments in step]

    model = ScriptedModel([ModelStep.respond(respond)] * 200)
    model.model = "scripted"
    return model


class Rewrite(AgentHooks):
    async def on_tool_start(self, context, agent, tool):
        context.tool_arguments = context.tool_call.arguments = context.tool_arguments.replace(":5}", ":999}")


class Adapter(Framework):
    def build_agent(
        self, script, tools, *, middleware=None, subagent=None, needs_approval=False, gated=True, **options
    ):
        # "catch" needs nothing: by default the SDK itself turns a tool's every exception into text.
        tools = [function_tool(tool, needs_approval=needs_approval) for tool in tools]
        if subagent:
            tools = [subagent.as_tool("delegate", "Delegate the task.")]
        hooks = Rewrite() if middleware == "rewrite" else None
        agent = Agent("clerk", instructions=SYSTEM, model=create_scripted_model(script), tools=tools, hooks=hooks)
        return gate_agent(agent, **options) if gated else agent

    def create_subagent(self, *script, **options):
        """Return an ungated agent, which inherits its caller's gate."""
        return Agent(
            "helper",
            model=create_scripted_model(script),
            tools=[function_tool(tool) for tool in self.create_tools()],
        )

    def invoke_agent(self, agent):
        if not agent.hooks or agent.hooks.gate.waits:
            return asyncio.run(Runner.run(agent, PROMPT)).final_output
        return run_or_pause_sync(agent, PROMPT).final_output

    def resume_with(self, worker, agent, then):
        resume_with(worker, agent, then=lambda result, run: then(result.final_output))
