"""Gating for LangChain agents and LangGraph nodes."""

from sayso.langchain.middleware import HumanInTheLoopMiddleware
from sayso.langchain.threads import node, resume_with

__all__ = ["HumanInTheLoopMiddleware", "node", "resume_with"]
