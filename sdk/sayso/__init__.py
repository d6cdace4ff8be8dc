"""Human approval for AI agents: propose, wait for a decision, act once."""

from sayso.changes import ChangeRequest, Revision
from sayso.client import AsyncClient, Client
from sayso.errors import (
    ApiError,
    CannotResume,
    ConfigurationError,
    InvalidSignature,
    InvalidValue,
    KeyConflict,
    NotDone,
    Paused,
    Refused,
    ResultNotRecorded,
    SaysoError,
    Unreachable,
)
from sayso.gating import Checkpoint, ask, ask_sync, gate, human, human_sync
from sayso.outcome import Outcome
from sayso.runs import proposal_id, run
from sayso.tool import Tool
from sayso.worker import Worker, verify_webhook

__all__ = [
    "ApiError",
    "AsyncClient",
    "CannotResume",
    "ChangeRequest",
    "Checkpoint",
    "Client",
    "ConfigurationError",
    "InvalidSignature",
    "InvalidValue",
    "KeyConflict",
    "NotDone",
    "Outcome",
    "Paused",
    "Refused",
    "ResultNotRecorded",
    "Revision",
    "SaysoError",
    "Tool",
    "Unreachable",
    "Worker",
    "ask",
    "ask_sync",
    "gate",
    "human",
    "human_sync",
    "proposal_id",
    "run",
    "verify_webhook",
]
