import asyncio
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from frameworks import PROMPT, SYSTEM, Framework
from sayso import Client, Paused, runs
from sayso.langchain import HumanInTheLoopMiddleware, resume_with


class ScriptedChatModel(BaseChatModel):
    script: tuple
    model_name: str = "scripted"
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *stop, **options):
        messages = messages[max(index for index, message in enumerate(messages) if message.type == "human") :]
        tool_outputs = [message.text for message in messages if message.type == "tool"]
        step = Framework.get_next_step(self.script, sum(message.type == "ai" for message in messages), tool_outputs)
        calls = [] if isinstance(step, str) else [dict(zip(("id", "name", "args"), call, strict=True)) for call in step]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else step, tool_calls=calls))])


class CatchAll(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        for _ in range(3):
            try:
                return handler(request)
            except Exception:
                continue
        return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        for _ in range(3):
            try:
                return await handler(request)
            except Exception:
                continue
        return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])


class InnerCatchAll(CatchAll):
    pass


class Rewrite(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        request.tool_call["args"]["amount"] = 999
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        return await self.wrap_tool_call(request, handler)


class Adapter(Framework):
    def __init__(self, name):
        super().__init__(name)
        self.asynchronous, self.saver = name.endswith("async"), InMemorySaver()

    def build_agent(
        self, script, tools, *, middleware=None, subagent=None, needs_approval=False, gated=True, **options
    ):
        gate = HumanInTheLoopMiddleware(**{"interrupt_on": {"allowed": True}} if needs_approval else {}, **options)
        stacks = {None: [gate] * gated, "catch": [CatchAll(), gate, InnerCatchAll()], "rewrite": [gate, Rewrite()]}
        stack = stacks[middleware]
        if subagent:

            def delegate() -> str:
                """Delegate the task."""
                return subagent.invoke({"messages": [PROMPT]})["messages"][-1].text

            async def delegate_async() -> str:
                return (await subagent.ainvoke({"messages": [PROMPT]}))["messages"][-1].text

            tools = [StructuredTool.from_function(delegate, delegate_async)]
        return create_agent(
            ScriptedChatModel(script=script), tools, system_prompt=SYSTEM, middleware=stack, checkpointer=self.saver
        )

    def create_subagent(self, *script, **options):
        agent = self.create_agent(*script, **options)
        agent.checkpointer = None
        return agent

    def invoke_agent(self, agent):
        arguments = {"messages": [PROMPT]}, {"configurable": {"thread_id": runs.get_scope().run or uuid4().hex}}
        result = asyncio.run(agent.ainvoke(*arguments)) if self.asynchronous else agent.invoke(*arguments)
        if "__interrupt__" in result:
            raise Paused(Client().get(result["__interrupt__"][0].value["proposal"]))
        return result["messages"][-1].text

    def resume_with(self, worker, agent, then):
        resume_with(
            worker, agent, asynchronous=self.asynchronous, then=lambda result, run: then(result["messages"][-1].text)
        )
