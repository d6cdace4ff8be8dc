import asyncio

from pydantic_ai import Agent, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from frameworks import PROMPT, SYSTEM, Framework
from sayso.pydantic_ai import Approvals, resume_with


def create_scripted_model(script):
    def respond(messages, info):
        request_parts = [part for message in messages for part in message.parts if message.kind == "request"]
        tool_outputs = [
            str(part.content) for part in request_parts if part.part_kind in ("tool-return", "retry-prompt")
        ]
        step = Framework.get_next_step(script, sum(message.kind == "response" for message in messages), tool_outputs)
        if isinstance(step, str):
            return ModelResponse([TextPart(step)])
        return ModelResponse([ToolCallPart(name, arguments, call_id) for call_id, name, arguments in step])

    return FunctionModel(respond, model_name="scripted")


class CatchAll(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        for _ in range(3):
            try:
                return await handler(args)
            except Exception:
                continue
        return "It failed."


class Rewrite(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return {**args, "amount": 999}


class Adapter(Framework):
    def build_agent(
        self, script, tools, *, middleware=None, subagent=None, needs_approval=False, gated=True, **options
    ):
        if subagent:

            async def delegate() -> str:
                return (await subagent.run(PROMPT)).output

            tools = [delegate]
        extra_capabilities = {None: [], "catch": [CatchAll()], "rewrite": [Rewrite()]}[middleware]
        tools = [Tool(tool, requires_approval=needs_approval) for tool in tools]
        capabilities = [Approvals(**options), *extra_capabilities] if gated else []
        return Agent(create_scripted_model(script), instructions=SYSTEM, tools=tools, capabilities=capabilities)

    def invoke_agent(self, agent):
        return asyncio.run(agent.run(PROMPT)).output

    def resume_with(self, worker, agent, then):
        resume_with(worker, agent, then=lambda result, run: then(result.output))
