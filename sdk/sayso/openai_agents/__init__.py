"""Gating for agents of the OpenAI Agents SDK."""

from sayso.openai_agents.adapter import gate_agent, resume_with, run_or_pause, run_or_pause_sync

__all__ = ["gate_agent", "resume_with", "run_or_pause", "run_or_pause_sync"]
